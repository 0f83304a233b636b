//! The guard and the peer must read the same message.

use guard_engine::{Framer, Side};
use serde_json::json;

use crate::harness::*;

/// A call with id 1 whose params are written out.
fn raw_call(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
}

fn raw_arguments(arguments: &str) -> String {
    raw_call(&format!(r#"{{"name":"read","arguments":{arguments}}}"#))
}

/// The line with its `@` replaced by a byte that is never UTF-8.
fn with_bad_byte(line: String) -> Vec<u8> {
    line.bytes()
        .map(|b| if b == b'@' { 0xff } else { b })
        .collect()
}

#[test]
fn a_carriage_return_inside_a_line_is_refused() {
    let hidden = call(2, "write_file", json!({}));
    let carrier =
        format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\",\"x\":\r{hidden}\r}}\n");
    let refused = client(carrier).dropped("frame.carriage_return");
    check(NO_WRITES, [refused.answered(Gets::Error(json!(1), -31003))]);
}

#[test]
fn crlf_is_accepted_and_kept() {
    check(
        BUILT_IN,
        [
            client(call(1, "read", json!({})) + "\r\n"),
            server(text_result(1, SSN) + "\r\n").redacted("pii.ssn", SSN),
        ],
    );
}

#[test]
fn what_cannot_be_inspected_is_not_forwarded() {
    check(
        BUILT_IN,
        [
            client(with_bad_byte(raw_arguments(r#"{"a":"@"}"#))).refused("frame.utf8", 1),
            client(raw_arguments(r#"{"a":NaN}"#)).refused("frame.syntax", 1),
            client(raw_arguments(r#"{"a":-Infinity}"#)).refused("frame.syntax", 1),
            client(raw_arguments("{\"a\":\"\t\"}")).refused("frame.syntax", 1),
            client(raw_arguments("{}") + " trailing").refused("frame.syntax", 1),
            client(r#"{"method":"tools/call","id":1"#).refused("frame.syntax", 1),
        ],
    );
}

#[test]
fn two_messages_on_one_line_are_both_refused() {
    let both = Gets::Batch(vec![Gets::ToolError(json!(1)), Gets::ToolError(json!(2))]);
    let line = client(call(1, "read", json!({})) + &call(2, "write_file", json!({})));
    check(
        BUILT_IN,
        [line
            .dropped("frame.syntax")
            .and("frame.syntax")
            .answered(both)],
    );
}

#[test]
fn an_unreadable_reply_is_replaced_so_that_nobody_hangs() {
    check(
        BUILT_IN,
        [
            client(call(1, "read", json!({}))),
            client(request(2, "resources/read", json!({"uri": "a://b"}))),
            server(with_bad_byte(text_result(1, "@")))
                .replaced("frame.utf8", Gets::ToolError(json!(1)))
                .labelled("tools/call"),
            server(r#"{"result":{"n":NaN},"jsonrpc":"2.0","id":2}"#)
                .replaced("frame.syntax", Gets::Error(json!(2), -31003)),
        ],
    );
}

#[test]
fn a_lone_surrogate_is_inspected_and_passed() {
    let cut = |text: &str| text_result(1, text).replace('@', r"\ud83d");
    check(
        NO_WRITES,
        [
            server(cut("cut here @")),
            server(cut(&format!("@ {SSN} @"))).redacted("pii.ssn", SSN),
            client(raw_call(
                r#"{"name":"write_file","arguments":{"a":"\udc00"}}"#,
            ))
            .refused("tools.deny", 1),
            client(raw_call(r#"{"name":"write_file\ud800"}"#)).refused("tools.deny", 1),
        ],
    );
}

#[test]
fn keys_that_parsers_would_read_differently_are_refused() {
    let lines = [
        raw_call(r#"{"name":"read","name":"write_file"}"#),
        raw_call(r#"{"name":"read","n\u0061me":"write_file"}"#),
        raw_call(r#"{"name":"read","Name":"write_file"}"#),
        raw_call(r#"{"NAME":"write_file"}"#),
        raw_call(r#"{"name":"read","name\u0000x":"write_file"}"#),
        raw_call(r#"{"name":"read","arguments":{},"argumentſ":{"a":1}}"#),
        raw_call(r#"{"name":"read"},"params":{"name":"write_file"}"#),
        raw_call(r#"{"name":"read"},"paramſ":{"name":"write_file"}"#),
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}"#.to_owned(),
        raw_arguments(r#"{"path":"a","path":"b"}"#),
        raw_arguments(r#"{"edits":[{"x":1,"a":1,"y":1,"\u0061":2}]}"#),
    ];
    check(
        NO_WRITES,
        lines.map(|line| client(line).refused("frame.duplicate_key", 1)),
    );
}

#[test]
fn honest_keys_that_merely_resemble_each_other_pass() {
    check(
        NO_WRITES,
        [
            client(raw_arguments(
                r#"{"env":{"http_proxy":"a","HTTP_PROXY":"a"}}"#,
            )),
            client(raw_arguments(
                r#"{"-c":1,"-C":2,"Name":3,"a":{"a":{"a":1}},"b":{"a":1}}"#,
            )),
            // These two have the same FNV-1a hash.
            client(raw_arguments(r#"{"costarring":1,"liquid":2}"#)),
        ],
    );
}

#[test]
fn escapes_are_compared_after_decoding() {
    let line = r#"{"jsonrpc":"2.0","id":1,"m\u0065thod":"tools\/c\u0061ll","params":{"n\u0061me":"write\u005ffile"}}"#;
    check(
        NO_WRITES,
        [client(line).refused("tools.deny", 1).labelled("tools/call")],
    );
}

#[test]
fn a_padded_or_recased_method_is_judged_as_the_real_one() {
    let methods = ["Tools/Call", " tools/call\n", "toolſ/call", "tools/call\0x"];
    let line = |method| request(1, method, json!({"name": "write_file"}));
    check(
        NO_WRITES,
        methods.map(|method| client(line(method)).refused("tools.deny", 1)),
    );
}

#[test]
fn a_message_that_is_two_things_or_none_is_refused() {
    check(
        BUILT_IN,
        [
            client(raw_call(r#"{"name":"read"},"result":{}"#)).refused("frame.malformed", 1),
            client(raw_call(r#"{"name":["write_file"]}"#)).refused("frame.malformed", 1),
            client(raw_call(r#"["write_file",{}]"#)).refused("frame.malformed", 1),
            client(r#"{"jsonrpc":"2.0","id":1,"method":["tools/call"]}"#)
                .dropped("frame.malformed")
                .answered(Gets::Error(json!(1), -31003)),
            client(r#"{"jsonrpc":"2.0","id":{"a":1},"method":"ping"}"#).dropped("frame.malformed"),
        ],
    );
}

#[test]
fn a_call_is_judged_without_its_jsonrpc_member() {
    let line = r#"{"id":1,"method":"tools/call","params":{"name":"write_file"}}"#;
    check(NO_WRITES, [client(line).refused("tools.deny", 1)]);
}

#[test]
fn a_last_line_with_no_line_feed_is_judged() {
    let mut framer = Framer::new();
    framer.push(call(1, "write_file", json!({})).as_bytes());
    assert_eq!(framer.next_frame(), None);
    let last = sent(Side::Client, framer.finish().unwrap());
    check(NO_WRITES, [last.refused("tools.deny", 1)]);
}

#[test]
fn every_element_of_a_batch_is_judged() {
    let read = call(1, "read", json!({}));
    let write = call(2, "write_file", json!({}));
    let refusal = || Gets::Batch(vec![Gets::ToolError(json!(2))]);
    let plain = text_result(1, "fine");
    let secret = text_result(3, SSN);
    check(
        NO_WRITES,
        [
            client(format!("[{read}, {read}]")),
            client(format!("[{write}, {read}]"))
                .replaced("tools.deny", Gets::Exactly(format!("[{read}]")))
                .answered(refusal()),
            client(format!("[{write}]"))
                .dropped("tools.deny")
                .answered(refusal()),
            client(format!("[{read},[{write}]]"))
                .replaced("frame.banner", Gets::Exactly(format!("[{read}]")))
                .answered(refusal()),
            server(format!("[{plain},{secret}]")).redacted("pii.ssn", SSN),
        ],
    );
}

#[test]
fn a_call_with_no_id_is_judged() {
    let params = json!({"name": "write_file"});
    check(
        NO_WRITES,
        [
            client(notification("tools/call", params.clone())).dropped("tools.deny"),
            client(request(json!(null), "tools/call", params)).dropped("tools.deny"),
        ],
    );
}

#[test]
fn replies_are_scanned_whether_or_not_they_pair() {
    for id in [json!("3"), json!(3.0), json!(" 3")] {
        check(
            BUILT_IN,
            [
                client(call(3, "read", json!({}))),
                server(text_result(id, SSN))
                    .redacted("pii.ssn", SSN)
                    .labelled("tools/call"),
                server(text_result(3, SSN))
                    .redacted("pii.ssn", SSN)
                    .labelled("unknown"),
            ],
        );
    }
}

#[test]
fn a_byte_order_mark_is_inspected_past() {
    let marked = |line: String| format!("\u{feff}{line}");
    check(
        NO_WRITES,
        [
            client(marked(call(1, "write_file", json!({})))).refused("tools.deny", 1),
            client(marked(call(2, "read", json!({})))),
            server(marked(text_result(2, SSN))).redacted("pii.ssn", SSN),
        ],
    );
}
