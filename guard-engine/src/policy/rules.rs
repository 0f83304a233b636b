//! The compiled rules for one server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Launch;
use super::arguments::ArgumentLimits;
use super::cache::CacheRules;
use super::cedar::CedarRules;
use super::compression::Compression;
use super::elicitation::ElicitationRules;
use super::error::Fault;
use super::facts::FactRules;
use super::injection::InjectionRules;
use super::layer::LayerScope;
use super::listed::Listed;
use super::paths::PathRules;
use super::poisoning::PoisoningRules;
use super::provenance::ProvenanceRules;
use super::rates::RateLimits;
use super::resources::ResourceLists;
use super::rule_patterns::ObservedRules;
use super::sampling::Sampling;
use super::source::Section;
use super::ssrf::SsrfRules;
use super::tools::ToolLists;
use super::values::ValueRules;
use crate::model::Decision;

/// What to do about a finding.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Warn,
    Redact,
    /// Wait for an approver, and then pass the value as it is.
    Hold,
    /// One layer says `hold` and another `redact`.
    #[serde(skip_deserializing, rename = "hold and redact")]
    HoldAndRedact,
    Block,
}

impl Action {
    /// The mildest action that does all that both do.
    pub(super) fn and(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::Redact, Self::Hold) => Self::HoldAndRedact,
            (_, stricter) => stricter,
        }
    }
}

/// What to do about a finding that has no part to redact.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    Allow,
    Warn,
    /// Wait for an approver.
    Hold,
    Block,
}

impl From<Enforcement> for Decision {
    fn from(enforcement: Enforcement) -> Self {
        match enforcement {
            Enforcement::Allow => Self::Allow,
            Enforcement::Warn => Self::Warn,
            Enforcement::Hold => Self::Hold,
            Enforcement::Block => Self::Block,
        }
    }
}

/// What to do about a tool whose definition has changed.
#[derive(Clone, Copy, Debug)]
pub struct Pins(pub Enforcement);

impl Default for Pins {
    fn default() -> Self {
        Self(Enforcement::Warn)
    }
}

/// How published test cards, sample SSNs and example keys are treated.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum TestValues {
    #[default]
    Warn,
    Enforce,
}

/// Every rule for one server and one set of roles, with all layers merged. Its `Default` is the
/// built-in policy.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub launch: Launch,
    pub observed: ObservedRules,
    pub tools: ToolLists,
    pub resources: ResourceLists,
    pub rate_limit: RateLimits,
    pub sampling: Sampling,
    pub elicitation: ElicitationRules,
    pub pins: Pins,
    pub test_values: TestValues,
    pub injection: InjectionRules,
    pub ssrf: SsrfRules,
    pub paths: PathRules,
    pub arguments: ArgumentLimits,
    pub poisoning: PoisoningRules,
    pub values: ValueRules,
    pub cedar: CedarRules,
    pub facts: FactRules,
    pub provenance: ProvenanceRules,
    pub confine: super::Confinement,
    pub compression: Compression,
    pub cache: CacheRules,
    /// The lists, limits and types that only later layers have. No exception reaches these.
    pub added: Option<Box<Rules>>,
    pub(super) listed: Listed,
}

impl Rules {
    /// These rules with a section on top: it replaces leaf by leaf, and deny lists add up.
    pub(super) fn overlaid(
        &self,
        section: &Section,
        layer_scope: LayerScope<'_>,
    ) -> Result<Self, Fault> {
        let mut rules = self.with_own_keys(section)?;
        if let Some(facts) = &section.facts {
            rules.facts.overlay(facts, layer_scope)?;
        }
        if let Some(cedar) = &section.cedar {
            rules.cedar.overlay(cedar, layer_scope)?;
        }
        if let Some(provenance) = &section.provenance {
            rules.provenance.overlay(provenance, layer_scope)?;
        }
        Ok(rules)
    }

    /// The same for the keys that refer to nothing outside the section.
    pub(super) fn with_own_keys(&self, section: &Section) -> Result<Self, Fault> {
        let mut rules = self.clone();
        rules.listed.overlay(section);
        rules.launch = section.launch.unwrap_or(rules.launch);
        if let Some(observed) = &section.observe {
            rules.observed = ObservedRules::compile(observed)?;
        }
        if let Some(tools) = &section.tools {
            rules.tools.overlay(tools)?;
        }
        if let Some(resources) = &section.resources {
            rules.resources.overlay(resources)?;
        }
        rules
            .values
            .overlay(section.pii.as_ref(), section.secrets)?;
        if let Some(limits) = &section.rate_limit {
            rules.rate_limit.overlay(limits)?;
        }
        if let Some(sampling) = &section.sampling {
            rules.sampling.overlay(sampling);
        }
        rules.elicitation.overlay(section.elicitation);
        rules.pins = section.pins.map_or(rules.pins, Pins);
        rules.test_values = section.test_values.unwrap_or(rules.test_values);
        rules.injection.overlay(section.injection);
        if let Some(ssrf) = &section.ssrf {
            rules.ssrf.overlay(ssrf)?;
        }
        if let Some(paths) = &section.paths {
            rules.paths.overlay(paths)?;
        }
        if let Some(limits) = &section.arguments {
            rules.arguments.overlay(limits)?;
        }
        rules.poisoning.overlay(section.poisoning);
        if let Some(confine) = &section.confine {
            rules.confine.overlay(confine)?;
        }
        if let Some(compression) = &section.compression {
            rules.compression.overlay(compression)?;
        }
        if let Some(cache) = &section.cache {
            rules.cache.overlay(cache)?;
        }
        Ok(rules)
    }
}
