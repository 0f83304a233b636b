//! Sessions, steering and confinement outlast the supervisor, until it is stopped on purpose.

mod confinement;
mod hangs;
mod kills;
mod managers;
mod upgrade;

use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::message::{assert_refused, denied_call, echo, initialize, text_of};
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, POLICY, Process, Scratch, State, Wire, eventually,
    observing, shell,
};

/// A server that has been spliced, and its client.
struct Guarded {
    client: Client,
    server: Process,
    mock: Mock,
}

impl Guarded {
    fn open(agent: &Agent, wire: Wire) -> Self {
        let mut session = Self::start(agent, wire);
        session.assert_guarded();
        session
    }

    fn start(agent: &Agent, wire: Wire) -> Self {
        let mock = Mock::new();
        let (server, mut client) = agent.spawn(&mock.command(), wire);
        client.ask(initialize("2025-06-18"));
        Self {
            client,
            server,
            mock,
        }
    }

    #[track_caller]
    fn assert_guarded(&mut self) {
        assert_refused(&self.client.ask(denied_call(1)), 1, "tools.deny");
        assert_eq!(text_of(&self.client.ask(echo(2, "on"))), "on");
        assert!(self.mock.acted().iter().all(|tool| tool == "echo"));
    }

    #[track_caller]
    fn assert_unspliced(&mut self) {
        assert_eq!(self.server.streams(), self.client.pipes());
        assert_eq!(text_of(&self.client.ask(denied_call(1))), "done");
    }

    /// No store may keep a stream open.
    #[track_caller]
    fn finish(mut self) {
        self.client.close_input();
        assert_eq!(self.client.receive_to_eof(), b"");
        assert!(self.server.wait().success());
    }

    /// Makes calls throughout `work`, all of which must be answered as usual.
    fn keep_calling_through(&mut self, work: impl FnOnce()) {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let _end = Raise(&is_over);
            let is_over = &is_over;
            scope.spawn(move || {
                while !is_over.load(Ordering::SeqCst) {
                    self.assert_guarded();
                }
            });
            work();
        });
    }
}

/// Sets the flag when dropped, so that a failed test ends its threads too.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Kills the supervisor, and keeps the sentinel from replacing it until `work` is done.
fn in_an_outage<T>(agent: &Agent, work: impl FnOnce(i32) -> T) -> T {
    in_an_outage_after(Signal::KILL, agent, work)
}

fn in_an_outage_after<T>(signal: Signal, agent: &Agent, work: impl FnOnce(i32) -> T) -> T {
    let (last, sentinel) = (agent.supervisor(), agent.member("__sentinel").unwrap().pid);
    assert!(agent.signal(sentinel, Signal::STOP) && agent.signal(last, signal));
    eventually(|| match agent.worker().or(agent.member("run")) {
        Some(_) => Err("the agent stays".into()),
        None => Ok(()),
    });
    let outcome = work(sentinel);
    assert_eq!(agent.supervisor(), last, "the outage ended early");
    assert!(agent.signal(sentinel, Signal::CONT));
    outcome
}

fn gaps(agent: &Agent) -> Vec<String> {
    let receipts = State::at(agent.state_dir()).audit(&[]).into_iter();
    let texts = receipts.map(|receipt: Value| receipt.to_string());
    texts.filter(|text| text.contains("<gap>")).collect()
}

#[test]
fn a_server_that_starts_in_an_outage_is_adopted_and_the_gap_recorded() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&format!("{POLICY}servers: {{named-server: {{}}}}\n"));
    let mock = Mock::new();
    let mut by_name = Command::new(mock.files.path("named-server"));
    symlink(mock.command().get_program(), by_name.get_program()).unwrap();
    by_name.args(mock.command().get_args());
    let (mut old, last) = (Guarded::open(&agent, Wire::Sockets), agent.supervisor());
    let ((_server, mut named), mut new) = in_an_outage(&agent, |_| {
        old.client.send(denied_call(7));
        (
            agent.spawn(&by_name, Wire::Pipes),
            Guarded::start(&agent, Wire::Pipes),
        )
    });
    agent.await_successor(last);

    assert_refused(&old.client.receive(), 7, "tools.deny");
    old.assert_guarded();
    new.assert_guarded();
    agent.sessions(3);
    agent
        .metrics()
        .assert_count("supervisor_restarts_total", &[], 1);
    let outage = [
        "the supervisor died",
        " from 2",
        "kept: 1; adopted: 1",
        "named-server",
    ];
    let latecomer = ["it ran in the outage", Mock::NAME];
    for words in [&outage[..], &latecomer] {
        eventually(|| {
            let gaps = gaps(&agent);
            let is_there = gaps
                .iter()
                .any(|gap| words.iter().all(|it| gap.contains(it)));
            is_there
                .then_some(())
                .ok_or(format!("no {words:?} in {gaps:#?}"))
        });
    }
    assert_refused(&named.ask(denied_call(1)), 1, "tools.deny");
    State::at(agent.state_dir()).verified();
    old.finish();
    new.finish();
}

