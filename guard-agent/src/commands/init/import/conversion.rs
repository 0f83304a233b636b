//! The policy as it is put together, and every way in which it differs from the original.

use std::fmt;

use guard_engine::Policy;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::source::Section;

/// The engine's limit for a rate.
const MAX_COUNT: u64 = 1_000_000;

/// Keys of the new policy, with their values.
pub type Rules = Map<String, Value>;

/// Which way a difference from the original goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// Something that the original refused may now pass.
    Looser,
    Stricter,
    /// No decision changes.
    Neutral,
}

/// A key of the original whose meaning the new policy does not keep exactly.
#[derive(PartialEq, Serialize)]
pub struct Difference {
    key: String,
    pub effect: Effect,
    reason: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let effect = match self.effect {
            Effect::Looser => "LOOSER",
            Effect::Stricter => "stricter",
            Effect::Neutral => "not carried",
        };
        write!(out, "{effect}: {}: {}", self.key, self.reason)
    }
}

/// The new policy so far, with its differences from the original.
#[derive(Default)]
pub struct Conversion {
    pub defaults: Rules,
    /// The policy's other keys.
    pub top: Rules,
    pub differences: Vec<Difference>,
}

impl Conversion {
    pub fn note(&mut self, key: &str, effect: Effect, reason: &str) {
        let (key, reason) = (key.into(), reason.into());
        let difference = Difference {
            key,
            effect,
            reason,
        };
        if !self.differences.contains(&difference) {
            self.differences.push(difference);
        }
    }

    /// Takes a key that cannot be carried. One that is empty loses nothing.
    pub fn leave(&mut self, section: &mut Section, name: &str, effect: Effect, reason: &str) {
        if (section.take(name)).is_some_and(|it| it != json!({}) && it != json!([])) {
            self.note(&section.key(name), effect, reason);
        }
    }

    pub fn leave_all(&mut self, mut section: Section, effect: Effect, reason: &str) {
        for name in section.names() {
            self.leave(&mut section, &name, effect, reason);
        }
    }

    /// Reports whatever has not been taken.
    pub fn rest(&mut self, section: Section) {
        let reason = "this key is not known, so whatever it restricted is not carried";
        self.leave_all(section, Effect::Looser, reason);
    }

    /// Whether the engine takes `value` at this dotted path under `defaults`. If not, says so.
    pub fn accepts(&mut self, key: &str, path: &str, value: &Value, if_not: Effect) -> bool {
        let mut policy = Map::from_iter([("version".into(), json!(1))]);
        set(&mut policy, &format!("defaults.{path}"), value.clone());
        let parsed = Policy::parse("", Value::from(policy).to_string().as_bytes());
        if let Err(error) = &parsed {
            let reason = format!("left out: {}", guard_engine::scrub(error.cause()));
            self.note(key, if_not, &reason);
        }
        parsed.is_ok()
    }

    /// Sets a rule, unless the engine refuses it.
    pub fn put(&mut self, rules: &mut Rules, key: &str, path: &str, value: Value) {
        if self.accepts(key, path, &value, Effect::Looser) {
            set(rules, path, value);
        }
    }

    /// Sets a list to those of its entries that the engine takes.
    pub fn put_list(&mut self, rules: &mut Rules, key: &str, path: &str, mut list: Vec<Value>) {
        let is_allowance = path.contains("allow") || path == "cache.tools";
        let effect = if is_allowance {
            Effect::Stricter
        } else {
            Effect::Looser
        };
        if !Self::default().accepts(key, path, &json!(list), effect) {
            list.retain(|it| self.accepts(key, path, &json!([it]), effect));
        }
        // An empty list of what is allowed allows nothing.
        if path.ends_with(".allow") || !list.is_empty() {
            set(rules, path, list.into());
        }
    }

    /// In both originals a `*` stops at a `/` in a tool's name, and here it does not.
    pub fn put_tools(
        &mut self,
        rules: &mut Rules,
        section: &Section,
        lists: [(&str, Option<Vec<String>>); 2],
    ) {
        let [(allow_key, allow), (deny_key, deny)] = lists;
        let (allow_key, mut deny) = (section.key(allow_key), deny.unwrap_or_default());
        if let Some(allow) = allow {
            let has_wildcard = allow
                .iter()
                .any(|it| it.contains(['*', '?']) && !it.starts_with('/'));
            if has_wildcard && allow.iter().any(|it| it.trim_matches('/').contains('/')) {
                self.note(
                    &allow_key,
                    Effect::Looser,
                    "`*` now also matches a `/` in a tool's name",
                );
            } else if has_wildcard {
                if allow.iter().any(|it| it.starts_with('/')) {
                    let reason = "a name with a `/` is refused, even if a regex allows it";
                    self.note(&allow_key, Effect::Stricter, reason);
                }
                deny.push("*/*".into());
            }
            self.put_list(rules, &allow_key, "tools.allow", values(allow));
        }
        self.put_list(rules, &section.key(deny_key), "tools.deny", values(deny));
    }

    pub fn rate(&mut self, key: &str, count: u64, window: &str) -> Value {
        if !(1..=MAX_COUNT).contains(&count) {
            let effect = if count == 0 {
                Effect::Looser
            } else {
                Effect::Stricter
            };
            self.note(
                key,
                effect,
                "a rate counts from 1 to 1,000,000, so the nearest is used",
            );
        }
        json!(format!("{}/{window}", count.clamp(1, MAX_COUNT)))
    }
}

pub fn values(texts: Vec<String>) -> Vec<Value> {
    texts.into_iter().map(Into::into).collect()
}

/// `path` has dots, and no key of a user's.
pub fn set(rules: &mut Rules, path: &str, value: Value) {
    match path.split_once('.') {
        None => drop(rules.insert(path.into(), value)),
        Some((first, rest)) => {
            if let Value::Object(inner) = rules.entry(first).or_insert(json!({})) {
                set(inner, rest, value);
            }
        }
    }
}
