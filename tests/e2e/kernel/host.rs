//! `--host`, which reaches every process of the machine. Only `cargo xtask test-vm` runs these.

use std::process::Command;

use procfs::process::{Process as Procfs, all_processes};
use serde_json::{Value, json};

use crate::harness::message::{self, text_of};
use crate::harness::needs::is_test_guest;
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, POLICY, Process, Server, Wire, assert_same_bytes,
    observing, run_to_end, shell,
};

const ALICE: u32 = 1001;
const BOB: u32 = 1002;

/// With no cgroup it stays in the root one, beside init.
fn server_of(user: u32, cgroup: Option<&Cgroup>, wire: Wire) -> Server {
    let mock = Mock::new();
    let mut chown = Command::new("chown");
    chown.args(["-R", &user.to_string()]).arg(mock.files.root());
    assert_eq!(run_to_end(chown, "").code, Some(0));

    let mut setpriv = Command::new("setpriv");
    setpriv.args([format!("--reuid={user}"), format!("--regid={user}")]);
    setpriv.arg("--clear-groups");
    let mut command = setpriv.launching(&mock.command());
    if let Some(cgroup) = cgroup {
        command = cgroup.enter(&command);
    }
    Server::start(command, mock, wire)
}

/// The user and the coverage of each session, in the order of the users.
fn coverage(agent: &Agent, count: usize) -> Value {
    let mut sessions = agent.sessions(count);
    sessions.sort_by_key(|session| session["uid"].as_u64());
    let pair = |session: &Value| json!([session["uid"], session["coverage"]]);
    sessions.iter().map(pair).collect()
}

#[test]
#[ignore = "uses --host"]
fn servers_of_two_users_in_unrelated_cgroups_are_guarded() {
    let agent = Agent::guarding_host(POLICY);
    let (first, second) = (Cgroup::new(), Cgroup::new());
    let nested = second.child();
    let mut servers = [
        server_of(0, None, Wire::Pipes),
        server_of(ALICE, Some(&first), Wire::Pipes),
        server_of(BOB, Some(&nested), Wire::Sockets),
    ];
    servers.iter_mut().for_each(Server::assert_guarded);
    assert_eq!(
        coverage(&agent, 3),
        json!([[0, "enforced"], [ALICE, "enforced"], [BOB, "enforced"]])
    );
}

#[test]
#[ignore = "uses --host"]
fn an_older_server_is_adopted_and_a_stop_undoes_every_splice() {
    let cgroup = Cgroup::new();
    let mut older = server_of(ALICE, Some(&cgroup), Wire::Sockets);
    let original_streams = older.process.streams();
    let mut agent = Agent::guarding_host(POLICY);
    let mut newer = server_of(BOB, None, Wire::Pipes);
    older.assert_guarded();
    newer.assert_guarded();
    assert_ne!(older.process.streams(), original_streams);

    agent.stop();
    assert!(agent.worker().is_none());
    assert_eq!(older.process.streams(), original_streams);
    for mut server in [older, newer] {
        server.assert_unguarded();
        server.client.close_input();
        assert!(server.process.wait().success());
    }
}

#[test]
#[ignore = "uses --host"]
fn observe_mode_sees_every_user_s_server_and_stops_none() {
    let cgroup = Cgroup::new();
    let older = server_of(ALICE, Some(&cgroup), Wire::Pipes);
    let agent = Agent::guarding_host(&observing(POLICY));
    let mut servers = [older, server_of(BOB, None, Wire::Sockets)];
    for server in &mut servers {
        server.assert_unguarded();
        assert!(!server.process.was_ever_stopped());
    }
    assert_eq!(
        coverage(&agent, 2),
        json!([[ALICE, "observed"], [BOB, "observed"]])
    );
    agent.metrics().assert_count("unenforced_total", &[], 2);
}

/// The kernel skips a probe that is already running on the CPU, which preemption could bring about.
#[test]
#[ignore = "uses --host"]
fn no_probe_run_is_skipped_while_other_processes_compete_for_the_cpus() {
    let agent = Agent::guarding_host(&observing(POLICY));
    let mut server = server_of(ALICE, None, Wire::Pipes);
    let flood = || Process::spawn(shell("cat /dev/zero | cat > /dev/null"));
    let floods = [flood(), flood()];
    let text = message::filler(20_000);
    for id in 0..20 {
        assert_eq!(text_of(&server.client.ask(message::echo(id, &text))), text);
    }
    assert!(!floods.iter().any(Process::has_exited));
    drop(floods);
    let metrics = agent.metrics();
    // The handshake and its ping are four messages.
    metrics.assert_count("messages_total", &[], 4 + 2 * 20);
    metrics.assert_count("skipped_probe_runs_total", &[], 0);
}

#[test]
#[ignore = "uses --host"]
fn init_and_unrelated_processes_are_unharmed() {
    assert!(is_test_guest(), "this test reads every process");
    // Init sleeps until the tests end, so even a passing stop or trace would add a switch.
    let init = Procfs::new(1).unwrap();
    let switches = || init.status().unwrap().voluntary_ctxt_switches.unwrap();
    let switches_before = switches();
    let (older, older_client) = Client::spawn(Command::new("cat"), Wire::Pipes);
    let mut agent = Agent::guarding_host(POLICY);
    let (newer, newer_client) = Client::spawn(Command::new("cat"), Wire::Sockets);
    let mut server = server_of(ALICE, None, Wire::Pipes);
    server.assert_guarded();

    let text = "plain text\n{\"level\":\"info\"}\n";
    let mut bystanders = [(older, older_client), (newer, newer_client)];
    for (_, client) in &mut bystanders {
        client.send(text);
        assert_same_bytes(client.receive_bytes(text.len()), text);
    }
    let recording = message::initialize("2025-06-18") + &message::denied_call(1);
    let filtered = run_to_end(shell("cat | grep jsonrpc | cat"), &recording);
    assert_eq!(filtered.stdout, recording);
    agent.stop();

    assert!(!bystanders.iter().any(|(cat, _)| cat.was_ever_stopped()));
    assert_eq!(switches(), switches_before);
    // A process may exit while the list is read.
    let statuses = all_processes().unwrap().flatten();
    for status in statuses.flat_map(|process| process.status()) {
        let is_held = status.state.starts_with(['T', 't']) || status.tracerpid != 0;
        assert!(!is_held, "{} is {}", status.name, status.state);
    }
}
