//! The official clients, unchanged, against a server's own port, which the kernel steers.

mod raw;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::SSN;
use crate::harness::needs::{checkout, installed};
use crate::harness::{Agent, Client, Listening, Process, Scratch, State, Wire, eventually};
use crate::policy::approvals::{approve, held};

pub const POLICY: &str = r#"version: 1
servers:
  everything:
    match: {package: "@modelcontextprotocol/server-everything"}
    tools: {deny: [get-env], approve: [get-sum]}
    pii: {ssn: {request: warn, response: redact}}
    sampling: {action: allow, max_tokens: 10}
"#;

#[derive(Clone, Copy)]
pub enum Sdk {
    TypeScript1,
    TypeScript2,
    Python,
}

pub struct Everything {
    url: String,
    pub server: Listening,
    pub agent: Agent,
}

impl Everything {
    /// `transport` is the server's own name for it.
    pub fn start(transport: &str) -> Self {
        Self::under(Agent::guarding_cgroup(POLICY), transport)
    }

    /// The agent's policy must name the server, as [`POLICY`] does.
    pub fn under(agent: Agent, transport: &str) -> Self {
        let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-everything"));
        let preload = checkout("tests/fixtures/loopback.mjs");
        server.env("NODE_OPTIONS", format!("--import={preload:?}"));
        let server = Listening::steered(&agent, server.arg(transport));
        let path = if transport == "sse" { "sse" } else { "mcp" };
        let url = format!("{}/{path}", server.url);
        Self { url, server, agent }
    }

    pub fn drive(&self, sdk: Sdk, calls: Value) -> (Process, Client) {
        Client::spawn(self.client(sdk, calls), Wire::Pipes)
    }

    /// Has a client make calls from before `restart` until after it, all of which must succeed.
    #[track_caller]
    pub fn keep_calling_through(&self, sdk: Sdk, restart: impl FnOnce()) {
        const TEXTS: usize = 10;
        let echo = |n: usize| call("echo", json!({"message": n.to_string()}));
        let (mut client, files) = (
            self.client(sdk, (0..TEXTS).map(echo).collect()),
            Scratch::new(),
        );
        client.arg(files.path("stop"));
        let echoes = || {
            let labels = [("server", "everything"), ("method", "tools/call")];
            self.agent.metrics().count("messages_total", &labels)
        };
        let await_more_than = |count| {
            eventually(|| (echoes() > count).then_some(()).ok_or("no new call".into()));
        };
        let before = echoes();
        let (_process, mut client) = Client::spawn(client, Wire::Pipes);
        await_more_than(before);
        restart();
        await_more_than(echoes());
        files.write("stop", "");
        let seen = client.receive();
        let results = seen["results"].as_array().unwrap();
        assert!(results.len() >= TEXTS, "{seen}");
        for (n, result) in results.iter().enumerate() {
            let text = &result["content"][0]["text"];
            assert_eq!(text, &format!("Echo: {}", n % TEXTS), "call {n}: {result}");
        }
    }

    fn client(&self, sdk: Sdk, calls: Value) -> Command {
        let typescript = |major| {
            let mut node = Command::new("node");
            node.arg(checkout("tests/fixtures/http_client.mjs"));
            node.arg(installed("node")).arg(major);
            node
        };
        let mut client = match sdk {
            Sdk::TypeScript1 => typescript("1"),
            Sdk::TypeScript2 => typescript("2"),
            Sdk::Python => {
                let mut python = Command::new(installed("python/bin/python"));
                python.arg(checkout("tests/fixtures/http_client.py"));
                python
            }
        };
        client.arg(&self.url).arg(calls.to_string());
        client
    }
}

pub fn call(name: &str, arguments: Value) -> Value {
    json!({"name": name, "arguments": arguments})
}

macro_rules! on_both_transports {
    ($($check:ident),+) => {$(
        mod $check {
            #[test]
            fn streamable() {
                require!(Kernel, NodeSdk, PythonSdk);
                super::$check(&super::Everything::start("streamableHttp"));
            }

            #[test]
            fn older_sse() {
                require!(Kernel, NodeSdk, PythonSdk);
                super::$check(&super::Everything::start("sse"));
            }
        }
    )+};
}

