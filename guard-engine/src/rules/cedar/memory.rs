//! Follows each call to its result, and keeps what the facts say to keep.

use std::cell::OnceCell;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::VALUE_BYTES;
use super::entities::Annotations;
use super::extract::Extraction;
use super::select::{ResultText, Sources};
use super::store::{FactValues, MAX_FACT_BYTES, Update};
use super::{Call, Outcome};
use crate::json::{Document, Value};
use crate::mcp::Method;
use crate::model::{Digest, Side};
use crate::policy::facts::{Fact, Root};
use crate::rules::PassedMessage;

/// The most that is held for calls that have no result yet.
const MAX_FLIGHT_BYTES: usize = MAX_FACT_BYTES;

/// What one session remembers for Cedar.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub(super) annotations: Annotations,
    /// By [`Fact::id`].
    stores: HashMap<Digest, FactValues>,
    /// A call that is cancelled, or whose result is withheld, stays here: it may have run.
    #[serde(rename = "flights")]
    calls_in_flight: VecDeque<CallInFlight>,
    /// Stands in for every fact, if they did not survive a restart.
    lost: Option<FactValues>,
}

/// A call that has been forwarded, and whose outcome is not known.
#[derive(Debug, Serialize, Deserialize)]
struct CallInFlight {
    /// The key of the request whose reply gives the outcome.
    key: Option<u64>,
    task: Option<Digest>,
    #[serde(rename = "lessons")]
    updates: Vec<FactUpdate>,
    empties: Vec<Digest>,
    bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
struct FactUpdate {
    /// After a restart it is looked up by its declaration, once the result has come.
    #[serde(skip)]
    fact: Option<Arc<Fact>>,
    declaration: Digest,
    store: Digest,
    #[serde(rename = "reading")]
    extraction: Extraction,
    foreseen: Option<Update>,
}

impl Memory {
    pub fn lost() -> Self {
        let mut store = FactValues::default();
        store.lose();
        Self {
            lost: Some(store),
            ..Self::default()
        }
    }

    pub fn learn(&mut self, passed: &PassedMessage<'_>) {
        let part = |name| passed.message.hint(name);
        match (passed.from, passed.is_reply, passed.method) {
            (Side::Server, true, Method::ListTools | Method::Unknown) => {
                part("result")
                    .into_iter()
                    .for_each(|page| self.annotations.learn(page));
            }
            (Side::Client, false, Method::CallTool) if !passed.rules.facts.all.is_empty() => {
                if let Ok(call) = Call::read(part("params")) {
                    self.begin_call(passed, &call);
                }
            }
            _ if self.calls_in_flight.is_empty() => {}
            (Side::Client, false, Method::GetTask | Method::TaskResult) => {
                if let Some(in_flight) = self
                    .call_of_task(part("params"))
                    .and_then(|at| self.calls_in_flight.get_mut(at))
                {
                    in_flight.key = passed.key;
                }
            }
            (Side::Server, false, Method::TaskChanged) => {
                let result = part("params").and_then(|params| params.hint("result"));
                if let (Some(at), Some(_)) = (self.call_of_task(part("params")), result) {
                    self.end_call(passed, at, result);
                }
            }
            (Side::Server, true, _) => {
                let is_answered = |in_flight: &CallInFlight| {
                    in_flight.key.is_some() && in_flight.key == passed.key
                };
                if let Some(at) = self.calls_in_flight.iter().position(is_answered) {
                    self.answer(passed, at, part("result"));
                }
            }
            _ => {}
        }
    }

    pub(super) fn store(&self, fact: &Fact) -> Option<&FactValues> {
        self.lost.as_ref().or_else(|| self.stores.get(&fact.id))
    }

    /// What the calls in flight will add to a fact if they succeed.
    pub(super) fn foreseen<'a>(&'a self, fact: &'a Fact) -> impl Iterator<Item = &'a Update> {
        let updates = self
            .calls_in_flight
            .iter()
            .flat_map(|in_flight| &in_flight.updates);
        updates
            .filter(|update| update.store == fact.id)
            .filter_map(|update| update.foreseen.as_ref())
    }

