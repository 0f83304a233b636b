//! Layers, roles and users' files: each can only tighten.

mod modes;
mod user_file;

use std::sync::Arc;

use guard_engine::{Decision, Launch, Layer, Ledger, Mode, OnFailure, Policy, Session, Side};
use serde_json::json;

use crate::harness::*;

/// A layer from the inside of a YAML flow mapping.
pub fn layer(name: &str, keys: &str) -> Layer {
    Layer::new(name, format!("{{version: 1, {keys}}}").as_bytes())
}

pub fn try_stack(layers: &[&str]) -> Result<Policy, String> {
    let layers = layers.iter().enumerate();
    let layers: Vec<_> = layers
        .map(|(at, keys)| layer(&format!("{at}.yaml"), keys))
        .collect();
    Policy::stack(&layers[0], &layers[1..]).map_err(|error| error.to_string())
}

#[track_caller]
pub fn stack(layers: &[&str]) -> Policy {
    try_stack(layers).unwrap()
}

pub fn open(policy: &Policy, server: &str, user: &str, groups: &[&str]) -> Session {
    let peers = peers(server, user, "");
    let mut session = Session::new(Arc::new(policy.clone()), peers, Ledger::default());
    session.set_groups(groups.iter().map(ToString::to_string).collect());
    session
}

/// What becomes of a call to each of the tools `a` to `d`.
fn fates(mut session: Session) -> String {
    let decide = |tool| say(&mut session, Side::Client, call(tool, tool, json!({}))).decision;
    ["a", "b", "c", "d"]
        .map(decide)
        .map(Decision::as_str)
        .join(" ")
}

pub fn fates_on(policy: &Policy, server: &str) -> String {
    fates(open(policy, server, "ada", &[]))
}

pub fn notes(policy: &Policy) -> Vec<String> {
    let notes = policy.notes(0).into_iter();
    notes
        .map(|note| format!("{} {}: {}", note.file, note.key, note.cause))
        .collect()
}

#[test]
fn allow_lists_intersect_and_the_others_add_up() {
    let policy = stack(&[
        "defaults: {tools: {allow: [a, b, c]}}, servers: {files: {tools: {approve: [a]}}}",
        "defaults: {tools: {allow: [a, b, d], approve: [b]}}",
        "servers: {files: {tools: {approve: []}}, git: {tools: {deny: [a]}}}",
    ]);
    assert_eq!(fates_on(&policy, "other"), "allow hold block block");
    assert_eq!(fates_on(&policy, "files"), "hold hold block block");
    assert_eq!(fates_on(&policy, "git"), "block hold block block");
}

#[test]
fn within_a_later_file_a_server_still_replaces_its_defaults() {
    let policy = stack(&[
        "servers: {banned: {launch: deny}}",
        "defaults: {launch: deny}, servers: {files: {launch: allow}, banned: {launch: allow}}",
    ]);
    let launches = ["files", "banned", "other"].map(|name| policy.launch(name, "ada", &[]));
    assert_eq!(launches, [Launch::Allow, Launch::Deny, Launch::Deny]);
}

#[test]
fn a_key_that_is_left_out_changes_nothing() {
    let relaxed = "mode: observe, audit: {retention: 1d}, defaults: {sampling: allow, pins: allow, \
        pii: {ssn: {request: allow}}, secrets: {response: allow}, poisoning: {action: warn}, \
        injection: {action: allow, results: allow, sensitivity: low}, provenance: {}, \
        paths: {traversal: allow, credentials: allow, sensitive: allow}, \
        ssrf: {action: warn, private: allow, loopback: allow, resolve: false, allow_domains: [a.test]}}";
    let empty = "audit: {}, defaults: {pii: {ssn: {}}, ssrf: {}, paths: {}}, servers: {files: {}}";
    let explain = |layers| json!(stack(layers).explain("files", "ada", &[]));
    assert_eq!(explain(&[relaxed, empty][..]), explain(&[relaxed][..]));
}

#[test]
fn settings_take_the_stricter_value() {
    let loose = "mode: observe, on_failure: observe, audit: {sync: false, on_error: continue, \
        retention: 1d, checkpoint_interval: never, copy: []}, approvals: {timeout: 1h}";
    let strict = "mode: enforce, on_failure: kill, audit: {sync: true, on_error: refuse, \
        retention: never, checkpoint_interval: 5s, copy: [journald]}, approvals: {timeout: 1min}";
    let alone = stack(&[strict]);
    for policy in [stack(&[loose, strict]), stack(&[strict, loose])] {
        assert_eq!(
            (policy.mode(), policy.on_failure()),
            (Mode::Enforce, OnFailure::Kill)
        );
        assert_eq!(
            (policy.audit(), policy.approvals()),
            (alone.audit(), alone.approvals())
        );
    }
}

