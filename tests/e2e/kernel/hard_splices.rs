//! Processes that are awkward to stop and splice.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use mock_server::{Quirk, Step};
use rustix::process::Signal;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, POLICY, Process, Scratch, Wire, command, eventually,
    guard_agent, rounds, shell,
};

fn mock_with(quirk: Quirk) -> Mock {
    let mut mock = Mock::new();
    mock.options.quirks = vec![quirk];
    mock
}

/// Starts a server and waits until it has set itself up and is blocked on its input.
fn started(agent: &Agent, server: &Command) -> (Process, Client) {
    let (process, client) = agent.spawn(server, Wire::Pipes);
    eventually(|| {
        let stat = process.procfs().stat().unwrap();
        (stat.comm == Mock::NAME && stat.state == 'S')
            .then_some(())
            .ok_or("it is not reading".into())
    });
    (process, client)
}

#[track_caller]
fn assert_guarded(client: &mut Client) {
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    assert_eq!(text_of(&client.ask(message::echo(2, "alive"))), "alive");
}

#[test]
fn a_seccomp_filter_a_full_descriptor_table_and_waiting_threads_are_no_obstacle() {
    require!(Kernel);
    for quirk in [
        Quirk::Seccomp,
        Quirk::AtSoftLimit,
        Quirk::GappedTable,
        Quirk::WaitingThreads,
    ] {
        let (mut agent, mock) = (Agent::guarding_cgroup(POLICY), mock_with(quirk));
        let (mut server, mut client) = started(&agent, &mock.command());
        let outline = |server: &Process| {
            let process = server.procfs();
            let limit = format!("{:?}", process.limits().unwrap().max_open_files);
            (
                limit,
                process.fd_count().unwrap(),
                process.status().unwrap().sigblk,
            )
        };
        let before = outline(&server);
        assert_guarded(&mut client);
        assert_eq!(outline(&server), before, "{quirk:?}");
        agent.stop();
        assert_eq!(outline(&server), before, "{quirk:?}");
        client.sync();
        client.close_input();
        assert!(server.wait().success(), "{quirk:?}");
    }
}

#[test]
fn waiting_threads_survive_a_stop_that_ends_in_no_splice() {
    require!(Kernel);
    let (agent, mock) = (
        Agent::guarding_cgroup(POLICY),
        mock_with(Quirk::WaitingThreads),
    );
    let (mut server, mut client) = started(&agent, &mock.command());
    // It has one of MCP's words, but not as its method.
    client.ask(message::request(
        1,
        "thread/start",
        serde_json::json!(["tools/call"]),
    ));
    assert!(server.was_ever_stopped());
    // Other JSON-RPC ahead of MCP does not get a server off the hook.
    assert_guarded(&mut client);
    client.close_input();
    assert!(server.wait().success());
}

#[test]
fn a_new_server_whose_splice_fails_is_refused_and_its_user_is_told_why() {
    require!(Kernel);
    let named = format!("{POLICY}servers: {{mock-server: {{}}}}\n");
    // The limit comes before the exec, so that a splice there fails too.
    let limited = |mock: &Mock| command("prlimit", &["--nofile=5"]).launching(&mock.command());
    for policy in [POLICY.into(), named, format!("{POLICY}on_failure: kill\n")] {
        let (agent, mock) = (Agent::guarding_cgroup(&policy), Mock::new());
        let (mut server, mut client) = agent.spawn(&limited(&mock), Wire::Pipes);
        client.send(message::initialize("2025-06-18") + &message::denied_call(1));
        let (opening, call) = (client.receive(), client.receive());
        for words in [
            opening["error"]["message"].as_str().unwrap(),
            text_of(&call),
        ] {
            assert!(
                words.contains("cannot guard it") && words.contains("EMFILE"),
                "{words}"
            );
        }
        assert_eq!(server.wait().signal(), Some(Signal::KILL.as_raw()));
        assert!(server.stderr().contains("cannot guard it"));
        assert!(mock.received().is_empty());
        agent
            .metrics()
            .assert_count("splice_failures_total", &[], 1);
    }
}

#[test]
fn a_server_that_goes_on_after_a_failed_splice_is_enforced_once_that_can_be_done() {
    require!(Kernel);
    let (scope, mock) = (Cgroup::new(), mock_with(Quirk::AtHardLimit));
    let (older, mut older_client) = Client::spawn(scope.enter(&mock.command()), Wire::Pipes);
    older_client.sync();
    let agent = Agent::guarding(scope, POLICY, |_| {});
    // The built-in setting never kills a server that was running already.
    assert_eq!(text_of(&older_client.ask(message::denied_call(1))), "done");
    agent.reload_and_wait(&format!("{POLICY}on_failure: observe\n"));
    let (newer, mut newer_client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&newer_client.ask(message::denied_call(1))), "done");
    for session in agent.sessions(2) {
        assert_eq!(session["coverage"], "observed");
        assert!(
            session["reason"].as_str().unwrap().contains("EMFILE"),
            "{session}"
        );
    }
    agent
        .metrics()
        .assert_count("unenforced_total", &[("decision", "block")], 2);

    for client in [&mut older_client, &mut newer_client] {
        client.send(Mock::perform(2, &[Step::FreeDescriptors]));
    }
    agent
        .metrics()
        .assert_count("sessions", &[("coverage", "enforced")], 2);
    assert_guarded(&mut older_client);
    assert_guarded(&mut newer_client);
    assert!(!older.has_exited() && !newer.has_exited());
}

