//! Builds `context.facts` for one call.

use smol_str::SmolStr;

use super::convert::Record;
use super::extract::Extraction;
use super::store::{FactValues, size};
use super::{Call, FACT_BATCH, FACT_UNDECLARED, INPUT_SIZE, Outcome, select};
use crate::json::{Kind, Value};
use crate::mcp::{Body, Envelope, Method};
use crate::policy::cedar::{CedarRule, RuleSet};
use crate::rules::Inspector;

/// The most calls that may come before this one in its batch, when a rule reads a fact.
const MAX_EARLIER: usize = 16;

/// The most that the keys of a call, times what its fact has to go through for each, may come to.
const MAX_WORK: usize = 1 << 22;

/// The values of `context.facts` for one call.
#[derive(Default)]
pub struct Recalled {
    /// From the calls whose outcome is known.
    pub settled: Record,
    /// As they will be if every call in flight succeeds, where that is different.
    pub foreseen: Option<Record>,
    pub bytes: usize,
}

pub fn recall(
    inspector: Inspector<'_>,
    set: &RuleSet,
    rules: &[&CedarRule],
    call: &Call<'_>,
) -> Outcome<Recalled> {
    let mut names: Vec<_> = rules
        .iter()
        .flat_map(|rule| rule.uses.facts.members.keys())
        .collect();
    names.sort_unstable();
    names.dedup();
    let mut recalled = Recalled::default();
    if names.is_empty() {
        return Ok(recalled);
    }
    let earlier = earlier_in_batch(call.params)?;
    let empty = FactValues::default();
    let mut changes = Record::new();
    for name in names {
        let fact = inspector
            .rules
            .facts
            .find(&set.origin, name)
            .ok_or(FACT_UNDECLARED)?;
        let store = inspector.cedar.store(fact).unwrap_or(&empty);
        let (keys, is_list) = match &fact.lookup {
            Some(path) => select::keys(path, call.arguments)?,
            None => (vec![SmolStr::default()], false),
        };
        let feeders = inspector
            .rules
            .facts
            .all
            .iter()
            .filter(|other| other.id == fact.id);
        let teachers = earlier
            .iter()
            .flat_map(|call| feeders.clone().map(move |fact| (call, fact)));
        let teachers = teachers.filter(|(call, fact)| fact.is_learnt_from(&call.tool));
        let batched: Vec<_> = teachers
            .filter_map(|(call, fact)| {
                Extraction::of_call(fact, call.arguments)
                    .ok()??
                    .foresee(fact)
            })
            .collect();
        let further: Vec<_> = inspector.cedar.foreseen(fact).chain(&batched).collect();
        let pending: usize = further.iter().map(|update| update.pairs()).sum();
        if keys.len().saturating_mul(pending + store.largest() / 32) > MAX_WORK {
            return Err(INPUT_SIZE);
        }
        let settled = store.view(fact, &keys, is_list, &[])?;
        if !further.is_empty() {
            let foreseen = store.view(fact, &keys, is_list, &further)?;
            let changed = foreseen.filter(|value| Some(value) != settled.as_ref());
            recalled.bytes += changed.as_ref().map_or(0, size);
            changes.extend(changed.map(|value| (name.clone(), value)));
        }
        recalled.bytes += keys.len() * store.largest();
        recalled
            .settled
            .extend(settled.map(|value| (name.clone(), value)));
    }
    if !changes.is_empty() {
        recalled.foreseen = Some(
            recalled
                .settled
                .clone()
                .into_iter()
                .chain(changes)
                .collect(),
        );
    }
    Ok(recalled)
}

/// A batch is judged whole before any of it is remembered, so its earlier calls are read here.
fn earlier_in_batch(params: Value<'_>) -> Outcome<Vec<Call<'_>>> {
    let root = params.root();
    if root.kind() != Kind::Array {
        return Ok(Vec::new());
    }
    let earlier = root
        .elements()
        .take_while(|message| message.end() <= params.start());
    let calls = earlier.filter_map(|message| match Envelope::read(message).ok()?.body {
        Body::Request {
            method: Method::CallTool,
            params,
        } => Call::read(params).ok(),
        _ => None,
    });
    let calls: Vec<_> = calls.take(MAX_EARLIER + 1).collect();
    if calls.len() > MAX_EARLIER {
        Err(FACT_BATCH)
    } else {
        Ok(calls)
    }
}
