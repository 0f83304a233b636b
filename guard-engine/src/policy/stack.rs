//! Builds a policy from its layers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::Fault;
use super::listed::Listed;
use super::lists::Lists;
use super::notes::PolicyNote;
use super::processes::{ProcessPolicy, ProcessTier};
use super::source::{LayerSource, Section};
use super::tier::{Origin, Tier};
use super::typed::{Named, Spanned};
use super::{Approvals, Audit, Exception, Layer, Policy, PolicyError, Rules, user, yaml};
use crate::model::Mode;

impl Policy {
    /// Compiles a first layer, and later ones that can only tighten it.
    pub fn stack(first: &Layer, later: &[Layer]) -> Result<Self, PolicyError> {
        let mut policy = Self::of_first(first).map_err(|fault| fault.in_file(&first.name))?;
        for layer in later {
            if policy.locked {
                policy.notes.push(PolicyNote::ignored(layer));
                continue;
            }
            let added = yaml::read(&layer.text).and_then(|source| policy.add(layer, source));
            added.map_err(|fault| fault.in_file(&layer.name))?;
        }
        let names: Vec<_> = policy.servers().map(|server| server.name()).collect();
        policy.check_joins(&names, &policy.later)?;
        Ok(policy)
    }

    /// This policy, tightened by a user's own file.
    pub fn with_user_layer(&self, layer: &Layer) -> Result<Self, PolicyError> {
        let mut policy = self.clone();
        if self.locked {
            policy.notes.push(PolicyNote::ignored(layer));
            return Ok(policy);
        }
        policy.merged = Arc::default();
        let mut add = || {
            user::check_size(layer)?;
            let source = yaml::read(&layer.text)?;
            user::check(&source)?;
            policy.add(layer, source)
        };
        add().map_err(|fault| fault.in_file(&layer.name))?;
        // A user's entries name no process.
        policy.processes.servers.truncate(self.servers.len());
        // Only its own entries are tried, so the cost does not grow with the host's policy.
        let own = policy.later.get(self.later.len()..).unwrap_or_default();
        let names = own.iter().flat_map(|tier| tier.servers.keys());
        policy.check_joins(&names.map(String::as_str).collect::<Vec<_>>(), own)?;
        Ok(policy)
    }

    fn of_first(layer: &Layer) -> Result<Self, Fault> {
        let mut source = yaml::read(&layer.text)?;
        let origin = origin(layer, 0, &Lists::default(), &source)?;
        let mut approvals = Approvals::default();
        if let Some(source) = &source.approvals {
            approvals.overlay(&source.value)?;
        }
        let audit = source.audit.as_ref();
        let audit = audit.map(|audit| Audit::BUILT_IN.overlaid(&audit.value));
        let exceptions = source.exceptions.iter().flatten().map(Exception::compile);
        let built_in = Rules {
            listed: Listed::built_in(),
            ..Rules::default()
        };
        let defaults = source.defaults.take();
        let servers = source.servers.take();
        let names = names_in(servers.as_ref());
        let first = Arc::new(Tier::compile(origin.clone(), &built_in, defaults, servers)?);
        let audit = audit.transpose()?.unwrap_or(Audit::BUILT_IN);
        let exceptions: Vec<_> = exceptions.collect::<Result<_, _>>()?;
        let mut policy = Self {
            processes: ProcessPolicy {
                mode: source
                    .mode
                    .as_ref()
                    .map(|mode| mode.value)
                    .unwrap_or_default(),
                on_failure: (source.on_failure.as_ref().map(|given| given.value))
                    .unwrap_or_default(),
                untrusted: source.untrusted().unwrap_or_default(),
                audit,
                sinks: Vec::new(),
                contact: super::contact::compile(source.contact.as_ref())?,
                locked: source.is_locked(),
                servers: Vec::new(),
                roles: Vec::new(),
                excepted_servers: exceptions
                    .iter()
                    .filter_map(Exception::server_pattern)
                    .cloned()
                    .collect(),
                first_tier: ProcessTier::of(&first),
                later_tiers: Vec::new(),
            },
            approvals,
            gateway: None,
            exceptions,
            first: Arc::clone(&first),
            later: Vec::new(),
            notes: Vec::new(),
            merged: Arc::default(),
        };
        policy.add_gateway(&source)?;
        super::sinks::add(&mut policy.processes.sinks, layer, &source)?;
        for name in &names {
            if let Some(entry) = first.servers.get(&name.value) {
                policy.processes.add_server(name, &entry.section, 0)?;
            }
        }
        policy.add_roles(&origin, source)?;
        Ok(policy)
    }

    fn add(&mut self, layer: &Layer, mut source: LayerSource) -> Result<(), Fault> {
        let last = &self.later.last().unwrap_or(&self.first).origin;
        let origin = origin(layer, last.depth + 1, &last.lists, &source)?;
        self.tighten_settings(layer, &source)?;
        self.add_gateway(&source)?;
        super::sinks::add(&mut self.processes.sinks, layer, &source)?;
        self.add_tier(
            origin.clone(),
            None,
            source.defaults.take(),
            source.servers.take(),
        )?;
        self.add_roles(&origin, source)
    }

