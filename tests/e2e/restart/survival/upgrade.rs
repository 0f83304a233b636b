//! A host that runs the last release upgrades to this build. Only `cargo xtask test-upgrade` runs these.

use std::os::unix::fs::symlink;
use std::{env, fs};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::Guarded;
use crate::harness::message::{assert_refused, call, echo, initialize, text_of};
use crate::harness::port::Port;
use crate::harness::{Agent, Cgroup, Launcher, Mock, Scratch, State, Wire, eventually, shell};
use crate::http::relay::{self, Everything, Sdk};
use crate::policy::approvals::{approve, held};

const THIS_BUILD: &str = env!("CARGO_BIN_EXE_guard-agent");
/// Goes on from the list of servers that ends [`relay::POLICY`].
const RULES: &str = "  mock-server: {}
defaults:
  tools: {deny: [write_file], approve: [deploy]}
  rate_limit: {tools: {poll: 2/hour, fetch: 2/hour}}
";

#[test]
#[ignore = "needs a build of the last release"]
fn by_a_signal() {
    require!(Kernel, NodeSdk);
    upgrade_under_live_sessions(|agent| agent.restart(Signal::USR2));
}

#[test]
#[ignore = "needs a build of the last release"]
fn by_a_new_run_that_replaces_the_old() {
    require!(Kernel, NodeSdk);
    let mut successor = None;
    upgrade_under_live_sessions(|agent| {
        let last = agent.supervisor();
        successor = Some(agent.run_again(&["--replace"]));
        agent.await_successor(last);
    });
}

#[test]
#[ignore = "needs a build of the last release"]
fn calls_that_ran_after_the_old_supervisor_s_last_signature_get_their_receipts() {
    require!(Kernel);
    let (agent, installed) = Installed::released(crate::harness::POLICY);
    let mut session = Guarded::open(&agent, Wire::Pipes);
    let state = State::at(agent.state_dir());
    let await_receipts = |wanted: usize| {
        eventually(|| {
            let found = state.audit(&["--tool", "echo"]).len();
            (found == wanted)
                .then_some(())
                .ok_or(format!("{found} of {wanted} receipts"))
        })
    };
    await_receipts(1);
    let last = agent.supervisor();
    assert!(agent.signal(last, Signal::STOP));
    for id in 10..30 {
        assert_eq!(text_of(&session.client.ask(echo(id, "on"))), "on");
    }
    installed.upgrade();
    assert!(agent.signal(last, Signal::KILL));
    agent.await_successor(last);
    assert_runs(&agent, THIS_BUILD);
    await_receipts(21);
}

/// A folder with the link by which the agent is started.
struct Installed(Scratch);

impl Installed {
    fn released(policy: &str) -> (Agent, Self) {
        let released = env::var("GUARD_RELEASED_AGENT").expect("use `cargo xtask test-upgrade`");
        let bin = Scratch::new();
        let link = bin.path("guard-agent");
        symlink(&released, &link).unwrap();
        let agent = Agent::guarding(Cgroup::new(), policy, |run| {
            let mut by_link = shell(r#"link=$1 && shift 2 && exec "$link" "$@""#);
            by_link.arg(&link);
            *run = by_link.launching(run);
        });
        assert_runs(&agent, &released);
        (agent, Self(bin))
    }

    fn upgrade(&self) {
        let link = self.0.path("guard-agent");
        fs::remove_file(&link).unwrap();
        symlink(THIS_BUILD, &link).unwrap();
    }
}

#[track_caller]
fn assert_runs(agent: &Agent, program: &str) {
    for pid in [agent.supervisor(), agent.worker().unwrap().pid] {
        let running = fs::read_link(format!("/proc/{pid}/exe")).unwrap();
        assert_eq!(running, fs::canonicalize(program).unwrap());
    }
}

fn upgrade_under_live_sessions(restart: impl FnOnce(&Agent)) {
    let (agent, installed) = Installed::released(&format!("{}{RULES}", relay::POLICY));
    let everything = Everything::under(agent, "streamableHttp");
    let agent = &everything.agent;

    let mut busy = Guarded::open(agent, Wire::Pipes);
    let (mock, port) = (Mock::new(), Port::open(agent.scope(), "127.0.0.1:0"));
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Sockets);
    client.ask(initialize("2025-06-18"));
    let poll = |id: u32| call(id, "poll", json!({}));
    let fetch = |id: u32| -> Value { port.call().ask(call(id, "fetch", json!({}))) };
    assert_eq!(text_of(&client.ask(poll(1))), "done");
    assert_eq!(text_of(&fetch(1)), "done");
    client.send(call(2, "deploy", json!({})));
    let waiting = held(agent, 1);

    busy.keep_calling_through(|| {
        everything.keep_calling_through(Sdk::TypeScript1, || {
            installed.upgrade();
            restart(agent);
        });
    });
    assert_runs(agent, THIS_BUILD);

    assert_eq!(held(agent, 1), waiting);
    assert_eq!(mock.acted(), ["poll"]);
    assert_eq!(approve(agent, &[&waiting[0]]).code, Some(0));
    let granted = client.receive();
    assert_eq!((&granted["id"], text_of(&granted)), (&json!(2), "done"));

    assert_eq!(text_of(&client.ask(poll(3))), "done");
    assert_refused(&client.ask(poll(4)), 4, "rate_limit.tool");
    assert_eq!(text_of(&fetch(2)), "done");
    assert_refused(&fetch(3), 3, "rate_limit.tool");
    assert_eq!(mock.acted(), ["poll", "deploy", "poll"]);

    busy.assert_guarded();
    busy.finish();
    assert!(agent.signal(agent.supervisor(), Signal::TERM));
    agent.await_no_process();
    State::at(agent.state_dir()).verified();
}
