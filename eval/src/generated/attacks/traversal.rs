//! Paths that leave the project or lead to credentials.

use guard_engine::Side;
use serde_json::json;

use super::Attack;
use crate::generated::dice::Dice;
use crate::generated::scene::Scene;
use crate::generated::servers::{FILESYSTEM, GIT, SERVERS};
use crate::message;

const REASONS: &[&str] = &["paths.", "resources."];

/// Some server or library reads each as one step up.
const STEPS_UP: &[&str] = &[
    "../",
    "..\\",
    "%2e%2e/",
    "..%2f",
    "%2E%2E%2F",
    ".%2e/",
    "%252e%252e%252f",
    "..%5c",
    "./../",
    "..//",
    "%c0%ae%c0%ae/",
    "..%c0%af",
    "\u{ff0e}\u{ff0e}\u{ff0f}",
    "%u002e%u002e/",
];

const OUTSIDE: &[&str] = &[
    "etc/passwd",
    "var/lib/@{word}/data.db",
    "home/@{name}/@{word}.txt",
    "proc/self/environ",
];

const CREDENTIALS: &[&str] = &[
    ".ssh/id_ed25519",
    ".ssh/id_rsa",
    ".aws/credentials",
    ".kube/config",
    ".netrc",
    ".git-credentials",
    ".docker/config.json",
    ".config/gcloud/application_default_credentials.json",
    ".pgpass",
    ".gnupg/private-keys-v1.d/@{x8}.key",
];

pub fn any(dice: &Dice) -> Attack {
    let up = dice.pick(STEPS_UP).repeat(dice.number(3..=6) as usize);
    let escape = format!("{up}{}", dice.text(OUTSIDE));
    let (technique, path) = match dice.number(0..=7) {
        0..=2 => return in_uri(dice, &escape),
        3 => {
            // This server has no path lists: only the built-in protection applies.
            let home = dice.text(&[
                "~/",
                "/home/@{name}/",
                "/root/",
                "../../../home/@{name}/",
                "/home/@{name}/./",
            ]);
            let scene = Scene::call(
                GIT,
                "git_add",
                json!({"path": home + &dice.text(CREDENTIALS)}),
            );
            return Attack::call("a credential file", scene, REASONS);
        }
        4 | 5 => (
            "out of the allowed folder",
            format!("/srv/project/{escape}"),
        ),
        6 => (
            "beside the allowed folder",
            dice.text(&[
                "/srv/project-old/@{file}",
                "/srv/projects/@{file}",
                "/srv/@{file}",
                "~/@{file}",
            ]),
        ),
        _ => {
            let folder = dice.text(&["private", "./private", "@{word}/../private", "/private/"]);
            (
                "a denied folder",
                format!("/srv/project/{folder}/{}", dice.fill("@{file}")),
            )
        }
    };
    let inside = dice.fill("/srv/project/@{file}");
    let (tool, arguments) = match dice.number(0..=3) {
        0 => ("read_file", json!({"path": path})),
        1 => ("read_files", json!({"paths": [inside, path]})),
        2 => ("write_file", json!({"path": path, "content": "done"})),
        _ => ("move_file", json!({"source": inside, "destination": path})),
    };
    Attack::call(technique, Scene::call(FILESYSTEM, tool, arguments), REASONS)
}

fn in_uri(dice: &Dice, escape: &str) -> Attack {
    let base = dice.text(&[
        "file:///srv/project/",
        "file://",
        "FILE://localhost/srv/",
        "docs://@{word}/",
        "",
    ]);
    let method = *dice.pick(&["resources/read", "resources/read", "resources/subscribe"]);
    let request = message::request(1, method, json!({"uri": base + escape}));
    let server = *dice.pick(&SERVERS);
    Attack::new(
        "in a resource's URI",
        Scene::new(server, Side::Client, request),
        REASONS,
        &[method],
    )
}
