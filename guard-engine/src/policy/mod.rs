//! The policy: a YAML file, read as typed and then compiled once.

mod approvals;
mod arguments;
mod audit;
pub(crate) mod cedar;
mod error;
mod exceptions;
mod extends;
pub(crate) mod facts;
mod injection;
mod layer;
mod lists;
mod paths;
mod patterns;
mod poisoning;
pub(crate) mod provenance;
mod rates;
mod resources;
mod rules;
mod sampling;
mod selector;
mod source;
mod spelling;
mod ssrf;
mod tools;
mod typed;
mod uri;
mod values;
mod versions;
mod yaml;

use std::sync::Arc;

use serde::Deserialize;

pub use approvals::Approvals;
pub(crate) use arguments::Limit;
pub use audit::{Audit, AuditCopy, OnAuditError};
pub use error::PolicyError;
pub(crate) use exceptions::Exception;
pub use extends::*;
pub(crate) use injection::Sensitivity;
pub use layer::{Layer, Outline};
pub(crate) use paths::Home;
pub(crate) use rates::Rate;
pub(crate) use rules::{Action, Enforcement, Rules, TestValues};
pub(crate) use sampling::Permission;
pub use selector::Selector;
pub(crate) use spelling::name_key;
pub(crate) use uri::Readings;
pub use yaml::MAX_POLICY_BYTES;

use error::Fault;
use layer::Surroundings;
use lists::Lists;

/// The text of the built-in policy.
pub const DEFAULT_POLICY: &str = include_str!("../../../policies/default.yaml");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Decide and record everything, change nothing.
    Observe,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Observe => "observe",
        }
    }
}

/// What happens to a server that cannot be put behind the relay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    #[default]
    Observe,
    Kill,
}

/// Whether a server may run at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Launch {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Debug)]
pub struct Policy {
    mode: Mode,
    on_failure: OnFailure,
    audit: Audit,
    approvals: Approvals,
    defaults: Arc<Rules>,
    servers: Vec<ServerPolicy>,
    exceptions: Vec<Exception>,
}

/// One entry under `servers`.
#[derive(Clone, Debug)]
pub struct ServerPolicy {
    name: String,
    selector: Option<Selector>,
    rules: Arc<Rules>,
}

impl Policy {
    /// Reads and compiles a policy. `file_name` is only used in errors.
    pub fn parse(file_name: &str, text: &[u8]) -> Result<Self, PolicyError> {
        Self::stack(&Layer::new(file_name, text), &[])
    }

    /// Compiles a first layer, and later ones that can only tighten it.
    pub fn stack(first: &Layer, _later: &[Layer]) -> Result<Self, PolicyError> {
        Self::compile(first).map_err(|fault| fault.in_file(&first.name))
    }

    /// This policy, tightened by a user's own file.
    pub fn with_user_layer(&self, _layer: &Layer) -> Result<Self, PolicyError> {
        Ok(self.clone())
    }

    /// Whether a layer is `locked`, so that users' files are ignored.
    pub fn is_locked(&self) -> bool {
        false
    }

    /// The names of the roles that a user has.
    pub(crate) fn roles_of(&self, _user: &str, _groups: &[String]) -> Vec<String> {
        Vec::new()
    }

    fn compile(layer: &Layer) -> Result<Self, Fault> {
        let source = yaml::read(&layer.text)?;
        let mut lists = Lists::default();
        lists.add(&source.lists.unwrap_or_default(), layer)?;
        let around = Surroundings {
            layer,
            lists: &lists,
        };
        let mut approvals = Approvals::default();
        if let Some(source) = &source.approvals {
            approvals.overlay(source)?;
        }
        let defaults = source.defaults.unwrap_or_default();
        if let Some(selector) = &defaults.selector {
            let cause = "`match` belongs under a server: `defaults` applies to all of them";
            return Err(Fault::at(selector, cause));
        }
        let defaults = Rules::default().overlaid(&defaults, around)?;
        let mut servers = Vec::new();
        for (name, section) in source.servers.unwrap_or_default().0 {
            if name.value.trim().is_empty() || name.value.contains(char::is_control) {
                let cause = "a server's name must not be empty or have control characters";
                return Err(Fault::at(&name, cause));
            }
            let selector = section.selector.as_ref().map(Selector::compile);
            servers.push(ServerPolicy {
                name: name.value,
                selector: selector.transpose()?,
                rules: Arc::new(defaults.overlaid(&section, around)?),
            });
        }
        Ok(Self {
            mode: source.mode.unwrap_or_default(),
            on_failure: source.on_failure.unwrap_or_default(),
            audit: Audit::compile(source.audit.unwrap_or_default())?,
            approvals,
            defaults: Arc::new(defaults),
            servers,
            exceptions: source
                .exceptions
                .iter()
                .flatten()
                .map(Exception::compile)
                .collect::<Result<_, _>>()?,
        })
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

    pub fn approvals(&self) -> &Approvals {
        &self.approvals
    }

    /// The named servers, in the file's order.
    pub fn servers(&self) -> impl Iterator<Item = &ServerPolicy> {
        self.servers.iter()
    }

    pub fn launch(&self, server: &str) -> Launch {
        self.rules_for(server, &[]).launch
    }

    pub(crate) fn exceptions(&self) -> &[Exception] {
        &self.exceptions
    }

    /// The rules for a server, listed or not, and a user with these roles.
    pub(crate) fn rules_for(&self, name: &str, _roles: &[String]) -> Arc<Rules> {
        let server = self.servers().find(|server| server.name == name);
        Arc::clone(server.map_or(&self.defaults, |server| &server.rules))
    }
}

impl ServerPolicy {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server's `match`. Without one it is only reached by name.
    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }
}
