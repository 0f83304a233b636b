//! `sampling`: whether a server may have the client's model write for it, and how much.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::form::ShortOrLong;
use super::rates::Rates;

/// What happens to a server's request for sampling.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum Permission {
    Allow,
    Hold,
    #[default]
    Block,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SamplingKeys")]
pub(super) struct Keys {
    /// Whether a server may send its own prompts to the client's model.
    action: Option<Permission>,
    /// The most that one request may ask for.
    max_tokens: Option<u64>,
    /// How often one user's model may be asked by this server.
    pub rate: Option<Rates>,
}

/// The keys, or the action alone.
#[derive(JsonSchema)]
#[schemars(with = "ShortOrLong<Permission, Keys>")]
pub(super) struct SamplingSource(pub Keys);

impl<'de> Deserialize<'de> for SamplingSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "`allow`, `hold`, `block`, or `{action, max_tokens, rate}`";
        Ok(Self(match ShortOrLong::read(deserializer, expected)? {
            ShortOrLong::Short(action) => Keys {
                action: Some(action),
                ..Keys::default()
            },
            ShortOrLong::Long(keys) => keys,
        }))
    }
}

/// The `sampling` section, compiled.
#[derive(Clone, Debug, Default)]
pub struct Sampling {
    pub action: Permission,
    pub max_tokens: Option<u64>,
    pub rate: Rates,
    /// Some layer says `hold`, which stands if an exception lifts another's `block`.
    pub also_holds: bool,
}

impl Sampling {
    pub(super) fn tighten(&mut self, later: &Self) {
        self.also_holds |= [self.action, later.action].contains(&Permission::Hold);
        self.action = self.action.max(later.action);
        self.max_tokens = self.max_tokens.into_iter().chain(later.max_tokens).min();
        self.rate.tighten(&later.rate);
    }

    pub(super) fn overlay(&mut self, SamplingSource(keys): &SamplingSource) {
        self.action = keys.action.unwrap_or(self.action);
        self.max_tokens = keys.max_tokens.or(self.max_tokens);
        self.rate = keys.rate.as_ref().unwrap_or(&self.rate).clone();
    }
}