    fn begin_call(&mut self, passed: &PassedMessage<'_>, call: &Call<'_>) {
        let facts = &passed.rules.facts.all;
        if self.stores.len() > facts.len() {
            self.stores
                .retain(|id, _| facts.iter().any(|fact| fact.id == *id));
        }
        let mut updates = Vec::new();
        for fact in facts.iter().filter(|fact| fact.is_learnt_from(&call.tool)) {
            match Extraction::of_call(fact, call.arguments) {
                Ok(extraction) => updates.extend(extraction.map(|extraction| FactUpdate {
                    fact: Some(Arc::clone(fact)),
                    declaration: fact.declaration,
                    store: fact.id,
                    foreseen: extraction.foresee(fact),
                    extraction,
                })),
                Err(_) => self.stores.entry(fact.id).or_default().lose(),
            }
        }
        let emptied = facts.iter().filter(|fact| fact.is_forgotten_by(&call.tool));
        let empties: Vec<_> = emptied.map(|fact| fact.id).collect();
        if updates.is_empty() && empties.is_empty() {
            return;
        }
        let read: usize = updates
            .iter()
            .map(|update| VALUE_BYTES + update.extraction.bytes)
            .sum();
        let bytes = 2 * VALUE_BYTES + read;
        self.calls_in_flight.push_back(CallInFlight {
            key: passed.key,
            task: None,
            updates,
            empties,
            bytes,
        });
        let mut held: usize = self
            .calls_in_flight
            .iter()
            .map(|in_flight| in_flight.bytes)
            .sum();
        while held > MAX_FLIGHT_BYTES
            && let Some(oldest) = self.calls_in_flight.pop_front()
        {
            held -= oldest.bytes;
            for id in oldest
                .updates
                .iter()
                .map(|update| update.store)
                .chain(oldest.empties)
            {
                self.stores.entry(id).or_default().lose();
            }
        }
    }

    fn call_of_task(&self, params: Option<Value<'_>>) -> Option<usize> {
        let task = task_id(params?)?;
        self.calls_in_flight
            .iter()
            .position(|in_flight| in_flight.task == Some(task))
    }

    fn answer(&mut self, passed: &PassedMessage<'_>, at: usize, result: Option<Value<'_>>) {
        let part = |name| result.and_then(|result| result.hint(name));
        match passed.method {
            Method::CallTool => {
                let task = part("task").or(result).and_then(task_id);
                match (self.calls_in_flight.get_mut(at), task) {
                    (Some(in_flight), Some(_)) if part("content").is_none() => {
                        in_flight.task = task
                    }
                    _ => self.end_call(passed, at, result),
                }
            }
            Method::GetTask if part("result").is_some() => {
                self.end_call(passed, at, part("result"))
            }
            // An error here may be about the request, not about the task.
            Method::TaskResult if result.is_some() => self.end_call(passed, at, result),
            _ => {}
        }
    }

    /// Learns from the outcome of a call. Without a result, it was answered with an error.
    fn end_call(&mut self, passed: &PassedMessage<'_>, at: usize, result: Option<Value<'_>>) {
        let Some(in_flight) = self.calls_in_flight.remove(at) else {
            return;
        };
        let part = |name| result.and_then(|result| result.hint(name));
        // The server wants input first, and the client will call again.
        if part("resultType")
            .and_then(Value::as_str)
            .is_some_and(|kind| kind.decode() == "input_required")
        {
            return;
        }
        let succeeded = result.is_some() && part("isError").is_none_or(|flag| flag.raw() != "true");
        if succeeded {
            in_flight
                .empties
                .iter()
                .for_each(|id| drop(self.stores.remove(id)));
        }
        let text = ResultText::new(result);
        let lines = OnceCell::new();
        let documents = OnceCell::new();
        // A document is one line, and a line break can only stand between tokens.
        let as_lines = || -> Vec<_> {
            text.blocks()
                .take(16)
                .map(|block| block.replace(['\n', '\r'], " "))
                .collect()
        };
        let parse = || -> Vec<_> {
            let lines = lines.get_or_init(as_lines).iter();
            lines
                .filter_map(|line| Document::parse(line.as_bytes()).ok())
                .collect()
        };
        for update in &in_flight.updates {
            let mut facts = update.fact.iter().chain(&passed.rules.facts.all);
            let Some(fact) = facts.find(|fact| fact.declaration == update.declaration) else {
                self.stores.entry(update.store).or_default().lose();
                continue;
            };
            if !succeeded && !fact.learns_from_failures {
                continue;
            }
            let reads_json =
                fact.each.is_some() || fact.paths().any(|path| path.root == Root::Result);
            let in_text = reads_json
                .then(|| documents.get_or_init(parse))
                .into_iter()
                .flatten();
            let candidates: Vec<_> = part("structuredContent")
                .into_iter()
                .chain(in_text.map(Document::root))
                .collect();
            let store = self.stores.entry(fact.id).or_default();
            match first_updates(fact, &update.extraction, &text, &candidates) {
                Ok(updates) => store.apply(fact.keep, &updates),
                Err(_) => store.lose(),
            }
        }
    }
}

/// A result often has the same JSON twice, so only the first copy that says anything counts.
fn first_updates(
    fact: &Fact,
    extraction: &Extraction,
    text: &ResultText<'_>,
    candidates: &[Value<'_>],
) -> Outcome<Vec<Update>> {
    let joined = || text.joined();
    let no_json = candidates.is_empty().then_some(None);
    for result in candidates.iter().copied().map(Some).chain(no_json) {
        let sources = Sources {
            result,
            text: Some(&joined),
            ..Sources::default()
        };
        let updates = extraction.finish(fact, sources)?;
        if !updates.is_empty() {
            return Ok(updates);
        }
    }
    Ok(Vec::new())
}

fn task_id(object: Value<'_>) -> Option<Digest> {
    Some(Digest::of(&*object.hint("taskId")?.as_str()?.decode()))
}
