//! The `pii` and `secrets` sections: an action for each kind of value and each direction.

use std::collections::BTreeMap;
use std::sync::Arc;

use regex::RegexBuilder;
use serde::Deserialize;

use super::Action;
use super::error::Fault;
use super::typed::{Named, Spanned};
use super::yaml::unknown;
use crate::detect::values::{Class, CustomType, Kind, PERSONAL, is_secret};
use crate::{Side, printable};

/// The most memory that one custom type's pattern may take, compiled.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// Other rules have these ids under `pii`.
const RESERVED: [&str; 2] = ["placeholder", "output_schema"];

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ActionsSource {
    request: Option<Action>,
    response: Option<Action>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TypeSource {
    pattern: Option<Spanned<String>>,
    request: Option<Action>,
    response: Option<Action>,
}

/// Each type under its name.
pub(super) type PiiSource = Named<TypeSource>;

/// An action for each direction.
#[derive(Clone, Copy, Debug)]
struct Actions {
    request: Action,
    response: Action,
}

impl Actions {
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

#[derive(Clone, Debug)]
pub struct ValueRules {
    pii: BTreeMap<String, Actions>,
    secrets: Actions,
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
            let actions = self.pii.entry(name.value.clone());
            let actions = actions.or_insert(Actions::built_in(Class::Private));
            actions.overlay(source.request, source.response);
        }
        let secrets = secrets.unwrap_or_default();
        self.secrets.overlay(secrets.request, secrets.response);
        Ok(())
    }

    fn require_known(&self, name: &Spanned<String>) -> Result<(), Fault> {
        let kinds = (PERSONAL.into_iter()).chain(self.custom.iter().map(|custom| &custom.kind));
        let known: Vec<&str> = kinds.map(|kind| &*kind.name).collect();
        if known.contains(&name.value.as_str()) {
            return Ok(());
        }
        let hint = match is_secret(&name.value) {
            true => "Credentials go under `secrets`",
            false => "A type of your own needs a `pattern`",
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
        let regex = RegexBuilder::new(&pattern.value)
            .size_limit(MAX_PATTERN_BYTES)
            .build();
        let regex = regex.map_err(|error| {
            let words = error.to_string();
            let reason = words.lines().last().unwrap_or_default();
            let reason = reason.trim_start_matches("error: ");
            Fault::at(pattern, format!("invalid regex: {reason}"))
        })?;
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
