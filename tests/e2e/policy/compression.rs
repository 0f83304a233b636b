//! Compression and the cache in live sessions, with the official clients and a paginated server.

use std::process::Command;

use serde_json::{Value, json};

use crate::ecosystem::sdk::{HANDSHAKE, STATELESS, python, typescript};
use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::{checkout, installed};
use crate::harness::{
    Agent, Client, Launcher, Listening, Scratch, State, Wire, guard_agent, run_to_end, scaled,
};

pub fn policy(rules: &str) -> String {
    format!("version: 1\ndefaults: {{{rules}}}\n")
}

pub fn wrapped(tool: &str, input: &Value) -> Value {
    json!({"tool_name": tool, "input": input})
}

const LEVELS: &[&str] = &["light", "normal", "extreme", "maximum", "lazy"];

/// Makes the calls at each level, and checks that the results are those without compression.
fn check_levels(
    levels: &[&str],
    client: fn() -> Command,
    revision: &str,
    server: &Command,
    calls: &[(&str, Value)],
) {
    require!(NodeSdk, PythonSdk);
    let run = |level: &str| {
        let files = Scratch::new();
        let mut wrap = guard_agent("wrap");
        wrap.arg("--policy")
            .arg(files.write("policy.yaml", policy(&format!("compression: {level}"))));
        wrap.arg("--state-dir")
            .arg(files.path("state"))
            .args(["--server", "any", "--"]);
        let calls = calls.iter().map(|(name, input)| match level {
            "light" | "normal" => {
                json!({"name": "mcp__invoke_tool", "arguments": wrapped(name, input)})
            }
            _ => json!({"name": name, "arguments": input}),
        });
        let mut client = client();
        client
            .arg(revision)
            .arg(Value::from_iter(calls).to_string());
        let finished = run_to_end(client.launching(&wrap.launching(server)), "");
        finished
            .stdout
            .parse::<Value>()
            .unwrap_or_else(|_| panic!("{level}: {finished:?}"))
    };
    let plain = run("off");
    assert!(plain["results"][0]["isError"] != true, "{plain}");
    for &level in levels {
        let seen = run(level);
        assert_eq!(
            (&seen["results"], &seen["version"]),
            (&plain["results"], &plain["version"]),
            "{level}"
        );
        let is_in_place = matches!(level, "extreme" | "maximum");
        assert_eq!(
            seen["tools"] == plain["tools"],
            is_in_place,
            "{level}: {seen}"
        );
    }
}

fn check_filesystem(client: fn() -> Command) {
    let files = Scratch::new();
    let path = files.path("note.txt");
    let calls = [
        ("write_file", json!({"path": path, "content": "one\n"})),
        (
            "edit_file",
            json!({"path": path, "edits": [{"oldText": "one", "newText": "two"}]}),
        ),
        ("read_text_file", json!({"path": path})),
        ("read_text_file", json!({"path": files.path("absent")})),
        ("list_allowed_directories", json!({})),
    ];
    let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
    check_levels(LEVELS, client, HANDSHAKE, server.arg(files.root()), &calls);
}

fn check_time(client: fn() -> Command) {
    let unknown = json!({"timezone": "Nowhere"});
    let conversion =
        json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let server = Command::new(installed("python/bin/mcp-server-time"));
    check_levels(
        // This server takes seconds to start, once for each level.
        scaled(&["normal"][..], LEVELS),
        client,
        STATELESS,
        &server,
        &[("convert_time", conversion), ("get_current_time", unknown)],
    );
}

#[test]
fn typescript_with_filesystem() {
    check_filesystem(typescript);
}

#[test]
#[ignore = "only with --full"]
fn python_with_filesystem() {
    check_filesystem(python);
}

#[test]
#[ignore = "only with --full"]
fn typescript_2026_with_time() {
    check_time(typescript);
}

#[test]
fn python_2026_with_time() {
    check_time(python);
}

#[test]
#[ignore = "only with --full"]
fn typescript_with_everything() {
    let server = Command::new(installed("node/node_modules/.bin/mcp-server-everything"));
    let calls = [
        ("get-sum", json!({"a": 1, "b": 2})),
        ("get-tiny-image", json!({})),
        ("get-structured-content", json!({"location": "Chicago"})),
    ];
    check_levels(LEVELS, typescript, HANDSHAKE, &server, &calls);
}

#[test]
fn every_level_s_schemas_are_valid_and_extreme_s_accept_the_same() {
    require!(PythonSdk);
    let mut check = Command::new(installed("python/bin/python"));
    check
        .arg(checkout("tests/fixtures/check_schemas.py"))
        .arg(guard_agent("").get_program());
    let finished = run_to_end(check, "");
    let counts: Value = finished
        .stdout
        .parse()
        .unwrap_or_else(|_| panic!("{finished:?}"));
    let [valid, accepted, tried] =
        ["valid", "accepted", "tried"].map(|key| counts[key].as_u64().unwrap());
    assert!(
        valid > 50 && accepted > 100 && tried - accepted > 100,
        "{counts}"
    );
}

pub fn paged_server() -> Command {
    let mut node = Command::new("node");
    node.arg(checkout("tests/fixtures/paged_server.mjs"));
    node
}

