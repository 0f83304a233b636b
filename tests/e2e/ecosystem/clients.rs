//! Claude Code, Gemini CLI and Codex, with no account and no network.

mod remote;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::needs::{checkout, installed};
use crate::harness::{Agent, Client, Launcher, POLICY, Process, Scratch, Wire};
use crate::harness::{at_home, message, observing, offline, run_to_end};

const PACKAGE: &str = "@modelcontextprotocol/server-filesystem";

/// An installed client and its user's home.
struct App {
    /// What `status` should call it.
    name: &'static str,
    home: Scratch,
}

impl App {
    /// With the filesystem server added by the subcommand `add`.
    fn configured(name: &'static str, add: &[&str]) -> Self {
        let home = Scratch::new();
        let app = Self { name, home };
        let mut server = Command::new("node");
        let gate = checkout("tests/fixtures/gate.mjs");
        server.arg(format!("--import={}", gate.display()));
        server.arg(installed("node/node_modules/.bin/mcp-server-filesystem"));
        server.arg(app.home.root());
        let added = run_to_end(app.command(add).launching(&server), "");
        assert_eq!(added.code, Some(0), "{added:?}");
        app
    }

    fn command(&self, arguments: &[&str]) -> Command {
        offline(&at_home(&self.home, &self.program(arguments)))
    }

    fn program(&self, arguments: &[&str]) -> Command {
        let program = match self.name {
            // The package's own command is put in place by an install script.
            "claude" => "@anthropic-ai/claude-code-linux-x64/claude".into(),
            name => format!(".bin/{name}"),
        };
        let mut command = Command::new(installed("clients/node_modules").join(program));
        command.args(arguments);
        command
    }

    fn folder(&self) -> &str {
        self.home.root().to_str().unwrap()
    }

    /// Claude Code and Gemini CLI connect to no server from any other.
    fn trust_folder(&self) {
        if self.name == "claude" {
            let mut settings: Value = self.home.read_text(".claude.json").parse().unwrap();
            settings["projects"][self.folder()]["hasTrustDialogAccepted"] = true.into();
            self.home.write(".claude.json", settings.to_string());
        } else {
            let trusted = json!({self.folder(): "TRUST_FOLDER"});
            (self.home).write(".gemini/trustedFolders.json", trusted.to_string());
        }
    }

    /// Runs the client once with its server unnamed and once with it named. `start` has it connect,
    /// and `finish` checks that it did.
    fn check(&self, arguments: &[&str], start: fn(&mut Client), finish: fn(Process, Client)) {
        let named = format!("{POLICY}servers: {{files: {{match: {{package: '{PACKAGE}'}}}}}}\n");
        for (policy, server) in [(POLICY, PACKAGE), (&named, "files")] {
            let agent = Agent::guarding_cgroup(policy);
            let (process, mut output) = agent.spawn(&self.command(arguments), Wire::Pipes);
            start(&mut output);
            let session = agent.session();
            let expected = json!({
                "server": server, "coverage": "enforced", "client": self.name, "package": PACKAGE,
            });
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(&session[key], value, "{key} in {session}");
            }

            let gate = self.home.write("open", "");
            finish(process, output);
            let answers = [("server", server), ("direction", "to_client")];
            assert!(agent.metrics().count("messages_total", &answers) > 0);
            agent.metrics().assert_count("blocked_total", &[], 0);
            agent.sessions(0);
            fs::remove_file(gate).unwrap();
        }
    }
}

fn assert_reports_connected(mut process: Process, mut output: Client) {
    let report = String::from_utf8(output.receive_to_eof()).unwrap() + &process.stderr();
    assert!(report.contains(" Connected"), "{report}");
    assert!(process.wait().success());
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn claude_code() {
    require!(Kernel, Offline, NodeSdk, AiClients);
    let app = App::configured("claude", &["mcp", "add", "-s", "user", "fs", "--"]);
    app.trust_folder();
    app.check(
        &["mcp", "list"],
        Client::close_input,
        assert_reports_connected,
    );
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn gemini_cli() {
    require!(Kernel, Offline, NodeSdk, AiClients);
    let app = App::configured("gemini", &["mcp", "add", "-s", "user", "fs"]);
    app.trust_folder();
    app.check(
        &["mcp", "list"],
        Client::close_input,
        assert_reports_connected,
    );
}

/// Codex's own protocol has no `jsonrpc` member.
fn codex_request(id: u32, method: &str, params: Value) -> String {
    message::line(json!({"id": id, "method": method, "params": params}))
}

fn codex_answer(codex: &mut Client, id: u32) -> Value {
    let mut messages = std::iter::repeat_with(|| codex.receive());
    messages.find(|message| message["id"] == id).unwrap()
}

fn codex_handshake(codex: &mut Client) -> Value {
    let client = json!({"clientInfo": {"name": "e2e", "version": "1.0.0"}});
    codex.send(codex_request(0, "initialize", client));
    let answer = codex_answer(codex, 0);
    codex.send(message::line(json!({"method": "initialized"})));
    answer
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn codex() {
    require!(Kernel, Offline, NodeSdk, AiClients);
    let start = |codex: &mut Client| {
        codex_handshake(codex);
        codex.send(codex_request(1, "mcpServerStatus/list", json!({})));
    };
    let finish = |mut process: Process, mut codex: Client| {
        let answer = codex_answer(&mut codex, 1);
        let tools = answer["result"]["data"][0]["tools"].as_object().unwrap();
        assert!(tools.contains_key("read_text_file"), "{answer}");
        assert!(!tools.contains_key("write_file"), "{answer}");
        codex.close_input();
        assert!(process.wait().success());
    };
    App::configured("codex", &["mcp", "add", "fs", "--"]).check(&["app-server"], start, finish);
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn codex_s_own_protocol_is_left_alone() {
    require!(Kernel, Offline, AiClients);
    let (name, home) = ("codex", Scratch::new());
    let server = App { name, home };
    let server = || server.command(&["app-server"]);
    let converse = |codex: &mut Client| {
        let mut answers = vec![codex_handshake(codex)];
        // The last is unknown, so its answer repeats it: a guard would redact that.
        let methods = ["mcpServerStatus/list", "thread/loaded/list", message::SSN];
        for (id, method) in (1..).zip(methods) {
            codex.send(codex_request(id, method, json!({})));
            answers.push(codex_answer(codex, id));
        }
        answers
    };
    let (mut process, mut codex) = Client::spawn(server(), Wire::Pipes);
    let expected = converse(&mut codex);
    assert!(
        expected[3].to_string().contains(message::SSN),
        "{expected:?}"
    );
    codex.close_input();
    let status = process.wait();

    for policy in [POLICY.into(), observing(POLICY)] {
        let agent = Agent::guarding_cgroup(&policy);
        let (mut process, mut codex) = agent.spawn(&server(), Wire::Sockets);
        assert_eq!(converse(&mut codex), expected);
        agent.sessions(0);
        codex.close_input();
        assert_eq!(process.wait(), status);
        agent.metrics().assert_count("messages_total", &[], 0);
    }
}
