//! `cedar`: policies in the Cedar language.

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::layer::Surroundings;
use super::typed::Spanned;

#[derive(Deserialize, JsonSchema)]

pub(super) struct CedarSource(Vec<Spanned<String>>);

impl CedarSource {
    pub fn files(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.0.iter()
    }
}

#[derive(Clone, Debug, Default)]
pub struct CedarRules {}

impl CedarRules {
    /// Within the first layer: `defaults` over the built-in values, then a server over `defaults`.
    pub(super) fn overlay(&mut self, _: &CedarSource, _: Surroundings<'_>) -> Result<(), Fault> {
        Ok(())
    }

    /// A section of a later layer, a role or a user's file. It can only refuse more.
    pub(super) fn tighten(&mut self, _: &CedarSource, _: Surroundings<'_>) -> Result<(), Fault> {
        Ok(())
    }

    /// For `validate`: what is in force, by key.
    pub(super) fn explain(&self) -> serde_json::Value {
        serde_json::Value::Null
    }
}
