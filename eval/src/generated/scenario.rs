//! A short conversation with one server, whose last message is the one that is judged.

use std::sync::Arc;

use anyhow::Result;
use guard_engine::{Policy, Side};
use serde_json::{Value, json};

use super::servers::{LOOKUP_TOOL, Server};
use crate::message;
use crate::player::{Outcome, Player};
use crate::report::excerpt;

/// Something that happens before the message that is judged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Send(Side, String),
    WaitMs(u32),
    /// The user starts another client, and with it another copy of the server.
    Restart,
}

impl Step {
    pub fn client(message: &Value) -> Self {
        Self::Send(Side::Client, message.to_string())
    }

    pub fn server(message: &Value) -> Self {
        Self::Send(Side::Server, message.to_string())
    }
}

/// One message to judge, with the steps that lead up to it.
pub struct Scenario {
    pub server: &'static Server,
    pub lead_up: Vec<Step>,
    pub from: Side,
    pub line: String,
}

impl Scenario {
    pub fn new(server: &'static Server, from: Side, line: impl ToString) -> Self {
        Self {
            server,
            lead_up: Vec::new(),
            from,
            line: line.to_string(),
        }
    }

    pub fn call(server: &'static Server, tool: &str, arguments: Value) -> Self {
        Self::new(server, Side::Client, message::call(1, tool, arguments))
    }

    /// A call that gives the server some free text.
    pub fn text(server: &'static Server, text: &str) -> Self {
        let (tool, argument) = server.text_tool;
        Self::call(server, tool, json!({argument: text}))
    }

    /// The result of a request.
    pub fn answer(server: &'static Server, method: &str, params: Value, result: Value) -> Self {
        let request = Step::client(&message::request(1, method, params));
        Self::new(server, Side::Server, message::reply(1, result)).after(vec![request])
    }

    /// What the server sends after a harmless call.
    pub fn after_call(server: &'static Server, sent: Value) -> Self {
        let call = Step::client(&message::call(1, LOOKUP_TOOL, json!({"id": "latest"})));
        Self::new(server, Side::Server, sent).after(vec![call])
    }

    pub fn after(self, lead_up: Vec<Step>) -> Self {
        Self { lead_up, ..self }
    }

    /// Equal for scenes that are the same on the wire.
    pub fn identity(&self) -> (&'static str, Vec<Step>, Side, String) {
        (
            self.server.name,
            self.lead_up.clone(),
            self.from,
            self.line.clone(),
        )
    }

    /// Without `listed`, the guard has joined mid-session and knows no schemas.
    pub fn play(&self, policy: &Arc<Policy>, listed: bool) -> Result<Outcome> {
        let server = self.server.name;
        let mut player = Player::new(policy);
        if listed {
            player.list_tools(server, &self.server.definitions())?;
            // So that the listing counts against no limit.
            player.wait_ms(2 * 3_600_000);
        }
        for step in &self.lead_up {
            match step {
                Step::Send(from, line) => drop(player.send_line(server, *from, line)?),
                Step::WaitMs(ms) => player.wait_ms(*ms),
                Step::Restart => player.restart_client(),
            }
        }
        player.send_line(server, self.from, &self.line)
    }

    pub fn describe(&self, outcome: &Outcome) -> String {
        let line = self
            .line
            .replace(r#""id":1,"#, "")
            .replace(r#""jsonrpc":"2.0","#, "");
        format!("{} ({outcome}) {}", self.server.name, excerpt(&line))
    }
}
