//! Very large and very deep messages.

use mock_server::Step;
use serde_json::json;

use crate::harness::message::{self, assert_uninspectable};
use crate::harness::{MIB, Mock, Session, Via, assert_same_bytes};

test_every_way!(
    a_message_of_64_mib_passes_both_ways,
    a_larger_request_is_answered_in_bounded_memory,
    a_larger_reply_is_replaced_in_bounded_memory,
    absurd_nesting_is_refused,
);

const LIMIT: usize = 64 * MIB;
/// Just over the limit, and more than the agent may ever hold.
const OVERSIZE_MIB: [usize; 2] = [65, 288];
/// A client's line is held twice until it is judged, and the rest is for the agent itself.
const MEMORY_BOUND: usize = 3 * LIMIT;

/// The line that `build` makes of a text, at exactly the limit before its LF.
fn at_the_limit(build: impl Fn(&str) -> String) -> String {
    let frame = build("@");
    frame.replace('@', &message::filler(LIMIT + "@\n".len() - frame.len()))
}

fn a_message_of_64_mib_passes_both_ways(via: Via) {
    let mut session = Session::open(via);
    let request = at_the_limit(|text| message::call(1, "store", json!({"text": text})));
    assert_eq!(message::text_of(&session.client.ask(&request)), "done");
    assert_same_bytes(session.mock.received(), request);

    let reply = at_the_limit(|text| message::text_result(2, text));
    session.server_says(2, &reply);
    assert_same_bytes(session.client.receive_line(), reply);
}

// In both of these the id comes last, where the TypeScript SDK writes it.
const REQUEST_HEAD: &str =
    r#"{"method":"tools/call","params":{"name":"echo","arguments":{"text":""#;
const REQUEST_TAIL: &str = "\"}},\"jsonrpc\":\"2.0\",\"id\":7}\n";
const REPLY_HEAD: &str = r#"{"result":{"content":[{"type":"text","text":""#;
const REPLY_TAIL: &str = "\"}]},\"jsonrpc\":\"2.0\",\"id\":7}\n";

fn a_larger_request_is_answered_in_bounded_memory(via: Via) {
    let mut session = Session::open(via);
    let mebibyte = message::filler(MIB);
    for size in OVERSIZE_MIB {
        session.client.send(REQUEST_HEAD);
        (0..size).for_each(|_| session.client.send(&mebibyte));
        session.client.send(REQUEST_TAIL);
        assert_only_that_message_failed(&mut session);
    }
    assert!(session.mock.received().len() < 1000);
}

fn a_larger_reply_is_replaced_in_bounded_memory(via: Via) {
    let mut session = Session::open(via);
    let parts = [REPLY_HEAD, &message::filler(MIB), REPLY_TAIL];
    let [head, mebibyte, tail] = parts.map(|part| Step::Emit(session.mock.output(part)));
    for size in OVERSIZE_MIB {
        let mut steps = vec![head.clone()];
        steps.resize(1 + size, mebibyte.clone());
        steps.push(tail.clone());
        session.client.send(Mock::perform(7, &steps));
        assert_only_that_message_failed(&mut session);
    }
}

fn absurd_nesting_is_refused(via: Via) {
    let mut session = Session::open(via);
    for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
        let nest = format!("{}0{}", open.repeat(1_000_000), close.repeat(1_000_000));
        let request = message::call(7, "echo", json!({"deep": "@"}));
        session.client.send(request.replace("\"@\"", &nest));
        assert_only_that_message_failed(&mut session);

        let reply = message::result(7, json!({"content": [], "structuredContent": "@"}));
        session.server_says(7, reply.replace("\"@\"", &nest));
        assert_only_that_message_failed(&mut session);
    }
    assert!(session.mock.received().len() < 1000);
}

#[track_caller]
fn assert_only_that_message_failed(session: &mut Session) {
    let replies = session.client.sync();
    assert_eq!(replies.len(), 1);
    assert_eq!(replies[0]["id"], 7);
    assert_uninspectable(&replies[0]);
    let peak = session.agent.peak_memory();
    assert!(peak < MEMORY_BOUND, "the agent held {} MiB", peak / MIB);
}
