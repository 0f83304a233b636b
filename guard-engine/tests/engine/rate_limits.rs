//! Rate limits, against a virtual clock.

use guard_engine::{Answers, Decision, Ledger, Policy, Session, Side, Verdict};
use proptest::prelude::*;
use serde_json::json;

use crate::harness::*;

fn session_of(ledger: &Ledger, limits: &str, user: &str, server: &str) -> Session {
    let peers = peers(server, user, "");
    Session::new(
        with_defaults(&format!("{NO_WRITES}, rate_limit: {{{limits}}}")),
        peers,
        ledger.clone(),
    )
}

fn limited(limits: &str) -> Session {
    session_of(&Ledger::default(), limits, "ada", "files")
}

fn at(session: &mut Session, now_ms: u64, line: &str) -> Verdict {
    verdict_of(session.judge(Side::Client, &frame(line), now_ms, &Answers::offline()))
}

fn calling(tool: &str) -> Line {
    client(call(1, tool, json!({})))
}

#[test]
fn each_tool_has_its_own_count_under_every_spelling() {
    check_in(
        &mut limited("tools: {'*': 1/min, 'read*': 1/min}"),
        [
            calling("read"),
            calling("list"),
            calling("read").refused("rate_limit.tool", 1),
            calling("READ").refused("rate_limit.tool", 1),
            calling("rеad").refused("rate_limit.tool", 1),
        ],
    );
}

#[test]
fn a_count_is_shared_by_one_user_s_sessions_with_one_server() {
    let ledger = Ledger::default();
    let session = |user, server| session_of(&ledger, "server: 1/min, user: 2/min", user, server);
    check_in(&mut session("ada", "files"), [calling("read")]);
    check_in(
        &mut session("ada", "files"),
        [calling("list").refused("rate_limit.server", 1)],
    );
    check_in(&mut session("bob", "files"), [calling("read")]);
    check_in(&mut session("ada", "git"), [calling("read")]);
    check_in(
        &mut session("ada", "mail"),
        [calling("read").refused("rate_limit.user", 1)],
    );
}

#[test]
fn refused_calls_and_housekeeping_are_free_and_other_work_is_not() {
    let read = request(2, "resources/read", json!({"uri": "note://a"}));
    check_in(
        &mut limited("server: 2/min, tools: {read: 1/min}"),
        [
            calling("write_file").refused("tools.deny", 1),
            calling("read"),
            calling("read").refused("rate_limit.tool", 1),
            client(request(3, "tools/list", json!({}))),
            client(&read),
            client(request(4, "ping", json!({}))),
            client(&read)
                .dropped("rate_limit.server")
                .answered(Gets::Error(2.into(), -31002)),
        ],
    );
}

#[test]
fn a_batch_and_a_call_with_no_id_count_like_any_other() {
    let mut session = limited("server: 3/min");
    check_in(
        &mut session,
        [client(notification("tools/call", json!({"name": "read"})))],
    );
    let calls: Vec<_> = (0..4).map(|id| call(id, "read", json!({}))).collect();
    let verdict = at(&mut session, 0, &format!("[{}]", calls.join(",")));
    let decisions: Vec<_> = verdict
        .messages
        .iter()
        .map(|message| message.decision)
        .collect();
    assert_eq!(
        decisions,
        [
            Decision::Allow,
            Decision::Allow,
            Decision::Block,
            Decision::Block
        ]
    );
}

#[test]
fn the_refusal_says_when_the_slowest_limit_frees_up() {
    let mut session = limited("server: [1/10s, 2/hour]");
    let line = call(1, "read", json!({}));
    let mut advice = |now| {
        at(&mut session, now, &line)
            .reply
            .map(|reply| String::from_utf8(reply.into()).unwrap())
    };
    assert_eq!(advice(0), None);
    assert!(advice(9001).unwrap().contains("Retry in 1 second."));
    assert_eq!(advice(10_000), None);
    assert!(advice(11_000).unwrap().contains("Retry in 3589 seconds."));
    assert_eq!(advice(3_600_000), None);
}

#[test]
fn made_up_names_cannot_push_a_count_out() {
    let mut session = limited("tools: {'*': 1/min}");
    check_in(&mut session, [calling("deploy")]);
    (0..10_000).for_each(|number| {
        drop(at(
            &mut session,
            0,
            &call(1, &format!("t{number}"), json!({})),
        ))
    });
    check_in(
        &mut session,
        [calling("deploy").refused("rate_limit.tool", 1)],
    );
}

#[test]
fn a_bad_rate_is_an_error_at_its_line() {
    for rate in [
        "60",
        "0/min",
        "5/fortnight",
        "5/ms",
        "-1/min",
        "[1/min, fast]",
    ] {
        let text = format!("version: 1\ndefaults:\n  rate_limit:\n    server: {rate}\n");
        let error = Policy::parse("p.yaml", text.as_bytes()).unwrap_err();
        assert!(
            error.line() == 4 && error.cause().contains("60/min"),
            "{error}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(4, 64))]

    #[test]
    fn a_call_passes_exactly_when_its_window_has_room(pauses in prop::collection::vec(0..400_u64, 1..80)) {
        let mut session = limited("server: 5/s");
let line = call(1, "read", json!({}));
        let mut now = 0;
let mut passed = Vec::new();
        for pause in pauses {
            now += pause;
            let has_room = passed.iter().filter(|then| now - **then < 1000).count() < 5;
            prop_assert_eq!(at(&mut session, now, &line).decision == Decision::Allow, has_room);
            passed.extend(has_room.then_some(now));
        }
    }
}
