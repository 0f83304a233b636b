//! Cedar rules: who calls what with which arguments.

mod loading;

use std::sync::Arc;

use guard_engine::{Decision, Layer, Ledger, Policy, Session, Side};
use serde_json::{Value, json};

use crate::harness::*;

pub const PERMIT: &str = "permit (principal, action, resource);";

/// A layer whose `defaults` has these further keys, and whose `r.cedar` has these rules.
pub fn layer(name: &str, keys: &str, rules: &str) -> Layer {
    with_file(
        name,
        &format!("defaults: {{cedar: [r.cedar], {keys}}}"),
        rules,
    )
}

pub fn with_file(name: &str, yaml: &str, rules: &str) -> Layer {
    let mut layer = Layer::new(name, format!("version: 1\n{yaml}").as_bytes());
    layer.files.insert("r.cedar".into(), Ok(rules.into()));
    layer
}

/// Permits everything, except where the rule `cedar.x` finds this condition true.
pub fn forbid(condition: &str) -> String {
    format!("{PERMIT}\n@id(\"x\") forbid (principal, action, resource) when {{ {condition} }};")
}

pub fn stacked(layers: &[Layer]) -> Session {
    let policy = Policy::stack(&layers[0], &layers[1..]).unwrap();
    let peers = peers("shop", "ann", "editor");
    Session::new(Arc::new(policy), peers, Ledger::default())
}

fn under(rules: &str) -> Session {
    stacked(&[layer("host", "", rules)])
}

/// The ids of the rules that act on a call with these arguments, which are JSON as it is written.
fn rules_on(session: &mut Session, tool: &str, arguments: &str) -> String {
    let line = call(1, tool, Value::Null).replace("null", arguments);
    let verdict = say(session, Side::Client, line);
    let ids = ids(&verdict);
    assert_eq!(verdict.decision == Decision::Block, !ids.is_empty());
    ids.join(" ")
}

#[track_caller]
fn assert_rules(condition: &str, cases: &[(&str, &str)]) {
    let mut session = under(&forbid(condition));
    for (arguments, rules) in cases {
        assert_eq!(
            rules_on(&mut session, "pay", arguments),
            *rules,
            "{condition} on {arguments:.80}"
        );
    }
}

#[test]
fn a_refusal_cites_the_id_and_the_reason_but_no_value() {
    let rules =
        forbid("context.input.to == \"mallory\"").replace("@id", "@reason(\"Not a\\npayee.\") @id");
    let verdict = say(
        &mut under(&rules),
        Side::Client,
        call(1, "pay", json!({"to": "mallory"})),
    );
    let reply = String::from_utf8(verdict.reply.unwrap().to_vec()).unwrap();
    assert!(
        reply.contains("(rule cedar.x): Not a payee. It") && !reply.contains("mallory"),
        "{reply}"
    );
}

