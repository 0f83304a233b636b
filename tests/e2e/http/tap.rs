//! The socket tap sees MCP on accepted connections, and changes nothing.

use std::process::Command;

use mock_server::{ReadStyle, WriteStyle};

use crate::harness::message::{denied_call, echo, filler, request, text_of};
use crate::harness::port::{Caller, Everything, Port};
use crate::harness::{Agent, Cgroup, Mock, POLICY, Scratch, Wire, eventually, observing};

const LOOPBACK: &str = "127.0.0.1:0";

#[track_caller]
fn assert_seen(agent: &Agent, messages: u64, blocked: u64) -> serde_json::Value {
    eventually(|| {
        let session = agent.session();
        let is_all = session["messages"] == messages && session["blocked"] == blocked;
        let complaint = format!("not {messages} messages: {session}");
        is_all.then_some(session).ok_or(complaint)
    })
}

#[test]
fn every_way_to_read_and_write_a_socket_is_seen() {
    require!(Kernel);
    let scope = Cgroup::new();
    let ports = [
        (ReadStyle::Read, WriteStyle::Write),
        (ReadStyle::Readv, WriteStyle::Writev),
        (ReadStyle::Preadv2, WriteStyle::Pwritev2),
        (ReadStyle::Recv, WriteStyle::Send),
        (ReadStyle::Recvmsg, WriteStyle::Sendmsg),
        (ReadStyle::Recvmmsg, WriteStyle::Sendmmsg),
        (ReadStyle::ByteAtATime, WriteStyle::Write),
    ]
    .map(|(read, write)| {
        let mut mock = Mock::new();
        (mock.options.read_style, mock.options.write_style) = (read, write);
        Port::start(mock, LOOPBACK, |server| scope.enter(server))
    });
    let policy = observing(&format!("{POLICY}servers:\n  mock-server: {{}}\n"));
    let agent = Agent::guarding(scope, &policy, |_| {});
    for port in ports {
        let mut caller = port.call();
        caller.ask(echo(1, "hello"));
        assert_eq!(text_of(&caller.ask(denied_call(2))), "done");
        assert_seen(&agent, 4, 1);
        drop((caller, port));
        agent.sessions(0);
    }
    agent.metrics().assert_count("lost_bytes_total", &[], 0);
}

#[test]
fn a_ping_does_not_make_a_json_rpc_server_an_mcp_server() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&observing(POLICY));
    let port = Port::open(agent.scope(), LOOPBACK);
    let mut caller = port.call();
    caller.ask(request(1, "ping", serde_json::json!({})));
    caller.ask(denied_call(2));
    assert_seen(&agent, 2, 1);
}

#[test]
fn a_unix_socket_is_observed_even_in_enforce_mode() {
    require!(Kernel);
    let (agent, folder) = (Agent::guarding_cgroup(POLICY), Scratch::new());
    let port = Port::open(agent.scope(), folder.path("socket").to_str().unwrap());
    let (mut caller, text) = (port.call(), filler(100_000));
    assert_eq!(text_of(&caller.ask(echo(1, &text))), text);
    assert_eq!(text_of(&caller.ask(denied_call(2))), "done");
    let session = assert_seen(&agent, 4, 1);
    assert_eq!(session["reason"], "a Unix socket cannot be steered");
    drop((caller, port));
    agent.sessions(0);
}

/// The tap cannot reach spliced bytes, so it counts exactly those that it was meant to copy.
#[test]
fn other_requests_are_not_copied_and_judging_resumes_after_a_gap() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&observing(POLICY));
    let mut mock = Mock::new();
    mock.options.write_style = WriteStyle::Splice;
    let port = Port::start(mock, LOOPBACK, |server| agent.scope().enter(server));
    let mut caller = port.call();
    for _ in 0..2 {
        assert_eq!(caller.post("/form", "", "{}"), b"{}");
    }
    agent.metrics().assert_count("lost_bytes_total", &[], 0);
    for id in 1..=3 {
        caller.ask(denied_call(id));
    }
    assert_seen(&agent, 3, 3);
    assert!(agent.metrics().count("lost_bytes_total", &[]) > 0);
}

#[test]
fn a_worker_that_is_handed_its_connections_is_seen() {
    require!(Kernel, NodeSdk);
    const CLUSTER: &str = r#"
        const cluster = require("node:cluster");
        const reply = JSON.stringify({ jsonrpc: "2.0", id: 1, result: { content: [] } });
        const answer = (request, response) => request.resume().on("end", () => response.end(reply));
        if (cluster.isPrimary) cluster.fork().on("listening", ({ port }) => console.log(`${port}`));
        else require("node:http").createServer(answer).listen(0, "127.0.0.1");
    "#;
    let (agent, folder) = (Agent::guarding_cgroup(&observing(POLICY)), Scratch::new());
    let mut node = Command::new("node");
    node.arg(folder.write("cluster.cjs", CLUSTER));
    let (primary, mut output) = agent.spawn(&node, Wire::Pipes);
    let mut caller = Caller::to(&format!("127.0.0.1:{}", output.receive()));
    caller.ask(denied_call(1));
    assert_eq!(assert_seen(&agent, 2, 1)["pid"], primary.pid().as_raw_pid());
}

fn check_official_session(transport: &str, path: &str) {
    let agent = Agent::guarding_cgroup(&observing(Everything::POLICY));
    let Everything { seen, .. } = &Everything::converse(&agent, transport, path);
    assert!(seen["denied"].as_str().unwrap().contains("is 3"), "{seen}");
    let session = assert_seen(&agent, seen["messages"].as_u64().unwrap(), 1);
    assert_eq!(session["server"], "@modelcontextprotocol/server-everything");
    assert_eq!(session["lost_bytes"], 0);
}

#[test]
fn an_official_streamable_session_is_fully_seen() {
    require!(Kernel, NodeSdk, Offline);
    check_official_session("streamableHttp", "/mcp");
}

#[test]
fn an_official_sse_session_is_fully_seen() {
    require!(Kernel, NodeSdk, Offline);
    check_official_session("sse", "/sse");
}
