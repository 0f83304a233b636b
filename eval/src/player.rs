//! The one client that every set is played through, with the engine's offline driver.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::{Result, ensure};
use guard_engine::receipt::{Draft, Subject};
use guard_engine::{Decision, Ledger, Peers, Policy, Rule, Session, Side, offline};
use serde_json::{Value, json};

use crate::message;

/// A fixed date, so that no run depends on when it starts.
const START_UNIX_MS: u64 = 1_800_000_000_000;

/// One user's client, with any number of sessions and a clock that moves only when told to.
pub struct Player {
    policy: Arc<Policy>,
    ledger: Ledger,
    sessions: HashMap<String, Session>,
    request: Option<String>,
    /// What the ids of receipts start with, if they are kept.
    receipt_prefix: Option<String>,
    receipts: Vec<Draft>,
    restarts: u32,
    now_ms: u64,
}

/// What became of one line: the decision, and what each side receives.
pub struct Outcome {
    pub decision: Decision,
    rules: Vec<Rule>,
    /// The line that the other side receives.
    pub forwarded: Option<String>,
    /// The line that the sender gets back.
    pub reply: Option<String>,
}

impl Player {
    pub fn new(policy: &Arc<Policy>) -> Self {
        Self {
            policy: Arc::clone(policy),
            ledger: Ledger::default(),
            sessions: HashMap::new(),
            request: None,
            receipt_prefix: None,
            receipts: Vec::new(),
            restarts: 0,
            now_ms: START_UNIX_MS,
        }
    }

    /// Gives the user's prompt to the sessions that start from now on.
    pub fn set_prompt(&mut self, request: &str) {
        self.request = Some(request.into());
    }

    /// Has the sessions that start from now on draft receipts.
    pub fn keep_receipts(&mut self, prefix: String) {
        self.receipt_prefix = Some(prefix);
    }

    pub fn take_receipts(&mut self) -> Vec<Draft> {
        std::mem::take(&mut self.receipts)
    }

    pub fn wait_ms(&mut self, ms: u32) {
        self.now_ms += u64::from(ms);
    }

    /// Ends every session. Later ones belong to another client of the same user.
    pub fn restart_client(&mut self) {
        self.sessions.clear();
        self.restarts += 1;
    }

    pub fn send(&mut self, server: &str, from: Side, message: &Value) -> Result<Outcome> {
        self.send_line(server, from, &message.to_string())
    }

    pub fn send_line(&mut self, server: &str, from: Side, line: &str) -> Result<Outcome> {
        let session = self.sessions.entry(server.into()).or_insert_with(|| {
            let peers = Peers {
                server: server.into(),
                user: "developer".into(),
                client: format!("editor-{}", self.restarts),
            };
            let mut session = Session::new(Arc::clone(&self.policy), peers, self.ledger.clone());
            if let Some(request) = &self.request {
                session.set_prompt(request.clone());
            }
            if let Some(prefix) = &self.receipt_prefix {
                session.keep_receipts(prefix.clone(), &[0; 32]);
            }
            session
        });
        ensure!(!line.is_empty(), "a row is empty");
        let offline::Played {
            verdict,
            forwarded,
            reply,
        } = offline::play(session, from, line.as_bytes(), self.now_ms)?;
        for judgement in verdict
            .messages
            .iter()
            .filter(|message| message.receipt.is_some())
        {
            let subject = Arc::new(Subject {
                server: Some(server.into()),
                ..Subject::default()
            });
            self.receipts
                .extend(Draft::of_message(judgement, from, &subject, self.now_ms));
        }
        let text = |line: &[u8]| String::from_utf8_lossy(line).into_owned();
        Ok(Outcome {
            decision: verdict.decision,
            rules: verdict
                .messages
                .into_iter()
                .flat_map(|message| message.rules)
                .collect(),
            forwarded: forwarded.as_deref().map(text),
            reply: reply.as_deref().map(text),
        })
    }

    /// Asks for a server's tools, and returns what becomes of the list.
    pub fn list_tools(&mut self, server: &str, tools: &[Value]) -> Result<Outcome> {
        self.send(
            server,
            Side::Client,
            &message::request(0, "tools/list", json!({})),
        )?;
        self.send(
            server,
            Side::Server,
            &message::reply(0, json!({"tools": tools})),
        )
    }

    /// Reads a file through a server, and returns what becomes of the result.
    pub fn read_file(&mut self, path: &str, text: &str) -> Result<Outcome> {
        let call = message::call(1, "read_text_file", json!({"path": path}));
        let asked = self.send("filesystem", Side::Client, &call)?;
        if asked.intervened() {
            return Ok(asked);
        }
        self.send("filesystem", Side::Server, &message::text_reply(1, text))
    }
}

impl Outcome {
    /// Whether the other side gets anything but the message as it was sent.
    pub fn intervened(&self) -> bool {
        self.decision >= Decision::Redact
    }

    /// The id of each rule that acted, with what it did.
    pub fn rules(&self) -> impl Iterator<Item = (&str, Decision)> {
        self.rules.iter().map(|rule| (rule.id(), rule.decision()))
    }

    /// The ids of the rules that did at least this much.
    pub fn rules_from(&self, least: Decision) -> impl Iterator<Item = &str> {
        let rules = self
            .rules
            .iter()
            .filter(move |rule| rule.decision() >= least);
        rules.map(Rule::id)
    }

    /// Whether a rule did at least this much whose id starts with one of `reasons`.
    pub fn has_reason(&self, least: Decision, reasons: &[&str]) -> bool {
        self.rules_from(least)
            .any(|id| reasons.iter().any(|reason| id.starts_with(reason)))
    }

    /// The forwarded message, or null.
    pub fn forwarded_json(&self) -> Value {
        let parsed = self.forwarded.as_deref().map(serde_json::from_str);
        parsed.and_then(Result::ok).unwrap_or_default()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.decision.as_str())?;
        self.rules
            .iter()
            .try_for_each(|rule| write!(f, " {}", rule.id()))
    }
}
