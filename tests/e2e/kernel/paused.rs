//! Servers that their user has frozen or suspended stay alive, stay paused, and are enforced after.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use mock_server::Quirk;
use rustix::process::Signal;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::installed;
use crate::harness::{Agent, Cgroup, Client, Launcher, Mock, POLICY, Process, Scratch, Wire};
use crate::harness::{command, eventually, observing, rounds, shell};

fn named() -> String {
    format!("{POLICY}servers: {{mock-server: {{}}}}\n")
}

fn set_frozen(cgroup: &Cgroup, is_frozen: bool) {
    let value = u8::from(is_frozen).to_string();
    fs::write(cgroup.path().join("cgroup.freeze"), value).unwrap();
}

#[track_caller]
fn await_state(server: &Process, wanted: char) {
    eventually(|| {
        let stat = server.procfs().stat().unwrap();
        (stat.comm == Mock::NAME && stat.state == wanted)
            .then_some(())
            .ok_or(format!("{} is in state {}", stat.comm, stat.state))
    });
}

#[track_caller]
fn await_enforcement(agent: &Agent) {
    eventually(|| {
        let coverage = agent.session()["coverage"].clone();
        (coverage == "enforced")
            .then_some(())
            .ok_or(coverage.to_string())
    });
}

#[track_caller]
fn assert_enforced(client: &mut Client) {
    assert_refused(&client.ask(message::denied_call(8)), 8, "tools.deny");
    assert_eq!(text_of(&client.ask(message::echo(9, "alive"))), "alive");
}

#[test]
fn a_frozen_server_outlives_a_start_each_change_of_mode_and_a_stop() {
    require!(Kernel);
    let (scope, mock) = (Cgroup::new(), Mock::new());
    let container = scope.child();
    let (server, mut client) = Client::spawn(container.enter(&mock.command()), Wire::Pipes);
    client.sync();
    let policy = named() + "on_failure: kill\n";

    set_frozen(&container, true);
    let mut agent = Agent::guarding(scope, &policy, |_| {});
    let reason = agent.session()["reason"].to_string();
    assert!(reason.contains("frozen"), "{reason}");
    agent.reload_and_wait(&observing(&policy));
    agent.reload_and_wait(&policy);
    set_frozen(&container, false);
    assert_enforced(&mut client);

    set_frozen(&container, true);
    agent.reload_and_wait(&observing(&policy));
    agent.reload_and_wait(&policy);
    set_frozen(&container, false);
    assert_enforced(&mut client);

    set_frozen(&container, true);
    agent.stop();
    set_frozen(&container, false);
    assert!(client.sync().is_empty());
    assert!(!server.has_exited());
    assert_eq!(mock.acted(), ["echo", "echo"]);
}

/// A cgroup of version 1's freezer, which is mounted in a namespace of its own.
struct LegacyFreezer {
    path: PathBuf,
    holder: (Process, Client),
    _mount_point: Scratch,
}

