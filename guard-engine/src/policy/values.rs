//! The `pii` and `secrets` sections: an action for each kind of value and each direction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Action;
use super::error::Fault;
use super::patterns::compile_regex;
use super::typed::{Named, Spanned};
use super::yaml::unknown;
use crate::detect::values::{Class, CustomType, Kind, PERSONAL, is_secret};
use crate::model::Side;
use crate::sanitise::printable;

/// Other rules have these ids under `pii`.
const RESERVED: [&str; 2] = ["placeholder", "output_schema"];

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionsSource {
    /// For what the client sends.
    request: Option<Action>,
    /// For what the server returns.
    response: Option<Action>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TypeSource {
    /// A regex, for a type of your own.
    pub pattern: Option<Spanned<String>>,
    /// For what the client sends.
    request: Option<Action>,
    /// For what the server returns.
    response: Option<Action>,
}

/// Each type under its name.
pub(super) type PiiSource = Named<TypeSource>;

/// An action for each direction.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Actions {
    pub request: Action,
    pub response: Action,
}

impl Actions {
    const LOOSEST: Self = Self {
        request: Action::Allow,
        response: Action::Allow,
    };

    fn tighten(&mut self, later: Self) {
        self.request = self.request.and(later.request);
        self.response = self.response.and(later.response);
    }

    fn built_in(class: Class) -> Self {
        let (request, response) = match class {
            Class::Contact => (Action::Warn, Action::Warn),
            Class::Private | Class::Secret => (Action::Block, Action::Redact),
        };
        Self { request, response }
    }

    fn overlay(&mut self, request: Option<Action>, response: Option<Action>) {
        self.request = request.unwrap_or(self.request);
        self.response = response.unwrap_or(self.response);
    }
}

/// The `pii` and `secrets` sections, compiled.
#[derive(Clone, Debug)]
pub struct ValueRules {
    pub(super) pii: BTreeMap<String, Actions>,
    pub(super) secrets: Actions,
    /// Each layer may have a pattern of its own for one name.
    custom: Vec<Arc<CustomType>>,
}

impl Default for ValueRules {
    fn default() -> Self {
        let built_in = |kind: &Kind| (kind.name.to_string(), Actions::built_in(kind.class));
        Self {
            pii: PERSONAL.map(built_in).into(),
            secrets: Actions::built_in(Class::Secret),
            custom: Vec::new(),
        }
    }
}

impl ValueRules {
    /// `known` are the types of earlier layers, whose actions a later one may set.
    pub(super) fn loosest(known: &BTreeSet<String>) -> Self {
        let names = Self::default().pii.into_keys().chain(known.iter().cloned());
        Self {
            pii: names.map(|name| (name, Actions::LOOSEST)).collect(),
            secrets: Actions::LOOSEST,
            custom: Vec::new(),
        }
    }

    pub(super) fn tighten(&mut self, later: &Self) {
        for (name, actions) in &later.pii {
            let own = self.pii.entry(name.clone());
            own.or_insert(Actions::LOOSEST).tighten(*actions);
        }
        self.secrets.tighten(later.secrets);
        self.custom.extend_from_slice(&later.custom);
    }

    /// Takes in those of `later`'s types that `first` does not have.
    pub(super) fn add_new_types(&mut self, later: &Self, first: &Self) {
        let new = later
            .custom
            .iter()
            .filter(|custom| !first.defines(&custom.kind));
        self.custom.extend(new.cloned());
    }

    pub fn defines(&self, kind: &Kind) -> bool {
        self.custom
            .iter()
            .any(|custom| custom.kind.name == kind.name)
    }

    pub(super) fn overlay(
        &mut self,
        pii: Option<&PiiSource>,
        secrets: Option<ActionsSource>,
    ) -> Result<(), Fault> {
        for (name, source) in pii.iter().flat_map(|pii| &pii.0) {
            match &source.pattern {
                Some(pattern) => self.define(name, pattern)?,
                None => self.require_known(name)?,
            }
            if let Some(actions) = self.pii.get_mut(&name.value) {
                actions.overlay(source.request, source.response);
            }
        }
        let secrets = secrets.unwrap_or_default();
        self.secrets.overlay(secrets.request, secrets.response);
        Ok(())
    }

    fn require_known(&self, name: &Spanned<String>) -> Result<(), Fault> {
        let built_in = PERSONAL.map(|kind| &*kind.name);
        let custom = self.pii.keys().map(String::as_str);
        let custom = custom.filter(|name| !built_in.contains(name));
        let known: Vec<&str> = built_in.into_iter().chain(custom).collect();
        if known.contains(&name.value.as_str()) {
            return Ok(());
        }
        let hint = if is_secret(&name.value) {
            "Credentials go under `secrets`"
        } else {
            "A type of your own needs a `pattern`"
        };
        let cause = unknown("key", &name.value, &known);
        let stop = if cause.ends_with('?') { "" } else { "." };
        Err(Fault::at(name, format!("{cause}{stop} {hint}")))
    }

    fn define(&mut self, name: &Spanned<String>, pattern: &Spanned<String>) -> Result<(), Fault> {
        let shown = printable(&name.value);
        if PERSONAL.iter().any(|kind| kind.name == shown) || RESERVED.contains(&&*shown) {
            let cause = format!("`{shown}` is built in: give your pattern another name");
            return Err(Fault::at(name, cause));
        }
        let regex = compile_regex(pattern)?;
        if regex.is_match("") {
            let cause = "this pattern matches empty text: require at least one character";
            return Err(Fault::at(pattern, cause));
        }
        let unfit = || {
            Fault::at(
                name,
                "a type's name is up to 64 letters, digits, `_` and `-`",
            )
        };
        let custom = CustomType::new(&name.value, regex).ok_or_else(unfit)?;
        if !self.defines(&custom.kind) {
            let actions = Actions::built_in(Class::Private);
            self.pii.insert(name.value.clone(), actions);
        }
        self.custom.retain(|other| other.kind.name != name.value);
        self.custom.push(Arc::new(custom));
        Ok(())
    }

    pub fn custom_types(&self) -> &[Arc<CustomType>] {
        &self.custom
    }

    /// Whatever the client sends counts as a request, its answers to the server included.
    pub fn action(&self, kind: &Kind, from: Side) -> Action {
        let actions = match kind.class {
            Class::Secret => None,
            Class::Contact | Class::Private => self.pii.get(&*kind.name),
        };
        let actions = actions.unwrap_or(&self.secrets);
        match from {
            Side::Client => actions.request,
            Side::Server => actions.response,
        }
    }
}
