//! The part of a policy that is about processes, and not about their messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::patterns::Patterns;
use super::roles::Role;
use super::tier::{Entry, Tier};
use super::{Audit, Confinement, Launch, OnFailure, ServerPolicy, names};
use crate::model::Mode;

/// What a server is called, whether it may start and how it is confined.
///
/// It is plain data, so that a process without privileges can compile a policy and send root only
/// this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessPolicy {
    pub(super) mode: Mode,
    pub(super) on_failure: OnFailure,
    pub(super) audit: Audit,
    pub(super) locked: bool,
    pub(super) servers: Vec<ServerPolicy>,
    pub(super) roles: Vec<Role>,
    /// The `server` of each exception that has one.
    pub(super) excepted_servers: Vec<Patterns>,
    pub(super) first_tier: Arc<ProcessTier>,
    pub(super) later_tiers: Vec<Arc<ProcessTier>>,
}

/// What one [`Tier`] says of processes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ProcessTier {
    layer: usize,
    role: Option<String>,
    defaults: ProcessRules,
    servers: BTreeMap<String, ProcessRules>,
    /// The strings in its Cedar files, other than the names of tools.
    quoted: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ProcessRules {
    launch: Launch,
    confine: Confinement,
}

impl ProcessTier {
    pub fn of(tier: &Tier) -> Arc<Self> {
        let rules = |entry: &Entry| ProcessRules {
            launch: entry.rules.launch,
            confine: entry.rules.confine.clone(),
        };
        let cedar = tier
            .entries()
            .filter_map(|entry| entry.section.cedar.as_ref());
        let files = cedar.flat_map(|cedar| cedar.files());
        let files: BTreeMap<_, _> = files.map(|path| (&path.value, path)).collect();
        let texts = files
            .values()
            .filter_map(|path| tier.origin.layer.file(path).ok());
        let servers = tier.servers.iter();
        Arc::new(Self {
            layer: tier.origin.depth,
            role: tier.origin.role.clone(),
            defaults: rules(&tier.defaults),
            servers: servers
                .map(|(name, entry)| (name.clone(), rules(entry)))
                .collect(),
            quoted: texts.flat_map(between_quotes).map(String::from).collect(),
        })
    }

    /// Those of the entries with one of a server's names, or of `defaults` if there is none.
    fn rules(&self, names: &[&str]) -> Vec<&ProcessRules> {
        let named = Vec::from_iter(names.iter().filter_map(|name| self.servers.get(*name)));
        if named.is_empty() {
            vec![&self.defaults]
        } else {
            named
        }
    }
}

/// Every text between two quotes, since a quote in a comment would put a count of them out of step.
fn between_quotes(cedar: &str) -> impl Iterator<Item = &str> {
    let pieces = cedar.split('"');
    let with_neighbours = pieces
        .clone()
        .zip(pieces.clone().skip(1))
        .zip(pieces.skip(2));
    with_neighbours.filter_map(|((before, text), _)| (!before.ends_with("Tool::")).then_some(text))
}

impl ProcessPolicy {
    /// Whether a layer is `locked`, so that users' files are ignored.
    pub fn is_locked(&self) -> bool {
        self.locked
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn on_failure(&self) -> OnFailure {
        self.on_failure
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// The named servers, in the order of the layers and of each file.
    pub fn servers(&self) -> impl Iterator<Item = &ServerPolicy> {
        self.servers.iter()
    }

    /// Whether a server may run for a user with no role.
    pub fn launch(&self, server: &str) -> Launch {
        let (first, later) = self.process_rules(server, &[]);
        later
            .iter()
            .map(|rules| rules.launch)
            .fold(first.launch, Launch::max)
    }

    pub fn confinement(&self, server: &str, user: &str, groups: &[String]) -> Confinement {
        self.confinement_for(server, &self.roles_of(user, groups))
    }

    /// Whether the server is confined for some role: its files, or where it connects.
    pub fn may_confine(&self, server: &str) -> bool {
        let confine = self.confinement_for(server, &self.role_names());
        !confine.files.is_empty() || confine.connect.is_some()
    }

    /// Whether a Cedar file of a layer before this one has the name as a string.
    pub(super) fn is_quoted(&self, name: &str, layer: usize) -> bool {
        let mut tiers = [&self.first_tier].into_iter().chain(&self.later_tiers);
        tiers.any(|tier| tier.layer < layer && tier.quoted.contains(name))
    }

    fn confinement_for(&self, server: &str, roles: &[String]) -> Confinement {
        let (first, later) = self.process_rules(server, roles);
        let mut confine = first.confine.clone();
        later
            .iter()
            .for_each(|rules| confine.tighten(&rules.confine));
        confine
    }

    /// The first layer's rules for a server, and those that tighten them.
    fn process_rules(&self, server: &str, roles: &[String]) -> (&ProcessRules, Vec<&ProcessRules>) {
        let own = self.first_tier.servers.get(names::own_name(server));
        let names = names::parts(server);
        let tiers = self.later_tiers.iter();
        let held = tiers.filter(|tier| tier.role.as_ref().is_none_or(|role| roles.contains(role)));
        (
            own.unwrap_or(&self.first_tier.defaults),
            held.flat_map(|tier| tier.rules(&names)).collect(),
        )
    }
}
