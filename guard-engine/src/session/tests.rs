//! What the public interface cannot bring about.

use std::panic::catch_unwind;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Session;
use crate::ledger::Ledger;
use crate::mcp::Frame;
use crate::model::{Answers, Peers, Side, Step};
use crate::policy::Policy;

const QUIET: [&str; 0] = [];
const UNTRACED: [&str; 2] = ["provenance.destination", "provenance.instruction"];

fn rules_on(session: &mut Session, from: Side, message: &Value) -> Vec<String> {
    let frame = Frame::Line(message.to_string().into());
    let Step::Decided(verdict) = session.judge(from, &frame, 0, &Answers::offline()) else {
        panic!("an offline session asks nothing");
    };
    let rules = verdict.messages.iter().flat_map(|one| &one.rules);
    rules.map(|rule| rule.id().to_owned()).collect()
}

fn call(session: &mut Session, tool: &str, arguments: Value) -> Vec<String> {
    let params = json!({"name": tool, "arguments": arguments});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let rules = rules_on(session, Side::Client, &request);
    let reply = json!({"jsonrpc": "2.0", "id": 1, "result": {"content": []}});
    rules_on(session, Side::Server, &reply);
    rules
}

#[test]
fn after_a_panic_with_the_index_no_session_of_the_client_passes_a_new_destination() {
    let policy = b"version: 1\ndefaults: {provenance: {destination: block}}";
    let policy = Arc::new(Policy::parse("policy.yaml", policy).unwrap());
    let open = |ledger: &Ledger| Session::new(policy.clone(), Peers::default(), ledger.clone());
    let mail = |session: &mut Session, to| call(session, "send_email", json!({"to": to}));
    let ledger = Ledger::default();
    let mut first = open(&ledger);
    assert_eq!(mail(&mut first, "ana@corp.example"), QUIET);
    assert_eq!(mail(&mut first, "ben@corp.example"), QUIET);

    let history = ledger.history(&Peers::default());
    let indexing = catch_unwind(|| {
        let _index = history.index();
        panic!("a fault in the search");
    });
    assert!(indexing.is_err());

    let assert_untraced = |ledger: &Ledger| {
        let mut other = open(ledger);
        let search = json!({"query": "zed@far.example"});
        assert_eq!(call(&mut other, "search", search), QUIET);
        assert_eq!(mail(&mut other, "zed@far.example"), UNTRACED);
        assert_eq!(mail(&mut other, "ana@corp.example"), QUIET);
    };
    assert_untraced(&ledger);
    let restarted = Ledger::default();
    assert!(restarted.restore(ledger.save(), 0).is_empty());
    assert_untraced(&restarted);
}
