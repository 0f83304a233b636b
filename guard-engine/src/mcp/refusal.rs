//! The messages that the guard writes itself. None repeats anything from a peer but the id.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::{self, DENIED, RATE_LIMITED, UNINSPECTABLE};
use super::{Method, PartialFrame, RawId, reply};
use crate::cause::Cause;

/// Where a failed result has the data that an error has under `data`. A client would check
/// `structuredContent` against the tool's output schema.
const META_KEY: &str = "guard-agent/refusal";

/// Why the guard did not let something through, and whom to ask about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    code: i32,
    words: String,
    rule: Option<String>,
    receipt: Option<String>,
    contact: Option<String>,
}

/// What the client of a server that is not let start gets for its input so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartAnswers {
    /// An answer for each request. More input only adds to them.
    pub lines: Vec<u8>,
    /// False if the client may yet send the request whose error it shows to its user.
    pub are_final: bool,
}

impl Refusal {
    /// For what the guard cannot inspect, whatever the rules.
    pub fn uninspectable(words: String) -> Self {
        Self {
            code: UNINSPECTABLE,
            words,
            rule: None,
            receipt: None,
            contact: None,
        }
    }

    /// For a request that was not forwarded.
    pub(crate) fn of_request(cause: &Cause) -> Self {
        let outcome = "It was not forwarded and did not run.";
        Self::of_cause(cause, "refused this request", outcome)
    }

    /// What the requester gets in place of a reply that was not forwarded.
    pub(crate) fn of_reply(cause: &Cause) -> Self {
        let outcome = "The request did run, so repeating it repeats its effects.";
        Self::of_cause(cause, "withheld the reply", outcome)
    }

    /// For a request whose reply may have been lost.
    pub(crate) fn of_abandoned() -> Self {
        let words = "guard-agent was interrupted while this request was under way, and its reply \
                     is lost. It may or may not have run. Check its effects before you repeat it.";
        Self::uninspectable(words.into())
    }

    pub(crate) fn of_cause(cause: &Cause, action: &str, outcome: &str) -> Self {
        let Cause { id, reason, advice } = cause;
        Self {
            code: match id.split_once('.') {
                Some(("frame", _)) => UNINSPECTABLE,
                Some(("rate_limit", _)) => RATE_LIMITED,
                _ => DENIED,
            },
            words: format!("guard-agent {action} (rule {id}): {reason}. {outcome} {advice}"),
            rule: Some(id.to_string()),
            receipt: None,
            contact: None,
        }
    }

    pub(crate) fn with_receipt(self, id: Option<&str>) -> Self {
        let receipt = id.map(String::from);
        Self { receipt, ..self }
    }

    /// Adds the policy's `contact`, if it has one.
    pub fn with_contact(self, contact: Option<&str>) -> Self {
        let contact = contact.map(String::from);
        Self { contact, ..self }
    }

    /// All of it, for a person or a model.
    pub fn text(&self) -> String {
        let mut text = self.words.clone();
        text.extend(self.receipt.iter().map(|id| format!(" Receipt {id}.")));
        text + &contact_line(self.contact.as_deref())
    }

    /// The same for a program that shows the contact in its own way.
    fn data(&self) -> Option<Value> {
        let contact = self.contact.as_ref()?;
        Some(json!({"rule": self.rule, "receipt": self.receipt, "contact": contact}))
    }

    /// The JSON of a reply's `error` member.
    pub fn error(&self) -> String {
        match self.data() {
            Some(data) => {
                json!({"code": self.code, "message": self.text(), "data": data}).to_string()
            }
            None => error::object(self.code, &self.text()),
        }
    }

    /// A whole error reply, for when the request's id is not known.
    pub fn answer_unknown(&self) -> Vec<u8> {
        reply::error("null", &self.error())
    }

    /// A call gets a failed result, which its model can read. Any other request gets an error.
    pub(crate) fn answer(&self, id: &RawId, method: Method) -> Vec<u8> {
        match (method, self.data()) {
            (Method::CallTool, None) => reply::text_result(id, &self.text(), true),
            (Method::CallTool, Some(data)) => {
                let result = json!({
                    "resultType": "complete",
                    "isError": true,
                    "content": [{"type": "text", "text": self.text()}],
                    "_meta": {META_KEY: data},
                });
                reply::result(id, &result.to_string())
            }
            _ => reply::error(id, &self.error()),
        }
    }

    /// Answers the requests in the first input of a server that is not let start.
    pub fn answer_start(&self, input: &[u8]) -> StartAnswers {
        // Enough for a handshake and what a client sends on its heels.
        const MAX_ANSWERS: usize = 4;
        let lines = input.split_inclusive(|byte| *byte == b'\n');
        let messages = lines.flat_map(|line| PartialFrame::of(line).partial_messages);
        let requests = messages.filter_map(|message| message.id.zip(message.method));
        let requests = Vec::from_iter(requests.take(MAX_ANSWERS));
        let answers = requests.iter().map(|(id, method)| self.answer(id, *method));
        // After an error for `server/discover`, a client falls back to `initialize`.
        let is_last = |method| !matches!(method, Method::Discover | Method::Ping);
        StartAnswers {
            lines: (answers.flat_map(|line| line.into_iter().chain(*b"\n"))).collect(),
            are_final: requests.len() == MAX_ANSWERS
                || requests.iter().any(|(_, method)| is_last(*method)),
        }
    }
}

/// What ends a refusal's text. It has no full stop, which a reader would take for part of a URL.
pub(crate) fn contact_line(contact: Option<&str>) -> String {
    contact.map_or(String::new(), |contact| format!(" Contact: {contact}"))
}
