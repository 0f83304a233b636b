//! Sessions that are already running are spliced, and released again, without losing a message.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use mock_server::{ReadStyle, Step, WriteStyle};
use serde_json::json;

use crate::harness::message::{self, SSN, assert_refused, filler, text_of};
use crate::harness::needs::{checkout, installed};
use crate::harness::{
    Agent, Busy, Cgroup, Client, Launcher, MIB, Mock, POLICY, Process, Scratch, Server, Wire,
    assert_same_bytes, command, eventually, observing, rounds, scaled, shell,
};

/// A session that is past its handshake, in a cgroup that no agent guards yet.
fn unguarded(server: &Command, wire: Wire) -> (Cgroup, Process, Client) {
    let scope = Cgroup::new();
    let (process, mut client) = Client::spawn(scope.enter(server), wire);
    handshake(&mut client);
    (scope, process, client)
}

fn handshake(client: &mut Client) {
    client.ask(message::initialize("2025-06-18"));
    client.send(message::notification(
        "notifications/initialized",
        json!({}),
    ));
    client.sync();
}

fn naming_the_mock() -> String {
    format!("{POLICY}servers: {{{}: {{}}}}\n", Mock::NAME)
}

#[track_caller]
fn assert_enforced(client: &mut Client) {
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    assert_eq!(
        text_of(&client.ask(message::echo(2, "still here"))),
        "still here"
    );
}

#[track_caller]
fn assert_direct(client: &mut Client) {
    assert_eq!(text_of(&client.ask(message::denied_call(3))), "done");
}

fn check_both_beginnings(server: &Command, wire: Wire) {
    let (scope, mut process, mut client) = unguarded(server, wire);
    let streams = process.streams();
    let mut agent = Agent::guarding(scope, POLICY, |_| {});
    assert_enforced(&mut client);
    assert_eq!(agent.session()["coverage"], "enforced");
    agent.stop();
    assert!(agent.worker().is_none());
    assert_eq!(process.streams(), streams);
    assert_direct(&mut client);
    client.close_input();
    assert!(process.wait().success());

    let mut agent = Agent::guarding_cgroup(&observing(POLICY));
    let (_process, mut client) = agent.spawn(server, wire);
    handshake(&mut client);
    agent.session();
    for round in 1..3 {
        agent.reload_and_wait(POLICY);
        assert_eq!(agent.session()["coverage"], "enforced");
        assert_enforced(&mut client);
        agent.reload_and_wait(&observing(POLICY));
        assert_eq!(agent.session()["coverage"], "observed");
        assert_direct(&mut client);
        agent.metrics().assert_count("unenforced_total", &[], round);
    }
    agent.reload_and_wait(POLICY);
    agent.stop();
    assert!(agent.worker().is_none());
    assert_direct(&mut client);
}

#[test]
fn a_native_server_is_adopted_and_released() {
    require!(Kernel);
    for (read_style, wire) in [
        (ReadStyle::Read, Wire::Pipes),
        (ReadStyle::EpollThread, Wire::Sockets),
    ] {
        let mut mock = Mock::new();
        mock.options.read_style = read_style;
        check_both_beginnings(&mock.command(), wire);
    }
}

#[test]
fn busy_servers_that_are_stopped_while_the_agent_first_looks_at_them_go_on() {
    require!(Kernel);
    // The agent takes a while to read so many descriptors, and a call comes meanwhile.
    let opening = r#"for n in {10..900}; do eval "exec $n</dev/null"; done; exec "$@""#;
    let scope = Cgroup::new();
    let start = |_| {
        let mock = Mock::new();
        let server = command("bash", &["-c", opening, "bash"]).launching(&mock.command());
        Busy::start(Server::start(scope.enter(&server), mock, Wire::Pipes))
    };
    let busy = Vec::from_iter((0..16).map(start));
    let _agent = Agent::guarding(scope, POLICY, |_| {});
    for mut server in busy.into_iter().map(Busy::finish) {
        server.assert_guarded();
    }
}

