//! A stream is cut into frames, recognised, and judged in both directions.

use std::iter;
use std::sync::{Arc, LazyLock};

use guard_engine::{
    Answers, Decision, Forward, Frame, Framer, Policy, Recognition, Ruling, Side, Verdict,
    is_reply, recognise,
};

use crate::conversation::{Conversation, forwarded, policy};
use crate::input::{dice, handed_over, reads};
use crate::oracle::{self, Node};

const DENIED_TOOL: &str = "write_file";
const TOOLS: &str = "tools: {deny: [write_file], approve: [send]}";

static PLAIN: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let answers = "facts: {seen: {tools: ['*'], value: 'result.*', keep: all}}";
    let resources = "resources: {deny: ['secret://*']}";
    policy(&format!("{TOOLS}, {answers}, {resources}, sampling: allow"))
});

/// Under these, a message that is allowed may be rewritten.
static ECONOMICAL: LazyLock<[Arc<Policy>; 2]> = LazyLock::new(|| {
    ["extreme", "lazy"].map(|level| policy(&format!("{TOOLS}, compression: {level}, cache: on")))
});

pub fn check(stream: &[u8]) {
    let frames = cut(stream);
    check_recognition(stream);
    if let Some(line) = frames.first().and_then(Frame::bytes) {
        check_discarding(line);
    }
    // Most requests come from the client, and most replies from the server.
    let usual_side = |frame: &Frame| {
        if frame.bytes().is_some_and(|line| is_reply(line)) {
            Side::Server
        } else {
            Side::Client
        }
    };
    let usual: Vec<_> = frames
        .iter()
        .map(|frame| (usual_side(frame), frame))
        .collect();
    let mirrored: Vec<_> = usual
        .iter()
        .map(|sent| (sent.0.opposite(), sent.1))
        .collect();

    let verdicts = play(&PLAIN, &usual, None);
    let restart = dice(stream).usize(..=frames.len());
    assert_eq!(play(&PLAIN, &usual, Some(restart)), verdicts);
    for verdict in verdicts.iter().chain(&play(&PLAIN, &mirrored, None)) {
        let is_allowed = verdict.decision <= Decision::Warn;
        assert_eq!(verdict.forward == Forward::Original, is_allowed);
        assert!(!is_allowed || verdict.reply.is_none());
    }
    for policy in &*ECONOMICAL {
        play(policy, &usual, None);
    }
}

/// The frames are the stream's lines, whatever the reads and wherever a restart falls.
fn cut(stream: &[u8]) -> Vec<Frame> {
    let mut framer = Framer::new();
    let mut frames = Vec::new();
    let mut held = 0;
    let mut dice = dice(stream);
    let reads = reads(stream);
    let restart = dice.usize(..=reads.len());
    for (index, read) in reads.into_iter().enumerate() {
        framer.push(read);
        held += read.len();
        if index == restart {
            framer = handed_over(&framer);
        }
        if dice.bool()
            && let Some(frame) = framer.next_frame()
        {
            held -= frame.len();
            frames.push(frame);
        }
        assert_eq!(framer.buffered(), held);
        assert_eq!(framer.is_mid_frame(), !read.ends_with(b"\n"));
    }
    frames.extend(iter::from_fn(|| framer.finish()));
    let lines = stream.split_inclusive(|byte| *byte == b'\n');
    let lines = lines.map(|line| Frame::Line(line.to_vec().into()));
    assert_eq!(frames, lines.collect::<Vec<_>>());
    frames
}

/// What is kept of a line that is too long does not depend on when it became so.
fn check_discarding(line: &[u8]) {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let discarded_after = |kept: usize| {
        let mut framer = Framer::new();
        framer.push(&line[..kept]);
        framer.discard_partial();
        framer = handed_over(&framer);
        for read in reads(&line[kept..]) {
            framer.push(read);
        }
        assert_eq!(framer.buffered(), 0);
        framer.finish().expect("a frame")
    };
    if !line.is_empty() {
        let frame = discarded_after(line.len());
        assert_eq!(discarded_after(dice(line).usize(1..=line.len())), frame);
        play(
            &PLAIN,
            &[(Side::Client, &frame), (Side::Server, &frame)],
            None,
        );
    }
}

fn check_recognition(stream: &[u8]) {
    let whole = recognise(stream);
    if recognise(&stream[..dice(stream).usize(..=stream.len())]) == Recognition::Mcp {
        assert_eq!(whole, Recognition::Mcp, "more bytes undid a recognition");
    }
    let line = stream.split_inclusive(|byte| *byte == b'\n').next();
    if let Some(root) = line.and_then(parsed) {
        assert_ne!(whole, Recognition::Undecided);
        let is_call = root.messages().iter().any(is_call);
        assert!(!is_call || whole == Recognition::Mcp, "missed a call");
    }
}

fn parsed(line: &[u8]) -> Option<Node<'_>> {
    let json = oracle::valid_line(line).filter(|json| oracle::depth(json) <= 300);
    json.map(Node::of)
}

fn is_call(message: &Node<'_>) -> bool {
    message.has("method", "tools/call")
}

fn play(policy: &Arc<Policy>, frames: &[(Side, &Frame)], restart: Option<usize>) -> Vec<Verdict> {
    let mut conversation = Conversation::new(policy);
    let mut verdicts = Vec::new();
    for (index, &(from, frame)) in frames.iter().enumerate() {
        if restart == Some(index) {
            conversation = conversation.restarted();
        }
        let verdict = conversation.judge(from, frame);
        check_no_denied_call(from, frame, &verdict);
        for held in verdict.held.iter().filter(|held| held.deferral.is_none()) {
            assert!(!held.show().concat().contains(char::is_control));
            assert!(
                held.progress(1)
                    .is_none_or(|notice| parsed(&notice).is_some())
            );
            let is_granted = index % 2 == 0;
            let answers = Answers::with_ruling(if is_granted {
                Ruling::Granted(verdict.messages[held.index].rules.clone())
            } else {
                Ruling::Denied
            });
            let frame = Frame::Line(held.line.clone());
            if let Some(ruled) = conversation.judge_with(from, &frame, &answers) {
                check_no_denied_call(from, &frame, &ruled);
                assert!(is_granted || ruled.decision == Decision::Block);
            }
        }
        verdicts.push(verdict);
    }
    verdicts
}

fn check_no_denied_call(from: Side, frame: &Frame, verdict: &Verdict) {
    let received = forwarded(frame, verdict).filter(|_| from == Side::Client);
    for root in received.and_then(parsed).iter() {
        for call in root.messages().iter().filter(|message| is_call(message)) {
            let is_denied = call
                .all("params")
                .any(|params| params.has("name", DENIED_TOOL));
            assert!(!is_denied, "the server got {}", call.raw);
        }
    }
}