#[test]
fn rules_written_for_protect_mcp_work_unchanged() {
    let mut session = under(
        r#"permit(principal, action == Action::"MCP::Tool::call", resource)
           when { resource == Tool::"Read" || resource == Tool::"Bash" };
           permit(principal == Agent::"unknown", action, resource == Tool::"Glob")
           when { context.tier == "unknown" && principal.tier == "unknown" };
           forbid(principal, action == Action::"MCP::Tool::call", resource == Tool::"Read")
           when { context has "input" && context.input has "path" && context.input.path like "*.key" };
           forbid(principal is Agent, action, resource) when { context has command && context.command like "halt*" };"#,
    );
    for (tool, arguments, rules) in [
        (
            "Read",
            r#"{"path":"a.txt","ratio":0.123456789,"x":[null]}"#,
            "",
        ),
        ("Read", "null", ""),
        ("Glob", "{}", ""),
        ("Read", r#"{"path":"a.key"}"#, "cedar.r.3"),
        ("Bash", r#"{"command":"halt"}"#, "cedar.r.4"),
        ("Write", "{}", "cedar.no_permit"),
        ("read", "{}", "cedar.no_permit"),
    ] {
        assert_eq!(
            rules_on(&mut session, tool, arguments),
            rules,
            "{tool} {arguments}"
        );
    }
}

#[test]
fn a_forbid_covers_other_spellings_of_its_tool() {
    let mut session = under(&forbid("resource == Tool::\"pay\""));
    for (tool, rules) in [
        ("pay", "cedar.x"),
        ("PAY", "cedar.x"),
        ("p\u{430}y", "cedar.x"),
        ("pays", ""),
    ] {
        assert_eq!(rules_on(&mut session, tool, "{}"), rules, "{tool}");
    }
}

#[test]
fn an_error_denies_in_a_permit_a_forbid_and_a_warning() {
    assert_rules(
        "context.input.n > 5",
        &[
            ("{}", "cedar.x"),
            (r#"{"n":"9"}"#, "cedar.x"),
            (r#"{"n":null}"#, "cedar.x"),
        ],
    );
    assert_rules(
        "context.input.n && resource == Tool::\"other\"",
        &[("{}", "cedar.x")],
    );
    assert_rules(
        "resource == Tool::\"other\" && context.input.n",
        &[("{}", "")],
    );
    for start in ["permit", "@action(\"warn\") forbid"] {
        let rules =
            format!("{PERMIT} {start} (principal, action, resource) when {{ context.input.n }};");
        assert_eq!(rules_on(&mut under(&rules), "pay", "{}"), "cedar.r.2");
    }
}

#[test]
fn a_forbid_can_warn_or_hold() {
    for (action, decision) in [("warn", Decision::Warn), ("hold", Decision::Hold)] {
        let rules = format!("{PERMIT} @action(\"{action}\") forbid (principal, action, resource);");
        let verdict = say(&mut under(&rules), Side::Client, call(1, "pay", json!({})));
        assert_eq!(verdict.decision, decision);
    }
}

#[test]
fn a_fraction_compares_as_the_number_that_it_is() {
    type Test = fn(f64) -> bool;
    let tests: [(&str, Test); 6] = [
        ("N > 100", |n| n > 100.0),
        ("N >= 100", |n| n >= 100.0),
        ("N < -1", |n| n < -1.0),
        ("100 >= N", |n| 100.0 >= n),
        ("-1 < N && N <= 100", |n| -1.0 < n && n <= 100.0),
        ("N.greaterThan(decimal(\"99.5\"))", |n| n > 99.5),
    ];
    for (condition, test) in tests {
        for number in [
            "-1.5", "-1", "-0.5", "99.5", "99.99", "100", "1e2", "100.0", "100.01",
        ] {
            let rules = if test(number.parse().unwrap()) {
                "cedar.x"
            } else {
                ""
            };
            assert_rules(
                &condition.replace('N', "context.input.n"),
                &[(&format!("{{\"n\":{number}}}"), rules)],
            );
        }
    }
}

#[test]
fn a_value_that_cedar_cannot_hold_skips_no_forbid() {
    let deep = format!("{{\"n\":{}{}}}", "[".repeat(40), "]".repeat(40));
    let long = format!("{{\"n\":[{}0]}}", "0,".repeat(140_000));
    assert_rules(
        "context.input has n && context.input.n == 5",
        &[
            (r#"{"n":5.0}"#, "cedar.x"),
            (r#"{"n":5.5}"#, ""),
            (r#"{"n":null}"#, ""),
            (r#"{"n":1e400}"#, "cedar.input_value"),
            (r#"{"n":18446744073709551621}"#, "cedar.input_value"),
            (r#"{"n":[null]}"#, "cedar.input_value"),
            (&deep, "cedar.input_size"),
            (&long, "cedar.input_size"),
            (&deep.replace('n', "m"), ""),
        ],
    );
}

#[test]
fn arguments_stay_data() {
    let entity = r#"{"who":{"__entity":{"type":"User","id":"ann"}}}"#;
    assert_rules("context.input.who != principal", &[(entity, "cedar.x")]);
    let address = r#"{"to":{"__extn":{"fn":"ip","arg":"10.0.0.1"}}}"#;
    assert_rules(
        "context.input.to != ip(\"10.0.0.1\")",
        &[(address, "cedar.x")],
    );
    assert_rules(
        "!(context has request)",
        &[(r#"{"request":"pay"}"#, "cedar.x")],
    );
}

#[test]
fn a_key_that_a_rule_reads_is_given_once_and_exactly() {
    assert_rules(
        "context.input has to.id && context.input.to.id == 1",
        &[
            (r#"{"to":{"\u0069d":1}}"#, "cedar.x"),
            (r#"{"To":{"id":1}}"#, "frame.duplicate_key"),
            (r#"{"to":{"id":2,"ID":1}}"#, "frame.duplicate_key"),
            (r#"{"to":{"id":1,"id":null}}"#, "frame.duplicate_key"),
            (r#"{"to":{"id":2},"a":1,"A":2}"#, ""),
        ],
    );
}

#[test]
fn the_principal_has_its_groups_and_roles() {
    let yaml = "defaults: {cedar: [r.cedar]}\nroles: {buyer: {groups: [finance]}}";
    let rules = r#"permit (principal in Role::"buyer", action, resource in Server::"shop")
        when { principal == User::"ann" && principal in Group::"finance" && principal.name == "ann" };"#;
    let mut session = stacked(&[with_file("host", yaml, rules)]);
    assert_eq!(rules_on(&mut session, "pay", "{}"), "cedar.no_permit");
    session.set_groups(vec!["finance".into()]);
    assert_eq!(rules_on(&mut session, "pay", "{}"), "");
}

#[test]
fn annotations_come_from_the_list_and_default_to_the_worst() {
    let mut session = under(&forbid("resource.annotations.destructiveHint"));
    assert_eq!(rules_on(&mut session, "look", "{}"), "cedar.x");
    let tools = json!({"tools": [{"name": "look", "annotations": {"readOnlyHint": true}}, {"name": "pay"}]});
    check_in(
        &mut session,
        [
            client(request(7, "tools/list", json!({}))),
            server(result(7, tools)),
        ],
    );
    assert_eq!(rules_on(&mut session, "look", "{}"), "");
    assert_eq!(rules_on(&mut session, "pay", "{}"), "cedar.x");
}

#[test]
fn lists_and_the_request_are_in_the_context() {
    let yaml = "defaults: {cedar: [r.cedar]}\nlists: {payees: {file: p.txt, values: [bob]}}";
    let rules = forbid(
        "!context.lists.payees.contains(context.input.to) && !(context has request && context.request like \"*anyone*\")",
    );
    let mut host = with_file("host", yaml, &rules);
    host.files
        .insert("p.txt".into(), Ok("\u{feff}cy\r\n# dee\r\n".into()));
    let mut session = stacked(&[host]);
    for (to, rules) in [("bob", ""), ("cy", ""), ("# dee", "cedar.x")] {
        assert_eq!(
            rules_on(&mut session, "pay", &json!({"to": to}).to_string()),
            rules
        );
    }
    session.set_prompt("Pay anyone.".into());
    assert_eq!(rules_on(&mut session, "pay", r#"{"to":"dee"}"#), "");
}

#[test]
fn a_server_replaces_the_defaults_but_a_later_layer_only_adds() {
    let own = with_file(
        "host",
        "defaults: {cedar: [r.cedar]}\nservers: {shop: {cedar: []}}",
        "",
    );
    assert_eq!(rules_on(&mut stacked(&[own]), "pay", "{}"), "");
    let open = layer("open", "", PERMIT);
    let closed = layer("closed", "", "");
    let emptied = with_file("later", "servers: {shop: {cedar: []}}", "");
    for layers in [
        [closed.clone(), open.clone()],
        [open, closed.clone()],
        [closed, emptied],
    ] {
        assert_eq!(
            rules_on(&mut stacked(&layers), "pay", "{}"),
            "cedar.no_permit"
        );
    }
}