    /// A second section could only add callers or servers, which is no tightening.
    fn add_gateway(&mut self, source: &LayerSource) -> Result<(), Fault> {
        let Some(gateway) = &source.gateway else {
            return Ok(());
        };
        if self.gateway.is_some() {
            return Err(Fault::at(
                gateway,
                "an earlier layer has `gateway`: only one may",
            ));
        }
        self.gateway = Some(Arc::new(super::Gateway::compile(&gateway.value)?));
        Ok(())
    }

    fn tighten_settings(&mut self, layer: &Layer, source: &LayerSource) -> Result<(), Fault> {
        let mut wanted = self.settings();
        if let Some(mode) = &source.mode {
            wanted.mode = mode.value;
            self.processes.mode = self.mode.max(mode.value);
        }
        if let Some(on_failure) = &source.on_failure {
            wanted.on_failure = on_failure.value;
            self.processes.on_failure = self.on_failure.max(on_failure.value);
        }
        if let Some(untrusted) = source.untrusted() {
            wanted.untrusted = untrusted;
            self.processes.untrusted = self.untrusted.max(untrusted);
        }
        if let Some(contact) = super::contact::compile(source.contact.as_ref())? {
            wanted.contact = Some(contact.clone());
            self.processes.contact.get_or_insert(contact);
        }
        if let Some(audit) = &source.audit {
            wanted.audit = self.audit.overlaid(&audit.value)?;
            self.processes.audit.tighten(&wanted.audit);
        }
        if let Some(approvals) = &source.approvals {
            self.approvals.tighten(&approvals.value)?;
            wanted.approvals.overlay(&approvals.value)?;
            wanted.approvals.group.clone_from(&self.approvals.group);
        }
        let notes = PolicyNote::on_settings(layer, &wanted, &self.settings());
        self.notes.extend(notes);
        for exception in source.exceptions.iter().flatten() {
            Exception::compile(exception)?;
            self.notes.push(PolicyNote::on_exception(layer, exception));
        }
        self.processes.locked = source.is_locked();
        Ok(())
    }

    fn add_roles(&mut self, origin: &Origin, source: LayerSource) -> Result<(), Fault> {
        for (name, role) in source.roles.unwrap_or_default().0 {
            self.processes.add_role(&name, &role, origin.depth)?;
            let mut servers = role.servers.iter().flat_map(|servers| &servers.0);
            if let Some(selector) = servers.find_map(|(_, section)| section.selector.as_ref()) {
                let cause = "`match` belongs under the file's own `servers`: a role uses the name";
                return Err(Fault::at(selector, cause));
            }
            let origin = Origin {
                role: Some(name.value),
                ..origin.clone()
            };
            self.add_tier(origin, role.mode, role.defaults, role.servers)?;
        }
        Ok(())
    }

    fn add_tier(
        &mut self,
        origin: Origin,
        role_mode: Option<Mode>,
        defaults: Option<Section>,
        servers: Option<Named<Section>>,
    ) -> Result<(), Fault> {
        let mut aliases = Vec::new();
        for (name, section) in servers.iter().flat_map(|servers| &servers.0) {
            let alias = self.processes.add_server(name, section, origin.depth)?;
            aliases.extend(alias.map(|alias| (alias, name.value.clone())));
        }
        let floor = Rules::loosest(&self.custom_types());
        let mut tier = Tier::compile(origin, &floor, defaults, servers)?;
        tier.role_mode = role_mode;
        for (alias, name) in aliases {
            let entry = tier.servers.get(&name).cloned();
            tier.servers.extend(entry.map(|entry| (alias, entry)));
        }
        self.processes.later_tiers.push(ProcessTier::of(&tier));
        self.later.push(Arc::new(tier));
        Ok(())
    }

    pub(super) fn custom_types(&self) -> BTreeSet<String> {
        let entries = self.tiers().flat_map(Tier::entries);
        let types = entries.flat_map(|entry| entry.rules.values.custom_types());
        types.map(|custom| custom.kind.name.to_string()).collect()
    }

    /// Tries the joins that `tiers` could make fail: with no role, with each, and with all.
    fn check_joins(&self, servers: &[&str], tiers: &[Arc<Tier>]) -> Result<(), PolicyError> {
        let risky: Vec<_> = tiers.iter().filter(|tier| tier.may_conflict()).collect();
        if risky.is_empty() {
            return Ok(());
        }
        let alone = risky
            .iter()
            .map(|tier| Vec::from_iter(tier.origin.role.clone()));
        let role_sets: BTreeSet<_> = alone.chain([self.role_names()]).collect();
        // No entry has an empty name, so that stands for any unlisted server.
        for server in [""].iter().chain(servers) {
            for roles in &role_sets {
                self.merge(server, roles, self.later.len())?;
            }
        }
        Ok(())
    }
}

fn origin(
    layer: &Layer,
    depth: usize,
    earlier: &Lists,
    source: &LayerSource,
) -> Result<Origin, Fault> {
    let mut lists = earlier.clone();
    if let Some(own) = &source.lists {
        lists.add(own, layer)?;
    }
    Ok(Origin {
        layer: Arc::new(layer.clone()),
        depth,
        lists: Arc::new(lists),
        role: None,
        key_lines: Arc::default(),
    })
}

/// In the file's order.
fn names_in(servers: Option<&Named<Section>>) -> Vec<Spanned<String>> {
    let servers = servers.into_iter().flat_map(|servers| &servers.0);
    servers.map(|(name, _)| name.clone()).collect()
}