/// A traced server is not stopped at its request, which would then run unjudged.
#[test]
fn a_request_that_meets_the_agent_s_own_seize_is_not_taken_for_a_debugger_s() {
    require!(Kernel);
    let policy = format!("{POLICY}servers: {{mock-server: {{}}}}\n");
    let agent = Agent::guarding_cgroup(&observing(&policy));
    let start = |_| {
        let mock = Mock::new();
        let mut server = Server::start(agent.scope().enter(&mock.command()), mock, Wire::Pipes);
        server.assert_unguarded();
        server
    };
    let mut servers = Vec::from_iter((0..12).map(start));
    agent.sessions(servers.len());
    for _ in 0..rounds(100) {
        // About as long as the agent takes from watching a server to seizing it.
        let busy = |server| Busy::pausing(server, Duration::from_millis(3));
        let busy = Vec::from_iter(servers.drain(..).map(busy));
        agent.reload_and_wait(&policy);
        servers.extend(busy.into_iter().map(Busy::finish));
        servers.iter_mut().for_each(Server::assert_guarded);
        agent.reload_and_wait(&observing(&policy));
        servers.iter_mut().for_each(Server::assert_unguarded);
    }
    let receipts = std::fs::read_to_string(agent.state_dir().join("receipts.jsonl")).unwrap();
    assert!(receipts.contains("session_start") && !receipts.contains("tracer"));
}

#[test]
fn a_server_that_binds_a_port_while_it_is_spliced_goes_on() {
    require!(Kernel, PythonSdk);
    let binding = "
import runpy, socket, sys, threading, time
def bind():
    while True:
        with socket.socket() as it:
            it.bind(('127.0.0.1', 0))
        time.sleep(0.001)
threading.Thread(target=bind, daemon=True).start()
runpy.run_path(sys.argv[1], run_name='__main__')
";
    let scratch = Scratch::new();
    let mut server = Command::new(installed("python/bin/python"));
    server.arg(scratch.write("binder.py", binding));
    server.arg(checkout("tests/fixtures/echo_server.py"));
    let policy = format!("{POLICY}servers: {{binder: {{match: {{command: '*binder.py*'}}}}}}\n");
    let agent = Agent::guarding_cgroup(&observing(&policy));
    let (_process, mut client) = agent.spawn(&server, Wire::Pipes);
    handshake(&mut client);
    agent.session();
    for _ in 0..3 {
        agent.reload_and_wait(&policy);
        assert_enforced(&mut client);
        agent.reload_and_wait(&observing(&policy));
        assert_direct(&mut client);
    }
}

#[test]
fn a_python_server_with_moved_descriptors_is_adopted_and_released() {
    require!(Kernel, PythonSdk);
    let mut server = Command::new(installed("python/bin/python"));
    server.arg(checkout("tests/fixtures/echo_server.py"));
    for wire in scaled(&[Wire::Pipes][..], &[Wire::Pipes, Wire::Sockets]) {
        check_both_beginnings(&server, *wire);
    }
}

#[test]
fn a_node_server_is_adopted_and_released() {
    require!(Kernel, NodeSdk);
    let mut server = Command::new("node");
    server.arg(installed("node/echo_server.mjs"));
    for wire in scaled(&[Wire::Sockets][..], &[Wire::Pipes, Wire::Sockets]) {
        check_both_beginnings(&server, *wire);
    }
}

#[test]
fn an_idle_server_that_sounds_like_one_is_listed_before_it_speaks() {
    require!(Kernel, PythonSdk);
    let server = Command::new(installed("python/bin/mcp-server-time"));
    let (scope, _process, _client) = unguarded(&server, Wire::Pipes);
    let session = Agent::guarding(scope, POLICY, |_| {}).session();
    assert_eq!(
        [&session["server"], &session["coverage"]],
        ["mcp-server-time", "enforced"]
    );
}

#[test]
fn a_named_server_s_pending_reply_is_judged() {
    require!(Kernel);
    let mock = Mock::new();
    let (scope, _process, mut client) = unguarded(&mock.command(), Wire::Pipes);
    let steps = [
        Step::WaitFor(mock.files.path("go")),
        Step::Emit(mock.output(message::text_result(1, &format!("SSN {SSN}")))),
    ];
    client.send(Mock::perform(1, &steps));
    let _agent = Agent::guarding(scope, &naming_the_mock(), |_| {});
    mock.files.write("go", "");
    assert_eq!(
        message::untagged(text_of(&client.receive())),
        "SSN [REDACTED:ssn]"
    );
}

#[test]
fn a_reply_that_is_half_written_arrives_whole_and_before_the_refusal() {
    require!(Kernel);
    for write_style in [
        WriteStyle::Write,
        WriteStyle::Writev,
        WriteStyle::NonBlocking,
    ] {
        let mut mock = Mock::new();
        mock.options.write_style = write_style;
        let (scope, server, mut client) = unguarded(&mock.command(), Wire::Pipes);
        let reply = message::text_result(7, &filler(MIB));
        client.send(Mock::perform(
            7,
            &[Step::EmitInBackground(mock.output(&reply))],
        ));
        let mut received = client.receive_bytes(1);
        let agent = Agent::guarding(scope, POLICY, |_| {});

        client.send(message::denied_call(1));
        agent.metrics().assert_count("blocked_total", &[], 1);
        received.extend(client.receive_line());
        assert_same_bytes(received, &reply);
        assert_refused(&client.receive(), 1, "tools.deny");
        assert_eq!(server.stderr(), "");
    }
}