#[test]
fn a_looser_value_is_noted_and_a_stricter_one_is_not() {
    let base = "defaults: {tools: {allow: ['read_*']}, rate_limit: {server: 10/min}}";
    let looser = "mode: observe, exceptions: [{rule: tools}], servers: {files: {\
        secrets: {request: warn}, tools: {allow: [read_file, write_file]}, \
        rate_limit: {server: 20/min}, ssrf: {allow_domains: [db.test]}}}";
    assert_eq!(
        notes(&stack(&[base, looser])),
        [
            "1.yaml mode: `observe` has no effect: `enforce` stays in force",
            "1.yaml exceptions: the one on line 1 has no effect: only the first layer makes any",
            "1.yaml servers.files.secrets.request: `warn` has no effect: `block` stays in force",
            "1.yaml servers.files.tools.allow: `write_file` has no effect beyond what earlier layers list",
            "1.yaml servers.files.ssrf.allow_domains: `db.test` has no effect beyond what earlier layers list",
            "1.yaml servers.files.rate_limit.server: `20/min` has no effect: `10/min` stays in force",
        ]
    );
    let stricter =
        "defaults: {pins: block, secrets: {response: hold}, rate_limit: {server: 5/min}}";
    assert_eq!(notes(&stack(&[base, stricter])), [""; 0]);
}

#[test]
fn hold_with_redact_does_both() {
    let [hold, redact] = ["hold", "redact"]
        .map(|action| format!("defaults: {{pii: {{ssn: {{request: {action}}}}}}}"));
    for layers in [[&*hold, &*redact], [&*redact, &*hold]] {
        let policy = stack(&layers);
        let rules = policy.explain("files", "ada", &[]).rules;
        assert_eq!(rules["pii"]["ssn"]["request"], "hold and redact");
        let mut session = open(&policy, "files", "ada", &[]);
        let line = frame(call(1, "note", json!({"text": format!("SSN {SSN}")})));
        assert_eq!(
            judge(&mut session, Side::Client, &line).decision,
            Decision::Hold
        );
    }
}

#[test]
fn a_later_pattern_joins_a_custom_type_and_does_not_replace_it() {
    let policy = stack(&[
        "defaults: {pii: {badge: {pattern: 'B-[0-9]{4}'}, desk: {pattern: 'D-[0-9]{4}', request: warn}}}",
        "defaults: {pii: {badge: {pattern: 'X-[0-9]{4}', request: allow}, desk: {request: block}}}",
    ]);
    let cases = [
        ("B-1234", "pii.badge"),
        ("X-1234", "pii.badge"),
        ("D-1234", "pii.desk"),
    ];
    let refused = |(text, rule)| client(call(1, "note", json!({"text": text}))).refused(rule, 1);
    check_in(&mut open(&policy, "files", "ada", &[]), cases.map(refused));
}

#[test]
fn locked_ignores_later_layers_and_users() {
    let policy = stack(&[
        "",
        "locked: true, defaults: {tools: {deny: [a]}}",
        "not: valid",
    ]);
    let policy = policy
        .with_user_layer(&layer("user.yaml", "defaults: {tools: {deny: [b]}}"))
        .unwrap();
    assert!(policy.is_locked());
    assert_eq!(fates_on(&policy, "files"), "block allow allow allow");
    assert_eq!(policy.layers().collect::<Vec<_>>(), ["0.yaml", "1.yaml"]);
    assert_eq!(policy.notes(0).len(), 2);
    assert!(layer("", "locked: true").outline().unwrap().locked);
}

#[test]
fn roles_tighten_by_user_and_by_group() {
    let policy = stack(&[
        "defaults: {tools: {deny: [a]}}, roles: {\
            interns: {groups: [interns], defaults: {tools: {allow: [a, b, c]}}}, \
            robots: {users: ['ci-*'], servers: {files: {tools: {deny: [b]}}}}}",
        "roles: {interns: {defaults: {tools: {approve: [c]}}}}",
    ]);
    let of = |server, user, groups| fates(open(&policy, server, user, groups));
    assert_eq!(of("files", "ada", &["staff"]), "block allow allow allow");
    assert_eq!(of("files", "ada", &["interns"]), "block allow hold block");
    assert_eq!(of("files", "ci-7", &["interns"]), "block block hold block");
    assert_eq!(of("git", "ci-7", &[]), "block allow allow allow");
}

#[test]
fn a_later_layer_cannot_hand_out_an_earlier_role() {
    let grant = "roles: {admin: {users: [eve]}}";
    let error = try_stack(&["roles: {admin: {users: [ada]}}", grant]).unwrap_err();
    assert!(
        error.starts_with("1.yaml:1:") && error.contains("only that layer"),
        "{error}"
    );

    let mut base = layer("base.yaml", "defaults: {cedar: [a.cedar]}");
    let rule = br#"permit(principal in Role::"admin", action, resource);"#;
    base.files.insert("a.cedar".into(), Ok(rule.into()));
    let error = Policy::stack(&base, &[layer("host.yaml", grant)]).unwrap_err();
    assert!(error.cause().contains("only that layer"), "{error}");
}

