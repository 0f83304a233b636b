//! The policy: a YAML file, read as typed and then compiled once.

mod approvals;
mod arguments;
mod audit;
mod cache;
pub(crate) mod cedar;
mod choice;
mod compression;
mod confine;
mod contact;
mod elicitation;
mod error;
mod exception_notes;
mod exceptions;
mod explain;
mod extends;
pub(crate) mod facts;
mod form;
mod gateway;
mod injection;
mod key_lines;
mod launch;
mod layer;
mod listed;
mod lists;
mod modes;
mod names;
mod notes;
mod paths;
mod patterns;
mod poisoning;
mod processes;
pub(crate) mod provenance;
mod rates;
mod remote;
mod resources;
mod roles;
mod rule_patterns;
mod rules;
mod sampling;
mod schema;
mod selector;
mod set_by;
mod sinks;
mod source;
mod ssrf;
mod stack;
mod terms;
mod tier;
mod tighten;
mod tools;
mod typed;
mod units;
mod uri;
mod user;
mod values;
mod versions;
mod web_url;
mod yaml;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use approvals::Approvals;
pub(crate) use arguments::Limit;
pub use audit::{Audit, AuditCopy, EvidenceLevel, OnAuditError};
pub(crate) use compression::Level;
pub use confine::{Confinement, Destination, EgressAction, FileGrant};
pub use error::PolicyError;
pub(crate) use exceptions::{Circumstances, Exception, Trigger};
pub use explain::{Explanation, flatten};
pub use extends::*;
pub use gateway::*;
pub use layer::{Layer, LayerOutline};
pub use names::{ServerPolicy, own_name};
pub use notes::PolicyNote;
pub(crate) use paths::Home;
pub use processes::ProcessPolicy;
pub(crate) use rates::Rate;
pub use remote::{RemoteUrl, Scheme, Untrusted, UrlPattern};
pub use rule_patterns::{built_in_rules, is_relaxed_by_default};
pub(crate) use rules::{Action, Enforcement, Rules, TestValues};
pub(crate) use sampling::Permission;
pub use schema::policy_schema;
pub use selector::Selector;
pub(crate) use set_by::RuleUse;
pub use sinks::{NotifyEvent, Sink, SinkAddress, SinkKind};
pub use terms::ToolConditions;
pub(crate) use uri::UriReadings;
pub use yaml::{MAX_POLICY_BYTES, read_yaml};

use choice::{Entries, among};
use tier::Tier;

/// The most merged sets of rules that are kept for later sessions.
const MAX_MERGED: usize = 256;

/// The text of the built-in policy.
pub const DEFAULT_POLICY: &str = include_str!("../../../policies/default.yaml");

/// What happens to a server that cannot be put behind the relay.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    /// It goes on unenforced, and the splice is tried again.
    Observe,
    /// A proven server that has yet to act on anything is ended, and its user is told why. Any
    /// other is observed.
    #[default]
    Refuse,
    /// A server that has been running is killed too, and so is one that cannot be confined.
    Kill,
}

/// Whether a server may run at all.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Launch {
    #[default]
    Allow,
    Deny,
}

/// A compiled policy: every layer, ready to give the rules for any server and user.
#[derive(Clone, Debug)]
pub struct Policy {
    processes: ProcessPolicy,
    approvals: Approvals,
    gateway: Option<Arc<Gateway>>,
    exceptions: Vec<Exception>,
    first: Arc<Tier>,
    /// The first layer's roles, then each later layer followed by its roles.
    later: Vec<Arc<Tier>>,
    /// Those that are not about a section.
    notes: Vec<PolicyNote>,
    /// Tiers are joined when a session needs it, so loading never costs servers times roles.
    merged: Arc<Mutex<Merged>>,
}

/// What a policy says of processes is asked of it directly, as in `policy.mode()`.
impl std::ops::Deref for Policy {
    type Target = ProcessPolicy;

    fn deref(&self) -> &ProcessPolicy {
        &self.processes
    }
}

/// By server and roles.
type Merged = HashMap<(String, Vec<String>), Arc<Rules>>;

impl Policy {
    /// Reads and compiles a policy. `file_name` is only used in errors.
    pub fn parse(file_name: &str, text: &[u8]) -> Result<Self, PolicyError> {
        Self::stack(&Layer::new(file_name, text), &[])
    }

    pub fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    pub fn gateway(&self) -> Option<&Arc<Gateway>> {
        self.gateway.as_ref()
    }

    pub(crate) fn exceptions(&self) -> &[Exception] {
        &self.exceptions
    }

    /// The names by which an exception knows a server besides the policy's: its entry's package,
    /// and what it calls itself. Another entry's name is none, since any program could take it.
    pub(crate) fn server_aliases(&self, name: &str, unlisted_name: Option<&str>) -> Vec<String> {
        let entry = self
            .servers()
            .find(|server| server.name() == own_name(name));
        let package = entry.and_then(|entry| entry.selector()?.package.as_deref());
        let aliases = package.into_iter().chain(unlisted_name);
        let aliases = aliases.filter(|alias| !self.lists_server(alias));
        aliases.map(str::to_owned).collect()
    }

    /// The rules for a server, listed or not, and a user with these roles.
    pub(crate) fn rules_for(&self, name: &str, roles: &[String]) -> Arc<Rules> {
        if !self.later.iter().any(|tier| tier.is_for(among(roles))) {
            return Arc::clone(self.first_rules(name));
        }
        let key = (name.to_owned(), roles.to_vec());
        let mut merged = crate::sync::lock(&self.merged);
        if merged.len() >= MAX_MERGED {
            merged.clear();
        }
        Arc::clone(merged.entry(key).or_insert_with(|| {
            // Loading tries the usual joins. An error in another one denies.
            let denial = |_| Rules {
                launch: Launch::Deny,
                ..Rules::clone(self.first_rules(name))
            };
            Arc::new(
                self.merge(name, roles, self.later.len())
                    .unwrap_or_else(denial),
            )
        }))
    }

    fn tiers(&self) -> impl Iterator<Item = &Tier> {
        [&self.first]
            .into_iter()
            .chain(&self.later)
            .map(Arc::as_ref)
    }

    fn first_rules(&self, server: &str) -> &Arc<Rules> {
        &self.first.own(server).rules
    }

    /// The first tier's rules, tightened by `count` of the later ones.
    fn merge(&self, server: &str, roles: &[String], count: usize) -> Result<Rules, PolicyError> {
        let first = self.first_rules(server);
        let mut rules = Rules::clone(first);
        for tier in self
            .later
            .iter()
            .take(count)
            .filter(|tier| tier.is_for(among(roles)))
        {
            tier.tighten(&mut rules, first, server)?;
        }
        Ok(rules)
    }
}
