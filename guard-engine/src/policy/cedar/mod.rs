//! `cedar`: policies in the Cedar language.

mod bounds;
mod compile_cache;
mod reads;
mod rule;
mod scope;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cedar_policy_core::ast::Value;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use smallvec::SmallVec;
use smol_str::SmolStr;

pub(super) use compile_cache::CompileCache;
pub use reads::{ANNOTATIONS, CALL, Reads};
pub use rule::CedarRule;

use super::error::Fault;
use super::facts::LayerName;
use super::layer::LayerScope;
use super::typed::Spanned;
use crate::normalise::spelling::name_key;

/// The most rules in the files of one `cedar` key.
const MAX_RULES: usize = 2048;

/// Cedar files, relative to this file, which are judged as one policy set. A call that none of
/// their rules permits is refused.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CedarSource(Vec<Spanned<String>>);

impl CedarSource {
    pub fn files(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.0.iter()
    }
}

/// The Cedar rule sets that apply to a server. Each is judged on its own, and all have to permit.
#[derive(Clone, Debug, Default)]
pub struct CedarRules {
    pub sets: Vec<Arc<RuleSet>>,
}

impl CedarRules {
    /// Within the first layer: `defaults` over the built-in values, then a server over `defaults`.
    pub(super) fn overlay(
        &mut self,
        source: &CedarSource,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        self.sets = Vec::from_iter(RuleSet::compile(source, layer_scope, None)?);
        Ok(())
    }

    /// A section of a later layer, a role or a user's file. It can only refuse more.
    pub(super) fn tighten(
        &mut self,
        source: &CedarSource,
        layer_scope: LayerScope<'_>,
    ) -> Result<(), Fault> {
        let origin = Some(layer_scope.layer.name.as_str().into());
        self.sets
            .extend(RuleSet::compile(source, layer_scope, origin)?);
        Ok(())
    }

    /// For `validate`: what is in force, by key.
    pub(super) fn explain(&self) -> serde_json::Value {
        let explain = |set: &Arc<RuleSet>| {
            let rules: Vec<_> = set.rules.iter().map(|rule| rule.explain()).collect();
            json!({"files": set.files, "rules": rules})
        };
        self.sets.iter().map(explain).collect()
    }
}

/// The rules of one `cedar` key.
#[derive(Debug)]
pub struct RuleSet {
    pub origin: LayerName,
    /// `context.lists`, with those that the rules name.
    pub lists: Value,
    /// How many values those lists hold.
    pub listed_values: usize,
    files: Vec<String>,
    rules: Vec<Arc<CedarRule>>,
    for_any_tool: Vec<usize>,
    by_tool: HashMap<SmolStr, Vec<usize>>,
    /// The named tools, by [`name_key`].
    by_spelling: HashMap<String, Vec<SmolStr>>,
}

impl RuleSet {
    /// `None` for an empty list of files, which is how a server does without the defaults' rules.
    fn compile(
        source: &CedarSource,
        layer_scope: LayerScope<'_>,
        origin: LayerName,
    ) -> Result<Option<Arc<Self>>, Fault> {
        let mut files: Vec<String> = Vec::new();
        let mut rules = Vec::new();
        for path in source.files() {
            if files.contains(&path.value) {
                continue;
            }
            files.push(path.value.clone());
            rules.extend(
                layer_scope
                    .lists
                    .compile_cache
                    .rules(layer_scope.layer, path)?,
            );
            if rules.len().max(files.len()) > MAX_RULES {
                return Err(Fault::at(
                    path,
                    "one `cedar` key can hold 2,048 rules at most",
                ));
            }
        }
        if files.is_empty() {
            return Ok(None);
        }
        let build = || Self::index(files.clone(), rules, layer_scope, origin.clone());
        layer_scope
            .lists
            .compile_cache
            .set(layer_scope.layer, &files, &origin, build)
            .map(Some)
    }

    fn index(
        files: Vec<String>,
        rules: Vec<Arc<CedarRule>>,
        layer_scope: LayerScope<'_>,
        origin: LayerName,
    ) -> Result<Self, Fault> {
        let compile_cache = &layer_scope.lists.compile_cache;
        let mut lists = BTreeMap::new();
        let mut listed_values = 0;
        let mut for_any_tool = Vec::new();
        let mut by_tool: HashMap<_, Vec<_>> = HashMap::new();
        for (index, rule) in rules.iter().enumerate() {
            for (name, reads) in &rule.uses.lists.members {
                let list = layer_scope
                    .lists
                    .find(name)
                    .map_err(|cause| rule.fault(reads.at, cause))?;
                if lists
                    .insert(name.clone(), compile_cache.list(name, list))
                    .is_none()
                {
                    listed_values += list.len();
                }
            }
            for (name, reads) in &rule.uses.facts.members {
                compile_cache
                    .find_fact(&origin, name)
                    .map_err(|cause| rule.fault(reads.at, cause))?;
            }
            if rule.tools.is_none() {
                for_any_tool.push(index);
            }
            for tool in rule.tools.iter().flatten() {
                by_tool.entry(tool.clone()).or_default().push(index);
            }
        }
        let mut by_spelling: HashMap<_, Vec<_>> = HashMap::new();
        for tool in rules.iter().flat_map(|rule| &rule.uses.tools) {
            let alike = by_spelling.entry(name_key(tool)).or_default();
            if alike.len() < 4 && !alike.contains(tool) {
                alike.push(tool.clone());
            }
        }
        Ok(Self {
            origin,
            lists: Value::record_arc(Arc::new(lists), None),
            listed_values,
            files,
            rules,
            for_any_tool,
            by_tool,
            by_spelling,
        })
    }

    /// The rules that can apply to a tool, in the order in which they are written.
    pub fn rules_for(&self, tool: &str) -> SmallVec<[&CedarRule; 24]> {
        let named = self.by_tool.get(tool).into_iter().flatten();
        let mut indices: SmallVec<[usize; 24]> = named.chain(&self.for_any_tool).copied().collect();
        indices.sort_unstable();
        indices
            .iter()
            .filter_map(|&index| self.rules.get(index))
            .map(|rule| &**rule)
            .collect()
    }

    /// The tools of the rules that a lax server could take this other name for.
    pub fn mistakable_for(&self, tool: &str) -> &[SmolStr] {
        if self.by_spelling.is_empty() || self.by_tool.contains_key(tool) {
            return &[];
        }
        match self.by_spelling.get(&name_key(tool)) {
            Some(alike) if !alike.iter().any(|name| name == tool) => alike,
            _ => &[],
        }
    }
}