on_both_transports!(
    every_official_client_is_guarded,
    a_held_call_can_be_cancelled_or_granted
);

fn every_official_client_is_guarded(everything: &Everything) {
    let calls = json!([
        call("get-env", json!({})),
        call(
            "trigger-long-running-operation",
            json!({"duration": 0.3, "steps": 3})
        ),
        call("echo", json!({"message": format!("Ada's SSN is {SSN}.")})),
        call("trigger-sampling-request", json!({"prompt": "Say hello."})),
    ]);
    for sdk in [Sdk::TypeScript1, Sdk::TypeScript2, Sdk::Python] {
        let seen = everything.drive(sdk, calls.clone()).1.receive();
        let (results, tools) = (&seen["results"], seen["tools"].as_array().unwrap());
        let text = |index: usize| {
            results[index]["content"][0]["text"]
                .as_str()
                .unwrap_or_default()
        };
        assert!(
            tools.contains(&"echo".into()) && !tools.contains(&"get-env".into()),
            "{seen}"
        );
        assert!(
            results[0]["isError"] == true && text(0).contains("tools.deny"),
            "{seen}"
        );
        assert!(text(1).contains("completed"), "{seen}");
        let progress = seen.get("progressOnArrival").unwrap_or(&seen["progress"]);
        assert_eq!(progress, &json!([1, 2, 3]), "{seen}");
        assert_eq!(
            crate::harness::message::untagged(text(2)),
            "Echo: Ada's SSN is [REDACTED:ssn].",
            "{seen}"
        );
        // The server reports the answer that the guard gave it in the client's place.
        assert!(
            results[3]["isError"] == true && text(3).contains("sampling.max_tokens"),
            "{seen}"
        );
        assert_eq!(seen["samples"], 0, "{seen}");
    }

    let metrics = everything.agent.metrics();
    let denied = [
        ("server", "everything"),
        ("tool", "get-env"),
        ("rule", "tools.deny"),
    ];
    metrics.assert_count("blocked_total", &denied, 3);
    // Three requests for sampling, and the one that showed the port to be steered.
    metrics.assert_count("blocked_total", &[("rule", "frame.http")], 1);
    metrics.assert_count("blocked_total", &[], 7);
    let redacted = [("method", "tools/call"), ("decision", "redact")];
    metrics.assert_count("messages_total", &redacted, 3);
    let state = State::at(everything.agent.state_dir());
    for receipt in state.await_audit(&["--tool", "get-env"], 3) {
        assert_eq!(receipt["decision"], "deny", "{receipt}");
        assert!(receipt.to_string().contains("everything"), "{receipt}");
    }
    assert!(!json!(state.audit(&[])).to_string().contains(SSN));
    state.verified();
}

fn a_held_call_can_be_cancelled_or_granted(everything: &Everything) {
    let sum = |a| call("get-sum", json!({"a": a, "b": 1}));
    let (_process, mut client) = everything.drive(Sdk::TypeScript1, json!([sum(1), sum(2)]));
    let first = held(&everything.agent, 1).remove(0);
    client.send("cancel\n");
    let metrics = everything.agent.metrics();
    metrics.assert_count("approvals_total", &[("outcome", "cancelled")], 1);
    let second = held(&everything.agent, 1).remove(0);
    assert_ne!(first, second);

    // Node closes an idle connection after six seconds.
    let reply = everything
        .server
        .connect()
        .ask("GET / HTTP/1.1\r\nHost: e2e\r\n\r\n");
    assert!(reply.head.contains("timeout=5"), "{reply:?}");
    std::thread::sleep(std::time::Duration::from_millis(6500));
    approve(&everything.agent, &[&second]);
    let seen = client.receive();
    assert!(seen["results"][0]["error"].is_string(), "{seen}");
    assert_eq!(
        seen["results"][1]["content"][0]["text"], "The sum of 2 and 1 is 3.",
        "{seen}"
    );
    assert!(seen["progress"].as_array().unwrap().len() >= 2, "{seen}");
    assert!(
        !seen["errors"].to_string().contains("guard-agent"),
        "{seen}"
    );
    let results = [("direction", "to_client"), ("method", "tools/call")];
    metrics.assert_count("messages_total", &results, 1);
}