#[test]
fn a_storm_of_handled_signals_lets_no_message_through() {
    require!(Kernel);
    let (agent, mock) = (
        Agent::guarding_cgroup(POLICY),
        mock_with(Quirk::HandlesSigusr1),
    );
    for _ in 0..rounds(100) {
        let (server, mut client) = started(&agent, &mock.command());
        let done = AtomicBool::new(false);
        let reply = thread::scope(|threads| {
            threads.spawn(|| {
                for _ in (0..1_000_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                    server.signal(Signal::USR1);
                }
            });
            let reply = client.ask(message::denied_call(1));
            done.store(true, Ordering::Relaxed);
            reply
        });
        assert_refused(&reply, 1, "tools.deny");
        assert!(client.sync().is_empty());
    }
    assert!(mock.acted().is_empty());
}

#[test]
fn a_handler_for_sigcont_runs_for_its_users_signal_and_not_for_the_agents() {
    require!(Kernel);
    let (agent, mut mock) = (
        Agent::guarding_cgroup(POLICY),
        mock_with(Quirk::ExitsOnSigcont),
    );
    mock.options.quirks.push(Quirk::WaitingThreads);
    let (mut server, mut client) = started(&agent, &mock.command());
    assert_guarded(&mut client);
    server.signal(Signal::CONT);
    assert_eq!(server.wait().code(), Some(146));
}

#[test]
fn a_signal_at_any_moment_of_a_splice_ends_the_server_and_troubles_nothing_else() {
    require!(Kernel);
    let (agent, mock) = (
        Agent::guarding_cgroup(POLICY),
        mock_with(Quirk::WaitingThreads),
    );
    let steps = rounds(200);
    for step in 0..steps {
        let signal = if step % 2 == 0 {
            Signal::TERM
        } else {
            Signal::KILL
        };
        let (mut server, mut client) = started(&agent, &mock.command());
        client.send(message::denied_call(1));
        thread::sleep(Duration::from_millis(8) * step / steps);
        server.signal(signal);
        assert_eq!(server.wait().signal(), Some(signal.as_raw()), "step {step}");
        client.receive_to_eof();
    }
    assert!(mock.acted().is_empty());
    agent.sessions(0);
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_guarded(&mut client);
}

#[test]
fn a_server_in_other_namespaces_is_guarded_even_as_their_init() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let mut unshare = Command::new("unshare");
    unshare.args([
        "--user",
        "--map-root-user",
        "--pid",
        "--fork",
        "--mount-proc",
        "--net",
    ]);
    let (mut launcher, mut client) =
        agent.spawn(&unshare.launching(&mock.command()), Wire::Sockets);
    assert_guarded(&mut client);
    client.close_input();
    assert!(launcher.wait().success());
}

#[test]
fn an_agent_in_a_pid_namespace_of_its_own_guards_its_command() {
    require!(Kernel);
    let (home, files, mock) = (Cgroup::new(), Scratch::new(), Mock::new());
    let mut run = guard_agent("run");
    run.arg("--policy")
        .arg(files.write("policy.yaml", POLICY))
        .arg("--state-dir")
        .arg(files.path("state"));
    run.args(["--metrics", "127.0.0.1:0", "--"]);
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc"]);
    let command = home.enter(&unshare.launching(&run.launching(&mock.command())));
    let (mut agent, mut client) = Client::spawn(command, Wire::Pipes);
    assert_guarded(&mut client);
    client.close_input();
    assert!(agent.wait().success());
}

#[test]
fn the_flags_of_the_original_streams_are_left_alone() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let launcher = shell(r#""$@"; exit"#).launching(&mock.command());
    for wire in [Wire::Pipes, Wire::Sockets] {
        let (launcher, mut client) = agent.spawn(&launcher, wire);
        assert_guarded(&mut client);
        for fd in [0, 1] {
            let info = std::fs::read_to_string(format!(
                "/proc/{}/fdinfo/{fd}",
                launcher.pid().as_raw_pid()
            ))
            .unwrap();
            let flags = info
                .lines()
                .find_map(|line| line.strip_prefix("flags:"))
                .unwrap();
            assert_eq!(
                i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_NONBLOCK,
                0
            );
        }
    }
}

#[test]
fn one_socket_for_both_streams_is_guarded_and_can_be_half_closed() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut server = agent.scope().enter(&mock.command());
    server
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs));
    let mut server = Process::spawn(server);
    ours.write_all((message::denied_call(1) + &message::echo(2, "alive")).as_bytes())
        .unwrap();
    ours.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(server.wait().success());
    let mut replies = String::new();
    ours.read_to_string(&mut replies).unwrap();
    assert!(
        replies.contains("tools.deny") && replies.contains("alive"),
        "{replies}"
    );
    assert_eq!(mock.acted(), ["echo"]);
}
