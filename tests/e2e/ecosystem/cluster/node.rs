//! What an administrator of the guest sees of the agent, through the state folder that it mounts.

use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::harness::guest::sh;
use crate::harness::{Mock, Server, Wire, eventually};

/// `xtask/src/vm/cluster.sh` sets it.
pub const NAME: &str = "node-1";
pub const STATE: &str = "/var/lib/guard-agent";

/// Like `eventually`, but it leaves an emulated CPU time for what is awaited.
#[track_caller]
pub fn patiently<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    eventually(|| attempt().inspect_err(|_| thread::sleep(Duration::from_secs(3))))
}

/// A server in no container.
pub fn server() -> Server {
    let mock = Mock::new();
    Server::start(mock.command(), mock, Wire::Pipes)
}

fn has(found: &Value, expected: &Value) -> bool {
    let mut pairs = expected.as_object().unwrap().iter();
    pairs.all(|(key, value)| &found[key] == value)
}

/// Waits until the sessions are these and no others. Each gives only some of its keys.
#[track_caller]
pub fn await_sessions(expected: &[Value]) {
    patiently(|| {
        let status: Value = sh("guard-agent status --json").parse().unwrap();
        let sessions = status["sessions"].as_array().unwrap();
        let is_listed = |wanted| sessions.iter().any(|session| has(session, wanted));
        (sessions.len() == expected.len() && expected.iter().all(is_listed))
            .then_some(())
            .ok_or_else(|| format!("expected {expected:#?} in {status:#}"))
    });
}

/// The payloads of a chain that no agent is writing, which must be intact and name this host.
pub fn receipts() -> Vec<Value> {
    sh(&format!(
        "cd {STATE} && guard-agent verify --key signing.pub receipts.jsonl"
    ));
    let chain = std::fs::read_to_string(format!("{STATE}/receipts.jsonl")).unwrap();
    let payload = |line: &str| line.parse::<Value>().unwrap()["payload"].take();
    let receipts: Vec<_> = chain.lines().map(payload).collect();
    for receipt in &receipts {
        assert_eq!(receipt["host"], NAME, "{receipt}");
    }
    receipts
}

pub fn count(receipts: &[Value], expected: &Value) -> usize {
    receipts.iter().filter(|it| has(it, expected)).count()
}
