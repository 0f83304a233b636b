//! The process that reads messages has no privileges, and may die.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::harness::message::{self, SSN, assert_refused, text_of};
use crate::harness::{
    Agent, Mock, POLICY, Process, Session, Via, Wire, assert_same_bytes, eventually,
};

pub fn kill_worker(agent: &Agent) {
    let old = agent.worker().unwrap().pid;
    assert!(agent.signal(old, Signal::KILL));
    eventually(|| match agent.worker() {
        Some(new) if new.pid != old => Ok(()),
        _ => Err("the worker is not replaced".into()),
    });
    agent.metrics().wait_until_ready();
}

#[test]
fn the_worker_is_unprivileged_and_not_dumpable() {
    require!(Kernel);
    let session = Session::open(Via::RunCgroup);
    let worker = session.agent.worker().unwrap();
    let status = worker.status().unwrap();
    assert_eq!(status.ppid, session.agent.process.pid().as_raw_pid());

    let users = [status.ruid, status.euid, status.suid, status.fuid];
    let groups = [status.rgid, status.egid, status.sgid, status.fgid];
    assert!(!users.contains(&0) && !groups.contains(&0), "{status:?}");
    assert!(status.groups.is_empty(), "{status:?}");
    assert_eq!((status.capeff, status.capprm), (0, 0));
    assert_eq!(status.nonewprivs, Some(1));
    // The kernel gives the files of a process that is not dumpable to root.
    let memory = std::fs::metadata(format!("/proc/{}/mem", worker.pid)).unwrap();
    assert_eq!(memory.uid(), 0);
}

#[test]
fn a_killed_worker_is_replaced_and_the_session_goes_on() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    for round in 0..3 {
        kill_worker(&session.agent);
        let reply = session.client.ask(message::denied_call(round));
        assert_refused(&reply, round, "tools.deny");
        session.server_says(round, message::text_result(round, &format!("SSN {SSN}")));
        assert_eq!(
            message::untagged(text_of(&session.client.receive())),
            "SSN [REDACTED:ssn]"
        );
    }
    assert_eq!(session.mock.acted(), ["perform"; 3]);

    // The supervisor's copies of the descriptors must not keep the streams open.
    let (rest, status) = session.finish();
    assert_same_bytes(rest, "");
    assert!(status.success());
}

#[test]
fn a_new_server_is_guarded_after_the_worker_was_killed() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    kill_worker(&agent);
    let mock = Mock::new();
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    assert!(mock.acted().is_empty());
}

#[test]
fn a_killed_supervisor_leaves_nothing_stopped_and_its_sessions_guarded() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    let supervisor = &session.agent.process;
    let is_stopped = |process: &Process| {
        let stopped = process.procfs().stat().unwrap().state == 'T';
        stopped.then_some(()).ok_or("it is running".to_owned())
    };
    supervisor.signal(Signal::STOP);
    eventually(|| is_stopped(supervisor));
    let mock = Mock::new();
    let (newcomer, mut client) = session.agent.spawn(&mock.command(), Wire::Pipes);
    client.send(message::echo(1, "hello"));
    eventually(|| is_stopped(&newcomer));

    supervisor.signal(Signal::KILL);
    assert_eq!(text_of(&client.receive()), "hello");
    assert_refused(
        &session.client.ask(message::denied_call(1)),
        1,
        "tools.deny",
    );
    assert!(session.finish().1.success());
}
