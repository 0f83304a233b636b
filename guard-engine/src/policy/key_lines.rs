//! The line on which each key of a policy file stands.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::typed::Spanned;

/// A YAML value, of which only keys and words are kept.
#[derive(Debug, Default)]
pub(super) enum KeyLines {
    Mapping(Vec<(Spanned<String>, KeyLines)>),
    Word(String),
    /// A list, a number or a flag.
    Other,
    #[default]
    Empty,
}

impl KeyLines {
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).map(|(_, value)| value)
    }

    fn entry(&self, key: &str) -> Option<(u64, &Self)> {
        let Self::Mapping(entries) = self else {
            return None;
        };
        let (key, value) = entries.iter().find(|(name, _)| name.value == key)?;
        (!matches!(value, Self::Empty)).then_some((key.defined.line(), value))
    }

    /// The line and value of a key with dots, or of a short form that stands for it, as
    /// `sampling: block` does for `sampling.action`.
    pub fn find(&self, path: &str) -> Option<(u64, &Self)> {
        let (key, rest) = path.split_once('.').unwrap_or((path, ""));
        match self.entry(key)? {
            (_, inner @ Self::Mapping(_)) if !rest.is_empty() => inner.find(rest),
            found => Some(found),
        }
    }
}

impl<'de> Deserialize<'de> for KeyLines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Empty)
    }
}

impl<'de> Visitor<'de> for KeyLines {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Self::Mapping)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(list).map(|_| Self::Other)
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Self, E> {
        Ok(Self::Word(word.into()))
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(Self::Empty)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Self, E> {
        Ok(Self::Other)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<Self, E> {
        Ok(Self::Other)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Self, E> {
        Ok(Self::Other)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Self, E> {
        Ok(Self::Other)
    }
}