impl LegacyFreezer {
    fn holding(member: &Process) -> Self {
        let files = Scratch::new();
        let mut mount = shell(r#"mount -t cgroup -o freezer none "$1" && echo && read -r _"#);
        mount.arg(files.root());
        let unshare = command("unshare", &["--mount", "--propagation", "private"]);
        let mut holder = Client::spawn(unshare.launching(&mount), Wire::Pipes);
        holder.1.receive_line();
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = (memberships.lines()).find_map(|line| line.split_once(":freezer:"));
        let (pid, root) = (holder.0.pid().as_raw_pid(), files.root().display());
        let path = format!("/proc/{pid}/root{root}{}/guard-e2e-{pid}", own.unwrap().1);
        fs::create_dir(&path).unwrap();
        let freezer = Self {
            path: path.into(),
            holder,
            _mount_point: files,
        };
        freezer.write("cgroup.procs", &member.pid().as_raw_pid().to_string());
        freezer
    }

    fn write(&self, file: &str, value: &str) {
        fs::write(self.path.join(file), value).unwrap();
    }
}

impl Drop for LegacyFreezer {
    /// A process that version 1 has frozen cannot be killed.
    fn drop(&mut self) {
        self.write("freezer.state", "THAWED");
        let members = fs::read_to_string(self.path.join("cgroup.procs")).unwrap();
        (members.lines()).for_each(|pid| self.write("../cgroup.procs", pid));
        fs::remove_dir(&self.path).unwrap();
    }
}

#[test]
fn a_server_that_cgroup_v1_has_frozen_outlives_a_start_and_a_stop() {
    require!(Kernel);
    let (scope, mock) = (Cgroup::new(), Mock::new());
    let (server, mut client) = Client::spawn(scope.enter(&mock.command()), Wire::Pipes);
    client.sync();
    let freezer = LegacyFreezer::holding(&server);
    freezer.write("freezer.state", "FROZEN");
    let mounts = format!(
        "--mount=/proc/{}/ns/mnt",
        freezer.holder.0.pid().as_raw_pid()
    );
    let mut agent = Agent::guarding(scope, &(named() + "on_failure: kill\n"), |run| {
        *run = command("nsenter", &[&mounts]).launching(run);
    });
    // Dropped before the scope, which cannot be removed while it is frozen.
    let thawed_first = freezer;
    let reason = agent.session()["reason"].to_string();
    assert!(reason.contains("frozen"), "{reason}");
    thawed_first.write("freezer.state", "THAWED");
    assert_enforced(&mut client);

    thawed_first.write("freezer.state", "FROZEN");
    agent.stop();
    thawed_first.write("freezer.state", "THAWED");
    assert!(client.sync().is_empty());
}

#[test]
fn a_freeze_at_any_moment_of_a_start_leaves_the_server_enforced() {
    require!(Kernel);
    for policy in [POLICY.into(), named()] {
        let (agent, mock) = (Agent::guarding_cgroup(&policy), Mock::new());
        let mut started = Vec::from_iter((0..40).map(|step| {
            let container = agent.scope().child();
            let (server, mut client) = Client::spawn(container.enter(&mock.command()), Wire::Pipes);
            client.send(message::denied_call(1));
            thread::sleep(Duration::from_micros(500) * step);
            set_frozen(&container, true);
            (server, client, container)
        }));
        // Longer than a thread is given to stop.
        thread::sleep(Duration::from_secs(6));
        started.iter().for_each(|it| set_frozen(&it.2, false));
        for (_, client, _) in &mut started {
            assert_refused(&client.receive(), 1, "tools.deny");
            assert!(client.sync().is_empty());
        }
        assert!(mock.acted().is_empty());
    }
}

#[test]
fn a_server_that_is_suspended_while_it_is_held_stays_suspended() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    for signal in [Signal::STOP, Signal::TSTP] {
        let (server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
        await_state(&server, 'S');
        // The hold lasts until the worker has classified the message.
        agent.signal_worker(Signal::STOP);
        client.send(message::denied_call(1));
        await_state(&server, 't');
        server.signal(signal);
        agent.signal_worker(Signal::CONT);

        assert_refused(&client.receive(), 1, "tools.deny");
        await_state(&server, 'T');
        client.send(message::echo(2, "later"));
        assert_refused(&client.ask(message::denied_call(3)), 3, "tools.deny");
        assert_eq!(server.procfs().stat().unwrap().state, 'T');
        assert!(mock.acted().is_empty());
        server.signal(Signal::CONT);
        assert_eq!(text_of(&client.receive()), "later");
        mock.clear_records();
    }
}

#[test]
fn a_sigcont_that_its_user_sends_during_a_hold_reaches_the_servers_handler() {
    require!(Kernel);
    let (agent, mut mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    mock.options.quirks = vec![Quirk::ExitsOnSigcont];
    let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    await_state(&server, 'S');
    agent.signal_worker(Signal::STOP);
    client.send(message::denied_call(1));
    await_state(&server, 't');
    server.signal(Signal::CONT);
    agent.signal_worker(Signal::CONT);
    assert_eq!(server.wait().code(), Some(146));
}

#[test]
fn a_suspended_server_is_adopted_and_given_back_without_being_continued() {
    require!(Kernel);
    let (scope, mock) = (Cgroup::new(), Mock::new());
    let (server, mut client) = Client::spawn(scope.enter(&mock.command()), Wire::Pipes);
    client.sync();
    await_state(&server, 'S');
    server.signal(Signal::STOP);
    await_state(&server, 'T');
    let mut agent = Agent::guarding(scope, &named(), |_| {});
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    agent.stop();
    await_state(&server, 'T');
    server.signal(Signal::CONT);
    assert!(client.sync().is_empty());
}

#[test]
fn a_sigcont_at_any_moment_of_a_splice_leaves_no_server_unenforced() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    for step in 0..rounds(640) {
        let (server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
        await_state(&server, 'S');
        client.send(message::initialize("2025-06-18"));
        if step % 2 == 0 {
            server.signal(Signal::TSTP);
        }
        thread::sleep(Duration::from_micros(60) * (step % 32));
        server.signal(Signal::CONT);
        assert_eq!(client.receive()["id"], 0);
        await_enforcement(&agent);
        assert_enforced(&mut client);
        drop((client, server));
        agent.sessions(0);
    }
}

/// Continues a process from its first hold, and has it write a line before the agent can look.
fn run_on(agent: &Agent, process: &Process, client: &mut Client) {
    let await_state = |wanted| {
        eventually(|| {
            let state = process.procfs().stat().unwrap().state;
            (state == wanted).then_some(()).ok_or(state.to_string())
        });
    };
    agent.paused(|| {
        client.send(message::initialize("2025-06-18"));
        await_state('T');
        process.signal(Signal::CONT);
        client.receive_line();
        await_state('S');
    });
}

#[test]
fn a_new_server_that_answers_before_the_agent_has_looked_is_spliced_before_its_next_call() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    await_state(&server, 'S');
    run_on(&agent, &server, &mut client);
    agent.process.await_log("cannot splice mock-server");
    await_enforcement(&agent);
    assert_enforced(&mut client);
}

#[test]
fn a_filter_that_is_continued_from_its_hold_is_not_taken_for_a_server() {
    require!(Kernel, PythonSdk);
    let mut agent = Agent::guarding_cgroup(POLICY);
    let mut python = Command::new(installed("python/bin/python"));
    // Its memory holds what both sides of a session say, as if it had read a recording.
    let script = "seen = ['jsonrpc', 'serverInfo']\nwhile True: print(input())";
    python.args(["-uc", script]);
    let (filter, mut client) = agent.spawn(&python, Wire::Pipes);
    run_on(&agent, &filter, &mut client);
    // It deals with every event first.
    agent.stop();
    let log = agent.process.stderr();
    assert!(!log.contains("cannot splice"), "{log}");
}
