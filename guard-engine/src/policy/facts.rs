//! `facts`: values remembered from earlier calls and results.

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::layer::Surroundings;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FactsSource {}

#[derive(Clone, Debug, Default)]
pub struct FactRules {}

impl FactRules {
    /// Within the first layer: `defaults` over the built-in values, then a server over `defaults`.
    pub(super) fn overlay(&mut self, _: &FactsSource, _: Surroundings<'_>) -> Result<(), Fault> {
        Ok(())
    }

    /// A section of a later layer, a role or a user's file. It can only refuse more.
    pub(super) fn tighten(&mut self, _: &FactsSource, _: Surroundings<'_>) -> Result<(), Fault> {
        Ok(())
    }

    /// For `validate`: what is in force, by key.
    pub(super) fn explain(&self) -> serde_json::Value {
        serde_json::Value::Null
    }
}
