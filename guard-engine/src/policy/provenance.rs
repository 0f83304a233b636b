//! `provenance`: rules on where the values in a call came from.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::error::Fault;
use super::layer::LayerScope;
use super::typed::{Named, Spanned};
use crate::detect::destinations::canonical;
use crate::model::Decision;

/// What becomes of a call that breaks a rule.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ProvenanceAction {
    Allow,
    Warn,
    Hold,
    Block,
}

impl From<ProvenanceAction> for Decision {
    fn from(action: ProvenanceAction) -> Self {
        match action {
            ProvenanceAction::Allow => Self::Allow,
            ProvenanceAction::Warn => Self::Warn,
            ProvenanceAction::Hold => Self::Hold,
            ProvenanceAction::Block => Self::Block,
        }
    }
}

/// Rules on where the values in a call came from, across all the servers of one client.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ProvenanceSource {
    /// A destination that first appeared in a result and is not known.
    destination: Option<ProvenanceAction>,
    /// A change whose target came from a passage that reads as an instruction.
    instruction: Option<ProvenanceAction>,
    /// A credential that one server returned, on its way to another.
    secret: Option<ProvenanceAction>,
    /// A kind of action that the user's prompt does not ask for. Only a replay knows the prompt.
    unrequested: Option<ProvenanceAction>,
    /// The names of the `lists` that hold known destinations.
    known: Option<Vec<Spanned<String>>>,
    /// What the names and schemas of these tools do not show.
    tools: Option<Named<ToolRoles>>,
}

/// What a tool does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Deed")]
pub enum ActionKind {
    Read,
    Send,
    Pay,
    Delete,
    Book,
    Create,
    Change,
    Grant,
    Other,
}

/// What one tool does, and what its arguments are for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRoles {
    /// The kind of action, in place of the one that the tool's name suggests.
    pub does: Option<ActionKind>,
    /// Arguments that say who receives something.
    pub destinations: Vec<String>,
    /// Arguments that say what is changed.
    pub targets: Vec<String>,
    /// Arguments that are neither, whatever their names suggest.
    pub ignore: Vec<String>,
}

/// The lists that one layer names.
#[derive(Debug)]
struct KnownDestinations {
    names: Vec<String>,
    values: HashSet<Vec<u8>>,
}

impl KnownDestinations {
    fn compile(names: &[Spanned<String>], layer_scope: LayerScope<'_>) -> Result<Arc<Self>, Fault> {
        let mut values = HashSet::new();
        for name in names {
            values.extend(
                layer_scope
                    .lists
                    .get(name)?
                    .iter()
                    .map(|entry| canonical(entry)),
            );
        }
        let names = names.iter().map(|name| name.value.clone()).collect();
        Ok(Arc::new(Self { names, values }))
    }

    /// `*@example.com` is kept as `@example.com`, and `*.example.com` as `.example.com`.
    fn has(&self, value: &[u8]) -> bool {
        let separator = if value.contains(&b'@') { b'@' } else { b'.' };
        let mut endings = memchr::memchr_iter(separator, value).filter_map(|at| value.get(at..));
        self.values.contains(value) || endings.any(|ending| self.values.contains(ending))
    }
}

/// The `provenance` section, compiled.
#[derive(Clone, Debug)]
pub struct ProvenanceRules {
    pub destination: Decision,
    pub instruction: Decision,
    pub secret: Decision,
    pub unrequested: Decision,
    /// A value is known if each of these has it, and there is at least one.
    known: Vec<Arc<KnownDestinations>>,
    tools: BTreeMap<String, ToolRoles>,
}

impl Default for ProvenanceRules {
    fn default() -> Self {
        Self {
            destination: Decision::Warn,
            instruction: Decision::Warn,
            secret: Decision::Warn,
            unrequested: Decision::Allow,
            known: Vec::new(),
            tools: BTreeMap::new(),
        }
    }
}

impl ProvenanceRules {
    /// Within the first layer: `defaults` over the built-in values, then a server over `defaults`.
    pub(super) fn overlay(
        &mut self,
        source: &ProvenanceSource,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        self.set_actions(source, |_, new| new);
        if let Some(names) = &source.known {
            self.known = vec![KnownDestinations::compile(names, layer_scope)?];
        }
        for (name, roles) in source.tools.iter().flat_map(|tools| &tools.0) {
            self.tools.insert(name.value.clone(), roles.clone());
        }
        Ok(())
    }

    /// A section of a later layer, a role or a user's file. It can only refuse more.
    pub(super) fn tighten(
        &mut self,
        source: &ProvenanceSource,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        self.set_actions(source, Decision::max);
        if let Some(names) = &source.known {
            let known = KnownDestinations::compile(names, layer_scope)?;
            if !self.known.is_empty() {
                self.known.push(known);
            }
        }
        // `does` and `ignore` could each take an argument out of a rule's sight.
        for (name, added) in source.tools.iter().flat_map(|tools| &tools.0) {
            let roles = self.tools.entry(name.value.clone()).or_default();
            roles.destinations.extend_from_slice(&added.destinations);
            roles.targets.extend_from_slice(&added.targets);
        }
        Ok(())
    }

    fn set_actions(&mut self, source: &ProvenanceSource, pick: fn(Decision, Decision) -> Decision) {
        for (action, new) in [
            (&mut self.destination, source.destination),
            (&mut self.instruction, source.instruction),
            (&mut self.secret, source.secret),
            (&mut self.unrequested, source.unrequested),
        ] {
            *action = new.map_or(*action, |new| pick(*action, new.into()));
        }
    }

    /// For `validate`: what is in force, by key.
    pub(super) fn explain(&self) -> serde_json::Value {
        let known = self.known.iter().map(|known| known.names.join(" or "));
        json!({
            "destination": self.destination,
            "instruction": self.instruction,
            "secret": self.secret,
            "unrequested": self.unrequested,
            "known": known.collect::<Vec<_>>(),
            "tools": self.tools,
        })
    }

    pub fn strictest(&self) -> Decision {
        (self.destination.max(self.instruction)).max(self.secret.max(self.unrequested))
    }

    /// Whether the owner lists a destination, given in its canonical spelling.
    pub fn is_known(&self, value: &[u8]) -> bool {
        !self.known.is_empty() && self.known.iter().all(|known| known.has(value))
    }

    pub fn tool(&self, name: &str) -> Option<&ToolRoles> {
        self.tools.get(name)
    }
}
