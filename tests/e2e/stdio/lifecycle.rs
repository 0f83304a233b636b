//! EOF, exit status and signals are as they would be without the agent.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use mock_server::Step;
use rustix::process::Signal;

use crate::harness::message::{self, text_of};
use crate::harness::{
    Agent, Cgroup, MIB, Mock, POLICY, Session, Via, Wire, assert_same_bytes, eventually, shell,
};

test_every_way!(
    always:
    pending_replies_outlive_the_end_of_the_input,
    last_words_and_exit_status_reach_the_client,
    sigterm_ends_the_server,
    sigint_ends_the_server,
    a_server_does_not_outlive_its_client,
);

/// The status as a shell reports it, which is all that a wrapper can pass on.
fn shell_status(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap())
}

fn pending_replies_outlive_the_end_of_the_input(via: Via) {
    let late = message::text_result(1, &message::filler(2 * MIB));
    let mut mock = Mock::new();
    mock.options.on_eof = vec![Step::Emit(mock.output(&late))];
    let mut session = Session::start(via, POLICY, mock).handshake("2025-06-18");
    session.client.send(Mock::perform(1, &[]));

    let (output, status) = session.finish();
    assert_same_bytes(output, late);
    assert_eq!(status.code(), Some(0));
}

fn last_words_and_exit_status_reach_the_client(via: Via) {
    let mut session = Session::open(via);
    let reply = message::text_result(1, &message::filler(2 * MIB));
    let steps = [Step::Emit(session.mock.output(&reply)), Step::Exit(42)];
    session.client.send(Mock::perform(1, &steps));

    // The input stays open: the server's exit alone must end the output.
    assert_same_bytes(session.client.receive_to_eof(), reply);
    assert_eq!(session.child().wait().code(), Some(42));
}

fn sigterm_ends_the_server(via: Via) {
    assert_signal_ends_the_server(via, Signal::TERM);
}

fn sigint_ends_the_server(via: Via) {
    assert_signal_ends_the_server(via, Signal::INT);
}

fn assert_signal_ends_the_server(via: Via, signal: Signal) {
    let mut session = Session::open(via);
    session.child().signal(signal);
    assert_same_bytes(session.client.receive_to_eof(), "");
    assert_eq!(shell_status(session.child().wait()), 128 + signal.as_raw());
}

fn a_server_does_not_outlive_its_client(via: Via) {
    let mut mock = Mock::new();
    mock.options.on_eof = vec![Step::Exit(9)];
    let mut session = Session::start(via, POLICY, mock).handshake("2025-06-18");
    session.client.hang_up();
    assert_eq!(session.child().wait().code(), Some(9));
}

/// Says when its trap is set, in a line that the guard lets through.
fn trapping_server() -> Command {
    let mut server = shell(r#"trap 'exit 7' TERM; printf %s "$1"; while sleep 0.05; do :; done"#);
    server.arg(message::log("ready"));
    server
}

#[test]
fn wrap_lets_the_server_handle_sigterm() {
    let (mut agent, mut client) = Agent::wrapping(POLICY, "trapping", &trapping_server());
    client.receive();
    agent.process.signal(Signal::TERM);
    assert_eq!(agent.process.wait().code(), Some(7));
}

#[test]
fn run_lets_the_command_handle_sigterm() {
    require!(Kernel);
    let (mut agent, mut client) = Agent::running(POLICY, &trapping_server());
    client.receive();
    agent.process.signal(Signal::TERM);
    assert_eq!(agent.process.wait().code(), Some(7));
}

#[test]
fn run_reports_a_killed_command_like_a_shell() {
    require!(Kernel);
    let (mut agent, _client) = Agent::running(POLICY, &shell("kill -KILL $$"));
    assert_eq!(agent.process.wait().code(), Some(128 + 9));
}

#[test]
fn run_gives_the_command_stderr_the_metrics_address_and_a_cgroup_of_its_own() {
    require!(Kernel);
    let script = r#"echo "$GUARD_AGENT_METRICS"; grep ^0:: /proc/self/cgroup; echo hello >&2; cat"#;
    let (mut agent, mut client) = Agent::running(POLICY, &shell(script));
    assert_same_bytes(client.receive_line(), format!("{}\n", agent.metrics().0));
    let membership = String::from_utf8(client.receive_line()).unwrap();
    let cgroup = Cgroup::locate(&membership);
    let members = std::fs::read_to_string(cgroup.join("cgroup.procs")).unwrap();
    let agent_pid = agent.process.pid().to_string();
    assert!(members.lines().all(|pid| pid != agent_pid));

    client.close_input();
    assert_eq!(agent.process.wait().code(), Some(0));
    assert!(agent.process.stderr().contains("hello\n"));
    assert!(!cgroup.exists(), "{cgroup:?} is left behind");
}

#[test]
fn run_starts_the_command_as_the_user_of_sudo() {
    require!(Kernel);
    let mut command = shell("id -u; id -G; grep CapEff /proc/self/status");
    command.env("SUDO_UID", "65534").env("SUDO_GID", "65534");
    let (_agent, mut client) = Agent::running(POLICY, &command);
    let expected = "65534\n65534\nCapEff:\t0000000000000000\n";
    assert_same_bytes(client.receive_to_eof(), expected);
}

#[test]
fn an_ended_session_leaves_the_gauge_and_sigterm_stops_the_agent() {
    require!(Kernel);
    let mut agent = Agent::guarding_cgroup(POLICY);
    let mock = Mock::new();
    let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&client.ask(message::echo(1, "hi"))), "hi");
    agent.metrics().assert_count("sessions", &[], 1);
    client.close_input();
    assert!(server.wait().success());
    agent.metrics().assert_count("sessions", &[], 0);

    let worker = agent.worker().unwrap();
    agent.process.signal(Signal::TERM);
    assert_eq!(agent.process.wait().code(), Some(0));
    eventually(|| match worker.is_alive() {
        true => Err("the worker outlives the supervisor".into()),
        false => Ok(()),
    });
}
