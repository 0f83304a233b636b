//! Requests and replies, and what a driver needs to recover from a crash.

use guard_engine::{
    Environment, Judgement, Ledger, MAX_ID_BYTES, MAX_PENDING, Pairing, Peers, Pending, Session,
    Side,
};
use serde_json::json;

use crate::harness::*;

fn send(session: &mut Session, from: Side, line: String) -> Judgement {
    say(session, from, line).messages.remove(0)
}

fn open(session: &mut Session, from: Side, line: String) -> Pending {
    match send(session, from, line).pairing {
        Pairing::Opened(pending) => pending,
        other => panic!("{other:?}"),
    }
}

fn respond(session: &mut Session, from: Side, id: impl Into<serde_json::Value>) -> Pairing {
    send(session, from, result(id, json!({}))).pairing
}

#[test]
fn each_side_has_its_own_ids() {
    let session = &mut session(BUILT_IN);
    let ours = open(session, Side::Client, call(1, "read", json!({})));
    let theirs = open(session, Side::Server, request(1, "roots/list", json!({})));
    assert_eq!(
        (ours.from, ours.method, ours.id.as_ref()),
        (Side::Client, "tools/call", &b"1"[..])
    );
    assert_ne!(ours.key, theirs.key);
    assert_eq!(
        respond(session, Side::Client, 1),
        Pairing::Closed(theirs.key)
    );
    let reply = send(session, Side::Server, text_result(1, "done"));
    assert_eq!(
        (reply.tool.as_deref(), reply.pairing),
        (Some("read"), Pairing::Closed(ours.key))
    );
    assert_eq!(respond(session, Side::Server, 1), Pairing::None);
}

#[test]
fn the_same_id_is_preferred_to_one_that_is_only_alike() {
    let session = &mut session(BUILT_IN);
    let number = open(session, Side::Client, request(3, "ping", json!({})));
    let string = open(session, Side::Client, request("3", "ping", json!({})));
    assert_eq!(
        respond(session, Side::Server, "3"),
        Pairing::Closed(string.key)
    );
    assert_eq!(
        respond(session, Side::Server, "3"),
        Pairing::Closed(number.key)
    );
}

#[test]
fn a_cancellation_passes_and_closes_its_request() {
    let session = &mut session(BUILT_IN);
    let cancel = |id| notification("notifications/cancelled", json!({"requestId": id}));
    let called = open(session, Side::Client, call(1, "read", json!({})));
    assert_eq!(
        send(session, Side::Server, cancel(1)).pairing,
        Pairing::None
    );
    assert_eq!(
        send(session, Side::Client, cancel(1)).pairing,
        Pairing::Closed(called.key)
    );
    check_in(
        session,
        [server(text_result(1, SSN)).redacted("pii.ssn", SSN)],
    );
}

#[test]
fn a_server_can_end_a_subscription() {
    let session = &mut session(BUILT_IN);
    let listening = open(
        session,
        Side::Client,
        request(1, "subscriptions/listen", json!({})),
    );
    let ended = notification("notifications/cancelled", json!({"requestId": 1}));
    assert_eq!(
        send(session, Side::Server, ended).pairing,
        Pairing::Closed(listening.key)
    );
}

#[test]
fn a_blocked_request_is_pending_only_if_it_really_passes() {
    let denied = || call(1, "write_file", json!({}));
    assert_eq!(
        send(&mut session(NO_WRITES), Side::Client, denied()).pairing,
        Pairing::None
    );

    let mut tapped = session(NO_WRITES);
    tapped.set_environment(Environment {
        is_observing: true,
        ..Environment::default()
    });
    let observe = policy(&format!(
        "version: 1\nmode: observe\ndefaults: {{{NO_WRITES}}}"
    ));
    for mut session in [
        tapped,
        Session::new(observe, Peers::default(), Ledger::default()),
    ] {
        check_in(
            &mut session,
            [
                client(denied()).refused("tools.deny", 1),
                server(text_result(1, "written")).labelled("tools/call"),
            ],
        );
    }
}

#[test]
fn when_full_the_oldest_request_is_forgotten_and_the_driver_is_told() {
    let session = &mut session(BUILT_IN);
    let mut keys = Vec::new();
    for id in 0..MAX_PENDING {
        keys.push(open(session, Side::Client, request(id, "ping", json!({}))).key);
    }
    let one_more = send(session, Side::Client, request("last", "ping", json!({})));
    assert_eq!(one_more.evicted, [keys[0]]);
    assert_eq!(respond(session, Side::Server, 0), Pairing::None);
    assert_eq!(respond(session, Side::Server, 1), Pairing::Closed(keys[1]));
}

#[test]
fn long_ids_pass_but_cannot_fill_memory() {
    let session = &mut session(BUILT_IN);
    let ping = |id: String| request(id, "ping", json!({}));
    let too_long = ping("x".repeat(MAX_ID_BYTES));
    check_in(session, [client(&too_long)]);
    assert_eq!(send(session, Side::Client, too_long).pairing, Pairing::None);
    for id in 0..1000 {
        open(session, Side::Client, ping(format!("{id:x>1022}")));
    }
    assert_eq!(session.abandon_pending(Side::Client).len(), 256);
}

#[test]
fn a_restored_request_pairs_with_its_reply() {
    let session = &mut session(BUILT_IN);
    assert_eq!(session.restore_pending(Side::Client, "ping", b"{}"), None);
    let restored = session.restore_pending(Side::Client, "tools/call", b"\"a\"");
    let reply = send(session, Side::Server, text_result("a", "done"));
    assert_eq!(
        (reply.method, reply.pairing),
        ("tools/call", Pairing::Closed(restored.unwrap().key))
    );
}

#[test]
fn an_abandoned_request_is_answered_exactly_once() {
    let session = &mut session(BUILT_IN);
    open(session, Side::Client, call(1, "read", json!({})));
    open(session, Side::Client, request(2, "tools/list", json!({})));
    let answers = session.abandon_pending(Side::Client);
    assert_eq!(answers.len(), 2);
    assert_line(&answers[0], &Gets::ToolError(json!(1)), &[], "the call");
    assert_line(&answers[1], &Gets::Error(json!(2), -31003), &[], "the list");
    assert!(session.abandon_pending(Side::Client).is_empty());
    check_in(
        session,
        [
            server(text_result(1, "late")).dropped("frame.late_reply"),
            client(request(2, "ping", json!({}))),
            server(result(2, json!({}))).labelled("ping"),
        ],
    );
}

#[test]
fn a_new_policy_or_name_applies_to_the_next_frame() {
    let session = &mut session(BUILT_IN);
    let write = || client(call(1, "write_file", json!({})));
    check_in(session, [write()]);
    session.set_policy(policy(&format!(
        "version: 1\nservers: {{files: {{{NO_WRITES}}}}}"
    )));
    check_in(
        session,
        [
            server(text_result(1, "done")).labelled("tools/call"),
            write(),
        ],
    );
    session.set_server("files".into());
    check_in(session, [write().refused("tools.deny", 1)]);
}
