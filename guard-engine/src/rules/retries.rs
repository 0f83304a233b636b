//! From 2026-07-28 a server that needs input ends the request, and the client sends it again with
//! the answers. Such a retry is the same call: it is counted once, and approved once.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Inspector, Report, pins};
use crate::json::{Document, Kind, Value, edited, text_of};
use crate::mcp::{Body, Method};
use crate::model::{Decision, Digest, Rule, Ruling, Side};

/// The most calls that are remembered at each stage. The retry of a forgotten one is a new call.
const MAX_CALLS: usize = 1024;
/// So that a server cannot keep one approval alive for ever.
const MAX_ROUNDS: u8 = 16;
/// A person may take a working day to answer. After that, an approval is stale.
const MAX_WAIT_MS: u64 = 8 * 60 * 60 * 1000;

/// The params that say what a request does.
const SUBJECT: [&str; 3] = ["name", "uri", "arguments"];

/// A call that has been counted or approved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdmittedCall {
    /// Of its method and [`SUBJECT`].
    digest: Digest,
    granted: Vec<Rule>,
    round: u8,
    /// Of the `requestState` that its latest retry has, or its next must have.
    state: Option<Digest>,
}

/// The calls of a session that may come again.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retries {
    /// Each with its request's key.
    running: VecDeque<(u64, AdmittedCall)>,
    /// Those whose server has asked for input, each with the time.
    awaited: VecDeque<(u64, AdmittedCall)>,
}

impl Retries {
    /// Lifts from a retry's report what its call has been through, and notes the call there.
    pub fn recognise(
        &self,
        inspector: Inspector<'_>,
        method: Method,
        params: Value<'_>,
        report: &mut Report,
    ) {
        let granted = match &inspector.answers.ruling {
            Some(Ruling::Granted(rules)) => rules.as_slice(),
            _ => &[],
        };
        let is_counted = !(report.charges.is_empty() && report.observed_charges.is_empty());
        if inspector.from != Side::Client
            || !matches!(method, Method::CallTool | Method::GetPrompt | Method::ReadResource)
            || (granted.is_empty() && !is_counted && self.awaited.is_empty())
            // That revision has no batches, in which many copies would be judged before one is noted.
            || params.root().kind() == Kind::Array
        {
            return;
        }
        let mut call = AdmittedCall {
            digest: digest_of(method, params),
            granted: granted.to_vec(),
            round: 0,
            state: state_of(params),
        };
        let has_input = call.state.is_some() || params.hint("inputResponses").is_some();
        let earlier = self.awaited.iter().rfind(|(since_ms, earlier)| {
            has_input
                && earlier.is(&call)
                && inspector.now_ms.saturating_sub(*since_ms) <= MAX_WAIT_MS
        });
        if let Some((_, earlier)) = earlier {
            report.charges.clear();
            report.observed_charges.clear();
            report
                .hits
                .apply(&Ruling::Granted(still_granted(inspector, params, earlier)));
            call.granted.extend_from_slice(&earlier.granted);
            call.round = earlier.round + 1;
        }
        report.admitted = Some(call);
    }

    /// Notes a call that has been forwarded. One request for input is good for one retry.
    pub fn begin(&mut self, key: u64, call: AdmittedCall) {
        let mut awaited = self.awaited.iter();
        if let Some(at) = awaited.rposition(|(_, earlier)| call.round > 0 && earlier.is(&call)) {
            self.awaited.remove(at);
        }
        push(&mut self.running, (key, call));
    }

    /// Notes the reply to a request. `result` is `None` unless the client gets one.
    pub fn end(&mut self, key: u64, result: Option<Value<'_>>, now_ms: u64) {
        let at = self.running.iter().position(|(running, _)| *running == key);
        if let Some((_, call)) = at.and_then(|at| self.running.remove(at))
            && let Some(result) = result
            && text_of(result, "resultType").as_deref() == Some("input_required")
            && call.round < MAX_ROUNDS
        {
            let state = state_of(result);
            push(&mut self.awaited, (now_ms, AdmittedCall { state, ..call }));
        }
    }
}

impl AdmittedCall {
    fn is(&self, other: &Self) -> bool {
        (self.digest, self.state) == (other.digest, other.state)
    }
}

fn push(calls: &mut VecDeque<(u64, AdmittedCall)>, call: (u64, AdmittedCall)) {
    if calls.len() >= MAX_CALLS {
        calls.pop_front();
    }
    calls.push_back(call);
}

/// The grants of the earlier round, without the rules that the new input sets off by itself: the
/// approver has not seen that.
fn still_granted(inspector: Inspector<'_>, params: Value<'_>, earlier: &AdmittedCall) -> Vec<Rule> {
    if earlier.granted.is_empty() {
        return Vec::new();
    }
    let input = edited(params, |key, value| {
        (!SUBJECT.contains(&key)).then(|| value.raw().into())
    });
    let line = format!(r#"{{"params":{input}}}"#);
    let Ok(document) = Document::parse(line.as_bytes()) else {
        return Vec::new();
    };
    let body = Body::Request {
        method: Method::UpdateTask,
        params: document.root().hint("params"),
    };
    let report = inspector.inspect(document.root(), body, 0..line.len());
    let holds = report
        .hits
        .rules()
        .iter()
        .filter(|rule| rule.decision() == Decision::Hold);
    let is_old = |granted: &&Rule| holds.clone().all(|rule| rule.id() != granted.id());
    earlier.granted.iter().filter(is_old).cloned().collect()
}

fn digest_of(method: Method, params: Value<'_>) -> Digest {
    let mut text = method.label().to_owned();
    for key in SUBJECT {
        text.push(',');
        if let Some(value) = params.hint(key) {
            pins::write_canonical(value, &mut text);
        }
    }
    Digest::of(text)
}

fn state_of(holder: Value<'_>) -> Option<Digest> {
    text_of(holder, "requestState").map(Digest::of)
}
