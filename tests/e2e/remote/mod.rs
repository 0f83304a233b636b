//! Remote servers over HTTPS, in a private network with a private /etc.

mod hello;
mod inspection;
mod inventory;
mod kernel;
mod restart;
mod sdks;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::internet::{Internet, ORIGIN_ROOT};
use crate::harness::needs::{checkout, installed};
use crate::harness::{Agent, Client, Process, Scratch, State, Wire, message};

const TRACKER: &str = "tracker.example.test";
const PROXY_LOGIN: &str = "Basic dXNlcjpwYXNz";

/// It names one host, and has a line open for further entries.
const POLICY: &str = r#"version: 1
servers:
  tracker:
    match: {url: "https://tracker.example.test/*"}
    tools: {deny: [write_file]}
    pii: {ssn: {response: redact}}
"#;

/// A client in the agent's scope that makes one request at a time: `tests/fixtures/remote/caller.py`.
struct Caller {
    process: Process,
    pipes: Client,
    home: Scratch,
}

impl Caller {
    fn start(internet: &Internet, agent: &Agent) -> Self {
        let (mut python, home) = (Command::new(installed("python/bin/python")), Scratch::new());
        python.arg(checkout("tests/fixtures/remote/caller.py"));
        let command = internet.logged_in(agent, &home, &python);
        let (process, mut pipes) = Client::spawn(command, Wire::Pipes);
        assert_eq!(pipes.receive_line(), b"ready\n");
        Self {
            process,
            pipes,
            home,
        }
    }

    /// Without a body of its own, the request calls `echo`.
    fn ask(&mut self, mut request: Value) -> Seen {
        if request.get("body").is_none() {
            request["body"] = message::echo(1, "hello").into();
        }
        Seen(self.pipes.ask(message::line(request)))
    }

    fn echo(&mut self, host: &str) -> Seen {
        self.ask(json!({"host": host}))
    }
}

/// What came of a request.
#[derive(Debug)]
struct Seen(Value);

impl Seen {
    /// The JSON-RPC message, whether it came alone or as an event.
    #[track_caller]
    fn reply(&self) -> Value {
        let body = self.0["body"].as_str();
        let body = body.unwrap_or_else(|| panic!("{self:?}"));
        let data = body.lines().find_map(|line| line.strip_prefix("data: "));
        data.unwrap_or(body).parse().unwrap()
    }

    #[track_caller]
    fn assert_direct(&self) {
        assert_eq!(self.0["issuer"], ORIGIN_ROOT, "{self:?}");
        assert_eq!(message::text_of(&self.reply()), "hello");
    }

    #[track_caller]
    fn assert_inspected(&self) {
        assert_eq!(message::text_of(&self.reply()), "hello");
        assert_ne!(self.0["issuer"], ORIGIN_ROOT, "{self:?}");
    }

    #[track_caller]
    fn assert_fails_with(&self, words: &str) {
        let error = self.0["error"].as_str().unwrap_or_default();
        assert!(error.contains(words), "{self:?}");
    }

    #[track_caller]
    fn assert_reset(&self) {
        // Which one Python gives depends on whether it was already waiting for the answer.
        let error = self.0["error"].as_str().unwrap_or_default();
        assert!(
            ["Reset", "BrokenPipe", "EOF"]
                .iter()
                .any(|word| error.contains(word)),
            "{self:?}"
        );
    }
}

/// The receipts of one kind of event, once there are `count`.
#[track_caller]
fn receipts(agent: &Agent, event: &str, count: usize) -> Vec<Value> {
    crate::harness::eventually(|| {
        let mut all = State::at(agent.state_dir()).audit(&[]);
        all.retain(|receipt| receipt["event"] == event && receipt.get("server").is_some());
        let complaint = format!("not {count} of {event}: {all:#?}");
        (all.len() == count).then_some(all).ok_or(complaint)
    })
}

#[track_caller]
fn assert_has(object: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key} in {object}");
    }
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(text.as_str().unwrap().contains(words), "{text}");
}