#[test]
fn a_request_that_is_half_sent_survives_the_splice_and_its_undoing() {
    require!(Kernel);
    let mock = Mock::new();
    let (scope, _process, mut client) = unguarded(&mock.command(), Wire::Pipes);
    let call = message::echo(1, "in two halves");
    let (first, second) = call.split_at(30);
    client.send(first);
    eventually(|| {
        mock.received()
            .ends_with(first.as_bytes())
            .then_some(())
            .ok_or("unread".into())
    });
    let mut agent = Agent::guarding(scope, &naming_the_mock(), |_| {});
    assert_eq!(text_of(&client.ask(second)), "in two halves");
    assert_enforced(&mut client);

    client.send(first);
    agent.stop();
    assert_eq!(text_of(&client.ask(second)), "in two halves");
}

#[test]
fn a_busy_session_loses_nothing_through_changes_of_mode_and_a_stop() {
    require!(Kernel);
    for (read_style, write_style, wire) in [
        (ReadStyle::Read, WriteStyle::Write, Wire::Pipes),
        (
            ReadStyle::EpollThread,
            WriteStyle::NonBlocking,
            Wire::Sockets,
        ),
    ] {
        let mut mock = Mock::new();
        (mock.options.read_style, mock.options.write_style) = (read_style, write_style);
        let (scope, server, mut client) = unguarded(&mock.command(), wire);
        let (streams, done) = (server.streams(), AtomicBool::new(false));
        let (agent, sent) = thread::scope(|threads| {
            let traffic = threads.spawn(|| keep_busy(&mut client, &done));
            let changes = threads.spawn(|| {
                let mut agent = Agent::guarding(scope, POLICY, |_| {});
                for _ in 0..5 {
                    agent.reload_and_wait(&observing(POLICY));
                    agent.reload_and_wait(POLICY);
                }
                assert_eq!(agent.session()["coverage"], "enforced");
                agent.stop();
                agent
            });
            let agent = changes.join();
            done.store(true, Ordering::SeqCst);
            (agent.unwrap(), traffic.join().unwrap())
        });
        assert_eq!(server.streams(), streams, "{}", agent.process.stderr());
        assert_eq!(mock.acted().len(), sent);
    }
}

/// Sends bursts of calls of mixed sizes, checks each reply, and says how many there were.
fn keep_busy(client: &mut Client, done: &AtomicBool) -> usize {
    let mut sent = 0;
    while !done.load(Ordering::SeqCst) {
        let texts = [10, 100_000, 3000].map(|size| filler(size + sent % 7));
        for (id, text) in (sent..).zip(&texts) {
            client.send(message::echo(id, text));
        }
        for (id, text) in (sent..).zip(&texts) {
            let reply = client.receive();
            assert_eq!(reply["id"], id);
            assert_same_bytes(text_of(&reply), text);
        }
        sent += texts.len();
    }
    sent
}

#[test]
fn children_that_share_the_streams_are_released_too() {
    require!(Kernel);
    let (mut agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    // The shell reads the first line itself, and has a server's word, so it is the one that is spliced.
    let launcher = shell(r#": jsonrpc; read -r first; "$@"; echo "{}""#).launching(&mock.command());
    let (_process, mut client) = agent.spawn(&launcher, Wire::Pipes);
    client.send(message::initialize("2025-06-18"));
    assert_enforced(&mut client);
    agent.stop();
    assert!(agent.worker().is_none());
    assert_direct(&mut client);
    client.close_input();
    assert_same_bytes(client.receive_to_eof(), "{}\n");
}

#[test]
fn a_splice_that_cannot_be_undone_stays_with_the_worker() {
    require!(Kernel);
    let (mut agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.send(Mock::perform(1, &[Step::WaitFor(mock.files.path("go"))]));
    eventually(|| {
        (mock.acted().len() == 1)
            .then_some(())
            .ok_or("not started".into())
    });
    client.send(message::echo(2, "unread"));
    agent.metrics().assert_count("messages_total", &[], 2);

    agent.stop();
    assert!(agent.process.stderr().contains("the worker stays"));
    mock.files.write("go", "");
    assert_eq!(text_of(&client.receive()), "unread");
    client.close_input();
    assert!(server.wait().success());
    eventually(|| {
        agent
            .worker()
            .is_none()
            .then_some(())
            .ok_or("the worker is still there".into())
    });
}
