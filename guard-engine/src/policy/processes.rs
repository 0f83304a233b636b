//! The part of a policy that is about processes, and not about their messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::choice::Entries;
use super::patterns::Patterns;
use super::roles::Role;
use super::tier::{Entry, Tier};
use super::{Audit, Confinement, Launch, OnFailure, ServerPolicy};
use crate::model::Mode;

/// What a server is called, whether it may start and how it is confined.
///
/// It is plain data, so that a process without privileges can compile a policy and send root only
/// this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessPolicy {
    pub(super) mode: Mode,
    pub(super) on_failure: OnFailure,
    pub(super) untrusted: super::Untrusted,
    pub(super) contact: Option<String>,
    pub(super) audit: Audit,
    pub(super) sinks: Vec<super::Sink>,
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
    pub role_mode: Option<Mode>,
    defaults: ProcessRules,
    pub servers: BTreeMap<String, ProcessRules>,
    /// The strings in its Cedar files, other than the names of tools.
    quoted: BTreeSet<String>,
}

/// What one [`Entry`] says of processes.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ProcessRules {
    pub mode: Option<Mode>,
    launch: Launch,
    confine: Confinement,
}

impl ProcessTier {
    pub fn of(tier: &Tier) -> Arc<Self> {
        let may_set = |mode: &Mode| *mode == Mode::Enforce || tier.origin.depth == 0;
        let rules = |entry: &Entry| ProcessRules {
            mode: entry.section.mode().filter(may_set),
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
            role_mode: tier.role_mode.filter(may_set),
            defaults: rules(&tier.defaults),
            servers: servers
                .map(|(name, entry)| (name.clone(), rules(entry)))
                .collect(),
            quoted: texts.flat_map(between_quotes).map(String::from).collect(),
        })
    }
}

impl Entries for ProcessTier {
    type Entry = ProcessRules;

    fn role(&self) -> Option<&str> {
        self.role.as_deref()
    }

    fn defaults(&self) -> &ProcessRules {
        &self.defaults
    }

    fn entry(&self, name: &str) -> Option<&ProcessRules> {
        self.servers.get(name)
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

    pub fn on_failure(&self) -> OnFailure {
        self.on_failure
    }

    /// Whom to ask about a refusal.
    pub fn contact(&self) -> Option<&str> {
        self.contact.as_deref()
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// The webhooks and collectors of every layer.
    pub fn sinks(&self) -> &[super::Sink] {
        &self.sinks
    }

    /// The named servers, in the order of the layers and of each file.
    pub fn servers(&self) -> impl Iterator<Item = &ServerPolicy> {
        self.servers.iter()
    }

    /// Whether this user may run the server.
    pub fn launch(&self, server: &str, user: &str, groups: &[String]) -> Launch {
        self.launch_with(server, self.held_by(user, groups))
    }

    /// Whether the server's launch is denied to some user.
    pub fn may_deny_launch(&self, server: &str) -> bool {
        self.launch_with(server, |_| true) == Launch::Deny
    }

    pub fn confinement(&self, server: &str, user: &str, groups: &[String]) -> Confinement {
        self.confinement_with(server, self.held_by(user, groups))
    }

    /// Whether the server is confined for some role: its files, or where it connects.
    pub fn may_confine(&self, server: &str) -> bool {
        let confine = self.confinement_with(server, |_| true);
        !confine.files.is_empty() || confine.connect.is_some()
    }

    /// Whether a Cedar file of a layer before this one has the name as a string.
    pub(super) fn is_quoted(&self, name: &str, layer: usize) -> bool {
        (self.process_tiers()).any(|tier| tier.layer < layer && tier.quoted.contains(name))
    }

    pub(super) fn process_tiers(&self) -> impl Iterator<Item = &Arc<ProcessTier>> {
        [&self.first_tier].into_iter().chain(&self.later_tiers)
    }

    /// The entries that tighten the first layer's for a server.
    pub(super) fn later_entries(
        &self,
        server: &str,
        has_role: impl Fn(&str) -> bool + Copy,
    ) -> impl Iterator<Item = &ProcessRules> {
        let held = (self.later_tiers.iter()).filter(move |tier| tier.is_for(has_role));
        held.flat_map(move |tier| tier.chosen(server))
    }

    pub(super) fn launch_with(
        &self,
        server: &str,
        has_role: impl Fn(&str) -> bool + Copy,
    ) -> Launch {
        let later = self.later_entries(server, has_role);
        (later.map(|entry| entry.launch)).fold(self.first_tier.own(server).launch, Launch::max)
    }

    fn confinement_with(
        &self,
        server: &str,
        has_role: impl Fn(&str) -> bool + Copy,
    ) -> Confinement {
        let mut confine = self.first_tier.own(server).confine.clone();
        for entry in self.later_entries(server, has_role) {
            confine.tighten(&entry.confine);
        }
        confine
    }
}
