//! Under a service manager, and as a container's first process.

use std::process::Command;

use rustix::process::Signal;

use super::Guarded;
use crate::harness::message::{echo, text_of};
use crate::harness::needs::checkout;
use crate::harness::{Agent, Cgroup, Launcher, Mock, POLICY, Scratch, Wire, eventually};

fn managed(variables: &[(&str, &str)]) -> Agent {
    let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
        let mut manager = Command::new("python3");
        manager.arg(checkout("tests/fixtures/service_manager.py"));
        manager.envs(variables.iter().copied());
        *run = manager.launching(run);
    });
    agent.process.await_log("manager: READY=1 STATUS=guarding");
    agent
}

#[test]
fn the_service_manager_holds_the_sessions_and_hears_of_each_change() {
    require!(Kernel, PythonSdk);
    let mut agent = managed(&[("FDSTORE", "15000")]);
    let [mut kept, mut ended] = [Wire::Pipes, Wire::Sockets].map(|it| Guarded::open(&agent, it));
    kept.keep_calling_through(|| agent.restart(Signal::USR2));
    agent.process.await_log("manager: ended with 0");
    agent.process.await_log_times("manager: READY=1", 2);
    agent.restart(Signal::KILL);
    kept.assert_guarded();
    ended.assert_guarded();
    ended.finish();

    agent.process.await_log_times("manager: READY=1", 3);
    assert!(agent.signal(agent.supervisor(), Signal::HUP));
    agent
        .process
        .await_log("manager: RELOADING=1 MONOTONIC_USEC=");
    agent.process.await_log_times("manager: READY=1", 4);
    agent.stop();
    kept.assert_unspliced();
    let log = agent.process.stderr();
    assert!(log.contains("manager: STOPPING=1") && log.ends_with("ended with 0, stored 0\n"));
    assert!(!log.contains("WATCHDOG") && !log.contains("replaces it"));
}

#[test]
fn a_server_that_waits_for_a_successor_goes_on_if_none_starts() {
    require!(Kernel, PythonSdk);
    let unit = std::fs::read_to_string(checkout("deploy/systemd/guard-agent.service")).unwrap();
    let spares_the_sentinel = unit.lines().any(|line| line == "KillMode=process");
    assert!(spares_the_sentinel, "the unit differs from its stand-in");
    let (files, mock) = (Scratch::new(), Mock::new());
    let start = files.path("start");
    let agent = managed(&[
        ("FDSTORE", "15000"),
        ("START_WHEN", start.to_str().unwrap()),
    ]);
    let (mut kept, last) = (Guarded::open(&agent, Wire::Pipes), agent.supervisor());
    let (server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert!(agent.signal(last, Signal::USR2));
    agent.process.await_log("manager: ended with 0");
    assert_eq!(text_of(&client.ask(echo(1, "hello"))), "hello");
    assert!(server.was_ever_stopped());

    files.write("start", "");
    agent.await_successor(last);
    kept.assert_guarded();
}

#[test]
fn a_hung_worker_is_replaced_and_the_watchdog_fed_again() {
    require!(Kernel, PythonSdk);
    let agent = managed(&[("FDSTORE", "15000"), ("WATCHDOG_USEC", "6000000")]);
    let mut session = Guarded::open(&agent, Wire::Pipes);
    agent.signal_worker(Signal::STOP);
    eventually(|| {
        let log = agent.process.stderr();
        let after = log.split_once("the worker does not answer").map(|it| it.1);
        after
            .filter(|it| it.contains("WATCHDOG=1"))
            .map(drop)
            .ok_or("not fed".into())
    });
    session.assert_guarded();
}

#[test]
fn a_session_that_does_not_fit_the_store_is_unspliced_and_adopted() {
    require!(Kernel, PythonSdk);
    let agent = managed(&[("FDSTORE", "40")]);
    let sessions = [Wire::Pipes; 4].map(|wire| Guarded::open(&agent, wire));
    agent.restart(Signal::USR2);
    agent
        .process
        .await_log("is not in the store, so it is unspliced");
    for mut session in sessions {
        session.assert_guarded();
        session.finish();
    }
}

#[test]
fn as_init_the_first_process_stays_and_passes_signals_on() {
    require!(Kernel);
    let mut agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
        run.arg("--as-init");
    });
    let mut session = Guarded::open(&agent, Wire::Pipes);
    agent.restart(Signal::KILL);
    let last = agent.supervisor();
    agent.process.signal(Signal::USR2);
    agent.await_successor(last);
    session.assert_guarded();
    let parent = agent.member("run").unwrap().stat().unwrap().ppid;
    assert_eq!(parent, agent.process.pid().as_raw_pid());
    agent.reload_and_wait(POLICY);

    // The stop comes while a successor is starting.
    assert!(agent.signal(agent.supervisor(), Signal::KILL));
    agent.stop();
    session.assert_unspliced();
    agent.await_no_process();

    agent.files.write("policy.yaml", "[");
    assert_eq!(agent.run_again(&[]).wait().code(), Some(2));
}
