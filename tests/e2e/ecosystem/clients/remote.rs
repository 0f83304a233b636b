//! The same clients with a remote server, after `trust install`.

use serde_json::{Value, json};

use super::{App, codex_answer, codex_handshake, codex_request};
use crate::harness::internet::Internet;
use crate::harness::{Agent, Client, Process, Scratch, Wire, eventually, message, run_to_end};

const URL: &str = "https://tracker.example.test/mcp";
const POLICY: &str = r#"version: 1
servers:
  tracker: {match: {url: "https://tracker.example.test/*"}, tools: {deny: [write_file]}}
"#;

/// A client that has the server in its configuration, and an agent that inspects it.
struct Setting {
    app: App,
    agent: Agent,
    internet: Internet,
}

impl Setting {
    fn new(name: &'static str, add: &str) -> Self {
        let home = Scratch::new();
        let app = App { name, home };
        let add = Vec::from_iter(add.split(' ').chain([URL]));
        let added = run_to_end(app.command(&add), "");
        assert_eq!(added.code, Some(0), "{added:?}");
        app.trust_folder();
        let internet = Internet::start();
        let agent = internet.trusted_agent(POLICY);
        Self {
            app,
            agent,
            internet,
        }
    }

    fn start(&self, arguments: &str) -> (Process, Client) {
        let program = self.app.program(&Vec::from_iter(arguments.split(' ')));
        let command = (self.internet).logged_in(&self.agent, &self.app.home, &program);
        Client::spawn(command, Wire::Pipes)
    }

    #[track_caller]
    fn assert_enforced(&self) {
        let session = self.agent.session();
        assert_eq!(session["coverage"], "enforced", "{session}");
        assert_eq!(session["client"], self.app.name, "{session}");
    }
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn claude_code() {
    require!(Kernel, Offline, NodeSdk, AiClients);
    let setting = Setting::new("claude", "mcp add -s user -t http tracker");
    let (_process, mut claude) =
        setting.start("-p --verbose --input-format stream-json --output-format stream-json");
    let request = json!({"subtype": "mcp_status"});
    let ask = json!({"type": "control_request", "request_id": "1", "request": request});
    let tools = eventually(|| {
        claude.send(message::line(ask.clone()));
        let mut lines = std::iter::repeat_with(|| claude.receive());
        let answer = lines
            .find(|line| line["type"] == "control_response")
            .unwrap();
        let tools = answer["response"]["response"]["mcpServers"][0]["tools"].to_string();
        tools
            .contains("echo")
            .then_some(tools)
            .ok_or(answer.to_string())
    });
    assert!(!tools.contains("write_file"), "{tools}");
    setting.assert_enforced();
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn gemini_cli() {
    require!(Kernel, Offline, NodeSdk, AiClients);
    let setting = Setting::new("gemini", "mcp add -s user -t http tracker");
    // It tells the model which tools there are. The model's host is the same origin, and says 404.
    let variables = "GEMINI_API_KEY=none\nGOOGLE_GEMINI_BASE_URL=https://model.example.test\n";
    setting.app.home.write(".gemini/.env", variables);
    let mut settings: Value = setting
        .app
        .home
        .read_text(".gemini/settings.json")
        .parse()
        .unwrap();
    settings["security"]["auth"]["selectedType"] = "gemini-api-key".into();
    settings["mcpServers"]["tracker"]["trust"] = true.into();
    setting
        .app
        .home
        .write(".gemini/settings.json", settings.to_string());
    let (_process, mut gemini) = setting.start("-m gemini-2.5-flash -p hello");
    gemini.close_input();
    let told = eventually(|| {
        let mut bodies = (setting.internet.requests().into_iter())
            .filter(|request| request["host"] == "model.example.test")
            .map(|request| request["body"].to_string());
        bodies
            .find(|body| body.contains("tracker_echo"))
            .ok_or("the model has not heard of it".into())
    });
    assert!(!told.contains("tracker_write_file"));
    setting.assert_enforced();
}

#[test]
#[ignore = "run by `cargo xtask test-clients`"]
fn codex() {
    require!(Kernel, Offline, NodeSdk, AiClients);
    let setting = Setting::new("codex", "mcp add tracker --url");
    let (_process, mut codex) = setting.start("app-server");
    codex_handshake(&mut codex);
    codex.send(codex_request(1, "mcpServerStatus/list", json!({})));
    let answer = codex_answer(&mut codex, 1);
    let tools = answer["result"]["data"][0]["tools"].as_object().unwrap();
    assert_eq!(Vec::from_iter(tools.keys()), ["echo"], "{answer}");
    setting.assert_enforced();
}
