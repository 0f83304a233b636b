//! Cedar's values in a form of our own, so that saved facts outlive a release of Cedar.

use std::collections::BTreeMap;

use cedar_policy_core::ast::{Literal, RestrictedExpr, Value as Cedar, ValueKind};
use cedar_policy_core::evaluator::RestrictedEvaluator;
use cedar_policy_core::extensions::Extensions;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A Cedar value as it is saved.
#[derive(Serialize, Deserialize)]
pub enum Plain {
    Bool(bool),
    Long(i64),
    String(String),
    Set(Vec<Plain>),
    Record(BTreeMap<String, Plain>),
    /// As a rule would write it: `decimal("1.5")`.
    Written(String),
}

impl From<&Cedar> for Plain {
    fn from(value: &Cedar) -> Self {
        match value.value_kind() {
            ValueKind::Lit(Literal::Bool(flag)) => Self::Bool(*flag),
            ValueKind::Lit(Literal::Long(number)) => Self::Long(*number),
            ValueKind::Lit(Literal::String(text)) => Self::String(text.to_string()),
            ValueKind::Set(set) => Self::Set(set.iter().map(Self::from).collect()),
            ValueKind::Record(record) => {
                let fields = record
                    .iter()
                    .map(|(key, value)| (key.to_string(), value.into()));
                Self::Record(fields.collect())
            }
            _ => Self::Written(RestrictedExpr::from(value.clone()).to_string()),
        }
    }
}

impl Plain {
    pub fn into_cedar<E: Error>(self) -> Result<Cedar, E> {
        Ok(match self {
            Self::Bool(flag) => flag.into(),
            Self::Long(number) => number.into(),
            Self::String(text) => text.as_str().into(),
            Self::Set(values) => Cedar::set(all(values)?, None),
            Self::Record(fields) => {
                let fields =
                    (fields.into_iter()).map(|(key, value)| Ok((key, value.into_cedar()?)));
                Cedar::record(fields.collect::<Result<Vec<_>, E>>()?, None)
            }
            Self::Written(text) => {
                let expression: RestrictedExpr = text.parse().map_err(E::custom)?;
                let evaluator = RestrictedEvaluator::new(Extensions::all_available());
                (evaluator.interpret(expression.as_borrowed())).map_err(E::custom)?
            }
        })
    }
}

fn all<E: Error>(values: Vec<Plain>) -> Result<Vec<Cedar>, E> {
    values.into_iter().map(Plain::into_cedar).collect()
}

pub mod values {
    use super::*;

    pub fn serialize<S: Serializer>(values: &[Cedar], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(values.iter().map(Plain::from))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Cedar>, D::Error> {
        all(Vec::deserialize(from)?)
    }
}

pub mod keys {
    use smol_str::SmolStr;

    use super::*;

    pub fn serialize<S: Serializer>(keys: &[SmolStr], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(keys.iter().map(SmolStr::as_str))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<SmolStr>, D::Error> {
        let keys = Vec::<String>::deserialize(from)?;
        Ok(keys.into_iter().map(Into::into).collect())
    }
}

/// Each value with its size, by key.
pub mod entries {
    use std::collections::HashMap;

    use smol_str::SmolStr;

    use super::*;

    type Entries = HashMap<SmolStr, (Cedar, usize)>;

    pub fn serialize<S: Serializer>(entries: &Entries, to: S) -> Result<S::Ok, S::Error> {
        let entries = entries.iter();
        to.collect_map(
            entries.map(|(key, (value, size))| (key.as_str(), (Plain::from(value), size))),
        )
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Entries, D::Error> {
        let entries = HashMap::<String, (Plain, usize)>::deserialize(from)?.into_iter();
        let entries =
            entries.map(|(key, (value, size))| Ok((key.into(), (value.into_cedar()?, size))));
        entries.collect()
    }
}
