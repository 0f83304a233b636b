//! One `defaults` with its `servers`: those of a layer, or of a role in a layer.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::choice::Entries;
use super::error::Fault;
use super::key_lines::KeyLines;
use super::layer::LayerScope;
use super::lists::Lists;
use super::source::Section;
use super::typed::Named;
use super::{Layer, PolicyError, Rules};
use crate::model::Mode;

/// Where a tier was written.
#[derive(Clone)]
pub(super) struct Origin {
    pub layer: Arc<Layer>,
    /// The layer's place, from 0.
    pub depth: usize,
    /// Those of this layer and of earlier ones.
    pub lists: Arc<Lists>,
    pub role: Option<String>,
    /// Read from the layer when a finding first needs them.
    pub key_lines: Arc<OnceLock<KeyLines>>,
}

impl Origin {
    pub fn layer_scope(&self) -> LayerScope<'_> {
        LayerScope {
            layer: &self.layer,
            lists: &self.lists,
        }
    }
}

/// One section, `defaults` or a server's, as typed and as compiled.
pub(super) struct Entry {
    pub section: Section,
    /// For a server, with those of `defaults` under them.
    pub rules: Arc<Rules>,
}

/// One `defaults` with its `servers`. Each layer is a tier, and so is each role in a layer.
pub(super) struct Tier {
    pub origin: Origin,
    /// The `mode` of its role, as typed.
    pub role_mode: Option<Mode>,
    pub defaults: Entry,
    pub servers: BTreeMap<String, Arc<Entry>>,
}

impl fmt::Debug for Tier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = formatter.debug_tuple("Tier");
        let Origin { layer, role, .. } = &self.origin;
        tuple.field(&layer.name).field(role).finish()
    }
}

impl Entries for Tier {
    type Entry = Entry;

    fn role(&self) -> Option<&str> {
        self.origin.role.as_deref()
    }

    fn defaults(&self) -> &Entry {
        &self.defaults
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.servers.get(name).map(Arc::as_ref)
    }
}

impl Tier {
    /// Compiles each section once: `defaults` over `floor`, and each server over `defaults`.
    pub fn compile(
        origin: Origin,
        floor: &Rules,
        defaults: Option<Section>,
        servers: Option<Named<Section>>,
    ) -> Result<Self, Fault> {
        let entry = |under: &Rules, section: Section| {
            let rules = if origin.depth == 0 && origin.role.is_none() {
                under.overlaid(&section, origin.layer_scope())
            } else {
                under.with_own_keys(&section)
            };
            let rules = rules.map(Arc::new);
            rules.map(|rules| Entry { section, rules })
        };
        let defaults = defaults.unwrap_or_default();
        if let Some(selector) = &defaults.selector {
            let cause = "`match` belongs under a server: `defaults` applies to all of them";
            return Err(Fault::at(selector, cause));
        }
        if let Some(mode) = &defaults.mode {
            let cause = "`mode` belongs at the top of the file or of a role, or under a server";
            return Err(Fault::at(mode, cause));
        }
        let confine = defaults.confine.iter();
        if let Some(list) = confine
            .flat_map(|confine| confine.read.iter().chain(&confine.write))
            .next()
        {
            let cause = "files are confined from a server's first instruction, so it has to be named: put this under `servers`";
            return Err(Fault::at(list, cause));
        }
        let defaults = entry(floor, defaults)?;
        let servers = servers.unwrap_or_default().0.into_iter();
        let servers = servers
            .map(|(name, section)| Ok((name.value, Arc::new(entry(&defaults.rules, section)?))))
            .collect::<Result<_, Fault>>()?;
        Ok(Self {
            origin,
            role_mode: None,
            defaults,
            servers,
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let servers = self.servers.values().map(Arc::as_ref);
        servers.chain([&self.defaults])
    }

    /// Whether joining it can fail, which only Cedar, facts and provenance can.
    pub fn may_conflict(&self) -> bool {
        self.entries().any(|Entry { section, .. }| {
            section.cedar.is_some() || section.facts.is_some() || section.provenance.is_some()
        })
    }

    /// Tightens a server's rules, which in the first layer were `first`.
    pub fn tighten(
        &self,
        rules: &mut Rules,
        first: &Rules,
        server: &str,
    ) -> Result<(), PolicyError> {
        for Entry { rules: later, .. } in self.chosen(server) {
            rules.tighten(later);
            if self.origin.depth > 0 {
                rules.protect_from_exceptions(later, first);
            } else {
                rules.observed.0.extend_from_slice(&later.observed.0);
            }
        }
        let mut entries = [&self.defaults].into_iter().chain(self.named(server));
        entries
            .try_for_each(|entry| rules.tighten_by(&entry.section, self.origin.layer_scope()))
            .map_err(|fault| fault.in_file(&self.origin.layer.name))
    }
}
