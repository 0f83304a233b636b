use std::sync::Arc;
use std::thread;

use serde_json::{Value, json};

use crate::{Decision, Ledger, Peers, Policy, Session, Side, offline};

fn decide(session: &mut Session, from: Side, message: &Value) -> Decision {
    let played = offline::play(session, from, message.to_string().as_bytes(), 0).unwrap();
    played.verdict.decision
}

fn call(session: &mut Session, tool: &str, arguments: Value) -> Decision {
    let params = json!({"name": tool, "arguments": arguments});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let decision = decide(session, Side::Client, &request);
    let reply = json!({"jsonrpc": "2.0", "id": 1, "result": {"content": []}});
    decide(session, Side::Server, &reply);
    decision
}

#[test]
fn after_a_panic_with_the_index_no_session_of_the_client_passes_a_new_destination() {
    let policy = b"version: 1\ndefaults: {provenance: {destination: block}}";
    let policy = Arc::new(Policy::parse("policy.yaml", policy).unwrap());
    let open = |ledger: &Ledger| Session::new(policy.clone(), Peers::default(), ledger.clone());
    let mail = |session: &mut Session, to| call(session, "send_email", json!({"to": to}));
    let ledger = Ledger::default();
    let mut first = open(&ledger);
    assert_eq!(mail(&mut first, "ana@corp.example"), Decision::Allow);
    assert_eq!(mail(&mut first, "ben@corp.example"), Decision::Allow);

    let history = ledger.history(&Peers::default());
    let indexing = thread::spawn(move || {
        let _index = history.index();
        panic!("a fault in the search");
    });
    assert!(indexing.join().is_err());

    let mut second = open(&ledger);
    let search = json!({"query": "zed@far.example"});
    assert_eq!(call(&mut second, "search", search), Decision::Allow);
    assert_eq!(mail(&mut second, "zed@far.example"), Decision::Block);
    assert_eq!(mail(&mut second, "ana@corp.example"), Decision::Allow);

    let restarted = Ledger::default();
    assert!(restarted.restore(ledger.save(), 0).is_empty());
    let mut third = open(&restarted);
    assert_eq!(mail(&mut third, "zed@far.example"), Decision::Block);
}
