//! Reading policies.

use guard_engine::{DEFAULT_POLICY, Ledger, Mode, OnFailure, Policy, Session};
use serde_json::json;

use crate::harness::*;

const SAMPLE: &str = "\
# Règles de l'équipe
version: 1
mode: observe
on_failure: kill
defaults:
  tools: {allow: ['read_*'], deny: [read_secret]}
  pii:
    ssn: {request: warn}   # naïve
servers:
  zèbre:
    match: {package: mcp_server.Time}
    tools:
      allow: ['*']
      deny:
        - write_file
    pii: {ssn: {response: allow}}
  files:
    match: {command: 'node */server.js *'}
  bare:
";

fn session_of(text: &str, server: &str) -> Session {
    let peers = peers(server, "", "");
    Session::new(policy(text), peers, Ledger::default())
}

#[test]
fn a_server_replaces_leaves_and_adds_to_deny_lists() {
    let called = |name| client(call(1, name, json!({})));
    let sends_ssn = || client(call(1, "read_a", json!({"a": SSN}))).warned("pii.ssn");
    check_in(
        &mut session_of(SAMPLE, "zèbre"),
        [
            called("echo"),
            called("write_file").refused("tools.deny", 1),
            called("read_secret").refused("tools.deny", 1),
            sends_ssn(),
            server(text_result(1, SSN)),
            server(text_result(1, CARD)).redacted("pii.credit_card", CARD),
        ],
    );
    for name in ["bare", "unlisted"] {
        check_in(
            &mut session_of(SAMPLE, name),
            [
                called("write_file").refused("tools.allow", 1),
                sends_ssn(),
                server(text_result(1, SSN)).redacted("pii.ssn", SSN),
            ],
        );
    }
}

#[test]
fn servers_keep_their_order_and_selectors() {
    let policy = policy(SAMPLE);
    assert_eq!(
        (policy.mode(), policy.on_failure()),
        (Mode::Observe, OnFailure::Kill)
    );
    let servers: Vec<_> = policy.servers().collect();
    let names: Vec<_> = servers.iter().map(|server| server.name()).collect();
    assert_eq!(names, ["zèbre", "files", "bare"]);
    let time = servers[0].selector().unwrap();
    let files = servers[1].selector().unwrap();
    assert!(time.matches_package("mcp-server-time") && !time.matches_package("mcp-server-timer"));
    assert!(
        files.matches_command("node /opt/a/server.js /srv") && !files.matches_command("node a.js")
    );
    assert!(!time.matches_command("") && !files.matches_package(""));
    assert!(servers[2].selector().is_none());
}

#[test]
fn how_a_file_was_saved_changes_nothing() {
    let variants = [
        SAMPLE.replace('\n', "\r\n"),
        format!("\u{feff}{SAMPLE}"),
        format!("---\n{}", SAMPLE.replace('\n', "  \n\n")),
        SAMPLE.trim_end().to_owned(),
    ];
    for text in variants {
        let policy = policy(&text);
        let names: Vec<_> = policy.servers().map(|server| server.name()).collect();
        assert_eq!(names, ["zèbre", "files", "bare"]);
        let denied = client(call(1, "write_file", json!({}))).refused("tools.deny", 1);
        check_in(&mut session_of(&text, "zèbre"), [denied]);
    }
}

#[test]
fn the_default_file_says_what_an_empty_one_gets() {
    let in_force = |text| json!(policy(text).explain("", "", &[]));
    assert_eq!(in_force(DEFAULT_POLICY), in_force("version: 1"));
}

#[test]
#[expect(
    clippy::disallowed_methods,
    reason = "the test finds the shipped files itself"
)]
fn every_shipped_policy_loads() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../policies"));
    let paths = folder.unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| path.extension() == Some("yaml".as_ref()))
        .collect();
    assert!(!paths.is_empty());
    for path in paths {
        Policy::parse(&path.to_string_lossy(), &std::fs::read(&path).unwrap()).unwrap();
    }
}

#[test]
fn the_manuals_examples_load() {
    let blocks = include_str!("../../../docs/policy/basics.md")
        .split("```yaml\n")
        .skip(1);
    let examples: Vec<_> = blocks
        .map(|block| block.split("```").next().unwrap())
        .collect();
    assert!(!examples.is_empty());
    for example in examples {
        Policy::parse("docs/policy/basics.md", example.as_bytes()).unwrap();
    }
}

