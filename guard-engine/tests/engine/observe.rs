//! `observe`: single rules that are recorded and not acted on.

use guard_engine::{Decision, Layer, Policy, Side};
use serde_json::{Value, json};

use crate::harness::*;
use crate::layers::open;
use crate::receipts::payloads;

#[test]
fn an_observed_rule_only_warns_and_hides_no_other() {
    let rules = "observe: [tools.deny, 'paths.*', pii], tools: {deny: [a, b], allow: [a, c]}";
    let key = json!({"path": "/root/.ssh/id_rsa"});
    check(
        rules,
        [
            client(call(1, "a", json!({}))).warned("tools.deny"),
            server(text_result(1, SSN)).warned("pii.ssn"),
            client(call(2, "c", key)).warned("paths.credentials"),
            client(call(3, "b", json!({})))
                .and("tools.deny")
                .refused("tools.allow", 3),
            server(result(4, json!({"tools": [{"name": "a"}]}))).warned("tools.deny"),
        ],
    );
    check(
        "observe: [resources.deny], resources: {deny: ['file:///root/**']}",
        [client(request(
            1,
            "resources/read",
            json!({"uri": "file:///root/.ssh/id_rsa"}),
        ))
        .and("resources.deny")
        .dropped("paths.credentials")
        .answered(Gets::Error(json!(1), -31001))],
    );
}

#[test]
fn an_observed_limit_counts_and_refuses_nothing() {
    let next = |id| client(call(id, "a", json!({})));
    check(
        "observe: [rate_limit.server], rate_limit: {server: 1/min, user: 2/min}",
        [
            next(1),
            next(2).warned("rate_limit.server"),
            next(3).refused("rate_limit.user", 3),
        ],
    );
}

#[test]
fn an_observed_limit_counts_beside_a_later_layers() {
    let first = Layer::new(
        "a",
        b"{version: 1, defaults: {observe: [rate_limit], rate_limit: {server: 1/min}}}",
    );
    let later = Layer::new(
        "b",
        b"{version: 1, defaults: {rate_limit: {server: 2/min}}}",
    );
    let next = |id| client(call(id, "a", json!({})));
    check_in(
        &mut open(&Policy::stack(&first, &[later]).unwrap(), "any", "ada", &[]),
        [
            next(1),
            next(2).warned("rate_limit.server"),
            next(3).refused("rate_limit.server", 3),
        ],
    );
}

#[test]
fn no_glob_lets_a_placeholder_reach_a_file() {
    let mut session = session("observe: ['pii.p*', secrets]");
    let shown = say(&mut session, Side::Server, text_result(9, SSN));
    let guard_engine::Forward::Replaced(line) = shown.forward else {
        panic!("not redacted");
    };
    let content =
        serde_json::from_slice::<Value>(&line).unwrap()["result"]["content"][0]["text"].take();
    let write = call(
        1,
        "write_file",
        json!({"path": "/srv/a.txt", "content": content}),
    );
    check_in(&mut session, [client(write).refused("pii.placeholder", 1)]);
}

#[test]
fn only_the_first_layer_relaxes_and_only_its_own_rules() {
    let layer = |keys: &str| Layer::new("p.yaml", format!("{{version: 1, {keys}}}").as_bytes());
    let first = layer(
        "defaults: {observe: [tools.deny], tools: {deny: [a], approve: [c]}},\
         servers: {strict: {observe: []}},\
         roles: {trial: {users: [bob], defaults: {observe: [tools.approve]}}}",
    );
    let later = layer("defaults: {observe: [tools.approve], tools: {deny: [b]}}");
    let policy = Policy::stack(&first, std::slice::from_ref(&later)).unwrap();
    let fates = |server, user| {
        let mut session = open(&policy, server, user, &[]);
        ["a", "b", "c"]
            .map(|tool| say(&mut session, Side::Client, call(tool, tool, json!({}))).decision)
    };
    use Decision::*;
    assert_eq!(fates("any", "ada"), [Warn, Block, Hold]);
    assert_eq!(fates("any", "bob"), [Warn, Block, Warn]);
    assert_eq!(fates("strict", "ada"), [Block, Block, Hold]);
    assert!(
        policy
            .notes(0)
            .iter()
            .any(|note| note.cause.contains("only the first layer"))
    );
    let refusal = policy.with_user_layer(&later).unwrap_err();
    assert!(refusal.cause().contains("remove `observe`"), "{refusal}");
    let refusal = Policy::stack(&layer("defaults: {observe: [frame.utf8]}"), &[]).unwrap_err();
    assert!(
        refusal.cause().contains("`observe` cannot take"),
        "{refusal}"
    );
}

#[test]
fn a_receipt_says_what_would_have_been_done() {
    let receipt = |arguments| {
        let rules = "observe: [tools.deny], tools: {deny: [a]}";
        let payload = payloads(rules, &[(Side::Client, call(1, "a", arguments))]).remove(0);
        json!(["decision", "action", "mode", "rule_actions", "observed"].map(|key| &payload[key]))
    };
    assert_eq!(
        receipt(json!({"to": "ada@fastmail.com"})),
        json!([
            "deny",
            "block",
            "observe",
            ["block", "warn"],
            ["tools.deny"]
        ])
    );
    assert_eq!(
        receipt(json!({"text": SSN})),
        json!(["deny", "block", null, null, ["tools.deny"]])
    );
}
