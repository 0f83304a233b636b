//! How a later layer's rules join an earlier one's.
//!
//! A later section is compiled once, over rules that refuse nothing, so a key that it leaves out
//! is one that changes nothing. Joining then takes the stricter of each pair of values.

use std::collections::BTreeSet;

use super::elicitation::ElicitationRules;
use super::error::Fault;
use super::injection::InjectionRules;
use super::layer::LayerScope;
use super::paths::PathRules;
use super::poisoning::PoisoningRules;
use super::rules::Pins;
use super::sampling::Sampling;
use super::source::Section;
use super::ssrf::SsrfRules;
use super::values::ValueRules;
use super::{Enforcement, Permission, Rules};

impl Rules {
    /// Rules that tighten nothing. `types` are the custom types of earlier layers.
    pub(super) fn loosest(types: &BTreeSet<String>) -> Self {
        Self {
            sampling: Sampling {
                action: Permission::Allow,
                ..Sampling::default()
            },
            elicitation: ElicitationRules::LOOSEST,
            pins: Pins(Enforcement::Allow),
            injection: InjectionRules::LOOSEST,
            ssrf: SsrfRules::loosest(),
            confine: super::Confinement::LOOSEST,
            paths: PathRules::loosest(),
            poisoning: PoisoningRules {
                action: Enforcement::Allow,
            },
            values: ValueRules::loosest(types),
            ..Self::default()
        }
    }

    pub(super) fn tighten(&mut self, later: &Self) {
        // Every field is named, so that a new one cannot be left out of the merge.
        let Self {
            launch,
            sampling,
            elicitation,
            pins,
            test_values,
            injection,
            ssrf,
            paths,
            poisoning,
            values,
            listed,
            confine,
            compression,
            cache,
            // These are for `tighten_lists`,
            tools: _,
            resources: _,
            rate_limit: _,
            arguments: _,
            // these for `tighten_by`,
            cedar: _,
            facts: _,
            provenance: _,
            // this for `protect_from_exceptions`,
            added: _,
            // and this relaxes.
            observed: _,
        } = later;
        self.launch = self.launch.max(*launch);
        self.sampling.tighten(sampling);
        self.elicitation.tighten(*elicitation);
        self.pins.0 = self.pins.0.max(pins.0);
        self.test_values = self.test_values.max(*test_values);
        self.injection.tighten(*injection);
        self.ssrf.tighten_actions(ssrf);
        self.paths.tighten_actions(paths);
        self.poisoning.action = self.poisoning.action.max(poisoning.action);
        self.values.tighten(values);
        self.listed.tighten(listed);
        self.confine.tighten(confine);
        self.compression.tighten(compression);
        self.cache.tighten(cache);
        self.tighten_lists(later);
    }

    fn tighten_lists(&mut self, later: &Self) {
        self.tools.tighten(&later.tools);
        self.resources.tighten(&later.resources);
        self.rate_limit.tighten(&later.rate_limit);
        self.arguments.0.extend_from_slice(&later.arguments.0);
        self.paths.tighten_lists(&later.paths);
        self.ssrf.tighten_lists(&later.ssrf);
    }

    /// Puts what `later` adds to the `first` layer's rules out of the reach of its exceptions, and
    /// of its `observe`.
    pub(super) fn protect_from_exceptions(&mut self, later: &Self, first: &Self) {
        let nothing = || Box::new(Self::loosest(&BTreeSet::new()));
        let added = self.added.get_or_insert_with(nothing);
        added.tighten_lists(later);
        added.values.add_new_types(&later.values, &first.values);
    }

    /// Joins the keys that are compiled against what the earlier layers declare.
    pub(super) fn tighten_by(
        &mut self,
        section: &Section,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        if let Some(facts) = &section.facts {
            self.facts.tighten(facts, layer_scope)?;
        }
        if let Some(cedar) = &section.cedar {
            self.cedar.tighten(cedar, layer_scope)?;
        }
        if let Some(provenance) = &section.provenance {
            self.provenance.tighten(provenance, layer_scope)?;
        }
        Ok(())
    }
}
