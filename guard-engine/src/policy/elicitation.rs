//! `elicitation`: what a server may ask the user to open or to type.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Enforcement;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ElicitationSource {
    /// For a link that is not safe to open.
    urls: Option<Enforcement>,
    /// For a form that asks for a credential.
    secrets: Option<Enforcement>,
}

/// The `elicitation` section, compiled.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ElicitationRules {
    pub urls: Enforcement,
    pub secrets: Enforcement,
}

impl Default for ElicitationRules {
    fn default() -> Self {
        Self {
            urls: Enforcement::Block,
            secrets: Enforcement::Block,
        }
    }
}

impl ElicitationRules {
    pub(super) const LOOSEST: Self = Self {
        urls: Enforcement::Allow,
        secrets: Enforcement::Allow,
    };

    pub(super) fn tighten(&mut self, later: Self) {
        self.urls = self.urls.max(later.urls);
        self.secrets = self.secrets.max(later.secrets);
    }

    pub(super) fn overlay(&mut self, source: Option<ElicitationSource>) {
        let source = source.unwrap_or_default();
        self.urls = source.urls.unwrap_or(self.urls);
        self.secrets = source.secrets.unwrap_or(self.secrets);
    }
}
