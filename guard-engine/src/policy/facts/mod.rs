//! `facts`: values remembered from earlier calls and results.

mod fact;
mod path;
mod source;

use std::sync::Arc;

use serde_json::json;

pub use fact::Fact;
pub use path::{Path, Root, Step};
pub(super) use source::FactsSource;
pub use source::{Combine, Keep};

use super::error::Fault;
use super::layer::LayerScope;
use crate::sanitise::printable;

/// The most facts that one layer can give a server.
const MAX_FACTS: usize = 32;

/// The name of the layer that a fact or a rule tightens with, or `None` for the first layer's own.
pub type LayerName = Option<Arc<str>>;

/// The `facts` that are declared for a server.
#[derive(Clone, Debug, Default)]
pub struct FactRules {
    pub all: Vec<Arc<Fact>>,
}

impl FactRules {
    /// Within the first layer: `defaults` over the built-in values, then a server over `defaults`.
    pub(super) fn overlay(
        &mut self,
        source: &FactsSource,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        self.add(source, layer_scope, None)
    }

    /// A section of a later layer, a role or a user's file. It can only refuse more.
    pub(super) fn tighten(
        &mut self,
        source: &FactsSource,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        self.add(
            source,
            layer_scope,
            Some(layer_scope.layer.name.as_str().into()),
        )
    }

    fn add(
        &mut self,
        source: &FactsSource,
        layer_scope: LayerScope<'_>,
        origin: LayerName,
    ) -> Result<(), Fault> {
        let mut above: Vec<Arc<Fact>> = Vec::new();
        for (name, source) in &source.0.0 {
            let target = source.into.as_ref().map(|target| {
                let cause = "`into` has to name a fact above this one, under the same `facts`";
                let found = above.iter().find(|fact| fact.name == target.value);
                found
                    .map(Arc::as_ref)
                    .ok_or_else(|| Fault::at(target, cause))
            });
            let fact = Arc::new(Fact::compile(name, source, &origin, target.transpose()?)?);
            let is_namesake = |other: &Arc<Fact>| other.name == fact.name && other.origin == origin;
            if origin.is_some()
                && self
                    .all
                    .iter()
                    .any(|other| is_namesake(other) && other.declaration != fact.declaration)
            {
                let cause = "this file has another fact of this name, which its rules rest on";
                return Err(Fault::at(name, cause));
            }
            self.all.retain(|other| !is_namesake(other));
            if self
                .all
                .iter()
                .filter(|other| other.origin == origin)
                .count()
                >= MAX_FACTS
            {
                return Err(Fault::at(
                    name,
                    "one file can give a server 32 facts at most",
                ));
            }
            if source.into.is_none() {
                layer_scope
                    .lists
                    .compile_cache
                    .declare_fact(&origin, &name.value);
            }
            above.push(Arc::clone(&fact));
            self.all.push(fact);
        }
        Ok(())
    }

    /// The fact that rules of this origin mean by a name: their own, or else the first layer's.
    pub fn find(&self, origin: &LayerName, name: &str) -> Option<&Fact> {
        let of = |origin: &LayerName| {
            self.all
                .iter()
                .find(|fact| fact.name == name && fact.origin == *origin)
        };
        of(origin).or_else(|| of(&None)).map(|fact| &**fact)
    }

    /// For `validate`: what is in force, by key.
    pub(super) fn explain(&self) -> serde_json::Value {
        let explain =
            |fact: &Arc<Fact>| json!({"name": printable(&fact.name), "tools": fact.written_tools});
        self.all.iter().map(explain).collect()
    }
}
