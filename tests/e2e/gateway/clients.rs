//! The official clients, with the reference servers behind the gateway.

use std::process::Command;

use serde_json::{Value, json};

use super::callers::ListeningGateway;
use super::{command, policy};
use crate::harness::needs::{checkout, installed};
use crate::harness::{Client, Launcher, Scratch, State, Wire};

fn reference_servers(files: &Scratch) -> String {
    let script = |name| {
        installed(&format!(
            "node/node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
        ))
    };
    let patient = |command: Value| json!({"command": command, "list_timeout_seconds": 60});
    let upstreams = json!({
        "everything": patient(json!(["node", script("everything"), "stdio"])),
        "files": patient(json!(["node", script("filesystem"), files.root()])),
        "time": patient(json!([installed("python/bin/python"), "-m", "mcp_server_time"])),
    });
    policy(
        upstreams,
        "servers: {files: {tools: {deny: [write_file]}}, everything: {sampling: allow}}\n",
    )
}

fn calls(files: &Scratch) -> Vec<Value> {
    vec![
        json!({"name": "everything_echo", "arguments": {"message": "hello"}}),
        json!({"name": "files_read_text_file", "arguments": {"path": files.write("note", "a note")}}),
        json!({"name": "time_get_current_time", "arguments": {"timezone": "UTC"}}),
        json!({"name": "files_write_file", "arguments": {"path": files.path("new"), "content": "x"}}),
    ]
}

fn check(client: Command, files: &Scratch) -> Value {
    let (_process, mut output) = Client::spawn(client, Wire::Pipes);
    let seen = output.receive();
    for (index, text) in ["Echo: hello", "a note", "UTC", "tools.deny"]
        .iter()
        .enumerate()
    {
        assert!(seen["results"][index].to_string().contains(text), "{seen}");
    }
    assert!(
        seen["tools"]
            .as_array()
            .unwrap()
            .contains(&json!("time_convert_time"))
    );
    assert!(!files.path("new").exists());
    seen
}

#[test]
fn typescript_over_http() {
    require!(NodeSdk, PythonSdk);
    let files = Scratch::new();
    let gateway = ListeningGateway::start(&reference_servers(&files), &[]);
    let mut calls = calls(&files);
    calls.push(
        json!({"name": "everything_trigger-sampling-request", "arguments": {"prompt": "hi"}}),
    );
    for major in ["1", "2"] {
        let mut node = Command::new("node");
        node.arg(checkout("tests/fixtures/http_client.mjs"))
            .arg(installed("node"));
        node.args([
            major,
            &format!("http://{}/mcp", gateway.address),
            &json!(calls).to_string(),
        ]);
        let seen = check(node, &files);
        assert!(seen["results"][4].to_string().contains("sampled"), "{seen}");
    }
}

#[test]
fn python_over_stdio() {
    require!(NodeSdk, PythonSdk);
    for (revision, version) in [("handshake", "2025-11-25"), ("2026-07-28", "2026-07-28")] {
        let files = Scratch::new();
        let state = State::new(&reference_servers(&files));
        let mut python = Command::new(installed("python/bin/python"));
        python.arg(checkout("tests/fixtures/client.py"));
        python.args([revision, &json!(calls(&files)).to_string()]);
        let seen = check(python.launching(command(&state).arg("--stdio")), &files);
        assert_eq!(seen["version"], version);
    }
}
