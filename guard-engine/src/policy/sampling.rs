//! `sampling`: whether a server may have the client's model write for it, and how much.

use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, IntoDeserializer, MapAccess, Visitor};

use super::rates::Rates;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Allow,
    Hold,
    #[default]
    Block,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    action: Option<Permission>,
    max_tokens: Option<u64>,
    rate: Option<Rates>,
}

/// The keys, or the action alone.
#[derive(Default)]
pub(super) struct SamplingSource(Keys);

impl<'de> Deserialize<'de> for SamplingSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for SamplingSource {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("`allow`, `hold`, `block`, or `{action, max_tokens, rate}`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        let action = Some(Permission::deserialize(text.into_deserializer())?);
        Ok(Self(Keys { action, ..self.0 }))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Keys::deserialize(MapAccessDeserializer::new(map)).map(Self)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sampling {
    pub action: Permission,
    pub max_tokens: Option<u64>,
    pub rate: Rates,
}

impl Sampling {
    pub(super) fn overlay(&mut self, SamplingSource(keys): &SamplingSource) {
        self.action = keys.action.unwrap_or(self.action);
        self.max_tokens = keys.max_tokens.or(self.max_tokens);
        self.rate = keys.rate.as_ref().unwrap_or(&self.rate).clone();
    }
}
