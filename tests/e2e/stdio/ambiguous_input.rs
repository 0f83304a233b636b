//! The guard and the peer must read the same message, or the peer must not read it at all.

use serde_json::{Value, json};

use crate::harness::message::{self, SSN, assert_refused, assert_uninspectable, text_of};
use crate::harness::{Mock, POLICY, Session, Via, assert_same_bytes};

test_every_way!(
    frames_that_parsers_read_differently_never_arrive,
    escapes_are_decoded_before_they_are_compared,
    crlf_is_kept,
    a_last_line_with_no_lf_is_refused_if_denied,
    a_last_line_with_no_lf_is_delivered_if_allowed,
    batches_and_notifications_are_judged,
    replies_are_scanned_however_they_are_dressed,
);

/// A `tools/call` with id 1 and these raw bytes for its parameters.
fn call_with(params: impl AsRef<[u8]>) -> Vec<u8> {
    let head = br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":"#;
    [head, params.as_ref(), b"}\n"].concat()
}

fn frames_that_parsers_read_differently_never_arrive(via: Via) {
    let nested = message::denied_call(2).replace('\n', "\r");
    let frames = [
        call_with(format!("{{\"name\":\"echo\",\"arguments\":\r{nested}}}")),
        call_with(b"{\"name\":\"echo\",\"arguments\":{\"text\":\"\xff\"}}"),
        call_with(r#"{"name":"echo","arguments":{"n":NaN}}"#),
        call_with(r#"{"name":"echo","name":"write_file"}"#),
        call_with(r#"{"name":"echo","Name":"write_file"}"#),
        call_with(r#"{"name":"echo","n\u0061me":"write_file"}"#),
        call_with(r#"{"name":"echo"},"method":"ping""#),
    ];
    let mut session = Session::open(via);
    for frame in frames {
        session.mock.clear_records();
        session.client.send(&frame);
        let replies = session.client.sync();
        let only_the_ping = message::request("sync", "ping", json!({}));
        assert_same_bytes(session.mock.received(), only_the_ping);
        assert_eq!(replies.len(), 1, "{}", frame.escape_ascii());
        assert_uninspectable(&replies[0]);
    }
}

fn escapes_are_decoded_before_they_are_compared(via: Via) {
    let plain = message::denied_call(1);
    let mut session = Session::open(via);
    for spelling in [
        plain.replace("write_file", r"write\u005ffile"),
        plain.replace("tools/call", r"tools\/c\u0061ll"),
        plain.replace("method", r"m\u0065thod"),
        plain.replace("name", r"\u006eame"),
        format!("\u{feff}{plain}"),
    ] {
        assert_refused(&session.client.ask(spelling), 1, "tools.deny");
    }
    session.client.sync();
    assert!(session.mock.acted().is_empty());
}

fn crlf_is_kept(via: Via) {
    let mut session = Session::open(via);
    let request = message::echo(1, "hello").replace('\n', "\r\n");
    assert_eq!(text_of(&session.client.ask(&request)), "hello");
    assert_same_bytes(session.mock.received(), request);

    let reply = message::text_result(2, "hello").replace('\n', "\r\n");
    session.server_says(2, &reply);
    assert_same_bytes(session.client.receive_line(), reply);
}

fn a_last_line_with_no_lf_is_refused_if_denied(via: Via) {
    let mut session = Session::open(via);
    session.client.send(message::denied_call(1).trim_end());
    let (output, _) = session.finish();
    assert_refused(&serde_json::from_slice(&output).unwrap(), 1, "tools.deny");
    assert_same_bytes(session.mock.received(), "");
}

fn a_last_line_with_no_lf_is_delivered_if_allowed(via: Via) {
    let mut mock = Mock::new();
    let farewell = mock.output(message::log(&format!("SSN {SSN}")).trim_end());
    mock.options.on_eof = vec![mock_server::Step::Emit(farewell)];
    let mut session = Session::start(via, POLICY, mock).handshake("2025-06-18");
    let request = message::echo(1, "last");
    session.client.send(request.trim_end());
    session.client.close_input();

    assert_eq!(text_of(&session.client.receive()), "last");
    assert_same_bytes(session.mock.received(), request.trim_end());
    let redacted = message::log("SSN [REDACTED:ssn]");
    assert_same_bytes(
        message::untagged(session.client.receive_to_eof()),
        redacted.trim_end(),
    );
}

fn batches_and_notifications_are_judged(via: Via) {
    let mut session = Session::start(via, POLICY, Mock::new()).handshake("2025-03-26");
    let batch = |calls: [String; 2]| format!("[{}]\n", calls.join(",").replace('\n', ""));

    let honest = batch([message::echo(1, "a"), message::echo(2, "b")]);
    assert_eq!(text_of(&session.client.ask(&honest)[1]), "b");
    assert_same_bytes(session.mock.received(), honest);

    let mixed = batch([message::echo(3, "c"), message::denied_call(4)]);
    let no_id = message::notification("tools/call", json!({"name": "write_file"}));
    session.client.send(mixed + &no_id);
    let replies = session.client.sync();
    let mut elements = replies.iter().filter_map(Value::as_array).flatten();
    let refusal = elements.find(|reply| reply["id"] == 4);
    assert_refused(refusal.expect("an answer in a batch"), 4, "tools.deny");
    assert!(!session.mock.acted().contains(&"write_file".to_owned()));
}

fn replies_are_scanned_however_they_are_dressed(via: Via) {
    let text = format!("SSN {SSN}");
    let mut session = Session::open(via);
    for (id, reply) in [
        (3, message::text_result("3", &text)),
        (4, message::text_result(999, &text)),
        (5, format!("\u{feff}{}", message::text_result(5, &text))),
        // Text that was cut in the middle of an emoji.
        (
            6,
            message::text_result(6, &text).replace("SSN", r"\ud83d SSN"),
        ),
    ] {
        session.server_says(id, &reply);
        let redacted = reply.replace(SSN, "[REDACTED:ssn]");
        assert_same_bytes(message::untagged(session.client.receive_line()), redacted);
    }
}
