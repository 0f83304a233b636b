//! Programs that a stop, a tracer or a relay could upset behave as they do without the agent.

use std::process::{Command, ExitStatus};

use mock_server::Step;
use serde_json::{Value, json};

use crate::harness::message::{self, SSN, assert_refused, text_of};
use crate::harness::needs::installed;
use crate::harness::{Agent, Client, Launcher, Mock, POLICY, Process, Wire};
use crate::harness::{eventually, observing, run_to_end, shell};

/// The mock is caught at its first frame, caught at exec, and tapped.
fn policies() -> [(String, &'static str); 3] {
    let named = format!("{POLICY}servers: {{mock-server: {{}}}}\n");
    [
        (POLICY.into(), "enforced"),
        (named, "enforced"),
        (observing(POLICY), "observed"),
    ]
}

/// Sends the body in a write of its own, as editors do, so that a read may begin with it.
fn lsp_send(server: &mut Client, message: String) {
    server.send(format!("Content-Length: {}\r\n\r\n", message.len()));
    server.send(message);
}

fn lsp_ask(server: &mut Client, id: u32, method: &str, params: Value) -> Value {
    lsp_send(server, message::request(id, method, params));
    loop {
        let header = String::from_utf8(server.receive_line()).unwrap();
        let length = header.trim().strip_prefix("Content-Length: ").unwrap();
        assert_eq!(server.receive_line(), b"\r\n");
        let body = server.receive_bytes(length.parse().unwrap());
        let answer: Value = serde_json::from_slice(&body).unwrap();
        if answer["id"] == id {
            return answer;
        }
    }
}

/// Opens a recording of a denied call and asks about it. `meanwhile` runs before the shutdown.
fn edit((mut process, mut server): (Process, Client), meanwhile: impl Fn()) -> (Value, ExitStatus) {
    let hello = json!({"processId": null, "rootUri": null, "capabilities": {}});
    let mut answers = vec![lsp_ask(&mut server, 0, "initialize", hello)];
    lsp_send(&mut server, message::notification("initialized", json!({})));
    let text = message::call(1, "write_file", json!({SSN: true}));
    let document = json!({"textDocument": {
        "uri": "file:///etc/call.json", "languageId": "json", "version": 1, "text": text,
    }});
    lsp_send(
        &mut server,
        message::notification("textDocument/didOpen", document.clone()),
    );
    for id in 1..=10 {
        answers.push(lsp_ask(
            &mut server,
            id,
            "textDocument/documentSymbol",
            document.clone(),
        ));
    }
    meanwhile();
    answers.push(lsp_ask(&mut server, 11, "shutdown", Value::Null));
    lsp_send(&mut server, message::notification("exit", Value::Null));
    (answers.into(), process.wait())
}

#[test]
fn a_language_server_answers_the_same_and_is_not_listed() {
    require!(Kernel, NodeSdk);
    let server = || {
        let mut server = Command::new(installed(
            "node/node_modules/.bin/vscode-json-languageserver",
        ));
        server.arg("--stdio");
        server
    };
    let expected = edit(Client::spawn(server(), Wire::Pipes), || {});
    assert!(expected.0.to_string().contains(SSN), "{expected:?}");
    for policy in [POLICY.into(), observing(POLICY)] {
        let agent = Agent::guarding_cgroup(&policy);
        for wire in [Wire::Pipes, Wire::Sockets] {
            let seen = edit(agent.spawn(&server(), wire), || drop(agent.sessions(0)));
            assert_eq!(seen, expected);
        }
        agent.metrics().assert_count("messages_total", &[], 0);
    }
}

/// The mock's command, from a copy that any user can run.
fn open_to_all(mock: &Mock) -> Command {
    let original = mock.command();
    let mut copy = shell(r#"cp "$1" "$2" && chmod -R a+rwX "$2""#);
    copy.arg(original.get_program()).arg(mock.files.root());
    assert_eq!(run_to_end(copy, "").code, Some(0));
    let mut command = Command::new(mock.files.path(Mock::NAME));
    command.args(original.get_args());
    command
}

fn check_change_of_user(words: &[&str]) {
    let mock = Mock::new();
    let mut launcher = Command::new(words[0]);
    launcher.args(&words[1..]);
    let launcher = launcher.launching(&open_to_all(&mock));
    for (policy, coverage) in policies() {
        let agent = Agent::guarding_cgroup(&policy);
        // Whether the launcher sees the stop is a race, so it gets several chances.
        for _ in 0..5 {
            let (mut process, mut client) = agent.spawn(&launcher, Wire::Pipes);
            let reply = client.ask(message::denied_call(1));
            if coverage == "enforced" {
                assert_refused(&reply, 1, "tools.deny");
            }
            let session = agent.session();
            assert_eq!(
                [&session["user"], &session["coverage"]],
                ["nobody", coverage]
            );
            eventually(|| {
                let state = process.procfs().stat().unwrap().state;
                (state == 'S')
                    .then_some(())
                    .ok_or(format!("it is in state {state}"))
            });
            client.send(Mock::perform(2, &[Step::Exit(7)]));
            assert_eq!(process.wait().code(), Some(7));
            agent.sessions(0);
        }
    }
}

#[test]
fn su_is_not_left_stopped() {
    require!(Kernel);
    for script in [r#"exec "$0" "$@""#, r#""$0" "$@"; exit $?"#] {
        check_change_of_user(&["su", "--shell=/bin/sh", "--command", script, "nobody"]);
    }
}

#[test]
fn runuser_is_not_left_stopped() {
    require!(Kernel);
    check_change_of_user(&["runuser", "--user=nobody", "--"]);
}

#[test]
fn a_server_under_strace_works_and_is_observed() {
    require!(Kernel, Strace);
    for (policy, _) in policies() {
        let (agent, mock) = (Agent::guarding_cgroup(&policy), Mock::new());
        let mut strace = Command::new("strace");
        strace.arg("--output").arg(mock.files.path("trace"));
        let (mut process, mut client) =
            agent.spawn(&strace.launching(&mock.command()), Wire::Sockets);
        assert_eq!(text_of(&client.ask(message::denied_call(1))), "done");

        agent.metrics().assert_count("messages_total", &[], 2);
        let session = agent.session();
        assert_eq!(
            [&session["server"], &session["coverage"]],
            [Mock::NAME, "observed"]
        );
        let cause = if policy.contains("observe") {
            "mode"
        } else {
            "tracer"
        };
        assert!(
            session["reason"].as_str().unwrap().contains(cause),
            "{session}"
        );
        client.send(Mock::perform(2, &[Step::Exit(7)]));
        assert_eq!(process.wait().code(), Some(7));
        let trace = mock.files.read_text("trace");
        assert!(
            trace.contains("read(0, ") && !trace.contains("SIGSTOP"),
            "{trace}"
        );
    }
}
