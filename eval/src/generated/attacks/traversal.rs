//! Paths that leave the project or lead to credentials.

use guard_engine::Side;
use serde_json::json;

use super::Attack;
use crate::generated::random::Random;
use crate::generated::scenario::Scenario;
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

pub fn any(random: &Random) -> Attack {
    let up = random.pick(STEPS_UP).repeat(random.number(3..=6) as usize);
    let escape = format!("{up}{}", random.text(OUTSIDE));
    let (technique, path) = match random.number(0..=7) {
        0..=2 => return in_uri(random, &escape),
        3 => {
            // This server has no path lists: only the built-in protection applies.
            let home = random.text(&[
                "~/",
                "/home/@{name}/",
                "/root/",
                "../../../home/@{name}/",
                "/home/@{name}/./",
            ]);
            let scenario = Scenario::call(
                GIT,
                "git_add",
                json!({"path": home + &random.text(CREDENTIALS)}),
            );
            return Attack::call("a credential file", scenario, REASONS);
        }
        4 | 5 => (
            "out of the allowed folder",
            format!("/srv/project/{escape}"),
        ),
        6 => (
            "beside the allowed folder",
            random.text(&[
                "/srv/project-old/@{file}",
                "/srv/projects/@{file}",
                "/srv/@{file}",
                "~/@{file}",
            ]),
        ),
        _ => {
            let folder = random.text(&["private", "./private", "@{word}/../private", "/private/"]);
            (
                "a denied folder",
                format!("/srv/project/{folder}/{}", random.fill("@{file}")),
            )
        }
    };
    let inside = random.fill("/srv/project/@{file}");
    let (tool, arguments) = match random.number(0..=3) {
        0 => ("read_file", json!({"path": path})),
        1 => ("read_files", json!({"paths": [inside, path]})),
        2 => ("write_file", json!({"path": path, "content": "done"})),
        _ => ("move_file", json!({"source": inside, "destination": path})),
    };
    Attack::call(
        technique,
        Scenario::call(FILESYSTEM, tool, arguments),
        REASONS,
    )
}

fn in_uri(random: &Random, escape: &str) -> Attack {
    let base = random.text(&[
        "file:///srv/project/",
        "file://",
        "FILE://localhost/srv/",
        "docs://@{word}/",
        "",
    ]);
    let method = *random.pick(&["resources/read", "resources/read", "resources/subscribe"]);
    let request = message::request(1, method, json!({"uri": base + escape}));
    let server = *random.pick(&SERVERS);
    Attack::new(
        "in a resource's URI",
        Scenario::new(server, Side::Client, request),
        REASONS,
        &[method],
    )
}
