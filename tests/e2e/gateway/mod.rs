//! `guard-agent gateway`: routing, translation between revisions, isolation and failures.

mod access;
mod callers;
mod clients;
mod economy;
mod extensions;
mod failures;
mod isolation;
mod load;
mod remote;
mod resumption;
mod routing;
mod urls;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{initialize, request, text_of};
use crate::harness::needs::checkout;
use crate::harness::{Client, Process, State, Wire, words};

const ERAS: [&str; 2] = ["handshake", "stateless"];

fn fixture(name: &str) -> Command {
    let mut node = Command::new("node");
    node.arg(checkout("tests/fixtures/gateway_upstream.mjs"))
        .arg(name);
    node
}

/// The fixture over HTTP, and its URL.
fn web_fixture() -> (Process, String) {
    let mut server = fixture("web");
    server.arg("http");
    let (server, mut output) = Client::spawn(server, Wire::Pipes);
    let url = String::from_utf8(output.receive_line()).unwrap();
    (server, url.trim().into())
}

fn upstream(name: &str, era: &str) -> Value {
    json!({"command": words(&fixture(name)), "protocol": era})
}

fn policy(upstreams: Value, more: &str) -> String {
    format!("version: 1\ngateway:\n  upstreams: {upstreams}\n{more}")
}

fn command(state: &State) -> Command {
    let mut gateway = state.command("gateway");
    gateway.arg("--policy").arg(state.files.path("policy.yaml"));
    gateway.env("GATEWAY_TEST_SECRET", "open-sesame");
    gateway
}

/// What a fixture's tool has reported.
#[track_caller]
fn shown(reply: &Value) -> Value {
    text_of(reply).parse().unwrap_or_else(|_| panic!("{reply}"))
}

fn stateless(mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
    params
}

/// A client of `gateway --stdio`.
struct Caller {
    client: Client,
    process: Process,
    state: State,
    is_stateless: bool,
}

impl Caller {
    fn start(era: &str, policy: &str) -> Self {
        let state = State::new(policy);
        let gateway = command(&state);
        Self::of(era, gateway, state)
    }

    fn of(era: &str, mut gateway: Command, state: State) -> Self {
        gateway.arg("--stdio");
        let (process, mut client) = Client::spawn(gateway, Wire::Pipes);
        let is_stateless = era == "stateless";
        if !is_stateless {
            let reply = client.ask(initialize("2025-11-25"));
            assert_eq!(reply["result"]["protocolVersion"], "2025-11-25");
        }
        Self {
            client,
            process,
            state,
            is_stateless,
        }
    }

    fn send(&mut self, id: &str, method: &str, params: Value) {
        let params = if self.is_stateless {
            stateless(params)
        } else {
            params
        };
        self.client.send(request(id, method, params));
    }

    /// The next message with this value under this key.
    fn next(&mut self, key: &str, value: &str) -> Value {
        let mut messages = std::iter::repeat_with(|| self.client.receive());
        messages.find(|message| message[key] == value).unwrap()
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send("asked", method, params);
        self.next("id", "asked")
    }

    fn call(&mut self, tool: &str) -> Value {
        self.ask("tools/call", json!({"name": tool, "arguments": {}}))
    }
}

#[track_caller]
fn await_exit(pid: &Value) {
    let pid = pid.as_i64().unwrap() as i32;
    crate::harness::eventually(|| match procfs::process::Process::new(pid) {
        Ok(_) => Err(format!("{pid} is still there")),
        Err(_) => Ok(()),
    });
}
