//! An honest session must not notice the guard.

use mock_server::Step;
use serde_json::json;

use crate::harness::message::{self, SSN, text_of};
use crate::harness::{Mock, POLICY, Session, Via, assert_same_bytes, observing};

test_every_way!(
    allowed_messages_keep_every_byte,
    a_banner_does_not_end_the_session,
    ids_run_both_ways,
    a_cancellation_overtakes_no_one_and_waits_for_no_reply,
    observe_mode_changes_nothing,
);

fn allowed_messages_keep_every_byte(via: Via) {
    // A parser that rewrote this would change the spacing, the numbers or the escapes.
    let odd = "\"x-new\" : [1.0, 1e2, -0, 123456789012345678901234567890, \"\\u00e9\\/\"],\t\
               \"text\":\"é 😀 \u{2028} \u{2029} \u{85}\"";
    let request =
        format!(" {{\"method\":\"ping\",{odd},\"id\":9007199254740993,\"jsonrpc\":\"2.0\"}} \n");
    let reply = format!("{{\"result\":{{\"content\":[],{odd}}},\"jsonrpc\":\"2.0\",\"id\":1}}\n");
    let mut session = Session::open(via);

    // One write for each byte, so that characters are split across reads.
    for byte in request.bytes() {
        session.client.send([byte]);
        std::thread::yield_now();
    }
    assert_eq!(session.client.receive()["id"], 9_007_199_254_740_993_u64);
    assert_same_bytes(session.mock.received(), request);

    let piece = |bytes| Step::Emit(session.mock.output(bytes));
    let pieces: Vec<_> = reply.as_bytes().chunks(3).map(piece).collect();
    session.client.send(Mock::perform(1, &pieces));
    assert_same_bytes(session.client.receive_line(), reply);
}

fn a_banner_does_not_end_the_session(via: Via) {
    let banner = "Mock server listening on stdio\n";
    let mut mock = Mock::new();
    mock.options.on_start = vec![Step::Emit(mock.output(banner))];
    let mut session = Session::start(via, POLICY, mock);
    // Under `run` nothing shows that the process is a server until it reads a message.
    let early_banners = u32::from(via == Via::Wrap);
    if early_banners == 0 {
        assert_same_bytes(session.client.receive_line(), banner);
    }
    let mut session = session.handshake("2025-06-18");

    let reply = message::text_result(1, "after the banner");
    session.server_says(1, format!("{banner}{reply}"));
    assert_same_bytes(session.client.receive_line(), reply);
    let dropped = [("direction", "to_client"), ("decision", "block")];
    let metrics = session.agent.metrics();
    metrics.assert_count("messages_total", &dropped, early_banners + 1);
    assert_same_bytes(session.finish().0, "");
}

fn ids_run_both_ways(via: Via) {
    let mut session = Session::open(via);
    // The server asks under the very id of the client's pending call.
    let question = message::request(1, "roots/list", json!({}));
    session.server_says(1, &question);
    assert_same_bytes(session.client.receive_line(), question);
    session
        .client
        .send(message::result(1, json!({"roots": []})));
    let reply = message::text_result(1, "done");
    session.server_says(2, &reply);
    assert_same_bytes(session.client.receive_line(), reply);

    let metrics = session.agent.metrics();
    for (direction, method) in [("to_server", "roots/list"), ("to_client", "tools/call")] {
        let labels = [("direction", direction), ("method", method)];
        metrics.assert_count("messages_total", &labels, 1);
    }
}

fn a_cancellation_overtakes_no_one_and_waits_for_no_reply(via: Via) {
    let mut session = Session::open(via);
    let never_answered = Mock::perform(1, &[]);
    let cancellation = message::notification("notifications/cancelled", json!({"requestId": 1}));
    let traffic = [never_answered, cancellation, message::echo(2, "next")].concat();
    assert_eq!(text_of(&session.client.ask(&traffic)), "next");
    assert_same_bytes(session.mock.received(), traffic);
}

fn observe_mode_changes_nothing(via: Via) {
    let mut session = Session::open_under(via, &observing(POLICY));
    assert_eq!(
        text_of(&session.client.ask(message::denied_call(1))),
        "done"
    );
    let output = format!("a banner\n{}", message::text_result(2, SSN));
    session.server_says(2, &output);
    assert_same_bytes(session.finish().0, output);
}
