//! An honest session must not notice the guard.

use guard_engine::{Side, printable, scrub};
use serde_json::json;

use crate::harness::*;

#[test]
fn a_banner_is_dropped_without_an_answer_and_ends_no_request() {
    let banners = [
        "Server running on stdio\n",
        "[INFO] ready\n",
        "42\n",
        "[]\n",
        "{ port: 3000 }\n",
        r#"{"level":"error","error":"no config"}"#,
        r#"{"level":30,"id":1,"method":"GET"}"#,
        r#"{"id":1,"msg":"handling"}"#,
        r#"sending {"jsonrpc":"2.0","id":1,"result":{}}"#,
    ];
    for banner in banners {
        check(
            BUILT_IN,
            [
                client(call(1, "read", json!({}))),
                server(banner).dropped("frame.banner").labelled("unknown"),
                server(text_result(1, "done")).labelled("tools/call"),
            ],
        );
    }
}

#[test]
fn a_blank_line_passes_and_is_no_message() {
    for blank in ["\n", "\r\n", " \t \n"] {
        check(BUILT_IN, [client(blank), server(blank)]);
        let verdict = say(&mut session(BUILT_IN), Side::Client, blank);
        assert!(verdict.messages.is_empty());
    }
}

#[test]
fn a_redaction_keeps_every_other_byte() {
    let line = format!(
        r#" {{ "x-new" : [1.50, 1E400, "\/\u00e9"], "id":12345678901234567890123,	"result":{{"content":[{{"text":"\ud83d\ude00 é\n{SSN}\t\u0041"}}]}},"jsonrpc":"2.0" }} "#
    );
    check(BUILT_IN, [server(line).redacted("pii.ssn", SSN)]);
}

#[test]
fn a_refusal_echoes_the_id_as_it_was_written() {
    for id in ["12345678901234567890123", "1.0", r#""\u0041""#, "-0"] {
        let line =
            format!(r#"{{"id":{id},"method":"tools/call","params":{{"name":"write_file"}}}}"#);
        let verdict = say(&mut session(NO_WRITES), Side::Client, line);
        let start = format!(r#"{{"jsonrpc":"2.0","id":{id},"#);
        assert!(verdict.reply.unwrap().starts_with(start.as_bytes()), "{id}");
    }
}

#[test]
fn unknown_methods_and_upstream_errors_pass() {
    check(
        NO_WRITES,
        [
            client(request(1, "vendor/thing", json!([1, 2]))).labelled("other"),
            server(result(1, json!(null))).labelled("other"),
            server(result(2, json!({"isError": true, "content": []}))),
            server(
                r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#,
            ),
        ],
    );
}

#[test]
fn an_upstream_failure_stays_one_when_it_is_redacted() {
    let failure = json!({"isError": true, "content": [{"type": "text", "text": SSN}]});
    check(
        BUILT_IN,
        [server(result(1, failure)).redacted("pii.ssn", SSN)],
    );
}

#[test]
fn labels_hold_no_personal_data_and_nothing_that_moves_a_terminal() {
    assert_eq!(
        printable("a\x1b[2J\n\u{202e}\u{200b}é界"),
        r"a\u{1b}[2J\n\u{202e}\u{200b}é界"
    );
    assert_eq!(printable(&"é".repeat(500)), "é".repeat(128) + "…");
    assert_eq!(
        scrub(&format!("{SSN}, {CARD}, 123-45-6789, 1766661828000")),
        "[REDACTED:ssn], [REDACTED:credit_card], [REDACTED:ssn], 1766661828000"
    );
    let named = frame(call(1, &format!("get\n{SSN}"), json!({})));
    let verdict = judge(&mut session(BUILT_IN), Side::Client, &named);
    assert_eq!(
        verdict.messages[0].tool.as_deref(),
        Some(r"get\n[REDACTED:ssn]")
    );
}
