//! Words a receipt for people, in Slack's markup.

use std::{path::Path, time::UNIX_EPOCH};

use guard_engine::{NotifyEvent, visible};
use serde::{Deserialize, Serialize};

use crate::state::StateDir;

/// In a receipt's `detail`, the id that `approve` takes follows these words.
pub const HELD_AS: &str = "held as ";
const MAX_QUOTED_CHARS: usize = 300;
const MAX_RULES: usize = 8;

/// The keys of a receipt that a notice may show.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Receipt {
    event: String,
    decision: String,
    mode: Option<String>,
    host: String,
    user: Option<String>,
    server: Option<String>,
    session: Option<String>,
    tool_name: String,
    method: Option<String>,
    direction: Option<String>,
    rules: Vec<String>,
    detail: Option<String>,
    receipt_id: Option<String>,
    sequence: u64,
    issued_at: String,
}

/// What a webhook is told of one receipt, or of several that read the same.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// What happened. Notices with the same text are counted as one.
    pub text: String,
    pub count: u64,
    /// When it first happened, in Unix time.
    pub time_ms: u64,
    /// The first receipt's id, or else its number.
    pub receipt: String,
    /// For a message that waits, how to rule on it.
    pub approval: Option<String>,
    /// For a block, whose it was.
    #[serde(default)]
    pub blocked_user: Option<String>,
}

impl Receipt {
    pub fn of(line: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            payload: Receipt,
        }
        let envelope = serde_json::from_str::<Envelope>(line).ok();
        envelope.map(|envelope| envelope.payload)
    }

    pub fn notify_event(&self) -> Option<NotifyEvent> {
        if (self.session.as_ref()).is_some_and(|session| session.starts_with("replay-")) {
            return None;
        }
        match (self.event.as_str(), self.decision.as_str()) {
            ("gap", _) => Some(NotifyEvent::Gap),
            ("message", "require_approval") => Some(NotifyEvent::Hold),
            ("message" | "launch" | "connection", "deny" | "rate_limit") => {
                Some(NotifyEvent::Block)
            }
            _ => None,
        }
    }

    /// If it ends a wait: the outcome, and the id of the held message's receipt.
    pub fn ruling(&self) -> Option<(&str, &str)> {
        let detail = self.detail.as_ref().filter(|_| self.event == "approval")?;
        detail.rsplit_once(": receipt ")
    }

    pub fn notice(&self, event: NotifyEvent, state_dir: &Path) -> Notice {
        let is_observed = self.mode.as_deref() == Some("observe");
        let heading = match (event, is_observed) {
            (NotifyEvent::Gap, _) => "*Coverage gap*",
            (NotifyEvent::Block, false) => "*Blocked*",
            (NotifyEvent::Hold, false) => "*Held for approval*",
            (NotifyEvent::Block, true) => {
                "*Observed only* (it went through; `enforce` would block it)"
            }
            (NotifyEvent::Hold, true) => {
                "*Observed only* (it went through; `enforce` would hold it)"
            }
        };
        let mut text = format!("{heading} on {}: {}", quoted(&self.host), self.subject());
        for (label, name) in [("server", &self.server), ("user", &self.user)] {
            text.extend(
                name.iter()
                    .map(|name| format!(", {label} {}", quoted(name))),
            );
        }
        let rules = self.rules.iter().take(MAX_RULES);
        text.extend(rules.map(|rule| format!(", rule {}", quoted(rule))));
        let issued = humantime::parse_rfc3339(&self.issued_at).ok();
        let issued = issued.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Notice {
            text,
            count: 1,
            time_ms: issued.unwrap_or_default().as_millis() as u64,
            receipt: (self.receipt_id.clone()).unwrap_or_else(|| self.sequence.to_string()),
            blocked_user: (event != NotifyEvent::Gap
                && (event == NotifyEvent::Block || is_observed))
                .then(|| self.user.clone().unwrap_or_default()),
            approval: (event == NotifyEvent::Hold && !is_observed)
                .then(|| self.approval(state_dir)),
        }
    }

    fn subject(&self) -> String {
        let detail = quoted(self.detail.as_deref().unwrap_or_default());
        let tool = Some(&self.tool_name).filter(|tool| *tool != "<message>");
        let is_from_server = self.direction.as_deref() == Some("to_client");
        match (self.event.as_str(), tool) {
            ("gap", _) => detail,
            ("launch", _) => "a launch".into(),
            ("connection", _) => format!("a connection, {detail}"),
            (_, Some(tool)) if is_from_server => {
                format!("the server's message on {}", quoted(tool))
            }
            (_, Some(tool)) => format!("a call of {}", quoted(tool)),
            (_, None) => match &self.method {
                Some(method) if !method.is_empty() => format!("a message, {}", quoted(method)),
                _ => "a message".into(),
            },
        }
    }

    fn approval(&self, state_dir: &Path) -> String {
        let mut command = "guard-agent approve".to_owned();
        if state_dir != StateDir::of_agent(None).path() {
            let path = state_dir.to_string_lossy().replace('\'', r"'\''");
            command += &format!(" --state-dir '{path}'");
        }
        let id = (self.detail.as_ref()).and_then(|detail| detail.rsplit_once(HELD_AS));
        match id.filter(|(_, id)| id.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
            Some((_, id)) => format!(
                "To grant it, run {} on that host. Add `--show` to read it first, or `--deny` to refuse it.",
                code(&format!("{command} {id}"))
            ),
            None => format!("{} on that host lists it.", code(&command)),
        }
    }
}

impl Notice {
    pub fn render(&self) -> String {
        let time = UNIX_EPOCH + std::time::Duration::from_millis(self.time_ms.min(1 << 47));
        let time = humantime::format_rfc3339_seconds(time);
        let (text, receipt) = (&self.text, quoted(&self.receipt));
        let line = match self.count {
            1 => format!("{text}. At {time}, receipt {receipt}."),
            count => format!("{text}. {count} times since {time}, first in receipt {receipt}."),
        };
        match &self.approval {
            Some(approval) => format!("{line}\n{approval}"),
            None => line,
        }
    }
}

/// Text from a user or a server, as a code span in which nothing is markup, a mention or a link.
pub fn quoted(text: &str) -> String {
    let mut kept: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    if kept.len() < text.len() {
        kept.push('…');
    }
    code(&kept.replace("://", "[:]//"))
}

/// Slack has entities for three characters, and no way to escape a backtick.
fn code(text: &str) -> String {
    let text = visible(text).replace('`', "ˋ").replace('&', "&amp;");
    format!("`{}`", text.replace('<', "&lt;").replace('>', "&gt;"))
}
