//! Telling MCP from other streams.

use guard_engine::{Recognition, is_json_message, is_reply, recognise};

#[track_caller]
fn check(expected: Recognition, inputs: &[&[u8]]) {
    for input in inputs {
        assert_eq!(recognise(input), expected, "{}", input.escape_ascii());
    }
}

#[test]
fn any_first_message_of_a_client_is_mcp() {
    check(Recognition::Mcp, &[
        br#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2024-11-05"}}"#,
        br#"{"params":{"capabilities":{"a":[{}]},"protocolVersion":"2099-01-01"},"method":"initialize"}"#,
        br#"{"method":"server/discover"}"#,
        br#"{"method":"x","params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}"#,
        br#"{"method":"ping","jsonrpc":"2.0"}"#,
        br#"{"jsonrpc":"2.0","method":"notifications/cancelled"}"#,
        br#"{"id":1,"method":"tools/call","params":{"name":"unfinis"#,
    ]);
}

#[test]
fn a_flaw_does_not_hide_a_request() {
    check(
        Recognition::Mcp,
        &[
            b"\xef\xbb\xbf {\"method\":\"tools/call\"}\n",
            b"\n\r\n{\"method\":\"tools/call\"}\n",
            br#"[{"method":"x"},{"method":"tools/call"}]"#,
            br#"{"M\u0045THOD":" Tools\/Call"}"#,
            br#"{"method":"x","method":"tools/call","method":"y"}"#,
            b"{\"a\":NaN,\"b\":\"\xff\\\"\",\"method\":\"tools/call\"} junk\n",
            b"{\"a\":\r{\"method\":\"tools/call\"}\r}\n",
            b"junk\r{\"method\":\"tools/call\"}\n",
            br#"{}{"method":"tools/call"}"#,
        ],
    );
}

#[test]
fn other_streams_are_not_mcp() {
    check(Recognition::Other, &[
        b"Content-Length: 52\r\n",
        b"h",
        b"\x1f\x8b\x08",
        b"{\n",
        b"[1,2,3]",
        br#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"processId":1}}"#,
        br#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}"#,
        br#"{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-06-18","method":"tools/call"}}"#,
        br#"{"jsonrpc":"2.0","id":1,"method":"eth_call","params":["method","tools/call"]}"#,
        br#"{"method":"ping"}"#,
        br#"{"from":"client","message":{"method":"tools/call"}}"#,
        br#"[{"method":"initialize"},{"params":{"protocolVersion":"2025-06-18"}}]"#,
    ]);
}

#[test]
fn no_prefix_of_a_request_is_taken_for_something_else() {
    let line =
        "\u{feff}{\"params\":{\"a\":\"}\\\"\",\"b\":[{}]},\"method\":\"tools/call\"".as_bytes();
    let prefixes: Vec<_> = (0..line.len()).map(|length| &line[..length]).collect();
    check(Recognition::Undecided, &prefixes);
    check(Recognition::Mcp, &[line]);
}

#[test]
fn replies_are_told_from_other_messages_and_from_noise() {
    let cases = [
        (r#"{"jsonrpc":"2.0","id":1,"result":{}}"#, true, true),
        (r#"[{"id":1,"result":1},{"id":2,"error":{}}]"#, true, true),
        (r#"{"jsonrpc":"2.0","method":"x"}"#, false, true),
        (
            r#"[{"id":1,"result":1},{"id":2,"method":"ping"}]"#,
            false,
            true,
        ),
        (r#"{"jsonrpc":"2.0","id":1,"result":"#, false, false),
        (r#"{"level":"info"}"#, false, false),
        ("[]", false, false),
    ];
    for (line, reply, message) in cases {
        let bytes = line.as_bytes();
        assert_eq!(
            (is_reply(bytes), is_json_message(bytes)),
            (reply, message),
            "{line}"
        );
    }
}

#[test]
fn a_method_that_other_protocols_share_proves_nothing_alone() {
    for (method, expected) in [
        ("ping", Recognition::Other),
        ("tasks/get", Recognition::Other),
        ("tools/call", Recognition::Mcp),
    ] {
        let line = format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"{method}\"}}\n");
        assert_eq!(recognise(line.as_bytes()), Recognition::Mcp);
        assert_eq!(guard_engine::recognise_strictly(line.as_bytes()), expected);
    }
}

#[test]
fn an_answer_is_whatever_a_client_could_take_for_a_server_s_message() {
    for (line, expected) in [
        (r#"{"jsonrpc":"2.0","id":1,"result":{}}"#, Recognition::Mcp),
        (r#"{"id":1,"id":2,"result":{},}"#, Recognition::Mcp),
        (r#"{"result":{"content":["#, Recognition::Mcp),
        ("starting\r{\"id\":1,\"error\":{}}", Recognition::Mcp),
        (
            r#"{"jsonrpc":"2.0","method":"notifications/message"}"#,
            Recognition::Mcp,
        ),
        (
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call"}"#,
            Recognition::Other,
        ),
        (r#"{"error":"bad line"}"#, Recognition::Other),
        ("3 lines", Recognition::Other),
    ] {
        assert_eq!(
            guard_engine::recognise_answer(line.as_bytes()),
            expected,
            "{line}"
        );
    }
}
