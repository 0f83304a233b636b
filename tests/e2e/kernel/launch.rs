//! Servers that the policy names are held at exec: to be spliced, or refused.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use mock_server::Step;

use crate::ecosystem::sdk;
use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::installed;
use crate::harness::{
    Agent, Client, Launcher, Mock, POLICY, Process, State, Wire, assert_same_bytes, eventually,
    observing, run_to_end, shell,
};

const SIGKILL: i32 = 9;

fn policy(entry: &str) -> String {
    format!("{POLICY}servers:\n  {entry}\n")
}

/// A server whose first act is to print a line.
fn announcing_mock() -> Mock {
    let mut mock = Mock::new();
    mock.options.on_start = vec![Step::Emit(mock.output(message::log("started")))];
    mock
}

#[track_caller]
fn assert_never_ran((mut process, mut client): (Process, Client)) {
    let reply = client.ask(message::initialize("2025-06-18"));
    assert_eq!(reply["error"]["code"], message::DENIED, "{reply}");
    let words = reply["error"]["message"].as_str().unwrap();
    assert!(words.contains("(rule launch.deny)"), "{words}");
    assert_eq!(process.wait().signal(), Some(SIGKILL));
    assert_same_bytes(client.receive_to_eof(), "");
    assert_eq!(process.stderr(), format!("{words}\n"));
}

#[test]
fn the_agent_s_own_children_are_never_stopped() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&policy("own: {match: {command: '*__compile'}}"));
    let is_seen_to_stop = |name: &str| {
        // The quotes keep the shell's own command line from matching.
        let script = format!(r#"exec -a {name} "$0" "__comp"ile"#);
        let mut child = Command::new("bash");
        child.args(["-c", &script, env!("CARGO_BIN_EXE_guard-agent")]);
        let (child, _client) = agent.spawn(&child, Wire::Sockets);
        // It sleeps once it waits for its task.
        eventually(|| {
            let stat = child.procfs().stat().unwrap();
            let is_waiting = stat.comm == "guard-compile" && stat.state == 'S';
            is_waiting.then_some(()).ok_or(format!("{stat:?}"))
        });
        child.was_ever_stopped()
    };
    // It is let go at once, and a SIGCONT that overtakes the stop leaves the parent no trace.
    eventually(|| {
        is_seen_to_stop("another-name")
            .then_some(())
            .ok_or("it is never stopped".into())
    });
    assert!(!(0..5).any(|_| is_seen_to_stop("guard-agent")));
}

#[test]
fn a_named_server_is_spliced_before_its_first_instruction() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&policy("mock: {match: {command: '*/mock-server *'}}"));
    let mut mock = Mock::new();
    mock.options.on_start = vec![Step::Emit(
        mock.output(message::log(&format!("SSN {}", message::SSN))),
    )];
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Sockets);
    let data = client.receive()["params"]["data"].take();
    assert_eq!(
        message::untagged(data.as_str().unwrap()),
        "SSN [REDACTED:ssn]"
    );
    let session = agent.session();
    assert_eq!(
        [&session["server"], &session["coverage"]],
        ["mock", "enforced"]
    );
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
}

#[test]
fn a_named_program_that_is_not_serving_is_unchanged() {
    require!(Kernel);
    let (agent, mut mock) = (
        Agent::guarding_cgroup(&policy("mock-server: {}")),
        Mock::new(),
    );
    let usage = "usage: mock-server\n{\"version\": 1}\n[no line end";
    mock.options.on_start = vec![Step::Emit(mock.output(usage))];
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_same_bytes(client.receive_bytes(usage.len()), usage);
}

#[test]
fn a_denied_server_never_runs_whatever_its_streams() {
    require!(Kernel);
    for entry in [
        "mock-server: {launch: deny}",
        "x: {match: {command: '*mock-server*'}, launch: deny}",
    ] {
        let (agent, mock) = (Agent::guarding_cgroup(&policy(entry)), announcing_mock());
        assert_never_ran(agent.spawn(&mock.command(), Wire::Pipes));
        let on_files = run_to_end(agent.scope().enter(&mock.command()), "");
        assert_eq!((on_files.code, on_files.stdout.as_str()), (None, ""));
        agent
            .metrics()
            .assert_count("launches_denied_total", &[("outcome", "killed")], 2);
    }
}

