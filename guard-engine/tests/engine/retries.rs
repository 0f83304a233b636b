//! A retry with input is the same call, for limits and approvals, and nothing else is.

use guard_engine::{Session, Side};
use serde_json::{Value, json};

use crate::approvals::{grant, hold};
use crate::harness::*;

const ONCE: &str = "rate_limit: {tools: {refund: 1/min}}";

fn first() -> String {
    call(1, "refund", json!({"note": "7"}))
}

fn ask(session: &mut Session, id: u32, state: &str) {
    let asks = json!({"resultType": "input_required", "requestState": state});
    check_in(session, [server(result(id, asks))]);
}

fn retry(id: u32, order: &str, state: &str, content: Value) -> String {
    let answers = json!({"q": {"action": "accept", "content": content}});
    let params = json!({"name": "refund", "arguments": {"note": order}, "requestState": state, "inputResponses": answers});
    request(id, "tools/call", params)
}

#[test]
fn only_the_retry_that_the_server_asked_for_is_free_and_only_once() {
    let mut session = session(ONCE);
    let refused = |line| client(line).refused("rate_limit.tool", 2);
    check_in(
        &mut session,
        [client(first()), refused(retry(2, "7", "s", json!({})))],
    );
    ask(&mut session, 1, "s");
    let saved = session.suspend();
    let mut session = crate::harness::session(ONCE);
    session.restore(saved, true);
    check_in(
        &mut session,
        [
            // The new ledger has yet to count a call.
            client(call(9, "refund", json!({}))),
            refused(retry(2, "8", "s", json!({}))),
            refused(retry(2, "7", "other", json!({}))),
            client(retry(3, "7", "s", json!({}))),
            refused(retry(2, "7", "s", json!({}))),
        ],
    );
}

#[test]
fn a_server_cannot_ask_for_ever() {
    let mut session = session(ONCE);
    check_in(&mut session, [client(first())]);
    let is_free = |id: &u32| {
        ask(&mut session, *id, "s");
        fate(
            &mut session,
            Side::Client,
            retry(id + 1, "7", "s", json!({})),
        ) == "allow"
    };
    assert_eq!((1..100).take_while(is_free).count(), 16);
}

#[test]
fn an_approval_lasts_through_the_rounds_of_its_call() {
    let mut session = session("tools: {approve: [refund]}");
    let held = hold(&mut session, Side::Client, &first());
    grant(&mut session, Side::Client, &held);
    for id in 1..3 {
        ask(&mut session, id, "s");
        check_in(
            &mut session,
            [client(retry(id + 1, "7", "s", json!({}))).warned("tools.approve")],
        );
    }
    check_in(&mut session, [server(text_result(3, "done"))]);
    hold(&mut session, Side::Client, &retry(4, "7", "s", json!({})));
}

#[test]
fn an_approval_does_not_cover_what_is_new_in_the_answer() {
    let mut session = session("pii: {ssn: {request: hold}}");
    let held = hold(
        &mut session,
        Side::Client,
        &call(1, "refund", json!({"note": SSN})),
    );
    grant(&mut session, Side::Client, &held);
    ask(&mut session, 1, "s");
    hold(
        &mut session,
        Side::Client,
        &retry(2, SSN, "s", json!({"who": "536-90-4398"})),
    );
    check_in(
        &mut session,
        [client(retry(3, SSN, "s", json!({}))).warned("pii.ssn")],
    );
}
