//! The `injection` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Enforcement;
use crate::detect::Sensitivity;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InjectionSource {
    /// For shell, option, SQL, NoSQL and prompt injection in arguments.
    action: Option<Enforcement>,
    /// For instructions to the model in what a server returns.
    results: Option<Enforcement>,
    /// How little evidence counts.
    sensitivity: Option<Sensitivity>,
}

/// The `injection` section, compiled.
#[derive(Clone, Copy, Debug)]
pub struct InjectionRules {
    /// For arguments.
    pub action: Enforcement,
    /// For instructions to the model in what a server returns.
    pub results: Enforcement,
    pub sensitivity: Sensitivity,
}

impl Default for InjectionRules {
    fn default() -> Self {
        Self {
            action: Enforcement::Block,
            results: Enforcement::Warn,
            sensitivity: Sensitivity::default(),
        }
    }
}

impl InjectionRules {
    pub(super) const LOOSEST: Self = Self {
        action: Enforcement::Allow,
        results: Enforcement::Allow,
        sensitivity: Sensitivity::Low,
    };

    pub(super) fn tighten(&mut self, later: Self) {
        self.action = self.action.max(later.action);
        self.results = self.results.max(later.results);
        self.sensitivity = self.sensitivity.max(later.sensitivity);
    }

    pub(super) fn overlay(&mut self, source: Option<InjectionSource>) {
        let source = source.unwrap_or_default();
        self.action = source.action.unwrap_or(self.action);
        self.results = source.results.unwrap_or(self.results);
        self.sensitivity = source.sensitivity.unwrap_or(self.sensitivity);
    }
}
