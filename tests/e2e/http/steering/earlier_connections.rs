//! A connection from before steering moves to the relay, and its caller notices nothing.

use std::collections::HashSet;
use std::process::Command;

use mock_server::Step;
use procfs::process::{FDInfo, FDTarget};

use super::{LOOPBACK, await_steering, is_enforced, naming};
use crate::harness::message::{denied_call, echo, text_of};
use crate::harness::port::{ACCEPT, Caller, Port};
use crate::harness::{
    Agent, Cgroup, Launcher, Mock, POLICY, Scratch, Wire, command, eventually, observing,
};

/// Each call must be answered, one way or the other.
#[track_caller]
fn await_enforcement(caller: &mut Caller) {
    eventually(|| {
        is_enforced(caller)
            .then_some(())
            .ok_or("it is not judged".into())
    });
    assert!(is_enforced(caller));
}

/// The sockets that the server holds.
fn sockets_of(port: &Port) -> HashSet<u64> {
    let descriptors = port.process.procfs().fd().unwrap().flatten();
    let inode = |it: FDInfo| match it.target {
        FDTarget::Socket(inode) => Some(inode),
        _ => None,
    };
    descriptors.filter_map(inode).collect()
}

#[track_caller]
fn await_one_moved(port: &Port, before: &HashSet<u64>) {
    eventually(|| match before.difference(&sockets_of(port)).count() {
        1 => Ok(()),
        gone => Err(format!("{gone} of its sockets have gone")),
    });
}

#[test]
fn the_first_caller_of_an_unnamed_server_is_judged_after_a_pause() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let port = Port::open(agent.scope(), LOOPBACK);
    let (mut first, mut other) = (port.call(), port.call());
    assert_eq!(other.post("/form", "", "before"), b"before");
    let before = sockets_of(&port);
    assert_eq!(text_of(&first.ask(echo(1, "hello"))), "hello");
    await_one_moved(&port, &before);
    assert!(is_enforced(&mut first));
    assert_eq!(text_of(&first.ask(echo(2, "again"))), "again");
    assert_eq!(other.post("/form", "", "after"), b"after");
    assert_eq!(port.mock.acted(), ["echo", "echo"]);
    await_one_moved(&port, &before);
    assert!(!port.process.was_ever_stopped());
}

#[test]
fn a_caller_that_never_pauses_is_judged_too() {
    require!(Kernel, NodeSdk);
    const SERVER: &str = r#"
        const result = { content: [{ type: "text", text: "done" }] };
        const reply = JSON.stringify({ jsonrpc: "2.0", id: 1, result });
        const answer = (request, response) => setTimeout(() => response.end(reply), 50);
        const server = require("node:http").createServer({ keepAliveTimeout: 0 }, answer);
        server.listen(0, "127.0.0.1", () => console.log(`${server.address().port}`));
    "#;
    let (agent, folder) = (Agent::guarding_cgroup(POLICY), Scratch::new());
    let mut node = Command::new("node");
    node.arg(folder.write("slow.cjs", SERVER));
    let (_server, mut output) = agent.spawn(&node, Wire::Pipes);
    let mut caller = Caller::to(&format!("127.0.0.1:{}", output.receive()));
    assert!((0..1000).any(|_| is_enforced(&mut caller)));
    assert!(is_enforced(&mut caller));
    assert_eq!(text_of(&caller.ask(echo(1, "hello"))), "done");
}

#[test]
fn a_request_in_flight_is_answered_first() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&observing(&naming()));
    let port = Port::open(agent.scope(), LOOPBACK);
    let (mut caller, mark) = (port.call(), port.mock.files.path("go"));
    assert!(!is_enforced(&mut caller));
    caller.begin_post("/mcp", ACCEPT, &Mock::perform(1, &[Step::WaitFor(mark)]));
    eventually(|| {
        (port.mock.acted().len() == 2)
            .then_some(())
            .ok_or("it has not arrived".into())
    });
    let before = sockets_of(&port);
    agent.reload_and_wait(&naming());
    assert_eq!(sockets_of(&port), before);
    port.mock.files.write("go", "");
    // That call's response has no body.
    assert_eq!(caller.response(), b"");
    await_enforcement(&mut caller);
}

#[test]
fn a_connection_older_than_the_agent_is_moved_once_it_has_carried_mcp() {
    require!(Kernel);
    let scope = Cgroup::new();
    let port = Port::open(&scope, LOOPBACK);
    let mut early = port.call();
    assert!(!is_enforced(&mut early));
    let _agent = Agent::guarding(scope, &naming(), |_| {});
    let before = sockets_of(&port);
    early.ask(echo(1, "hello"));
    await_one_moved(&port, &before);
    assert!(is_enforced(&mut early));
}

#[test]
fn under_a_debugger_the_connection_is_closed_once_it_is_idle() {
    require!(Kernel, Strace);
    let agent = Agent::guarding_cgroup(POLICY);
    let traced = |server: &Command| {
        let strace = command("strace", &["-f", "-o", "/dev/null"]);
        agent.scope().enter(&strace.launching(server))
    };
    let port = Port::start(Mock::new(), LOOPBACK, traced);
    let mut first = port.call();
    assert_eq!(text_of(&first.ask(denied_call(1))), "done");
    first.assert_closed();
    await_steering(&port);
}
