//! `run --named-only`: the probe on syscalls is attached only while something needs it.

use std::fs;

use crate::harness::message::{assert_refused, denied_call, text_of};
use crate::harness::port::Port;
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, POLICY, Wire, eventually, observing, shell,
};

fn naming(entry: &str) -> String {
    format!("{POLICY}servers:\n  {entry}\n")
}

fn start(scope: Cgroup, policy: &str) -> Agent {
    Agent::guarding(scope, policy, |run| _ = run.arg("--named-only"))
}

/// By the supervisor's own links.
fn is_attached(agent: &Agent, tracepoint: &str) -> bool {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", agent.supervisor())).unwrap();
    let mut infos = entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    infos.any(|info| info.contains(&format!("tp_name:\t{tracepoint}\n")))
}

fn await_detached(agent: &Agent) {
    assert!(is_attached(agent, "sched_process_exec"));
    eventually(|| match is_attached(agent, "sys_exit") {
        true => Err("the probe on syscalls is attached".into()),
        false => Ok(()),
    });
}

#[track_caller]
fn assert_enforced(client: &mut Client) {
    assert_refused(&client.ask(denied_call(1)), 1, "tools.deny");
}

#[test]
fn a_named_server_is_enforced_with_no_probe_on_syscalls() {
    require!(Kernel);
    let (agent, mock) = (
        start(Cgroup::new(), &naming("mock-server: {}")),
        Mock::new(),
    );
    await_detached(&agent);
    let (_direct, mut first) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_enforced(&mut first);
    await_detached(&agent);
    assert_enforced(&mut first);

    // The shell stays, and is no reason to keep the probe.
    let launched = shell(r#""$@"; exit"#).launching(&mock.command());
    let (_launched, mut second) = agent.spawn(&launched, Wire::Sockets);
    assert_enforced(&mut second);
    await_detached(&agent);
    assert_enforced(&mut second);
    assert!(mock.acted().is_empty());
}

#[test]
fn a_named_port_is_steered_from_its_first_connection() {
    require!(Kernel);
    let agent = start(Cgroup::new(), &naming("mock-server: {}"));
    await_detached(&agent);
    let port = Port::open(agent.scope(), "127.0.0.1:0");
    assert_refused(&port.call().ask(denied_call(1)), 1, "tools.deny");
    assert!(is_attached(&agent, "sys_exit"));
    drop(port);
    await_detached(&agent);
}

#[test]
fn the_probe_stays_for_a_child_that_outlives_a_named_launcher() {
    require!(Kernel);
    let mock = Mock::new();
    let agent = start(
        Cgroup::new(),
        &naming("late: {match: {command: '*by-the-way*'}}"),
    );
    await_detached(&agent);
    let script = r#": by-the-way; exec 3<&0; (sleep 3; exec "$@" <&3 3<&-) &"#;
    let (launcher, _client) = agent.spawn(&shell(script).launching(&mock.command()), Wire::Pipes);
    eventually(|| launcher.has_exited().then_some(()).ok_or("it stays".into()));
    eventually(|| {
        let mut names = agent
            .scope()
            .members()
            .into_iter()
            .filter_map(|it| it.stat().ok());
        (names.any(|it| it.comm == Mock::NAME).then_some(())).ok_or("it has not started".into())
    });
    assert!(is_attached(&agent, "sys_exit"));
}

#[test]
fn other_servers_are_left_alone_until_the_policy_names_them() {
    require!(Kernel);
    let (scope, mock) = (Cgroup::new(), Mock::new());
    let port = Port::open(&scope, "127.0.0.1:0");
    // No command line is sure to hold so short a name, so the probe stays.
    let agent = start(scope, &naming("db: {}"));
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&client.ask(denied_call(1))), "done");
    assert_eq!(text_of(&port.call().ask(denied_call(1))), "done");
    agent.sessions(0);
    agent.reload_and_wait(POLICY);
    await_detached(&agent);

    let unseen = Port::open(agent.scope(), "127.0.0.1:0");
    let (_late, mut late) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&late.ask(denied_call(1))), "done");
    agent.reload_and_wait(&naming("mock-server: {}"));
    assert_enforced(&mut client);
    assert_enforced(&mut late);
    for port in [port, unseen] {
        assert_refused(&port.call().ask(denied_call(1)), 1, "tools.deny");
    }
}

#[test]
fn observe_mode_brings_the_probe_back() {
    require!(Kernel);
    let (policy, mock) = (naming("mock-server: {}"), Mock::new());
    let agent = start(Cgroup::new(), &policy);
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_enforced(&mut client);
    await_detached(&agent);
    agent.reload_and_wait(&observing(&policy));
    assert_eq!(text_of(&client.ask(denied_call(2))), "done");
    agent.metrics().assert_count("blocked_total", &[], 2);
}
