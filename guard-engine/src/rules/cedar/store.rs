//! What one fact holds in one session.

use std::collections::{BTreeMap, HashMap};

use cedar_policy_core::ast::{Literal, Value as Cedar, ValueKind};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::convert::VALUE_BYTES;
use super::{FACT_LOST, Outcome};
use crate::policy::facts::{Combine, Fact, Keep};

/// About 4,000 short values. Forgetting one to make room could lift a rule, so more loses the fact.
pub const MAX_FACT_BYTES: usize = 1 << 20;

/// The most values that one result can add, each counted once for each of its keys.
const MAX_PAIRS: usize = 1 << 15;

/// Values to keep under each of some keys. A fact without `key` has the empty one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Update {
    #[serde(with = "super::snapshot::keys")]
    pub keys: Vec<SmolStr>,
    #[serde(with = "super::snapshot::values")]
    pub values: Vec<Cedar>,
}

impl Update {
    pub fn pairs(&self) -> usize {
        self.keys.len() * self.values.len()
    }
}

/// The values of one fact in one session, by key.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FactValues {
    /// Each value with its size.
    #[serde(with = "super::snapshot::entries")]
    entries: HashMap<SmolStr, (Cedar, usize)>,
    bytes: usize,
    /// The size of the largest value that it has held.
    largest: usize,
    is_lost: bool,
}

impl FactValues {
    pub fn lose(&mut self) {
        *self = Self {
            is_lost: true,
            ..Self::default()
        };
    }

    pub fn largest(&self) -> usize {
        self.largest
    }

    /// Gathers the values by key first, since adding to a set means building it anew.
    pub fn apply(&mut self, keep: Keep, updates: &[Update]) {
        if updates.iter().map(Update::pairs).sum::<usize>() > MAX_PAIRS {
            return self.lose();
        }
        let mut by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for Update { keys, values } in updates {
            keys.iter()
                .for_each(|key| by_key.entry(key).or_default().extend_from_slice(values));
        }
        for (key, values) in by_key {
            if self.is_lost {
                return;
            }
            let (held, held_bytes) = self.entries.remove(key).unzip();
            let Some(value) = merge(keep, held, &values) else {
                return self.lose();
            };
            let bytes = key.len() + VALUE_BYTES + size(&value);
            self.bytes = self.bytes + bytes - held_bytes.unwrap_or(0);
            self.largest = self.largest.max(bytes);
            self.entries.insert(key.clone(), (value, bytes));
            if self.bytes > MAX_FACT_BYTES {
                self.lose();
            }
        }
    }

    /// What Cedar sees for these keys, with further updates on top. `None` if one is unknown.
    pub fn view(
        &self,
        fact: &Fact,
        keys: &[SmolStr],
        is_list: bool,
        further: &[&Update],
    ) -> Outcome<Option<Cedar>> {
        if self.is_lost {
            return Err(FACT_LOST);
        }
        let mut values = Vec::with_capacity(keys.len());
        for key in keys {
            let mut value = self.entries.get(key).map(|(value, _)| value.clone());
            let updates = further.iter().flat_map(|update| {
                update
                    .keys
                    .iter()
                    .filter(|other| *other == key)
                    .map(|_| &update.values)
            });
            let added: Vec<_> = updates.flatten().cloned().collect();
            if !added.is_empty() {
                value = Some(merge(fact.keep, value, &added).ok_or(FACT_LOST)?);
            }
            values.push(match (value, fact.keep) {
                (Some(value), _) => value,
                (None, Keep::Count | Keep::Sum) => 0.into(),
                (None, Keep::All) => Cedar::empty_set(None),
                (None, Keep::First | Keep::Last) => return Ok(None),
            });
        }
        Ok(match fact.combine {
            Combine::Set if !is_list => values.pop(),
            Combine::Set => Some(Cedar::set(values, None)),
            Combine::List => {
                let record = |(at, value): (i64, _)| {
                    Cedar::record(
                        [("at", at.into()), ("value", value)] as [(_, Cedar); 2],
                        None,
                    )
                };
                Some(Cedar::set((0..).zip(values).map(record), None))
            }
            Combine::Sum => Some(total(values.iter()).ok_or(FACT_LOST)?),
        })
    }
}

/// `None` if a total is not a whole number that Cedar can hold.
fn merge(keep: Keep, held: Option<Cedar>, added: &[Cedar]) -> Option<Cedar> {
    match keep {
        Keep::First => held.or_else(|| added.first().cloned()),
        Keep::Last => added.last().cloned(),
        Keep::Count | Keep::Sum => total(held.iter().chain(added)),
        Keep::All => match held.as_ref().map(Cedar::value_kind) {
            Some(ValueKind::Set(set)) if added.iter().all(|value| set.contains(value)) => held,
            Some(ValueKind::Set(set)) => Some(Cedar::set(set.iter().chain(added).cloned(), None)),
            _ => Some(Cedar::set(added.iter().cloned(), None)),
        },
    }
}

pub fn integer(value: &Cedar) -> Option<i64> {
    match value.value_kind() {
        ValueKind::Lit(Literal::Long(number)) => Some(*number),
        _ => None,
    }
}

fn total<'a>(mut values: impl Iterator<Item = &'a Cedar>) -> Option<Cedar> {
    values
        .try_fold(0i64, |sum, value| sum.checked_add(integer(value)?))
        .map(Cedar::from)
}

pub fn size(value: &Cedar) -> usize {
    VALUE_BYTES
        + match value.value_kind() {
            ValueKind::Lit(Literal::String(text)) => text.len(),
            ValueKind::Set(set) => set.iter().map(size).sum(),
            ValueKind::Record(record) => record
                .iter()
                .map(|(key, value)| key.len() + size(value))
                .sum(),
            _ => 0,
        }
}
