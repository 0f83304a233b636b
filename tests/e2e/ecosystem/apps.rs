//! Official example servers of the Apps extension, used as a host and their views use them.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{call, notification, request};
use crate::harness::needs::installed;
use crate::harness::{Agent, Client, State, Wire, words};

const VIEW_TYPE: &str = "text/html;profile=mcp-app";

/// A server, the tool that opens its view, and one that the view calls.
struct App {
    name: &'static str,
    tool: &'static str,
    view_calls: &'static str,
}

const REACT: App = App {
    name: "basic-react",
    tool: "get-time",
    view_calls: "get-time",
};

const DEBUG: App = App {
    name: "debug",
    tool: "debug-tool",
    view_calls: "debug-refresh",
};

fn ask(client: &mut Client, request: String) -> Value {
    client.send(request);
    let mut messages = std::iter::repeat_with(|| client.receive());
    let mut reply = messages.find(|message| message["id"] == 1).unwrap();
    assert!(
        reply["result"].is_object() && reply["result"]["isError"] != true,
        "{reply}"
    );
    reply["result"].take()
}

/// Shakes hands as a host that shows views, and gives the tools.
fn connect(client: &mut Client) -> Vec<Value> {
    let extensions = json!({"io.modelcontextprotocol/ui": {"mimeTypes": [VIEW_TYPE]}});
    let hello = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {"extensions": extensions},
        "clientInfo": {"name": "host", "version": "1"},
    });
    ask(client, request(1, "initialize", hello));
    client.send(notification("notifications/initialized", json!({})));
    let list = ask(client, request(1, "tools/list", json!({})));
    list["tools"].as_array().unwrap().clone()
}

impl App {
    fn folder(&self) -> std::path::PathBuf {
        let package = format!("@modelcontextprotocol/server-{}", self.name);
        installed(&format!("apps/node_modules/{package}/dist"))
    }

    fn command(&self) -> Command {
        let mut node = Command::new("node");
        node.arg(self.folder().join("index.js")).arg("--stdio");
        node
    }

    fn assert_works(&self, client: &mut Client, tools: &[Value], prefix: &str) {
        let name = format!("{prefix}{}", self.tool);
        let tool = tools.iter().find(|tool| tool["name"] == name);
        let tool = tool.unwrap_or_else(|| panic!("no {name} in {tools:?}"));
        let uri = &tool["_meta"]["ui"]["resourceUri"];
        let read = ask(client, request(1, "resources/read", json!({"uri": uri})));
        let page = std::fs::read_to_string(self.folder().join("mcp-app.html")).unwrap();
        assert_eq!(read["contents"][0]["mimeType"], VIEW_TYPE);
        assert!(read["contents"][0]["text"] == page, "{uri} has changed");
        for tool in [&name, self.view_calls] {
            let result = ask(client, call(1, tool, json!({})));
            assert!(result["content"][0]["text"].is_string(), "{result}");
        }
        let is_for_views = |tool: &&Value| tool["_meta"]["ui"]["visibility"] == json!(["app"]);
        for tool in tools.iter().filter(|tool| !is_for_views(tool)) {
            assert!(!tool.to_string().contains("debug-refresh"), "{tool}");
        }
    }
}

fn policy(compression: &str) -> String {
    format!("version: 1\ndefaults: {{compression: {compression}}}\n")
}

#[test]
fn under_run_with_and_without_compression() {
    require!(Kernel, AppServers);
    for (app, compression) in [(REACT, "off"), (DEBUG, "normal")] {
        let agent = Agent::guarding_cgroup(&policy(compression));
        let (_server, mut client) = agent.spawn(&app.command(), Wire::Pipes);
        let tools = connect(&mut client);
        app.assert_works(&mut client, &tools, "");
        assert_eq!(agent.session()["mode"], "enforce");
    }
}

#[test]
fn behind_one_gateway_with_and_without_compression() {
    require!(AppServers);
    let upstream = |app: App| json!({"command": words(&app.command()), "list_timeout_seconds": 60});
    let upstreams = json!({"clock": upstream(REACT), "lab": upstream(DEBUG)});
    for compression in ["off", "normal"] {
        let state = State::new(&format!(
            "{}gateway: {{upstreams: {upstreams}}}\n",
            policy(compression)
        ));
        let mut gateway = state.command("gateway");
        gateway
            .args(["--stdio", "--policy"])
            .arg(state.files.path("policy.yaml"));
        let (_gateway, mut client) = Client::spawn(gateway, Wire::Pipes);
        let tools = connect(&mut client);
        REACT.assert_works(&mut client, &tools, "clock_");
        DEBUG.assert_works(&mut client, &tools, "lab_");
    }
}
