//! Lists and dates, as people write them.

use guard_engine::{Layer, Policy, Side};
use serde_json::json;

use crate::cedar::{forbid, stacked, with_file};
use crate::harness::*;

fn forbidding(list: &str) -> Layer {
    let yaml = "defaults: {cedar: [r.cedar]}\nlists: {banned: {file: b.txt}}";
    let rule = forbid("context.lists.banned.contains(context.input.to)");
    let mut layer = with_file("host", yaml, &rule);
    layer.files.insert("b.txt".into(), Ok(list.into()));
    layer
}

#[test]
fn a_value_matches_without_its_comment_quotes_or_comma() {
    let lines = [
        ("ann  # left in May", "ann"),
        ("\"bob\"", "bob"),
        ("'cy', # \"temp\"", "cy"),
        ("dee,", "dee"),
        ("“eve”", "eve"),
        ("\"room #4,\"", "room #4,"),
        ("a.example/#top", "a.example/#top"),
        ("O'Neil, Pat", "O'Neil, Pat"),
    ];
    let mut session = stacked(&[forbidding(&lines.map(|(line, _)| line).join("\r\n"))]);
    let mut pay = |to| {
        fate(
            &mut session,
            Side::Client,
            call(1, "pay", json!({"to": to})),
        )
    };
    for (line, value) in lines {
        assert_eq!(pay(value), "block cedar.x", "{line}");
    }
    assert_eq!(pay("room"), "allow");
}

#[test]
fn a_line_that_is_not_one_value_is_an_error() {
    for (list, cause) in [
        ("a\r\n\"b\", \"c\"", "line 2 of this list has several"),
        ("\"a", "not closed"),
    ] {
        let error = Policy::stack(&forbidding(list), &[])
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn an_api_key_lasts_to_the_end_of_its_day_as_an_exception_does() {
    let key = format!(
        "{{user: a, sha256: {}, expires: 1970-01-02}}",
        "ab".repeat(32)
    );
    let policy = policy(&format!(
        "version: 1\ngateway: {{upstreams: {{a: {{command: [a]}}}}, api_keys: [{key}]}}"
    ));
    let keys = policy.gateway().unwrap().access.api_keys.as_ref().unwrap();
    assert_eq!(keys[0].expires, Some(2 * 24 * 60 * 60));
}
