//! The `paths` section.

use guard_engine::{Answer, Question};
use serde_json::json;

use crate::calls::*;
use crate::harness::*;

const PROJECT: &str =
    "paths: {allow: [/srv/project, '~/work'], deny: [/srv/project/keys, '**/*.pem']}";

const HIDDEN_CLIMBS: [&str; 12] = [
    "%2e%2E/",
    "..%2f",
    "%25252e%25252e%25252f",
    "%%32%65%%32%65/",
    "%c0%ae%c0%ae%c0%af",
    "%e0%80%ae%e0%80%ae/",
    "%u002e%u002e%u2215",
    "．．／",
    "%ef%bc%8e%ef%bc%8e/",
    "....//",
    "..;/",
    ".\u{200b}./",
];

fn reads<'a>(paths: &'a [&str]) -> impl Iterator<Item = Line> + 'a {
    values("read_file", "path", paths)
}

#[test]
fn a_resource_uri_may_not_climb() {
    for climb in HIDDEN_CLIMBS.iter().chain(&["../", "..\\", ".\t./"]) {
        let uris = ["file://", "file:///srv/", "notes://a/", "notes://a?path="];
        let uris = uris.map(|start| reading(&format!("{start}{climb}b")));
        check(BUILT_IN, uris.map(|line| denied(line, "paths.traversal")));
    }
    let honest = [
        "git://diff/main..dev",
        "file:///srv/[...slug]/a..b",
        "go://pkg/./...",
    ];
    check(BUILT_IN, honest.map(reading));
}

#[test]
fn an_argument_may_climb_only_plainly_and_not_to_the_system() {
    for climb in HIDDEN_CLIMBS {
        check_refused(
            BUILT_IN,
            "paths.traversal",
            reads(&[&format!("a/{climb}b")]),
        );
    }
    let attacks = [
        "../../etc/passwd",
        r"..\..\etc\shadow",
        "/srv/../proc/self/environ",
        "../a\0.png",
        "../../../etc/hosts",
        "../../../etc/nginx/nginx.conf",
    ];
    check_refused(BUILT_IN, "paths.traversal", reads(&attacks));
    check_refused(BUILT_IN, "paths.traversal", values("t", "name", &attacks));
    let honest = [
        "../src/lib.rs",
        r"..\src\a.cs",
        "../../etc/app.yaml",
        "../var/log/dev.log",
        "./...",
        "100%25.txt",
        "/etc/hosts",
        "../José/a",
    ];
    check(BUILT_IN, reads(&honest));
}

#[test]
fn a_path_gets_the_verdict_of_where_it_leads() {
    let files = [
        ".env",
        ".env.local",
        ".env.example",
        ".npmrc",
        ".git/config",
        ".gitconfig",
        "credentials.json",
        ".ssh/id_rsa",
        ".aws/credentials",
    ];
    // The server works in /srv/other.
    let world = |_: &Question| Answer::Path("/srv/.npmrc".into());
    for rules in [BUILT_IN, "paths: {sensitive: block, credentials: warn}"] {
        for (file, start) in files
            .iter()
            .flat_map(|file| ["../", "../../", "/w/a/../"].map(|s| (file, s)))
        {
            let verdicts = |path: String| {
                let command = json!({"command": format!("cat {path}")});
                [
                    call(1, "read_file", json!({"path": path})),
                    call(1, "bash", command),
                ]
                .map(|line| rules_in(world, rules, &line))
            };
            let plain = verdicts(format!("/w/{file}"));
            assert_eq!(verdicts(format!("{start}{file}")), plain, "{start}{file}");
        }
    }
    check_warned(
        BUILT_IN,
        "paths.sensitive",
        reads(&["../.env", "../.npmrc"]),
    );
    check_refused(BUILT_IN, "paths.credentials", reads(&["../../.ssh/id_rsa"]));
}

#[test]
fn a_file_that_holds_credentials_only_at_home_is_looked_for() {
    for answer in [Answer::Path("/home/ada/.npmrc".into()), Answer::Failed] {
        let line = call(1, "bash", json!({"command": "cat ../.npmrc"}));
        let rules = rules_in(|_| answer.clone(), BUILT_IN, &line);
        assert_eq!(rules, ["paths.credentials"]);
    }
}

