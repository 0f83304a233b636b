//! Types of personal data that a policy defines.

use guard_engine::Policy;
use serde_json::json;

use crate::harness::*;

const BADGE: &str = r"pii: {badge: {pattern: 'E-\d{3}', request: warn}}";

#[test]
fn a_pattern_has_its_own_rule_actions_and_placeholder() {
    let encoded = "E%2D123";
    check(
        BADGE,
        [
            client(call(1, "note", json!({"a": "E-123"}))).warned("pii.badge"),
            server(text_result(1, "is E-123 in?")).redacted("pii.badge", "E-123"),
            server(text_result(2, encoded)).redacted("pii.badge", encoded),
            server(text_result(3, "E-12")),
            client(call(
                4,
                "write_file",
                json!({"path": "/a.yaml", "text": "badge: [REDACTED:badge]"}),
            ))
            .refused("pii.placeholder", 4),
        ],
    );
}

#[test]
fn a_server_changes_an_action_and_keeps_the_pattern() {
    let text = format!(
        "version: 1\ndefaults: {{{BADGE}}}\nservers: {{hr: {{pii: {{badge: {{request: block}}}}}}}}"
    );
    let peers = peers("hr", "", "");
    let mut session = guard_engine::Session::new(policy(&text), peers, Default::default());
    let line = client(call(1, "note", json!({"a": "E-123"})));
    check_in(&mut session, [line.refused("pii.badge", 1)]);
}

#[test]
fn mistakes_are_explained() {
    let cases = [
        ("emial: {request: block}", 11, "did you mean `email`?"),
        ("badge: {request: block}", 11, "needs a `pattern`"),
        ("aws_key: {request: block}", 11, "under `secrets`"),
        ("ssn: {pattern: x}", 11, "is built in"),
        ("a.b: {pattern: x}", 11, "a type's name"),
        (
            "badge: {pattern: '(x'}",
            28,
            "invalid regex: unclosed group",
        ),
        ("badge: {pattern: 'x*'}", 28, "matches empty text"),
        ("badge: {patern: x}", 19, "did you mean `pattern`?"),
    ];
    for (entry, column, words) in cases {
        let text = format!("version: 1\ndefaults:\n    pii: {{{entry}}}");
        let error = Policy::parse("test.yaml", text.as_bytes()).unwrap_err();
        assert!(error.cause().contains(words), "{error}");
        assert_eq!((error.line(), error.column()), (3, column), "{error}");
    }
}