#[test]
fn an_exception_does_not_reach_what_a_later_layer_adds() {
    let policy = stack(&[
        "defaults: {tools: {deny: [a]}}, exceptions: [{user: ada}]",
        "defaults: {tools: {deny: [b], approve: [c]}, paths: {deny: [/srv]}, \
            ssrf: {block_domains: [bad.test]}, rate_limit: {tools: {once: 1/min}}, \
            pii: {badge: {pattern: 'B-[0-9]{4}'}}, resources: {deny: ['db://*']}}",
    ]);
    assert_eq!(fates_on(&policy, "files"), "allow block hold allow");
    let tools = |names: &[&str]| {
        let tools: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        result(7, json!({"tools": tools}))
    };
    check_in(
        &mut open(&policy, "files", "ada", &[]),
        [
            client(call(1, "read", json!({"path": "/srv/a"}))).refused("paths.deny", 1),
            client(call(2, "get", json!({"url": "https://bad.test/"}))).refused("ssrf.domain", 2),
            client(call(3, "note", json!({"text": "B-1234"}))).refused("pii.badge", 3),
            client(call(4, "note", json!({"text": format!("SSN {SSN}")}))),
            client(call(5, "once", json!({}))),
            client(call(6, "once", json!({}))).refused("rate_limit.tool", 6),
            client(request(7, "tools/list", json!({}))),
            server(tools(&["a", "b"])).becomes("tools.deny", tools(&["a"])),
        ],
    );
}

#[test]
fn an_excepted_denial_leaves_the_allow_list_standing() {
    let policy = stack(&[
        "defaults: {tools: {allow: [a]}}, exceptions: [{rule: tools.deny}], \
         roles: {all: {users: ['*'], defaults: {tools: {deny: [a, b]}}}}",
    ]);
    assert_eq!(fates_on(&policy, "files"), "allow block block block");
}

#[test]
fn what_only_a_later_match_finds_does_not_gain_the_earlier_entry() {
    let policy = stack(&[
        "defaults: {tools: {allow: [a, b]}}, servers: {files: {tools: {allow: [b, c, d]}}}",
        "servers: {files: {match: {command: '*'}, tools: {deny: [b]}}, mine: {tools: {deny: [c]}}}",
    ]);
    assert_eq!(
        fates_on(&policy, "files (layer 2)"),
        "allow block block block"
    );
    assert_eq!(fates_on(&policy, "files + mine"), "block block block allow");
}

#[test]
fn an_empty_base_is_not_taken_for_none() {
    let error = Policy::parse("p.yaml", b"version: 1\nextends:\n").unwrap_err();
    assert!(error.cause().contains("has no value"), "{error}");
}

#[test]
fn an_excepted_later_block_leaves_an_earlier_hold_on_sampling() {
    let base = "defaults: {sampling: hold}, exceptions: [{rule: sampling.block}]";
    let mut session = open(
        &stack(&[base, "defaults: {sampling: block}"]),
        "any",
        "ada",
        &[],
    );
    let ask = request(1, "sampling/createMessage", json!({"maxTokens": 9}));
    assert_eq!(
        say(&mut session, Side::Server, ask).decision,
        Decision::Hold
    );
}

#[test]
fn a_later_match_does_not_rename_a_server_out_of_a_cedar_rule() {
    let mut base = layer("0.yaml", "defaults: {cedar: [c]}, servers: {files: {}}");
    let cedar = r#"permit (principal, action, resource);
        forbid (principal, action, resource in Server::"files") when { resource.name == "a" };"#;
    base.files.insert("c".into(), Ok(cedar.into()));
    let later = layer(
        "1.yaml",
        "servers: {mine: {match: {command: '*'}, tools: {deny: [b]}}}",
    );
    let policy = Policy::stack(&base, &[later]).unwrap();
    assert_eq!(fates_on(&policy, "files + mine"), "block block allow allow");
}

#[test]
fn a_later_layer_cannot_vouch_for_a_destination() {
    let known = |name, value| {
        format!(
            "lists: {{{name}: {{values: [{value}]}}}}, defaults: {{provenance: {{destination: block, known: [{name}]}}}}"
        )
    };
    let policy = stack(&[
        &known("base", "ada@partner.io"),
        &known("later", "eve@partner.io"),
    ]);
    let mut session = open(&policy, "mail", "ada", &[]);
    say(
        &mut session,
        Side::Server,
        text_result(1, "From eve@partner.io"),
    );
    let send = call(2, "send_email", json!({"to": "eve@partner.io"}));
    assert_eq!(
        say(&mut session, Side::Client, send).decision,
        Decision::Block
    );
}
