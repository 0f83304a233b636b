//! The official clients against the reference servers, under `run`.
//!
//! Node gives its server sockets and Python gives it pipes, so the pairs cover both.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::SSN;
use crate::harness::needs::{checkout, installed};
use crate::harness::{Agent, Client, Launcher, Scratch};

pub const HANDSHAKE: &str = "handshake";
pub const STATELESS: &str = "2026-07-28";

const POLICY: &str = r#"version: 1
servers:
  filesystem:
    match: {package: "@modelcontextprotocol/server-filesystem"}
    tools: {deny: [write_file]}
  time:
    match: {package: mcp-server-time}
    tools: {deny: [convert_time]}
"#;

/// One test for each client, revision and server.
macro_rules! pairs {
    ($($(#[$attribute:meta])* $name:ident: $check:ident($client:ident, $revision:ident);)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            require!(Kernel, NodeSdk, PythonSdk);
            $check($client(), $revision);
        }
    )+};
}

pairs! {
    typescript_with_filesystem: check_filesystem(typescript, HANDSHAKE);
    #[ignore = "only with --full"]
    typescript_2026_with_filesystem: check_filesystem(typescript, STATELESS);
    #[ignore = "only with --full"]
    python_with_filesystem: check_filesystem(python, HANDSHAKE);
    python_2026_with_filesystem: check_filesystem(python, STATELESS);
    #[ignore = "only with --full"]
    typescript_with_time: check_time(typescript, HANDSHAKE);
    typescript_2026_with_time: check_time(typescript, STATELESS);
    #[ignore = "only with --full"]
    python_with_time: check_time(python, HANDSHAKE);
    python_2026_with_time: check_time(python, STATELESS);
}

pub fn typescript() -> Command {
    let mut node = Command::new("node");
    node.arg(installed("node/client.mjs"));
    node
}

pub fn python() -> Command {
    let mut python = Command::new(installed("python/bin/python"));
    python.arg(checkout("tests/fixtures/client.py"));
    python
}

/// What a client saw of a session, and the agent that is still round it.
struct Outcome {
    seen: Value,
    agent: Agent,
    _keeps_the_client_alive: Client,
}

fn drive(mut client: Command, revision: &str, calls: Value, server: &Command) -> Outcome {
    client.arg(revision).arg(calls.to_string());
    let (agent, mut report) = Agent::running(POLICY, &client.launching(server));
    Outcome {
        seen: report.receive(),
        agent,
        _keeps_the_client_alive: report,
    }
}

impl Outcome {
    /// The first call of every session is the denied one.
    #[track_caller]
    fn assert_denied(&self, server: &str, denied: &str, allowed: &str) {
        let refusal = &self.seen["results"][0];
        assert_eq!(refusal["isError"], true, "{refusal}");
        assert!(refusal.to_string().contains("tools.deny"), "{refusal}");
        let tools = self.seen["tools"].as_array().unwrap();
        assert!(tools.contains(&allowed.into()), "{tools:?}");
        assert!(!tools.contains(&denied.into()), "{tools:?}");

        let labels = [("server", server), ("tool", denied), ("rule", "tools.deny")];
        let metrics = self.agent.metrics();
        metrics.assert_count("blocked_total", &labels, 1);
        metrics.assert_count("blocked_total", &[], 1);
    }

    #[track_caller]
    fn assert_results(&self, server: &str, decision: &str, count: u32) {
        let labels = [
            ("server", server),
            ("direction", "to_client"),
            ("method", "tools/call"),
            ("decision", decision),
        ];
        let metrics = self.agent.metrics();
        metrics.assert_count("messages_total", &labels, count);
    }
}

fn check_filesystem(client: Command, revision: &str) {
    let files = Scratch::new();
    let record = files.write("record.txt", format!("Ada's SSN is {SSN}.\n"));
    let note = files.write("note.txt", "Nothing private.\n");
    let forbidden = files.path("new.txt");
    let calls = json!([
        {"name": "write_file", "arguments": {"path": forbidden, "content": "hello"}},
        {"name": "read_text_file", "arguments": {"path": record}},
        {"name": "read_text_file", "arguments": {"path": note}},
    ]);
    let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
    let outcome = drive(client, revision, calls, server.arg(files.root()));

    outcome.assert_denied("filesystem", "write_file", "read_text_file");
    assert!(!forbidden.exists());
    let results = &outcome.seen["results"];
    for (index, text) in [
        (1, "Ada's SSN is [REDACTED:ssn].\n"),
        (2, "Nothing private.\n"),
    ] {
        let shown = &results[index]["content"][0]["text"];
        assert_eq!(
            crate::harness::message::untagged(shown.as_str().unwrap()),
            text
        );
        assert_eq!(&results[index]["structuredContent"]["content"], shown);
    }
    assert!(!outcome.seen.to_string().contains(SSN));
    outcome.assert_results("filesystem", "redact", 1);
    outcome.assert_results("filesystem", "allow", 1);
    // This server predates 2026-07-28, so a client that tries it falls back to the handshake.
    assert_eq!(outcome.seen["version"], "2025-11-25");
}

fn check_time(client: Command, revision: &str) {
    let conversion = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "UTC"});
    let calls = json!([
        {"name": "convert_time", "arguments": conversion},
        {"name": "get_current_time", "arguments": {"timezone": "Asia/Tokyo"}},
    ]);
    let server = Command::new(installed("python/bin/mcp-server-time"));
    let outcome = drive(client, revision, calls, &server);

    outcome.assert_denied("time", "convert_time", "get_current_time");
    let now = &outcome.seen["results"][1];
    assert!(now["content"].to_string().contains("+09:00"), "{now}");
    outcome.assert_results("time", "allow", 1);
    let agreed = if revision == STATELESS {
        STATELESS
    } else {
        "2025-11-25"
    };
    assert_eq!(outcome.seen["version"], agreed);
}
