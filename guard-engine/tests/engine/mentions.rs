//! The rules on resources and arguments, outside reads and calls.

use guard_engine::Side;
use serde_json::{Value, json};

use crate::harness::*;

const NO_PAYROLL: &str = r#"resources: {deny: ["db://payroll/**"]}"#;
const CLIMB: &str = "../../../etc/shadow";

#[test]
fn a_denied_resource_is_removed_wherever_it_appears() {
    type Form = fn(&str) -> Value;
    let contents: Form = |uri| json!({"uri": uri, "text": "rows"});
    let link: Form = |uri| json!({"type": "resource_link", "name": "n", "uri": uri});
    let embedded: Form =
        |uri| json!({"type": "resource", "resource": {"uri": uri, "text": "rows"}});
    let turn: Form = |uri| json!({"role": "user", "content": {"type": "resource", "resource": {"uri": uri, "text": "rows"}}});
    for (key, form) in [
        ("contents", contents),
        ("content", link),
        ("content", embedded),
        ("messages", turn),
    ] {
        let [denied, fine] = ["DB://payroll/%37", "db://staff/7"].map(form);
        let (all, left) = (json!({key: [denied, fine, denied]}), json!({key: [fine]}));
        let task = |inner: &Value| {
            notification(
                "notifications/tasks",
                json!({"taskId": "t", "result": inner}),
            )
        };
        check(
            NO_PAYROLL,
            [
                server(task(&all)).becomes("resources.deny", task(&left)),
                server(result(1, all)).becomes("resources.deny", result(1, left)),
            ],
        );
    }
    let denied = embedded("db://payroll/7");
    for line in [
        result(1, json!({"content": denied})),
        result(
            1,
            json!({"content": [], "structuredContent": {"result": [denied]}}),
        ),
        notification(
            "notifications/resources/updated",
            json!({"uri": "db://payroll/7"}),
        ),
    ] {
        assert_eq!(
            fate(&mut session(NO_PAYROLL), Side::Server, &line),
            "block resources.deny",
            "{line}"
        );
    }
}

#[test]
fn what_an_unknown_method_names_is_judged() {
    let rules = r#"resources: {allow: ["db://**", "file:///**"], deny: ["db://payroll/**"]}"#;
    for (params, expected) in [
        (json!({"uri": "db://payroll/7"}), "block resources.deny"),
        (
            json!({"items": [{"source": "db://payroll/7"}]}),
            "block resources.deny",
        ),
        (json!({"resourceUris": ["kv://a"]}), "block resources.allow"),
        (
            json!({"uri": "file:///srv/a/../../etc"}),
            "block paths.traversal",
        ),
        (
            json!({"url": "http://169.254.169.254/latest"}),
            "block ssrf.metadata",
        ),
        (json!({"note": SSN}), "block pii.ssn"),
        (
            json!({"uri": "db://staff/7", "home": "https://acme.io/"}),
            "allow",
        ),
        (
            json!({"preview": "make; rm -rf /tmp/x", "_meta": {"uri": "kv://a"}}),
            "allow",
        ),
    ] {
        let line = request(1, "vendor/open", params);
        assert_eq!(
            fate(&mut session(rules), Side::Client, &line),
            expected,
            "{line}"
        );
    }
}

#[test]
fn argument_rules_reach_answers_and_completions() {
    for (path, is_refused) in [(CLIMB, true), ("notes/a.txt", false)] {
        let form = json!({"action": "accept", "content": {"path": path}});
        let template = json!({"type": "ref/prompt", "name": "p"});
        let typed = |value| json!({"name": "path", "value": value});
        for line in [
            request(
                1,
                "tools/call",
                json!({"name": "read", "inputResponses": {"q": form}}),
            ),
            request(
                1,
                "resources/read",
                json!({"uri": "db://a", "inputResponses": {"q": form}}),
            ),
            request(
                1,
                "tasks/update",
                json!({"taskId": "t", "inputResponses": {"q": form}}),
            ),
            result(1, form.clone()),
            request(
                1,
                "completion/complete",
                json!({"ref": template, "argument": typed(path)}),
            ),
            request(
                1,
                "completion/complete",
                json!({"ref": template, "argument": typed(""), "context": {"arguments": {"path": path}}}),
            ),
        ] {
            let found = fate(&mut session(BUILT_IN), Side::Client, &line);
            assert!(
                found.starts_with(if is_refused { "block paths." } else { "allow" }),
                "{line}: {found}"
            );
        }
    }
}

#[test]
fn an_answer_meets_its_tool_s_limits_and_has_no_exempt_field() {
    let rules = "arguments: [{tool: pay, name: to, required: true, max_length: 3}], pii: {badge: {pattern: '7777[0-9]{4}'}}";
    for (content, expected) in [
        (json!({"to": "long"}), "block arguments.max_length"),
        (json!({"size": 77771234}), "block pii.badge"),
        (json!({"note": "thanks"}), "allow"),
    ] {
        let answers = json!({"q": {"action": "accept", "content": content}});
        let params = json!({"name": "pay", "arguments": {"to": "bo"}, "inputResponses": answers});
        assert_eq!(
            fate(
                &mut session(rules),
                Side::Client,
                request(1, "tools/call", params)
            ),
            expected
        );
    }
}
