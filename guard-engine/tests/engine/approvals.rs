//! Holds: what waits, and what each ruling does with it.

use guard_engine::{
    Answers, Decision, Environment, Forward, Frame, Held, Pairing, Policy, Ruling, Session, Side,
    Verdict,
};
use serde_json::{Value, json};

use crate::harness::*;

const DEPLOY: &str = "tools: {approve: [deploy]}";

fn deploy(id: u32) -> String {
    call(id, "deploy", json!({"to": "production"})) + "\n"
}

#[track_caller]
pub fn hold(session: &mut Session, from: Side, line: &str) -> Verdict {
    let verdict = say(session, from, line);
    assert_eq!(verdict.decision, Decision::Hold, "{verdict:?}");
    assert_eq!(verdict.reply, None);
    verdict
}

/// Does what a driver does once a ruling has come.
fn rule(session: &mut Session, from: Side, verdict: &Verdict, ruling: Ruling) -> Verdict {
    let Held { line, index, .. } = &verdict.held[0];
    if let Pairing::Opened(pending) = &verdict.messages[*index].pairing {
        session.withdraw(pending);
    }
    let line = Frame::Line(line.clone());
    let facts = Answers::with_ruling(ruling);
    verdict_of(session.judge(from, &line, 0, &facts))
}

pub fn grant(session: &mut Session, from: Side, verdict: &Verdict) -> Verdict {
    let rules = verdict.messages[verdict.held[0].index].rules.clone();
    rule(session, from, verdict, Ruling::Granted(rules))
}

#[test]
fn a_grant_passes_the_same_bytes_once() {
    let mut session = session(DEPLOY);
    let held = hold(&mut session, Side::Client, &deploy(1));
    assert_eq!(
        (&held.forward, ids(&held)),
        (&Forward::Nothing, vec!["tools.approve"])
    );
    assert_eq!(held.held[0].line, deploy(1));

    let granted = grant(&mut session, Side::Client, &held);
    assert_eq!(
        (granted.decision, granted.forward),
        (Decision::Warn, Forward::Original)
    );
    check_in(
        &mut session,
        [server(text_result(1, "ok")).labelled("tools/call")],
    );
    hold(&mut session, Side::Client, &deploy(2));
}

#[test]
fn any_other_ruling_refuses_under_the_call_s_id() {
    for (ruling, id) in [
        (Ruling::Denied, "approvals.denied"),
        (Ruling::TimedOut, "approvals.timeout"),
        (Ruling::Overflow, "approvals.overflow"),
        (Ruling::Interrupted, "approvals.interrupted"),
    ] {
        let mut session = session(DEPLOY);
        let held = hold(&mut session, Side::Client, &deploy(7));
        let refused = rule(&mut session, Side::Client, &held, ruling);
        assert_eq!(
            (&refused.forward, refused.held.len()),
            (&Forward::Nothing, 0)
        );
        assert_line(
            &refused.reply.unwrap(),
            &Gets::ToolError(json!(7)),
            &[id],
            id,
        );
    }
}

#[test]
fn a_grant_lifts_only_what_the_approver_saw() {
    for (later, decision) in [
        (
            "tools: {approve: [deploy], deny: [deploy]}",
            Decision::Block,
        ),
        (
            "tools: {approve: [deploy]}, pii: {stage: {pattern: production, request: hold}}",
            Decision::Hold,
        ),
    ] {
        let mut session = session(DEPLOY);
        let held = hold(&mut session, Side::Client, &deploy(1));
        session.set_policy(with_defaults(later));
        let verdict = grant(&mut session, Side::Client, &held);
        assert_eq!(
            (verdict.decision, verdict.forward),
            (decision, Forward::Nothing)
        );
    }
}

#[test]
fn every_spelling_waits_and_a_block_does_not() {
    for name in ["Deploy", "dep1oy", "d\u{435}ploy"] {
        hold(
            &mut session(DEPLOY),
            Side::Client,
            &call(1, name, json!({})),
        );
    }
    let leak = call(1, "deploy", json!({"note": SSN}));
    let verdict = say(&mut session(DEPLOY), Side::Client, leak);
    assert_eq!((verdict.decision, verdict.held.len()), (Decision::Block, 0));
}

#[test]
fn any_rule_can_hold() {
    let sample = json!({"messages": [], "maxTokens": 9});
    for (rules, from, line, id) in [
        (
            "pii: {ssn: {request: hold}}",
            Side::Client,
            call(1, "note", json!({"text": SSN})),
            "pii.ssn",
        ),
        (
            "pii: {ssn: {response: hold}}",
            Side::Server,
            text_result(1, SSN),
            "pii.ssn",
        ),
        (
            "ssrf: {loopback: hold}",
            Side::Client,
            call(1, "ping", json!({"host": "127.0.0.1"})),
            "ssrf.loopback",
        ),
        (
            "injection: {action: hold}",
            Side::Client,
            call(1, "log", json!({"branch": "a; rm -rf /"})),
            "injection.shell",
        ),
        (
            "sampling: hold",
            Side::Server,
            request(1, "sampling/createMessage", sample),
            "sampling.hold",
        ),
    ] {
        let mut session = session(rules);
        let held = hold(&mut session, from, &line);
        assert_eq!(ids(&held), [id]);
        assert_eq!(
            grant(&mut session, from, &held).forward,
            Forward::Original,
            "{rules}"
        );
    }
}

