//! What the cache keeps, and everything that makes it forget.

use guard_engine::{Answers, Forward, Ledger, Optimisation, Session, Side, Step};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::harness::*;

const READS: &str = "cache: {tools: [read]}";

fn of_user(rules: &str, user: &str, ledger: &Ledger) -> Session {
    let peers = peers("", user, "");
    Session::new(with_defaults(rules), peers, ledger.clone())
}

/// Makes a call, and has the server answer it so if it gets that far. Returns a kept result.
fn ask(session: &mut Session, tool: &str, path: &str, fresh: Value) -> Option<Value> {
    let verdict = say(session, Side::Client, call(1, tool, json!({"key": path})));
    if verdict.forward == Forward::Nothing {
        return Some(answer(&verdict)["result"].take());
    }
    say(session, Side::Server, result(1, fresh));
    None
}

fn ok(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn is_kept(session: &mut Session, tool: &str, fresh: Value) -> bool {
    assert_eq!(ask(session, tool, "a", fresh.clone()), None);
    ask(session, tool, "a", fresh).is_some()
}

#[test]
fn only_named_and_read_only_tools_are_kept_and_only_on_request() {
    let tools =
        ["get", "now"].map(|name| json!({"name": name, "annotations": {"readOnlyHint": true}}));
    for (rules, kept) in [
        (BUILT_IN, [false, false, false]),
        ("cache: on", [false, true, true]),
        ("cache: {tools: [read], except: [now]}", [true, true, false]),
        (
            "cache: {tools: [read], read_only: false}",
            [true, false, false],
        ),
    ] {
        let mut session = session(rules);
        check_in(&mut session, [server(result(0, json!({"tools": tools})))]);
        assert_eq!(
            ["read", "get", "now"].map(|tool| is_kept(&mut session, tool, ok("x"))),
            kept,
            "{rules}"
        );
    }
}

#[test]
fn a_call_that_may_hit_a_large_result_is_not_judged_briefly() {
    for (words, is_brief) in [(100, true), (100_000, false)] {
        let mut session = session(READS);
        assert!(is_kept(&mut session, "read", ok(&"word ".repeat(words))));
        let again = frame(call(1, "read", json!({"key": "a"})));
        let step = session.judge_briefly(Side::Client, &again, 0, &Answers::offline());
        assert_eq!(step.is_some(), is_brief);
    }
}

#[test]
fn nothing_but_a_final_success_is_kept() {
    for result in [
        json!({"content": [], "isError": true}),
        json!({"content": [], "isError": false, "IsError": true}),
        json!({"resultType": "input_required", "content": []}),
        json!({"task": {"taskId": "t"}}),
    ] {
        assert!(
            !is_kept(&mut session(READS), "read", result.clone()),
            "{result}"
        );
    }
}

#[test]
fn a_hit_has_passed_the_rules_and_is_redacted() {
    let mut session = session(&format!("{READS}, rate_limit: {{server: 2/hour}}"));
    ask(&mut session, "read", "a", ok(SSN));
    let hit = say(
        &mut session,
        Side::Client,
        call("x", "read", json!({"key": "a"})),
    );
    assert_eq!(
        answer(&hit),
        json!({"jsonrpc": "2.0", "id": "x", "result": ok("[REDACTED:ssn]")})
    );
    assert!(matches!(
        hit.messages[0].optimisation,
        Some(Optimisation::CacheHit { bytes: 1.., .. })
    ));
    check_in(
        &mut session,
        [client(call(3, "read", json!({"key": "a"}))).refused("rate_limit.server", 3)],
    );
}

#[test]
fn time_size_and_a_new_policy_end_an_entry() {
    let mut session = session("cache: {tools: [read], ttl: 2s, size: 4KiB}");
    let large = ok(&"word ".repeat(300));
    for path in ["a", "b", "a", "c"] {
        ask(&mut session, "read", path, large.clone());
    }
    assert!(ask(&mut session, "read", "a", large.clone()).is_some());
    assert_eq!(ask(&mut session, "read", "b", large.clone()), None);
    for (now_ms, forward) in [(1999, Forward::Nothing), (2000, Forward::Original)] {
        let read = frame(call(now_ms, "read", json!({"key": "b"})));
        let step = session.judge(Side::Client, &read, now_ms, &Answers::offline());
        assert!(matches!(step, Step::Decided(verdict) if verdict.forward == forward));
    }
    session.set_policy(with_defaults(READS));
    assert_eq!(ask(&mut session, "read", "a", large), None);
}

#[test]
fn sessions_share_no_entry_but_empty_each_other_s() {
    let ledger = Ledger::default();
    let [mut ada, mut bob] = ["ada", "bob"].map(|user| of_user(READS, user, &ledger));
    assert!(is_kept(&mut ada, "read", ok("hers")) && is_kept(&mut bob, "read", ok("his")));
    assert_eq!(ask(&mut ada, "read", "a", ok("new")), Some(ok("hers")));
    ask(
        &mut of_user(BUILT_IN, "eve", &ledger),
        "write",
        "a",
        ok("done"),
    );
    assert_eq!(ask(&mut ada, "read", "a", ok("new")), None);
}

proptest! {
    #![proptest_config(seeded(8, 256))]

    /// Two sessions' calls are sent, run and answered in any order.
    #[test]
    fn a_read_never_misses_a_write_that_was_answered_before_it(steps in prop::collection::vec((0..5, 0..8usize), 0..80)) {
        let ledger = Ledger::default();
        let mut sessions = ["ada", "bob"].map(|user| of_user(READS, user, &ledger));
        let mut value = 0;
let mut acknowledged = 0;
        let mut sent = Vec::new();
let mut run = Vec::new();
        for (id, (step, pick)) in steps.into_iter().enumerate() {
            match step {
                0..=2 => {
                    let tool = if step == 0 { "write" } else { "read" };
                    let verdict = say(&mut sessions[pick % 2], Side::Client, call(id, tool, json!({})));
                    if verdict.forward == Forward::Original {
                        sent.push((pick % 2, id, tool));
                        continue;
                    }
                    let seen = answer(&verdict)["result"]["content"][0]["text"].as_str().unwrap().parse::<u32>();
                    prop_assert!(seen.unwrap() >= acknowledged);
                }
                3 if !sent.is_empty() => {
                    let call = sent.remove(pick % sent.len());
                    value += u32::from(call.2 == "write");
                    run.push((call, value));
                }
                4 if !run.is_empty() => {
                    let ((who, id, tool), seen) = run.remove(pick % run.len());
                    say(&mut sessions[who], Side::Server, text_result(id, &seen.to_string()));
                    acknowledged = acknowledged.max(if tool == "write" { seen } else { 0 });
                }
                _ => {}
            }
        }
    }
}
