//! Exceptions lift one rule, or all, for a server, a tool or a user.

use guard_engine::{Answers, Decision, Ledger, Policy, Session, Side, Step};
use serde_json::json;

use crate::harness::*;

fn excepting(exception: &str) -> Session {
    let text = format!("version: 1\ndefaults: {{{NO_WRITES}}}\nexceptions: [{{{exception}}}]");
    let peers = peers("files", "ada", "1");
    Session::new(policy(&text), peers, Ledger::default())
}

fn ssn_to(tool: &str) -> Line {
    client(call(1, tool, json!({"text": SSN})))
}

#[test]
fn every_key_of_an_exception_must_fit() {
    for fitting in [
        "rule: pii.ssn",
        "rule: pii",
        "server: 'fi*'",
        "user: ada, tool: payroll, reason: HR",
    ] {
        check_in(&mut excepting(fitting), [ssn_to("payroll")]);
    }
    for other in [
        "rule: pii.email",
        "rule: pii, server: mail",
        "user: bob",
        "tool: pay",
    ] {
        check_in(
            &mut excepting(other),
            [ssn_to("payroll").refused("pii.ssn", 1)],
        );
    }
}

#[test]
fn an_exception_for_a_tool_covers_its_results_and_its_place_in_the_list() {
    let list = result(2, json!({"tools": [{"name": "write_file"}]}));
    check_in(
        &mut excepting("tool: write_file"),
        [
            client(call(1, "write_file", json!({}))),
            server(text_result(1, SSN)),
            server(list),
            server(text_result(3, SSN)).redacted("pii.ssn", SSN),
        ],
    );
}

#[test]
fn other_rules_still_apply_and_so_does_framing() {
    check_in(
        &mut excepting("rule: tools.deny"),
        [ssn_to("write_file").refused("pii.ssn", 1)],
    );
    let broken = call(1, "read", json!({})) + ",";
    check_in(
        &mut excepting("user: ada"),
        [client(broken).refused("frame.syntax", 1)],
    );
}

#[test]
fn an_exception_ends_with_its_last_day_or_at_its_time() {
    const NEW_YEAR_2027_MS: u64 = 1_798_761_600_000;
    for expiry in ["2026-12-31", "2027-01-01T00:00:00Z"] {
        let mut session = excepting(&format!("rule: tools.deny, expires: {expiry}"));
        let write = frame(call(1, "write_file", json!({})));
        for (now, expected) in [
            (NEW_YEAR_2027_MS - 1, Decision::Allow),
            (NEW_YEAR_2027_MS, Decision::Block),
        ] {
            let step = session.judge(Side::Client, &write, now, &Answers::offline());
            assert!(
                matches!(step, Step::Decided(verdict) if verdict.decision == expected),
                "{expiry} at {now}"
            );
        }
    }
}

#[test]
fn an_exception_that_could_not_work_is_an_error() {
    for (exception, words) in [
        ("expires: 2027-01-01", "needs `rule`"),
        ("rule: pi.ssn", "no exception can be made"),
        ("rule: frame.utf8", "no exception can be made"),
        ("user: ada, expires: soon", "expected a date"),
    ] {
        let text = format!("version: 1\nexceptions:\n  - {{{exception}}}\n");
        let error = Policy::parse("p.yaml", text.as_bytes()).unwrap_err();
        assert!(
            error.line() == 3 && error.cause().contains(words),
            "{error}"
        );
    }
}