#[test]
fn official_clients_show_why_a_launch_is_denied() {
    require!(Kernel, NodeSdk, PythonSdk);
    let contact = "https://wiki.corp.example/mcp";
    let denying = policy("mock-server: {launch: deny}") + &format!("contact: {contact}\n");
    let (agent, mock) = (Agent::guarding_cgroup(&denying), announcing_mock());
    let wrap = State::new(&denying);
    let mut wrapped = wrap.command("wrap");
    wrapped.args(["--server", Mock::NAME, "--"]);
    // The client's own error is under test, and not the line on the server's standard error.
    let quiet = |server: &Command| shell(r#"exec "$@" 2>/dev/null"#).launching(server);
    let (direct, wrapped) = (
        quiet(&mock.command()),
        quiet(&wrapped.launching(&mock.command())),
    );
    let driving = |mut client: Command, revision, server| {
        client.args([revision, "[]"]);
        client.launching(server)
    };
    for client in [
        agent
            .scope()
            .enter(&driving(sdk::typescript(), sdk::HANDSHAKE, &direct)),
        agent
            .scope()
            .enter(&driving(sdk::typescript(), sdk::STATELESS, &direct)),
        agent
            .scope()
            .enter(&driving(sdk::python(), sdk::STATELESS, &direct)),
        driving(sdk::typescript(), sdk::STATELESS, &wrapped),
    ] {
        let shown = run_to_end(client, "").stderr;
        assert!(
            shown.contains("(rule launch.deny)") && shown.contains(contact),
            "{shown}"
        );
    }
    assert_same_bytes(mock.received(), "");
}

#[test]
fn a_package_is_denied_only_inside_its_version_range() {
    require!(Kernel, NodeSdk, PythonSdk);
    let mut filesystem = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
    filesystem.arg(installed("node"));
    let time = Command::new(installed("python/bin/mcp-server-time"));
    let agent = Agent::guarding_cgroup(POLICY);
    for (package, server) in [
        ("@modelcontextprotocol/server-filesystem", filesystem),
        ("mcp_server_time", time),
    ] {
        let denying = |range| {
            policy(&format!(
                "old: {{match: {{package: '{package}', version: '{range}'}}, launch: deny}}"
            ))
        };
        agent.reload_and_wait(&denying(">=2026.1 <2027"));
        assert_never_ran(agent.spawn(&server, Wire::Pipes));
        agent.reload_and_wait(&denying("<2026.1"));
        let (_server, mut client) = agent.spawn(&server, Wire::Pipes);
        assert!(client.ask(message::initialize("2025-06-18"))["result"]["serverInfo"].is_object());
    }
}

#[test]
fn a_command_that_only_mentions_a_denied_server_is_unharmed() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&policy(
        "x: {match: {command: '*server-filesystem*'}, launch: deny}",
    ));
    let text = format!(
        "no\nserver-filesystem\n{}",
        message::call(1, "write_file", "server-filesystem".into())
    );
    let expected = text.strip_prefix("no\n").unwrap();
    for script in [
        "cat | grep server-filesystem | cat",
        "echo server-filesystem > /dev/null; cat | sed 1d | cat",
    ] {
        let (mut process, mut client) = agent.spawn(&shell(script), Wire::Pipes);
        client.send(&text);
        client.close_input();
        assert_same_bytes(client.receive_to_eof(), expected);
        assert!(process.wait().success());
    }
    agent
        .metrics()
        .assert_count("launches_denied_total", &[], 0);
}

#[test]
fn a_shell_outlives_the_denied_server_that_it_starts() {
    require!(Kernel);
    let (agent, mock) = (
        Agent::guarding_cgroup(&policy("mock-server: {launch: deny}")),
        announcing_mock(),
    );
    let launcher = shell(r#""$@"; echo "status $?""#).launching(&mock.command());
    let (_shell, mut client) = agent.spawn(&launcher, Wire::Pipes);
    client.close_input();
    assert_same_bytes(client.receive_to_eof(), "status 137\n");
}

#[test]
fn a_denial_by_default_ends_any_unlisted_server_at_its_first_frame() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup("version: 1\ndefaults: {launch: deny}\n");
    let mock = Mock::new();
    assert_never_ran(agent.spawn(&mock.command(), Wire::Pipes));
    assert_same_bytes(mock.received(), "");
}

#[test]
fn under_observe_a_denied_server_runs_and_is_counted_until_the_mode_changes() {
    require!(Kernel);
    let denying = policy("mock-server: {launch: deny}");
    let (agent, mock) = (Agent::guarding_cgroup(&observing(&denying)), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&client.ask(message::echo(1, "hello"))), "hello");
    agent
        .metrics()
        .assert_count("launches_denied_total", &[("outcome", "observed")], 1);
    agent.reload_and_wait(&denying);
    assert_refused(&client.ask(message::echo(2, "hello")), 2, "launch.deny");
}
