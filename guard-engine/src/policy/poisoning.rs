//! The `poisoning` section.

use serde::Deserialize;

use super::Enforcement;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PoisoningSource {
    action: Option<Enforcement>,
}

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
