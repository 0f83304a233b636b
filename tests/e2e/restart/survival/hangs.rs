//! With no service manager, a process of the agent's that hangs is replaced.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;

use rustix::process::Signal;

use super::Guarded;
use crate::harness::message::{assert_refused, denied_call, echo, initialize, text_of};
use crate::harness::{Agent, Cgroup, Client, Launcher, Mock, POLICY, Process, Wire};
use crate::harness::{eventually, guard_agent, shell};

#[track_caller]
fn await_state(pid: i32, wanted: &str) {
    eventually(|| {
        let state = procfs::process::Process::new(pid)
            .unwrap()
            .stat()
            .unwrap()
            .state;
        (wanted.contains(state).then_some(())).ok_or(format!("{pid} is in state {state}"))
    });
}

#[track_caller]
fn stop(agent: &Agent, pid: i32) {
    assert!(agent.signal(pid, Signal::STOP));
    await_state(pid, "T");
}

/// A server that the probes have stopped at its first request.
struct Newcomer {
    client: Client,
    server: Process,
    _mock: Mock,
}

impl Newcomer {
    /// `state` is `T` until the supervisor has seized it, and `t` from then on.
    #[track_caller]
    fn held(agent: &Agent, state: &str) -> Self {
        let mock = Mock::new();
        let (server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
        client.send(echo(1, "hello"));
        await_state(server.pid().as_raw_pid(), state);
        Self {
            client,
            server,
            _mock: mock,
        }
    }

    #[track_caller]
    fn assert_answers(&mut self) {
        assert_eq!(text_of(&self.client.receive()), "hello");
    }
}

#[test]
fn a_stopped_worker_and_a_stopped_sentinel_are_replaced() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let (mut session, supervisor) = (Guarded::open(&agent, Wire::Pipes), agent.supervisor());
    stop(&agent, agent.member("__sentinel").unwrap().pid);
    stop(&agent, agent.worker().unwrap().pid);
    session.assert_guarded();
    agent.process.await_log("the worker does not answer");
    agent
        .process
        .await_log("a new sentinel has taken its place");
    assert_eq!(agent.supervisor(), supervisor);
}

#[test]
fn what_a_stopped_supervisor_never_heard_of_goes_on_unless_its_user_has_suspended_it() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let (mut session, last) = (Guarded::open(&agent, Wire::Pipes), agent.supervisor());
    stop(&agent, last);
    let [mut unheard_of, mut suspended] = [(); 2].map(|()| Newcomer::held(&agent, "T"));
    suspended.server.signal(Signal::STOP);
    unheard_of.assert_answers();
    agent.await_successor(last);
    session.assert_guarded();
    assert_eq!(suspended.server.procfs().stat().unwrap().state, 'T');
    suspended.server.signal(Signal::CONT);
    suspended.assert_answers();
}

#[test]
fn a_wedged_supervisor_and_worker_let_go_of_what_they_have_seized() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let (mut session, last) = (Guarded::open(&agent, Wire::Pipes), agent.supervisor());
    // It cannot be reaped while its tracer is frozen, so the freezer must be dropped first.
    let mut seized;
    let freezer = Cgroup::new();
    // A frozen process looks asleep, as one in a deadlock does.
    fs::write(freezer.path().join("cgroup.freeze"), "1").unwrap();
    let freeze =
        |pid: i32| fs::write(freezer.path().join("cgroup.procs"), pid.to_string()).unwrap();
    freeze(agent.worker().unwrap().pid);
    seized = Newcomer::held(&agent, "t");
    freeze(last);
    seized.assert_answers();
    agent.await_successor(last);
    session.assert_guarded();
}

#[test]
fn a_command_that_is_suspended_with_its_supervisor_keeps_it() {
    require!(Kernel);
    let mock = Mock::new();
    let (mut suspended, mut client) = Agent::running(POLICY, &mock.command());
    client.ask(initialize("2025-06-18"));
    stop(&suspended, suspended.supervisor());
    // Another agent's sentinel runs out of patience meanwhile.
    let agent = Agent::guarding_cgroup(POLICY);
    let last = agent.supervisor();
    stop(&agent, last);
    agent.await_successor(last);

    await_state(suspended.supervisor(), "T");
    suspended.process.signal(Signal::CONT);
    assert_eq!(text_of(&client.ask(echo(1, "on"))), "on");
    client.close_input();
    assert!(suspended.process.wait().success());
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up() {
    require!(Kernel);
    let mock = Mock::new();
    let log = mock.files.path("log");
    rustix::fs::mkfifoat(rustix::fs::CWD, &log, 0o600.into()).unwrap();
    let mut open = fs::File::options();
    let pipe = (open.read(true).write(true).custom_flags(libc::O_NONBLOCK)).open(&log);
    let pipe = pipe.unwrap();
    while rustix::io::write(&pipe, &[b'x'; 4096]).is_ok() {}
    let mut run = guard_agent("run");
    run.arg("--policy")
        .arg(mock.files.write("policy.yaml", POLICY));
    run.arg("--state-dir").arg(mock.files.path("state"));
    run.args(["--metrics", "127.0.0.1:0", "--"]);
    let mut redirect = shell(r#"log=$1; shift; exec "$@" 2>"$log""#);
    redirect.arg(&log);
    let home = Cgroup::new();
    let command = home.enter(&redirect.launching(&run.launching(&mock.command())));
    let (mut agent, mut client) = Client::spawn(command, Wire::Pipes);
    assert_refused(&client.ask(denied_call(1)), 1, "tools.deny");
    client.close_input();
    assert!(agent.wait().success());
}
