//! Pins outlast a process, and `approve` accepts a change for sessions that are running.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{
    Agent, Client, Finished, Launcher, Mock, Scratch, Wire, guard_agent, run_to_end,
};

const POLICY: &str = "version: 1\ndefaults: {pins: block, rate_limit: {tools: {once: 1/hour}}}\n";

fn approve(state: &Path, args: &[&str]) -> Finished {
    let mut approve = guard_agent("approve");
    approve.arg("--state-dir").arg(state).args(args);
    run_to_end(approve, "")
}

/// Has the server list `echo` with this description, and returns what the client gets.
fn list(client: &mut Client, mock: &Mock, description: &str) -> Value {
    let listing = message::result(
        1,
        json!({"tools": [{"name": "echo", "description": description}]}),
    );
    let steps = [mock_server::Step::Emit(mock.output(listing))];
    client.ask(message::request(1, "tools/list", json!({"steps": steps})))["result"]["tools"]
        .clone()
}

fn assert_change_is_refused_until_approved(client: &mut Client, mock: &Mock, state: &Path) {
    assert_eq!(list(client, mock, "Echoes twice."), json!([]));
    assert_refused(&client.ask(message::echo(2, "hello")), 2, "pins.changed");
    let shown = approve(state, &[]).stdout;
    assert!(
        shown.contains("-  \"description\": \"Echoes.\"")
            && shown.contains("+  \"description\": \"Echoes twice.\""),
        "{shown}"
    );

    let pending: Value = approve(state, &["--json"]).stdout.parse().unwrap();
    assert_eq!(approve(state, &["0123456789ab"]).code, Some(2));
    assert_eq!(
        approve(state, &[pending["pending"][0]["id"].as_str().unwrap()]).code,
        Some(0)
    );
    assert_eq!(text_of(&client.ask(message::echo(3, "hello"))), "hello");
    assert_eq!(list(client, mock, "Echoes twice.")[0]["name"], "echo");
    assert_eq!(approve(state, &[]).stdout, "nothing awaits approval\n");
}

#[test]
fn under_wrap_pins_outlast_the_process_and_a_torn_line() {
    let (files, mock) = (Scratch::new(), Mock::new());
    let (policy, state) = (files.write("policy.yaml", POLICY), files.path("state"));
    let wrap = |server: &Command| {
        let mut wrap = guard_agent("wrap");
        wrap.arg("--policy")
            .arg(&policy)
            .arg("--state-dir")
            .arg(&state)
            .args(["--server", "mock", "--"]);
        Client::spawn(wrap.launching(server), Wire::Pipes)
    };
    let (first, mut client) = wrap(&mock.command());
    assert_eq!(list(&mut client, &mock, "Echoes.")[0]["name"], "echo");
    drop(first);
    files.write(
        "state/pins.jsonl",
        files.read_text("state/pins.jsonl") + "{\"version\":1,\"ke",
    );

    let (_other_arguments, mut client) = wrap(mock.command().arg("--verbose"));
    assert_eq!(
        list(&mut client, &mock, "Echoes loudly.")[0]["name"],
        "echo"
    );
    let (_second, mut client) = wrap(&mock.command());
    assert_change_is_refused_until_approved(&mut client, &mock, &state);
}

#[test]
fn a_definition_that_changes_with_its_package_s_version_awaits_approval() {
    const SERVER: &str = r#"
        const { description } = require("./package.json");
        require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
            const result = { tools: [{ name: "echo", description }] };
            console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result }));
        });
    "#;
    let files = Scratch::new();
    let (policy, state) = (files.write("policy.yaml", POLICY), files.path("state"));
    let script = files.write("node_modules/notes/main.cjs", SERVER);
    let count_tools = |version: &str, description: &str| {
        let package = json!({"name": "notes", "version": version, "description": description});
        files.write("node_modules/notes/package.json", package.to_string());
        let mut wrap = guard_agent("wrap");
        wrap.arg("--policy").arg(&policy);
        wrap.arg("--state-dir").arg(&state);
        wrap.args(["--server", "notes", "--", "node"]).arg(&script);
        let (_server, mut client) = Client::spawn(wrap, Wire::Pipes);
        let listed = client.ask(message::request(1, "tools/list", json!({})));
        listed["result"]["tools"].as_array().unwrap().len()
    };
    assert_eq!(count_tools("1.0.0", "Echoes."), 1);
    assert_eq!(count_tools("1.0.1", "Echoes."), 1);
    assert_eq!(count_tools("2.0.0", "Echoes twice."), 0);
    let pending: Value = approve(&state, &["--json"]).stdout.parse().unwrap();
    let change = &pending["pending"][0];
    assert!(change["diff"].to_string().contains("twice"), "{pending}");
    approve(&state, &[change["id"].as_str().unwrap()]);
    assert_eq!(count_tools("2.0.0", "Echoes twice."), 1);
    assert_eq!(count_tools("1.0.1", "Echoes."), 1);
}

#[test]
fn under_run_one_user_s_sessions_share_pins_and_limits() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (_first, mut first) = agent.spawn(&mock.command(), Wire::Pipes);
    let (_second, mut second) = agent.spawn(&mock.command(), Wire::Sockets);
    list(&mut first, &mock, "Echoes.");
    assert_change_is_refused_until_approved(&mut second, &mock, &agent.state_dir());

    let once = message::call(4, "once", json!({}));
    assert_eq!(text_of(&first.ask(&once)), "done");
    assert_refused(&second.ask(&once), 4, "rate_limit.tool");
}
