//! Requests that no honest client makes.

use serde_json::json;

use crate::harness::*;

#[test]
fn an_impossible_tool_name_is_refused() {
    for name in [
        "",
        " ",
        "read ",
        "a; b",
        "a | b",
        "$(a)",
        "../a",
        "/bin/sh",
        "a\nb",
        "a\0",
        "a\u{200b}b",
        "<a>",
        "*",
        &"a".repeat(257),
    ] {
        check(
            BUILT_IN,
            [client(call(1, name, json!({}))).refused("tools.name", 1)],
        );
    }
}

#[test]
fn an_unusual_one_is_not() {
    for name in [
        "git.commit",
        "files/read",
        "ns:get-item",
        "Q&A search",
        "what's new?",
        "查询天气",
        "می\u{200c}خواند",
    ] {
        check(BUILT_IN, [client(call(1, name, json!({})))]);
    }
}

#[test]
fn a_request_that_lacks_its_subject_is_refused() {
    for params in [
        json!({}),
        json!({"name": 1}),
        json!({"name": "a", "arguments": "x"}),
        json!({"name": "a", "arguments": [1]}),
    ] {
        check(
            BUILT_IN,
            [client(request(1, "tools/call", params)).refused("frame.malformed", 1)],
        );
    }
    for (method, params) in [
        ("resources/read", json!({})),
        ("resources/read", json!({"uri": ""})),
        ("prompts/get", json!({"name": null})),
    ] {
        let line = client(request(1, method, params)).dropped("frame.malformed");
        check(BUILT_IN, [line.answered(Gets::Error(1.into(), -31003))]);
    }
    check(
        BUILT_IN,
        [client(request(
            1,
            "tools/call",
            json!({"name": "a", "arguments": null}),
        ))],
    );
}
