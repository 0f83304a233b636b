//! One user cannot fill the probes' tables of processes for the others.

use std::net::TcpListener;
use std::process::Command;

use guard_common::MAX_PROCESSES_EACH;
use serde_json::json;

use crate::harness::message::{self, assert_refused};
use crate::harness::needs::checkout;
use crate::harness::{Agent, Launcher, POLICY, Wire, command};

fn server_of(uid: &str) -> Command {
    let script = std::fs::read_to_string(checkout("tests/fixtures/crowd.py")).unwrap();
    let mut setpriv = command(
        "setpriv",
        &["--reuid", uid, "--regid", uid, "--clear-groups"],
    );
    // Root's own Python may be out of another user's reach.
    setpriv.env("PATH", "/usr/bin:/bin");
    setpriv.launching(&command("python3", &["-I", "-c", &script]))
}

#[test]
fn a_user_past_the_quota_stays_confined_and_costs_others_nothing() {
    require!(Kernel, PythonSdk);
    let policy = format!("{POLICY}  confine: {{connect: ['127.0.0.1:1']}}\n");
    let agent = Agent::guarding_cgroup(&policy);
    let start_guarded = |uid| {
        let (server, mut client) = agent.spawn(&server_of(uid), Wire::Pipes);
        assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
        (server, client)
    };
    let (_server, mut client) = start_guarded("61010");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let mut grow_by = |count: u64| {
        let reply = client.ask(message::call(
            2,
            "crowd",
            json!({"count": count, "port": port}),
        ));
        assert!(reply.to_string().contains("not permitted"), "{reply}");
    };

    // The server and the child that connects count too.
    grow_by(MAX_PROCESSES_EACH - 2);
    agent.metrics().assert_count("missed_events_total", &[], 0);
    grow_by(10);
    assert!(agent.metrics().count("missed_events_total", &[]) >= 10);
    start_guarded("61011");

    client.ask(message::echo(3, "disperse"));
    start_guarded("61010");
}
