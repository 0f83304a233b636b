//! The `poisoning` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Enforcement;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PoisoningSource {
    /// For a definition that is written to mislead the model.
    action: Option<Enforcement>,
}

/// The `poisoning` section, compiled.
#[derive(Clone, Copy, Debug)]
pub struct PoisoningRules {
    /// For strong evidence. Weaker evidence never does more than warn.
    pub action: Enforcement,
}

impl Default for PoisoningRules {
    fn default() -> Self {
        Self {
            action: Enforcement::Block,
        }
    }
}

impl PoisoningRules {
    pub(super) fn overlay(&mut self, source: Option<PoisoningSource>) {
        self.action = source.unwrap_or_default().action.unwrap_or(self.action);
    }
}