fn invoke(id: u32, tool: &str, input: Value) -> String {
    message::call(id, "mcp__invoke_tool", wrapped(tool, &input))
}

fn named(client: &mut Client, id: u32) -> String {
    let list = client.ask(message::request(id, "tools/list", json!({})));
    assert_eq!(
        (&list["id"], list["result"].get("nextCursor")),
        (&json!(id), None)
    );
    let description = list["result"]["tools"][0]["description"].as_str().unwrap();
    description.split_once(": ").unwrap().1.into()
}

#[test]
fn pages_changes_and_an_early_call_hold_in_a_spliced_session() {
    require!(Kernel, NodeSdk);
    let agent = Agent::guarding_cgroup(&policy("compression: normal, tools: {deny: [set]}"));
    let (_server, mut client) = agent.spawn(&paged_server(), Wire::Sockets);
    assert_eq!(text_of(&client.ask(invoke(1, "get", json!({})))), "none 1");
    assert_eq!(named(&mut client, 2), "get grow");
    assert_refused(
        &client.ask(invoke(3, "set", json!({"value": 1}))),
        3,
        "tools.deny",
    );
    assert_eq!(
        client.ask(invoke(4, "grow", json!({})))["method"],
        "notifications/tools/list_changed"
    );
    assert_eq!(text_of(&client.receive()), "done");
    assert_eq!(text_of(&client.ask(invoke(5, "late", json!({})))), "done");
    assert_eq!(named(&mut client, 6), "get grow late");

    agent
        .metrics()
        .assert_count("blocked_total", &[("tool", "set")], 1);
    let state = State::at(agent.state_dir());
    state.await_audit(&["--tool", "late"], 1);
    assert_eq!(
        state.audit(&["--tool", "mcp__invoke_tool"]),
        [Value::Null; 0]
    );
}

#[test]
fn what_waits_for_the_list_is_answered_after_the_end_of_the_input() {
    require!(NodeSdk);
    let (_agent, mut client) =
        Agent::wrapping(&policy("compression: light"), "any", &paged_server());
    client.send(message::call(1, "mcp__list_tools", json!({})) + &invoke(2, "get", json!({})));
    client.close_input();
    assert_eq!(
        text_of(&client.receive()),
        "get: Does get.\nset: Does set.\ngrow: Does grow."
    );
    assert_eq!(text_of(&client.receive()), "none 1");
    assert!(client.receive_to_eof().is_empty());
}

#[test]
fn a_repeated_read_is_answered_by_the_guard_until_a_write() {
    require!(NodeSdk);
    let (agent, mut client) = Agent::wrapping(
        &policy("compression: normal, cache: {ttl: 1h}"),
        "any",
        &paged_server(),
    );
    let mut ask = |id, tool, input| text_of(&client.ask(invoke(id, tool, input))).to_owned();
    assert_eq!(
        [ask(1, "get", json!({})), ask(2, "get", json!({}))],
        ["none 1"; 2]
    );
    ask(3, "set", json!({"value": "new"}));
    assert_eq!(ask(4, "get", json!({})), "new 2");
    let metrics = agent.metrics();
    metrics.assert_count("cache_hits_total", &[("tool", "get")], 1);
    metrics.assert_count("cache_misses_total", &[("tool", "get")], 2);
    let receipts = State::at(agent.state_dir()).await_audit(&["--tool", "get"], 3);
    assert_eq!(receipts[1]["detail"], "answered from the cache");
}

#[test]
fn wrappers_work_on_a_steered_port_with_and_without_mirrored_headers() {
    require!(Kernel, NodeSdk, Conformance);
    let named = "servers: {sample: {match: {command: '*conformance/server.mjs'}}}";
    let agent = Agent::guarding_cgroup(&(policy("compression: normal") + named));
    let mut server = Command::new("node");
    let server = Listening::steered(&agent, server.arg(installed("conformance/server.mjs")));
    let calls = ["mcp__get_tool_schema", "mcp__invoke_tool"]
        .map(|name| json!({"name": name, "arguments": {"tool_name": "test_simple_text"}}));
    // The second speaks 2026-07-28, whose server checks the headers against the body.
    for major in ["1", "2"] {
        let mut node = Command::new("node");
        node.arg(checkout("tests/fixtures/http_client.mjs"))
            .arg(installed("node"))
            .arg(major);
        node.arg(format!("{}/mcp", server.url))
            .arg(json!(calls).to_string());
        let (_client, mut report) = Client::spawn(node, Wire::Pipes);
        let seen = report.receive();
        let tools = seen["tools"].as_array().unwrap();
        assert!(
            tools.contains(&"mcp__invoke_tool".into())
                && !tools.contains(&"test_simple_text".into()),
            "{seen}"
        );
        let [schema, result] = [0, 1].map(|at| {
            seen["results"][at]["content"][0]["text"]
                .as_str()
                .unwrap_or_default()
        });
        assert!(
            schema.contains("inputSchema") && result == "Some plain text.",
            "{seen}"
        );
        assert_eq!(seen["errors"], json!([]));
    }
}
