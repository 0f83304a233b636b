//! Lines, and the limits on their size and depth.

use guard_engine::{
    Answers, Frame, Framer, Ledger, MAX_FRAME_BYTES, Peers, Policy, Session, Side, Step,
};
use serde_json::json;

use crate::harness::*;

/// Pushes a line of this length in pipe-sized reads: a start, padding and an end.
fn push_padded(framer: &mut Framer, start: &str, end: &str, length: usize) {
    let padding = vec![b'x'; 1 << 16];
    let mut left = length - start.len() - end.len();
    framer.push(start.as_bytes());
    while left > 0 {
        let read = left.min(padding.len());
        framer.push(&padding[..read]);
        left -= read;
        assert!(framer.buffered() <= MAX_FRAME_BYTES);
    }
    framer.push(end.as_bytes());
}

const RESULT_START: &str = r#"{"result":{"content":[{"type":"text","text":""#;
const RESULT_END: &str = r#""}]},"jsonrpc":"2.0","id":7}"#;

#[test]
fn only_a_line_feed_ends_a_line() {
    let line = text_result(1, "é\u{2028}\u{2029}\u{85}😀") + "\n";
    let mut framer = Framer::new();
    for byte in line.bytes() {
        assert_eq!(framer.next_frame(), None);
        framer.push(&[byte]);
        assert_eq!(framer.is_mid_frame(), byte != b'\n');
    }
    assert_eq!(framer.next_frame(), Some(frame(&line)));
    assert_eq!((framer.buffered(), framer.finish()), (0, None));
}

#[test]
fn an_unfinished_line_can_be_given_up() {
    let mut framer = Framer::new();
    framer.push(b"one\ntw");
    assert_eq!(framer.buffered(), 6);
    assert_eq!(framer.take_partial(), "tw");
    assert_eq!(framer.next_frame(), Some(frame("one\n")));
    assert_eq!(framer.finish(), None);
}

#[test]
fn the_longest_message_passes_wherever_its_terminator_is_cut() {
    let mut framer = Framer::new();
    push_padded(&mut framer, RESULT_START, RESULT_END, MAX_FRAME_BYTES);
    framer.push(b"\r");
    framer.push(b"\n");
    let longest = framer.next_frame().unwrap();
    assert_eq!(longest.len(), MAX_FRAME_BYTES + 2);
    check(BUILT_IN, [sent(Side::Server, longest)]);
}

#[test]
fn a_longer_reply_fails_alone_under_the_id_at_its_end() {
    let mut framer = Framer::new();
    push_padded(&mut framer, RESULT_START, RESULT_END, MAX_FRAME_BYTES + 1);
    assert_eq!(framer.buffered(), 0);
    framer.push(format!("\n{}\n", text_result(8, "next")).as_bytes());
    let oversize = framer.next_frame().unwrap();
    assert!(matches!(oversize, Frame::Oversize(_)));
    assert_eq!(oversize.len(), MAX_FRAME_BYTES + 2);
    check(
        BUILT_IN,
        [
            client(call(7, "read", json!({}))),
            sent(Side::Server, oversize).replaced("frame.oversize", Gets::ToolError(json!(7))),
            sent(Side::Server, framer.next_frame().unwrap()),
        ],
    );
}

#[test]
fn a_line_that_the_driver_discards_is_not_said_to_be_over_the_limit() {
    let mut framer = Framer::new();
    framer.push(br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"w"#);
    framer.discard_partial();
    framer.push(b"\"}}\n");
    let frame = framer.next_frame().unwrap();
    let policy = Policy::parse("policy.yaml", b"version: 1\n").unwrap();
    let mut session = Session::new(policy.into(), Peers::default(), Ledger::default());
    let Step::Decided(verdict) = session.judge(Side::Client, &frame, 0, &Answers::offline()) else {
        panic!("it has no verdict");
    };
    let rule = &verdict.messages[0].rules[0];
    assert_eq!(rule.id(), "frame.oversize");
    assert_eq!(rule.reason(), "it is larger than the guard has memory for");
}

#[test]
fn a_longer_call_is_answered_under_its_own_id_and_not_a_nested_one() {
    let start = r#"{"params":{"name":"w","arguments":{"id":1,"a":"\"id\":2,"#;
    let end = r#"\\"}},"method":"tools/call","jsonrpc":"2.0","id":"mine"}"#;
    let mut framer = Framer::new();
    push_padded(&mut framer, start, end, MAX_FRAME_BYTES + (1 << 20));
    let oversize = sent(Side::Client, framer.finish().unwrap());
    check(BUILT_IN, [oversize.refused("frame.oversize", "mine")]);
}

#[test]
fn absurd_nesting_is_refused_and_the_session_lives() {
    let nested = |depth: usize| {
        let arguments = "[".repeat(depth - 3) + &"]".repeat(depth - 3);
        let params = format!(r#"{{"name":"a","arguments":{{"a":{arguments}}}}}"#);
        format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":1}}"#)
    };
    check(
        BUILT_IN,
        [
            client(nested(257)).refused("frame.depth", 1),
            client(nested(1_000_000)).refused("frame.depth", 1),
            client("[".repeat(1_000_000)).dropped("frame.depth"),
            client(nested(256)),
        ],
    );
}

#[test]
fn an_absurd_batch_is_refused_whole_and_answered() {
    let pings: Vec<_> = (0..1025).map(|id| request(id, "ping", json!({}))).collect();
    let answers = (0..1025).map(|id| Gets::Error(json!(id), -31003));
    let refused = client(format!("[{}]", pings.join(","))).dropped("frame.batch_size");
    let refused = (1..1025).fold(refused, |line, _| line.and("frame.batch_size"));
    check(
        BUILT_IN,
        [
            refused.answered(Gets::Batch(answers.collect())),
            client(format!("[{}]", pings[..1024].join(","))),
        ],
    );
}
