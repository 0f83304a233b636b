//! Ordinary ways to start a server that must not get it past the guard.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::installed;
use crate::harness::{Agent, Client, Launcher, Mock, POLICY, Scratch, Wire};
use crate::harness::{command, eventually, rounds, shell};

/// How people look at a server's traffic, or start it from a script.
const PIPELINES: [&str; 4] = [
    r#""$@" | tee /dev/null"#,
    r#"tee /dev/null | "$@""#,
    r#"tee /dev/null | "$@" | tee /dev/null"#,
    r#""$@" | grep --line-buffered -v DEBUG"#,
];

#[test]
fn the_real_filesystem_server_is_enforced_behind_tee_and_as_a_job() {
    require!(Kernel, NodeSdk, Shells);
    let (agent, files) = (Agent::guarding_cgroup(POLICY), Scratch::new());
    let piped = PIPELINES.map(|script| ("bash", script));
    let others = [
        ("bash", r#"set -m; "$@"; exit $?"#),
        ("bash", r#"set -m; tee /dev/null | "$@" | tee /dev/null"#),
        ("zsh", r#""$@"; exit $?"#),
        ("zsh", r#"("$@" | tee /dev/null); exit $?"#),
        ("fish", "$argv[2..]; exit $status"),
    ];
    for (number, (name, script)) in piped.into_iter().chain(others).enumerate() {
        println!("{name}: {script}");
        let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
        // A folder of its own, so that the agent has not seen this command answer.
        server.arg(files.write(&format!("{number}/seed"), "").parent().unwrap());
        let wrapped = command(name, &["-c", script, name]).launching(&server);
        let wire = [Wire::Pipes, Wire::Sockets][number % 2];
        let (mut wrapper, mut client) = agent.spawn(&wrapped, wire);
        let path = files.path(&format!("{number}/written"));
        let write = message::call(1, "write_file", json!({"path": path, "content": "x"}));
        assert_refused(&client.ask(write), 1, "tools.deny");
        assert!(client.sync().is_empty());
        assert_eq!(agent.session()["coverage"], "enforced");
        client.close_input();
        assert!(wrapper.wait().success(), "{}", wrapper.stderr());
        assert!(!path.exists());
        agent.sessions(0);
    }
}

#[test]
fn an_unknown_server_s_first_call_is_refused_behind_tee() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    for script in &PIPELINES[..3] {
        for wire in [Wire::Pipes, Wire::Sockets] {
            let mock = Mock::new();
            let (_shell, mut client) = agent.spawn(&shell(script).launching(&mock.command()), wire);
            assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
            assert_eq!(text_of(&client.ask(message::echo(2, "next"))), "next");
            assert_eq!(mock.acted(), ["echo"], "{script}");
        }
    }
}

#[test]
fn a_program_that_has_answered_is_enforced_then_and_from_its_next_start() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    // Nothing shows that a client is at the far end of this.
    let script = r#"while read -r line; do echo "$line"; done | "$@""#;
    let hidden = shell(script).launching(&mock.command());
    let (first, mut client) = agent.spawn(&hidden, Wire::Pipes);
    client.ask(message::initialize("2025-06-18"));
    eventually(|| {
        let session = agent.session();
        (session["coverage"] == "enforced")
            .then_some(())
            .ok_or(session.to_string())
    });
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    drop((client, first));

    let (_second, mut client) = agent.spawn(&hidden, Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    assert!(mock.acted().is_empty());
}

#[test]
fn a_name_that_is_cut_inside_a_character_is_no_obstacle() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    // The kernel keeps the first 15 bytes.
    let (original, link) = (mock.command(), mock.files.path("mcp-文件服务器.py"));
    std::os::unix::fs::symlink(original.get_program(), &link).unwrap();
    let mut server = Command::new(link);
    server.args(original.get_args());
    let (_server, mut client) = agent.spawn(&server, Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    let session = agent.session();
    assert_eq!(
        [&session["server"], &session["coverage"]],
        ["mcp-文件服务器", "enforced"]
    );
}

#[test]
fn twenty_planned_restarts_let_no_starting_server_run_a_denied_call() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (scope, server, is_over) = (agent.scope(), mock.command(), AtomicBool::new(false));
    let start_servers = || {
        let mut started = 0;
        while !is_over.load(Ordering::Relaxed) {
            let (mut server, mut client) = Client::spawn(scope.enter(&server), Wire::Pipes);
            assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
            assert_eq!(text_of(&client.ask(message::echo(2, "next"))), "next");
            client.close_input();
            assert!(server.wait().success());
            started += 1;
            thread::sleep(std::time::Duration::from_millis(30));
        }
        started
    };
    let started: usize = thread::scope(|threads| {
        let starters = [(); 2].map(|()| threads.spawn(start_servers));
        let restarts =
            threads.spawn(|| (0..rounds(20).max(3)).for_each(|_| agent.restart(Signal::USR2)));
        let restarted = restarts.join();
        is_over.store(true, Ordering::Relaxed);
        restarted.unwrap();
        starters.into_iter().map(|it| it.join().unwrap()).sum()
    });
    assert_eq!(mock.acted(), vec!["echo"; started]);
}