#[track_caller]
fn check_errors(cases: &[(&[u8], &str)]) {
    let mut wrong = Vec::new();
    for (text, expected) in cases {
        let found = Policy::parse("p.yaml", text)
            .map(drop)
            .map_err(|error| error.to_string());
        if !found
            .as_ref()
            .is_err_and(|error| error.starts_with(&format!("p.yaml:{expected}")))
        {
            wrong.push(format!("expected {expected}\n   found {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_mistake_is_reported_with_its_place_and_cause() {
    check_errors(&[
        (b"", "1:1: `version` is missing"),
        (b"mode: observe", "1:1: `version` is missing"),
        (b"\nversion: 2", "2:10: unsupported version `2`"),
        (
            b"version: 1\nmode: enforcing",
            "2:7: unknown value `enforcing`: did you mean `enforce`?",
        ),
        (
            b"version: 1\ndefaults:\n  tool: {}",
            "3:3: unknown key `tool`: did you mean `tools`?",
        ),
        (
            b"version: 1\nzzz: 1",
            "2:1: unknown key `zzz`: expected one of `version`, `extends`",
        ),
        (
            b"version: 1\nmode: observe\nmode: enforce",
            "3:1: duplicate key `mode`",
        ),
        (
            b"version: 1\nservers:\n  a: {}\n  a: {}",
            "4:3: duplicate key `a`",
        ),
        (
            b"version: 1\nservers:\n  '': {}",
            "3:3: a server's name must not be empty",
        ),
        (
            b"version: 1\nservers:\n  a: {match: {}}",
            "3:14: `match` needs `package`, `command` or `url`",
        ),
        (
            b"version: 1\ndefaults:\n  match: {package: a}",
            "3:10: `match` belongs under a server",
        ),
        (
            b"version: 1\ndefaults:\n  tools: {deny: a}",
            "3:17: expected a list",
        ),
        (
            b"version: 1\ndefaults:\n  pii: {ssn: block}",
            "3:14: expected keys with values",
        ),
        (
            b"version: 1\n---\nversion: 1",
            "3:1: a policy is one YAML document",
        ),
    ]);
}

#[test]
fn a_bad_pattern_is_reported_at_its_own_line() {
    let with = |pattern| {
        let list = format!("    - fine\n    - {pattern}\n    - /fine/");
        format!("version: 1\ndefaults:\n  tools:\n    deny:\n{list}").into_bytes()
    };
    check_errors(&[
        (
            &with("'a[b'"),
            "6:7: invalid glob `a[b`: unclosed character class",
        ),
        (&with("/a(b/"), "6:7: invalid regex `/a(b/`: unclosed group"),
        (
            &with("/(a{999}){999}/"),
            "6:7: `/(a{999}){999}/` makes this list too large",
        ),
        (
            &with("^write"),
            "6:7: `^write` looks like a regex: write it as `/^write/`",
        ),
        (&with("''"), "6:7: the pattern is empty"),
        (&with("*_file"), "6:7: YAML reads a leading `*` as an alias"),
    ]);
}

#[test]
fn a_file_that_is_not_plain_text_says_why() {
    check_errors(&[
        (
            b"version: 1\ndefaults:\n\ttools: {}",
            "3:2: this line is indented with a tab",
        ),
        (
            b"version: 1\ndefaults:\n\xc2\xa0\xc2\xa0tools: {}",
            "3:1: this line has a no-break",
        ),
        (b"version: 1\n# \xc3\xa9t\xe9", "2:5: invalid UTF-8"),
        (b"version:\xc2\xa01", "1:1: this line has a no-break"),
        (b"```yaml\nversion: 1\n```", "1:1: this is a Markdown fence"),
        (b"\xff\xfev\0e\0", "1:1: the file is UTF-16"),
        (
            b"version: 1\n\0mode: observe",
            "2:1: the file has a NUL byte",
        ),
        (
            b"\xef\xbb\xbfversion: 1\r\nmod: observe\r\n",
            "2:1: unknown key `mod`",
        ),
        (
            &vec![b'#'; (1 << 20) + 1],
            "1:1: the file is larger than 1 MiB",
        ),
    ]);
}

#[test]
fn a_yaml_bomb_is_refused() {
    let mut bomb = String::from("version: 1\nservers:\n  s0: &s0 {tools: {deny: [a]}}\n");
    for level in 1..12 {
        let aliases = vec![format!("*s{}", level - 1); 9].join(",");
        bomb += &format!("  s{level}: &s{level} {{<<: [{aliases}]}}\n");
    }
    let error = Policy::parse("p.yaml", bomb.as_bytes()).unwrap_err();
    assert!(
        error.cause().contains("too large") && error.line() > 1,
        "{error}"
    );
}