#[test]
fn no_client_notices_a_hand_over_or_a_replacement() {
    require!(Kernel);
    let mut agent = Agent::guarding_cgroup(POLICY);
    let (mut session, mut successor) = (Guarded::open(&agent, Wire::Pipes), None);
    session.keep_calling_through(|| {
        let mut refused = agent.run_again(&[]);
        assert_eq!(refused.wait().code(), Some(2));
        assert!(refused.stderr().contains("--replace"));

        let last = agent.supervisor();
        successor = Some(agent.run_again(&["--replace"]));
        assert!(agent.process.wait().success());
        agent.await_successor(last);
        assert_eq!(
            agent.supervisor(),
            successor.as_ref().unwrap().pid().as_raw_pid()
        );
        agent.restart(Signal::USR2);
        agent.restart(Signal::USR2);
    });
    assert!(successor.unwrap().wait().success());
    // The last receipt may be written after its supervisor is ready.
    let gaps = eventually(|| match gaps(&agent) {
        few if few.len() < 3 => Err(format!("only {few:#?}")),
        all => Ok(all),
    });
    assert!(
        gaps.iter().all(|gap| gap.contains("was restarted")),
        "{gaps:#?}"
    );
    assert_eq!(gaps.len(), 3);
    session.finish();
}

#[test]
fn a_rerun_after_a_kill_takes_over_and_its_stop_undoes_the_splices() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let mut session = Guarded::open(&agent, Wire::Pipes);
    agent.process.signal(Signal::KILL);
    let mut rerun = agent.run_again(&[]);
    rerun.await_log("guarding ");
    assert_eq!(agent.supervisor(), rerun.pid().as_raw_pid());
    session.assert_guarded();

    rerun.signal(Signal::TERM);
    assert!(rerun.wait().success());
    session.assert_unspliced();
    assert!(rerun.stderr().contains("undid every splice"));
    assert!(gaps(&agent).last().unwrap().contains("splices undone"));
    agent.await_no_process();
    assert!(!agent.files.path("state/agent.pid").exists());
    session.finish();
}

#[test]
fn a_stop_in_an_outage_undoes_the_splices() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let mut session = Guarded::open(&agent, Wire::Pipes);
    in_an_outage(&agent, |sentinel| agent.signal(sentinel, Signal::TERM));
    agent.await_no_process();
    session.assert_unspliced();
}

#[test]
fn a_killed_sentinel_is_replaced_and_filled() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let mut session = Guarded::open(&agent, Wire::Sockets);
    assert!(agent.signal(agent.member("__sentinel").unwrap().pid, Signal::KILL));
    agent.process.await_log("a new sentinel");
    agent.restart(Signal::KILL);
    session.assert_guarded();
    session.finish();
}

#[test]
fn a_successor_keeps_the_last_good_policies_and_follows_a_new_one() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup("version: 1\n");
    agent.files.write(
        "users/0.yaml",
        "version: 1\ndefaults: {tools: {deny: [write_file]}}\n",
    );
    let mut session = Guarded::open(&agent, Wire::Pipes);
    let last = agent.supervisor();
    in_an_outage(&agent, |_| {
        ["policy.yaml", "users/0.yaml"].map(|it| agent.files.write(it, "["))
    });
    agent.await_successor(last);
    session.assert_guarded();
    Guarded::open(&agent, Wire::Pipes).finish();
    assert!(agent.process.stderr().contains("keeping the old policy"));

    let last = agent.supervisor();
    in_an_outage(&agent, |_| {
        agent.files.write("policy.yaml", observing(POLICY))
    });
    agent.await_successor(last);
    eventually(|| {
        (session.server.streams() == session.client.pipes())
            .then_some(())
            .ok_or("spliced".into())
    });
    session.assert_unspliced();
}

#[test]
fn an_upgrade_that_cannot_start_costs_no_session() {
    require!(Kernel);
    let folder = Scratch::new();
    let path = folder.path("guard-agent");
    symlink(env!("CARGO_BIN_EXE_guard-agent"), &path).unwrap();
    let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
        let mut by_link = shell(r#"link=$1 && shift 2 && exec "$link" "$@""#);
        by_link.arg(&path);
        *run = by_link.launching(run);
    });
    let mut session = Guarded::open(&agent, Wire::Pipes);
    fs::remove_file(&path).unwrap();
    folder.write(
        "guard-agent",
        "#!/bin/sh\necho the new release ran >&2\nexit 2\n",
    );
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    agent.restart(Signal::USR2);
    assert!(agent.process.stderr().contains("the new release ran"));
    session.assert_guarded();
}

#[test]
fn a_replacement_guards_a_command_to_its_end_and_does_not_run_it_again() {
    require!(Kernel);
    let mock = Mock::new();
    let script = shell(r#"grep ^0:: /proc/self/cgroup >&2; exec "$@""#);
    let (agent, mut client) = Agent::running(POLICY, &script.launching(&mock.command()));
    client.ask(initialize("2025-06-18"));
    agent.restart(Signal::KILL);
    assert_refused(&client.ask(denied_call(1)), 1, "tools.deny");

    client.close_input();
    assert_eq!(client.receive_to_eof(), b"");
    agent.await_no_process();
    let log = agent.process.stderr();
    assert_eq!(log.matches("0::/").count(), 1);
    assert!(!Cgroup::locate(&log).exists());
}

#[test]
fn a_replacement_ends_when_its_cgroup_is_removed() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    agent.restart(Signal::KILL);
    fs::remove_dir(agent.scope().path()).unwrap();
    agent.await_no_process();
}
