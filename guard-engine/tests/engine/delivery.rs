//! What a verdict has its driver send, in each mode.

use std::time::Duration;

use guard_engine::http::EventReader;
use guard_engine::mcp::error;
use guard_engine::{Cleared, Mode, Side, Unjudged, is_initialize};
use serde_json::json;

use crate::harness::{NO_WRITES, call, frame, judge, request, say, session};

#[test]
fn an_allowed_frame_is_delivered_without_a_copy() {
    let frame = frame(call(1, "read_file", json!({})));
    let delivery = judge(&mut session(NO_WRITES), Side::Client, &frame).delivery(Mode::Enforce);
    assert!(delivery.is_original && delivery.reply.is_none());
    let onward = delivery.onward.unwrap();
    assert_eq!(onward.as_ptr(), frame.bytes().unwrap().as_ptr());
    assert!(onward.skip(usize::MAX).is_empty());
}

#[test]
fn only_enforce_mode_answers_a_refused_request() {
    let line = call(1, "write_file", json!({}));
    let verdict = say(&mut session(NO_WRITES), Side::Client, &line);
    let enforced = verdict.delivery(Mode::Enforce);
    assert!(enforced.onward.is_none() && enforced.reply.is_some() && !enforced.is_original);
    let observed = verdict.delivery(Mode::Observe);
    assert_eq!(observed.onward.as_deref(), Some(line.as_bytes()));
    assert!(observed.reply.is_none() && observed.is_original);
}

#[test]
fn a_reply_names_the_requests_that_it_answers() {
    let calls = [
        call("a", "write_file", json!({})),
        call(2, "read_file", json!({})),
        call(3, "write_file", json!({})),
    ];
    let batch = format!("[{}]", calls.join(","));
    let ids = say(&mut session(NO_WRITES), Side::Client, batch).reply_ids();
    let ids: Vec<&[u8]> = ids.iter().map(AsRef::as_ref).collect();
    assert_eq!(ids, [&br#""a""#[..], b"3"]);
}

#[test]
fn cleared_messages_are_framed_as_a_batch_or_an_event() {
    let own = |line: &'static str| Cleared::unjudged(line, Unjudged::OwnMessage);
    assert_eq!(&*Cleared::batch(vec![own("1\n"), own("[2,3]")]), b"[1,2,3]");
    assert_eq!(&*own("{}\n").to_event(), b"event: message\ndata: {}\n\n");
}

#[test]
fn an_error_without_a_request_has_a_null_id() {
    assert_eq!(
        error::reply(None, error::PARSE_ERROR, "a \"b\""),
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"a \"b\""}}"#
    );
}

#[test]
fn an_event_gives_its_id_and_retry() {
    let mut reader = EventReader::default();
    reader.push(b"id: 1\nid: 2\nretry: 250\nretry: soon\n\n");
    let event = reader.next_event().unwrap().unwrap();
    assert_eq!(event.id.unwrap(), "2");
    assert_eq!(event.retry, Some(Duration::from_millis(250)));
}

#[test]
fn only_the_method_makes_a_request_an_initialize() {
    assert!(is_initialize(
        request(0, "initialize", json!({})).as_bytes()
    ));
    assert!(!is_initialize(call(0, "initialize", json!({})).as_bytes()));
}