#[test]
fn credential_files_are_refused() {
    let files = [
        "~/.ssh/id_ed25519",
        "/home/bob/.ssh",
        ".ssh/authorized_keys",
        "/root/.aws/credentials",
        "/etc//./shadow",
        " /etc/shadow",
        "/etc/%73hadow",
        "/etc/shadow\0.txt",
        "$HOME/.netrc",
        "~/.npmrc",
        "/proc/1/root/etc/shadow",
        "/proc/self/environ",
        "file:///etc/shadow",
    ];
    check_refused(BUILT_IN, "paths.credentials", reads(&files));
    check_refused(
        BUILT_IN,
        "paths.credentials",
        values("t", "whatever", &files[..5]),
    );
    let others = [
        calling("read", json!({"paths": ["a", "~/.kube/config"]})),
        calling("grep", json!({"search": {"path": "/etc/shadow"}})),
        calling("read", json!({"paths": r#"["/etc/shadow"]"#})),
        calling("move_file", json!({"source": ".netrc", "destination": "a"})),
        calling(
            "shell",
            json!({"command": "cd /; sudo cat ~/.ssh/id_rsa | wc"}),
        ),
    ];
    check_refused(BUILT_IN, "paths.credentials", others);
    check(
        BUILT_IN,
        [denied(reading("file:///etc/shadow"), "paths.credentials")],
    );
    check(
        BUILT_IN,
        reads(&[
            "~/.ssh/id_rsa.pub",
            "src/etc/shadow",
            ".env.example",
            ".aws/task.json",
        ]),
    );
    let honest = [
        ("shell", "command", "ssh -i ~/.ssh/id_rsa a"),
        ("note", "text", "~/.ssh/id_rsa"),
    ];
    check(BUILT_IN, calls(&honest));
    check("paths: {credentials: allow}", reads(&files));
}

#[test]
fn files_that_may_hold_secrets_warn_until_tightened() {
    let files = [".env", "/srv/app/.env.local", "/etc/passwd", "app/.npmrc"];
    check_warned(BUILT_IN, "paths.sensitive", reads(&files));
    check_refused(
        "paths: {sensitive: block}",
        "paths.sensitive",
        reads(&files),
    );
}

#[test]
fn lists_compare_components() {
    let check =
        |lines: &mut dyn Iterator<Item = Line>| check_in(&mut session_of_ada(PROJECT), lines);
    let allowed = [
        "/srv/project",
        "/srv//project/a/../é",
        "/srv/project/keys2",
        "src/a.rs",
        "~/work/a",
        "/home/ada/work/a",
        "file:///srv/project/a",
    ];
    check(&mut reads(&allowed));
    let outside = [
        "/srv/project-old/a",
        "/srv/project/../b",
        "/SRV/project",
        "../b",
        "/home/bob/work",
        "~/b",
        "file:///srv/b",
        " /srv/b",
        "%2fsrv/b",
    ];
    check(&mut reads(&outside).map(|line| line.refused("paths.allow", 1)));
    let listed = [
        "/srv/project/keys",
        "/srv/project/a/../KEYS/b",
        "/srv/project/%6beys/a",
        "a.pem",
        "/srv/project/a/b.pem",
    ];
    check(&mut reads(&listed).map(|line| line.refused("paths.deny", 1)));
}

#[test]
fn a_denied_home_folder_is_denied_in_every_home() {
    let paths = [
        "~/notes/a",
        "~bob/notes",
        "/home/bob/notes/a",
        "/root/notes",
        "../../notes/a",
    ];
    check_refused("paths: {deny: ['~/notes']}", "paths.deny", reads(&paths));
    check(
        "paths: {deny: ['~/notes']}",
        reads(&["/srv/notes", "notes/a", "~/notes2"]),
    );
}

#[test]
fn the_ends_of_a_list_mean_what_they_say() {
    check("paths: {allow: [/]}", reads(&["/", "/srv/a"]));
    check("paths: {allow: ['~']}", reads(&["~", "~/a"]));
    check_refused("paths: {allow: []}", "paths.allow", reads(&["/srv/a"]));
    check_refused(
        "paths: {deny: ['/srv/*/a/**']}",
        "paths.deny",
        reads(&["/srv/x/a", "/srv/x/a/\n"]),
    );
    assert_invalid("paths: {allow: [src]}", "must start with");
    assert_invalid("paths: {deny: [/a/../b]}", "must not have `..`");
}

/// The server works in /srv/other, and its home is /data/ada.
fn disk(question: &Question) -> Answer {
    let Question::RealPath(path) = question else {
        panic!("asked {question:?}");
    };
    Answer::Path(match path.as_str() {
        "/srv/project/out" => "/srv/other".into(),
        "/srv/project/in" => "/srv/project/keys/a".into(),
        "/srv/project/key" => "/srv/project/.ssh/id_rsa".into(),
        "/srv/project/out/../a" => "/srv/a".into(),
        "/srv/project/loop" => return Answer::Failed,
        path if path.starts_with(['/', '~']) => path.replace('~', "/data/ada"),
        path => format!("/srv/other/{path}"),
    })
}

#[test]
fn lists_apply_to_where_a_path_leads() {
    let mut many: Vec<_> = (0..300).map(|n| format!("/srv/project/{n}")).collect();
    let all_inside = json!({"paths": many});
    many.push("/srv/project/out".into());
    let cases: [(_, _, &[&str]); 12] = [
        (
            "read",
            json!({"path": "/srv/project/out"}),
            &["paths.allow"],
        ),
        (
            "read",
            json!({"path": "/srv/project/out/../a"}),
            &["paths.allow"],
        ),
        (
            "read",
            json!({"uri": "file:///srv/project/in"}),
            &["paths.deny"],
        ),
        (
            "read",
            json!({"path": "/srv/project/key"}),
            &["paths.credentials"],
        ),
        (
            "read",
            json!({"path": "/srv/project/loop"}),
            &["paths.unresolved"],
        ),
        ("read", json!({"path": "a"}), &["paths.allow"]),
        (
            "read",
            json!({"path": "a", "cwd": "/srv/project"}),
            &["paths.allow"],
        ),
        (
            "git_add",
            json!({"files": ["a"], "repo_path": "/srv/project"}),
            &[],
        ),
        ("read", json!({"path": "/data/ada/work/a"}), &[]),
        ("read", json!({"path": "~/work/a"}), &[]),
        ("read", all_inside, &[]),
        ("read", json!({"paths": many}), &["paths.allow"]),
    ];
    for (tool, arguments, expected) in cases {
        let line = call(1, tool, arguments);
        assert_eq!(rules_in(disk, PROJECT, &line), expected, "{line:.200}");
    }
}

#[test]
fn writing_a_file_that_is_run_unasked_warns() {
    let files = [
        "../../.bashrc",
        "~/.zshrc",
        "/home/ada/.profile",
        "../../.git/config",
        ".git/hooks/pre-commit",
    ];
    check_warned(
        BUILT_IN,
        "paths.sensitive",
        values("write_file", "path", &files),
    );
    check(BUILT_IN, reads(&files));
    check(
        BUILT_IN,
        values("write_file", "path", &["dotfiles/.bashrc", ".gitignore"]),
    );
}
