//! A steered port across a hand-over.

use mock_server::Step;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_unbroken, hand_over, poll, remembering};
use crate::harness::message::{UNINSPECTABLE, assert_refused, call, echo, text_of};
use crate::harness::port::Port;
use crate::harness::{Agent, Scratch, State, eventually};
use crate::http::relay::{self, Everything, Sdk};
use crate::policy::approvals;
use crate::policy::compression::policy;
use crate::policy::provenance::{PAGE, mail};

fn steered(rules: &str) -> (Agent, Port) {
    let agent = Agent::guarding_cgroup(&(policy(rules) + "servers: {mock-server: {}}\n"));
    let port = Port::open(agent.scope(), "127.0.0.1:0");
    (agent, port)
}

fn ask_in(session: &str, port: &Port, message: String) -> Value {
    let header = format!("mcp-session-id: {session}\r\n");
    serde_json::from_slice(&port.call().post("/mcp", &header, &message)).unwrap()
}

/// Starts a call that the server answers once the file `go` exists.
fn begin_slow_call(port: &Port) -> std::thread::JoinHandle<Value> {
    let (mut caller, steps) = (port.call(), [Step::WaitFor(port.mock.files.path("go"))]);
    let reply = std::thread::spawn(move || caller.ask(call(1, "fetch", json!({"steps": steps}))));
    eventually(|| port.mock.acted().pop().ok_or("it has not begun".into()));
    reply
}

#[test]
fn each_session_keeps_its_limits_facts_and_provenance() {
    require!(Kernel);
    let files = Scratch::new();
    let (agent, port) = steered(&remembering(&files));
    assert_eq!(text_of(&ask_in("a", &port, echo(1, "one"))), "one");
    assert_eq!(text_of(&ask_in("b", &port, poll(2))), "done");
    // An echo of the client's own words would teach nothing, so this one is spelt another way.
    let page = PAGE.replace("zed@", "zed%40");
    ask_in("b", &port, echo(3, &page));
    hand_over(&agent);
    agent.sessions(2);
    assert_refused(&ask_in("a", &port, echo(4, "one")), 4, "cedar.say-once");
    assert_eq!(text_of(&ask_in("b", &port, echo(5, "one"))), "one");
    assert_eq!(text_of(&ask_in("a", &port, poll(6))), "done");
    assert_refused(&ask_in("a", &port, poll(7)), 7, "rate_limit.tool");
    assert_refused(&ask_in("a", &port, mail(8)), 8, "provenance.destination");
    assert_unbroken(&agent, 2);
}

#[test]
fn a_call_under_way_may_finish_and_a_new_caller_waits() {
    require!(Kernel);
    let (agent, port) = steered("tools: {deny: [write_file]}");
    let mut idle = port.call();
    idle.post("/other", "", "hello");
    let slow = begin_slow_call(&port);
    assert!(agent.signal(agent.supervisor(), Signal::USR2));
    idle.assert_closed();
    let mut late = port.call();
    port.mock.files.write("go", "");
    let denied = late.ask(call(2, "write_file", json!({})));
    assert_eq!(text_of(&slow.join().unwrap()), "done");
    assert_refused(&denied, 2, "tools.deny");
    assert_eq!(port.mock.acted(), ["fetch"]);
    assert_unbroken(&agent, 1);
}

#[test]
fn a_call_that_outlasts_the_wait_gets_an_error_and_is_not_repeated() {
    require!(Kernel);
    let (agent, port) = steered("");
    let slow = begin_slow_call(&port);
    hand_over(&agent);
    let reply = slow.join().unwrap();
    assert_eq!(
        (&reply["id"], &reply["error"]["code"]),
        (&json!(1), &json!(UNINSPECTABLE))
    );
    assert!(reply.to_string().contains("restarted"), "{reply}");
    port.mock.files.write("go", "");
    assert_eq!(text_of(&port.call().ask(echo(1, "again"))), "again");
    assert_eq!(port.mock.acted(), ["fetch", "echo"]);
    assert_unbroken(&agent, 1);
}

#[test]
fn no_call_of_a_busy_official_client_fails() {
    require!(Kernel, NodeSdk, PythonSdk);
    let everything = Everything::start("streamableHttp");
    for sdk in [Sdk::TypeScript1, Sdk::TypeScript2, Sdk::Python] {
        everything.keep_calling_through(sdk, || hand_over(&everything.agent));
    }
}

#[test]
fn an_official_client_is_told_of_a_call_that_was_cut_or_held() {
    require!(Kernel, NodeSdk, PythonSdk);
    let slow = relay::call(
        "trigger-long-running-operation",
        json!({"duration": 60, "steps": 1}),
    );
    let held = relay::call("get-sum", json!({"a": 1, "b": 1}));
    for transport in ["streamableHttp", "sse"] {
        let everything = Everything::start(transport);
        let (_one, mut cut) = everything.drive(Sdk::TypeScript1, json!([slow]));
        let (_other, mut waiting) = everything.drive(Sdk::TypeScript1, json!([held]));
        approvals::held(&everything.agent, 1);
        let state = State::at(everything.agent.state_dir());
        state.await_audit(&["--tool", "trigger-long-running-operation"], 1);
        hand_over(&everything.agent);
        let (cut, waiting) = (cut.receive(), waiting.receive());
        let error = cut["results"][0].to_string();
        assert!(error.contains("may or may not have"), "{transport}: {cut}");
        let refusal = waiting["results"][0].to_string();
        assert!(
            refusal.contains("approvals.interrupted"),
            "{transport}: {waiting}"
        );
    }
}
