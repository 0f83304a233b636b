//! The official clients, unchanged, through a login and a streamed reply.

use std::process::Command;

use serde_json::{Value, json};

use super::{POLICY, TRACKER};
use crate::harness::internet::Internet;
use crate::harness::message::{self, SSN, untagged};
use crate::harness::needs::{checkout, installed};
use crate::harness::{Client, Scratch, State, Wire, run_to_end};

fn typescript(major: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(checkout("tests/fixtures/remote/client.mjs"));
    node.arg(installed("node")).arg(major);
    node
}

fn python() -> Command {
    let mut python = Command::new(installed("python/bin/python"));
    python.arg(checkout("tests/fixtures/remote/client.py"));
    python
}

#[test]
fn a_bridge_is_judged_once_as_the_stdio_server_that_it_is() {
    require!(Kernel, Offline, NodeSdk);
    let (internet, home) = (Internet::start(), Scratch::new());
    let agent = internet.trusted_agent(&format!("{POLICY}remote: {{untrusted: refuse}}\n"));
    let mut bridge = Command::new(installed("node/node_modules/.bin/mcp-remote"));
    bridge.arg(format!("https://{TRACKER}/mcp"));
    let (_process, mut client) =
        Client::spawn(internet.logged_in(&agent, &home, &bridge), Wire::Pipes);

    client.ask(message::initialize("2025-06-18"));
    assert_eq!(
        message::text_of(&client.ask(message::echo(1, "hello"))),
        "hello"
    );
    message::assert_refused(&client.ask(message::denied_call(2)), 2, "tools.deny");
    let expected = json!({"server": "tracker", "transport": "stdio", "coverage": "enforced"});
    super::assert_has(&agent.session(), expected);
}

#[test]
fn a_denied_call_is_refused_and_a_secret_redacted() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    internet.files.write("secret", format!("her SSN is {SSN}"));
    let agent = internet.trusted_agent(POLICY);

    for (mut client, path) in [
        (typescript("1"), "secure/mcp"),
        (typescript("2"), "secure/mcp"),
        (python(), "secure/mcp"),
        (typescript("1"), "sse"),
    ] {
        let home = Scratch::new();
        let calls = json!([
            {"name": "write_file", "arguments": {}},
            {"name": "echo", "arguments": {"file": "secret", "gate": home.path("gate")}},
        ]);
        client
            .arg(format!("https://{TRACKER}/{path}"))
            .arg(calls.to_string());
        let finished = run_to_end(internet.logged_in(&agent, &home, &client), "");
        assert_eq!(finished.code, Some(0), "{client:?}: {finished:?}");
        let seen: Value = untagged(finished.stdout).parse().unwrap();
        assert_eq!(seen["tools"], json!(["echo"]), "{client:?}");
        let text = |index: usize| &seen["results"][index]["content"][0]["text"];
        super::assert_says(text(0), "tools.deny");
        assert_eq!(text(1), "her SSN is [REDACTED:ssn]");
    }

    let requests = internet.requests();
    let logins = requests
        .iter()
        .filter(|request| request["path"] == "/token");
    assert_eq!(logins.count(), 3);
    assert!(!json!(requests).to_string().contains("write_file"));
    agent.metrics().assert_count("blocked_total", &[], 4);
    let recorded = json!(State::at(agent.state_dir()).audit(&[])).to_string();
    assert!(!(recorded + &agent.process.stderr()).contains("token-of-the-login"));
}
