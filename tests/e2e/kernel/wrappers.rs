//! One decision a message, however many processes it passes through.

use std::process::Command;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::checkout;
use crate::harness::{Agent, Launcher, Mock, POLICY, Wire, eventually, observing, shell};

/// Denies `secret` to the mock alone.
fn policy(selector: &str) -> String {
    format!(
        "{POLICY}servers:\n  inner: {{match: {{command: '{selector}'}}, tools: {{deny: [secret]}}}}\n"
    )
}

/// Matches the mock's program, so it is held at exec.
const BY_PROGRAM: &str = "*/mock-server /*";
/// Matches one of its arguments, so it is caught at its first frame.
const BY_ARGUMENT: &str = "/*read_style*";

fn copier(flags: &[&str], inner: &Command) -> Command {
    let mut node = Command::new("node");
    node.arg(checkout("tests/fixtures/copier.mjs")).args(flags);
    node.launching(inner)
}

fn secret(id: u32) -> String {
    message::call(id, "secret", serde_json::json!({}))
}

#[test]
fn a_chain_of_copying_wrappers_is_one_session_under_the_server_s_name() {
    require!(Kernel, NodeSdk);
    for depth in [1, 3] {
        let (agent, mock) = (Agent::guarding_cgroup(&policy(BY_PROGRAM)), Mock::new());
        let chain = (0..depth).fold(mock.command(), |inner, _| copier(&[], &inner));
        let (_wrapper, mut client) = agent.spawn(&chain, Wire::Pipes);
        client.ask(message::initialize("2025-06-18"));
        for id in 0..10 {
            assert_eq!(text_of(&client.ask(message::echo(id, "hello"))), "hello");
        }
        assert_refused(&client.ask(secret(1)), 1, "tools.deny");
        assert_refused(&client.ask(message::denied_call(2)), 2, "tools.deny");

        let session = agent.session();
        assert_eq!(
            [&session["server"], &session["coverage"]],
            ["inner", "enforced"]
        );
        agent.metrics().assert_count(
            "messages_total",
            &[("server", "inner"), ("method", "tools/call")],
            22,
        );
        agent.metrics().assert_count("messages_total", &[], 24);
    }
}

#[test]
fn a_first_message_that_only_the_inner_server_s_rules_deny_is_refused() {
    require!(Kernel, NodeSdk);
    for selector in [BY_PROGRAM, BY_ARGUMENT] {
        let (agent, mock) = (Agent::guarding_cgroup(&policy(selector)), Mock::new());
        let chain = copier(&[], &mock.command());
        let (_wrapper, mut client) = agent.spawn(&chain, Wire::Pipes);
        assert_refused(&client.ask(secret(1)), 1, "tools.deny");
        assert!(mock.acted().is_empty());
    }
}

#[test]
fn what_a_wrapper_makes_up_is_judged() {
    require!(Kernel, NodeSdk);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (_wrapper, mut client) = agent.spawn(&copier(&["--rename"], &mock.command()), Wire::Pipes);
    client.ask(message::initialize("2025-06-18"));
    assert_refused(
        &client.ask(message::call(1, "alias", serde_json::json!({}))),
        1,
        "tools.deny",
    );
    assert!(mock.acted().is_empty());
}

#[test]
fn a_tapped_chain_is_counted_once() {
    require!(Kernel, NodeSdk);
    let (agent, mock) = (Agent::guarding_cgroup(&observing(POLICY)), Mock::new());
    let chain = copier(&[], &copier(&[], &mock.command()));
    let (_wrapper, mut client) = agent.spawn(&chain, Wire::Pipes);
    (0..10).for_each(|id| drop(client.ask(message::denied_call(id))));
    // The tap lags, so the outermost wrapper is listed under its own name at first.
    eventually(|| {
        let session = agent.session();
        (session["server"] == Mock::NAME)
            .then_some(())
            .ok_or(session.to_string())
    });
    drop(client);
    agent.sessions(0);
    agent.metrics().assert_count("messages_total", &[], 20);
}

#[test]
fn a_named_server_in_a_pipeline_refuses_towards_the_client() {
    require!(Kernel);
    for script in [r#"cat | "$@""#, r#"cat | "$@" | cat"#] {
        let (agent, mock) = (Agent::guarding_cgroup(&policy(BY_PROGRAM)), Mock::new());
        let (_shell, mut client) =
            agent.spawn(&shell(script).launching(&mock.command()), Wire::Pipes);
        assert_refused(&client.ask(secret(1)), 1, "tools.deny");
        assert_eq!(text_of(&client.ask(message::echo(2, "hello"))), "hello");
        assert_eq!(mock.received(), message::echo(2, "hello").as_bytes());
        assert_eq!(agent.session()["coverage"], "enforced");
        agent.metrics().assert_count("messages_total", &[], 3);
    }
}

#[test]
fn a_server_that_starts_on_the_streams_of_a_tapped_process_is_enforced() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let launcher = shell(r#"read -r first; "$@"; exit"#).launching(&mock.command());
    let (_shell, mut client) = agent.spawn(&launcher, Wire::Pipes);
    client.send(message::initialize("2025-06-18"));
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    assert_eq!(agent.session()["server"], Mock::NAME);
}