#[test]
fn a_denied_result_is_replaced_under_its_call_s_id() {
    let mut session = session("pii: {ssn: {response: hold}}");
    check_in(&mut session, [client(call(1, "look_up", json!({})))]);
    let held = hold(&mut session, Side::Server, &text_result(1, SSN));
    let Forward::Replaced(line) = rule(&mut session, Side::Server, &held, Ruling::Denied).forward
    else {
        panic!("no substitute");
    };
    assert_line(&line, &Gets::ToolError(json!(1)), &["approvals.denied"], "");
}

#[test]
fn the_rest_of_a_batch_goes_on() {
    let other = call(1, "status", json!({}));
    let deploy = deploy(2);
    let batch = format!("[{other},{}]\n", deploy.trim());
    let verdict = hold(&mut session(DEPLOY), Side::Client, &batch);
    assert_eq!(
        verdict.forward,
        Forward::Replaced(format!("[{other}]\n").into())
    );
    assert_eq!(verdict.held[0].line, format!("[{}]\n", deploy.trim()));
}

#[test]
fn a_cancellation_or_a_forged_reply_closes_the_hold_s_key() {
    let cancel = notification("notifications/cancelled", json!({"requestId": 1}));
    for (from, line) in [
        (Side::Client, cancel),
        (Side::Server, text_result(1, "done")),
    ] {
        let mut session = session(DEPLOY);
        let key = hold(&mut session, Side::Client, &deploy(1)).held[0].key;
        let verdict = say(&mut session, from, line);
        assert_eq!(verdict.messages[0].pairing, Pairing::Closed(key.unwrap()));
    }
}

#[test]
fn a_call_counts_against_a_limit_when_it_is_granted() {
    let mut session = session("tools: {approve: [deploy]}, rate_limit: {server: 1/hour}");
    let held = [1, 2].map(|id| hold(&mut session, Side::Client, &deploy(id)));
    assert_eq!(
        grant(&mut session, Side::Client, &held[0]).decision,
        Decision::Warn
    );
    assert_eq!(
        ids(&grant(&mut session, Side::Client, &held[1])),
        ["tools.approve", "rate_limit.server"]
    );
}

#[test]
fn only_a_granted_call_becomes_a_fact() {
    let yaml = format!(
        "version: 1\ndefaults: {{{DEPLOY}, cedar: [c], facts: {{runs: {{tools: [deploy], keep: count}}}}}}"
    );
    let cedar = r#"permit (principal, action, resource);
        @id("once") forbid (principal, action, resource) when { context.facts.runs > 0 };"#;
    let mut layer = guard_engine::Layer::new("p.yaml", yaml.as_bytes());
    layer.files.insert("c".into(), Ok(cedar.into()));
    let mut session = session("");
    session.set_policy(Policy::stack(&layer, &[]).unwrap().into());
    let held = [1, 2].map(|id| hold(&mut session, Side::Client, &deploy(id)));
    assert_eq!(
        grant(&mut session, Side::Client, &held[0]).decision,
        Decision::Warn
    );
    assert_eq!(
        ids(&grant(&mut session, Side::Client, &held[1])),
        ["tools.approve", "cedar.once"]
    );
}

#[test]
fn an_observed_session_holds_nothing() {
    let mut session = session(DEPLOY);
    session.set_environment(Environment {
        is_observing: true,
        ..Environment::default()
    });
    assert_eq!(hold(&mut session, Side::Client, &deploy(1)).held, []);
}

#[test]
fn progress_rises_under_the_sender_s_token() {
    let params = json!({"name": "deploy", "_meta": {"progressToken": "t"}});
    let held = hold(
        &mut session(DEPLOY),
        Side::Client,
        &request(1, "tools/call", params),
    );
    let [first, second] = [9, 10].map(|count| {
        serde_json::from_slice::<Value>(&held.held[0].progress(count).unwrap()).unwrap()["params"].take()
    });
    assert_eq!(first["progressToken"], "t");
    assert!(first["progress"].as_f64() < second["progress"].as_f64());
    assert_eq!(
        hold(&mut session(DEPLOY), Side::Client, &deploy(1)).held[0].progress(1),
        None
    );
}

#[test]
fn an_approver_sees_addresses_and_hidden_characters_but_no_private_value() {
    let arguments =
        json!({"to": ["eve@partner.io"], "body": format!("a\u{1b}[2K\u{202e} {SSN}"), "n": 1.5});
    let mut session = session("pii: {ssn: {request: hold}}");
    let shown = hold(&mut session, Side::Client, &call(1, "mail", arguments)).held[0].show();
    for line in [
        r#"      0: "eve@partner.io""#,
        r#"    body: "a\u{1b}[2K\u{202e} [REDACTED:ssn]""#,
        "    n: 1.5",
    ] {
        assert!(
            shown.iter().any(|shown| shown == line),
            "{line} in {shown:#?}"
        );
    }
}

#[test]
fn a_bad_timeout_is_refused_with_its_place() {
    for timeout in ["0s", "2days", "soon"] {
        let text = format!("version: 1\napprovals:\n  timeout: {timeout}\n");
        let error = Policy::parse("p.yaml", text.as_bytes())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with("p.yaml:3:12: expected a time"), "{error}");
    }
}
