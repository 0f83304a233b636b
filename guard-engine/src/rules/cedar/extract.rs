//! Reads what one call, and then its result, say about a fact.

use cedar_policy_core::ast::Value as Cedar;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::convert::{Converter, VALUE_BYTES};
use super::select::{Found, Sources, each_key, select};
use super::store::{MAX_FACT_BYTES, Update, integer};
use super::{INPUT_VALUE, Outcome};
use crate::json::{Kind, Value};
use crate::policy::facts::{Fact, Keep, Path, Root};

/// The part of an update that has been read so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extraction {
    #[serde(with = "super::snapshot::keys")]
    keys: Vec<SmolStr>,
    #[serde(with = "super::snapshot::values")]
    values: Vec<Cedar>,
    pub bytes: usize,
}

impl Extraction {
    /// Reads the arguments, which are gone when the result comes. `None` if a condition fails.
    pub fn of_call(fact: &Fact, arguments: Option<Value<'_>>) -> Outcome<Option<Self>> {
        let sources = Sources {
            input: arguments,
            ..Sources::default()
        };
        Self::default().with(fact, sources, &[Root::Input])
    }

    /// What the call will add if it succeeds, as far as its arguments alone say.
    pub fn foresee(&self, fact: &Fact) -> Option<Update> {
        self.clone().into_update(fact)
    }

    /// What the call adds, given its result.
    pub fn finish(&self, fact: &Fact, sources: Sources<'_>) -> Outcome<Vec<Update>> {
        let Some(extraction) = self
            .clone()
            .with(fact, sources, &[Root::Result, Root::Text])?
        else {
            return Ok(Vec::new());
        };
        let (Some(each), Some(result)) = (&fact.each, sources.result) else {
            return Ok(Vec::from_iter(
                extraction.into_update(fact).filter(|_| fact.each.is_none()),
            ));
        };
        let mut updates = Vec::new();
        let mut budget = Converter::new(4 * MAX_FACT_BYTES, None);
        select(result, &each.steps, &mut |item| {
            let sources = Sources {
                item: Some(item),
                ..sources
            };
            let shared = extraction.bytes;
            let extraction = extraction.clone().with(fact, sources, &[Root::Item])?;
            budget.charge(
                16 + extraction
                    .as_ref()
                    .map_or(shared, |extraction| extraction.bytes),
            )?;
            updates.extend(extraction.and_then(|extraction| extraction.into_update(fact)));
            Ok(())
        })?;
        Ok(updates)
    }

    /// Reads the fact's paths that start at these roots.
    fn with(mut self, fact: &Fact, sources: Sources<'_>, roots: &[Root]) -> Outcome<Option<Self>> {
        let is_due = |path: &&Path| roots.contains(&path.root);
        for condition in fact
            .conditions
            .iter()
            .filter(|condition| is_due(&&condition.path))
        {
            let mut matches = false;
            sources.texts(&condition.path, &mut |text| {
                matches |= condition.matches(text);
                Ok(())
            })?;
            if matches != condition.must_match {
                return Ok(None);
            }
        }
        let mut converter = Converter::new(MAX_FACT_BYTES, None);
        if let Some(path) = fact.key.as_ref().filter(is_due) {
            sources.each(path, &mut |found| match found {
                Found::Json(value) => {
                    each_key(value, &mut converter, &mut |key| self.keys.push(key))
                }
                Found::Text(text) => converter
                    .charge(text.len())
                    .map(|()| self.keys.push(text.into())),
            })?;
        }
        self.bytes += converter.bytes;
        if let Some(path) = fact.value.as_ref().filter(is_due) {
            self.read_values(fact, path, sources)?;
        }
        Ok(Some(self))
    }

    fn read_values(&mut self, fact: &Fact, path: &Path, sources: Sources<'_>) -> Outcome<()> {
        let mut converter = Converter::new(MAX_FACT_BYTES, fact.scale);
        let is_numeric = fact.scale.is_some() || fact.keep == Keep::Sum;
        let takes_all = matches!(fact.keep, Keep::All | Keep::Sum);
        let of_text = |converter: &mut Converter, text: &str| {
            converter.charge(text.len() + VALUE_BYTES)?;
            if is_numeric {
                converter.number(text.trim())
            } else {
                Ok(text.into())
            }
        };
        let values = &mut self.values;
        match &fact.extract {
            Some(regex) => sources.texts(path, &mut |text| {
                let groups = regex.captures_iter(text).filter_map(|found| found.get(1));
                let wanted = if takes_all { usize::MAX } else { 1 };
                for group in groups.take(wanted) {
                    values.push(of_text(&mut converter, group.as_str())?);
                }
                Ok(())
            })?,
            None => sources.each(path, &mut |found| {
                match found {
                    Found::Text(text) => values.push(of_text(&mut converter, text)?),
                    Found::Json(list) if list.kind() == Kind::Array && takes_all => {
                        for element in list.elements() {
                            values.push(converter.whole(element)?);
                        }
                    }
                    Found::Json(value) => values.push(match value.as_str() {
                        Some(text) if is_numeric => of_text(&mut converter, &text.decode())?,
                        _ => converter.whole(value)?,
                    }),
                }
                Ok(())
            })?,
        }
        self.bytes += converter.bytes;
        if fact.keep == Keep::Sum && values.iter().any(|value| integer(value).is_none()) {
            return Err(INPUT_VALUE);
        }
        Ok(())
    }

    fn into_update(self, fact: &Fact) -> Option<Update> {
        let keys = if fact.key.is_some() {
            self.keys
        } else {
            vec![SmolStr::default()]
        };
        let values = match (fact.keep, &fact.value) {
            (_, None) => vec![1.into()],
            _ if self.values.is_empty() => return None,
            (Keep::First | Keep::Last, Some(path)) if path.is_plural() => {
                vec![Cedar::set(self.values, None)]
            }
            _ => self.values,
        };
        (!keys.is_empty()).then_some(Update { keys, values })
    }
}
