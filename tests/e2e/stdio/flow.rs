//! Each direction has its own back-pressure.

use mock_server::Step;
use serde_json::json;

use crate::harness::message::{self, text_of};
use crate::harness::{MIB, Mock, Session, Via, assert_same_bytes, eventually};

test_every_way!(
    a_server_that_does_not_read_can_still_write,
    a_client_that_does_not_read_can_still_write,
    both_sides_can_write_at_once,
);

/// Far more than the pipes hold, or than a relay has any reason to.
const FLOOD: usize = 24 * MIB;

fn flood_of(line: &str) -> String {
    line.repeat(FLOOD / line.len())
}

fn progress() -> String {
    let params = json!({"progressToken": 1, "progress": 1, "message": message::filler(8000)});
    message::notification("notifications/progress", params)
}

fn a_server_that_does_not_read_can_still_write(via: Via) {
    let mut session = Session::open(via);
    let files = &session.mock.files;
    let output = flood_of(&progress());
    let steps = [
        Step::WaitFor(files.path("write")),
        Step::Emit(session.mock.output(&output)),
        Step::WaitFor(files.path("read")),
    ];
    let input = Mock::perform(1, &steps) + &output;
    let unsent = session.client.send_until_blocked(input.as_bytes());
    assert!(!unsent.is_empty(), "the guard buffers without bound");

    files.write("write", "");
    assert_same_bytes(session.client.receive_bytes(output.len()), output);

    files.write("read", "");
    session.client.send(unsent);
    session.finish();
    assert_same_bytes(session.mock.received(), input);
}

fn a_client_that_does_not_read_can_still_write(via: Via) {
    let mut session = Session::open(via);
    let output = flood_of(&progress());
    let step = Step::EmitInBackground(session.mock.output(&output));
    let input = Mock::perform(1, &[step]) + &output;

    let mut unsent = input.as_bytes();
    eventually(|| {
        unsent = session.client.send_until_blocked(unsent);
        let arrived = session.mock.received().len();
        let complaint = format!("only {arrived} bytes reached the server");
        (arrived == input.len()).then_some(()).ok_or(complaint)
    });
    assert_same_bytes(session.mock.received(), &input);
    assert_same_bytes(session.client.receive_bytes(output.len()), output);
}

fn both_sides_can_write_at_once(via: Via) {
    const PAIRS: u32 = 200;
    let text = message::filler(20_000);
    let pair = |n| message::echo(n, &text) + &message::denied_call(PAIRS + n);
    let mut session = Session::open(via);
    session
        .client
        .send((0..PAIRS).map(pair).collect::<String>());

    // Each line parses, so no refusal was written into the middle of a reply.
    let replies = session.client.sync();
    let (refusals, echoes): (Vec<_>, Vec<_>) =
        replies.iter().partition(|reply| text_of(reply) != text);
    for (replies, ids) in [(echoes, 0..PAIRS), (refusals, PAIRS..2 * PAIRS)] {
        let answered = Vec::from_iter(replies.iter().map(|reply| reply["id"].clone()));
        assert_eq!(answered, Vec::from_iter(ids));
    }
}
