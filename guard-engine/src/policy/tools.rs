//! `tools.allow`, `tools.deny` and `tools.approve`.

use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::patterns::{Case, Patterns, is_literal};
use super::typed::Spanned;
use crate::cause::{self, Cause};
use crate::normalise::spelling::{bare, fully_decoded, latinised, skeletons};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolsSource {
    /// Any other tool is refused.
    pub allow: Option<Vec<Spanned<String>>>,
    /// These are refused in any spelling, and hidden from the list of tools.
    pub deny: Option<Vec<Spanned<String>>>,
    /// A call to one of these waits for an approver.
    pub approve: Option<Vec<Spanned<String>>>,
}

/// The `tools` section, compiled.
#[derive(Clone, Debug, Default)]
pub struct ToolLists {
    /// One for each layer that has one. A tool must be on all.
    allow: Vec<Patterns>,
    deny: Vec<Arc<DenyList>>,
    approve: Vec<Arc<DenyList>>,
}

impl ToolLists {
    pub(super) fn overlay(&mut self, source: &ToolsSource) -> Result<(), Fault> {
        if let Some(allow) = &source.allow {
            self.allow = vec![Patterns::list(allow, Case::Exact, str::to_owned)?];
        }
        if let Some(deny) = source.deny.as_ref().filter(|deny| !deny.is_empty()) {
            self.deny.push(Arc::new(DenyList::compile(deny)?));
        }
        if let Some(approve) = &source.approve {
            self.approve = vec![Arc::new(DenyList::compile(approve)?)];
        }
        Ok(())
    }

    pub(super) fn tighten(&mut self, later: &Self) {
        self.allow.extend_from_slice(&later.allow);
        self.deny.extend_from_slice(&later.deny);
        self.approve.extend_from_slice(&later.approve);
    }

    /// Like a denial, it takes any spelling.
    pub fn needs_approval(&self, name: &str) -> bool {
        self.approve.iter().any(|list| list.denies(name))
    }

    pub fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.deny.is_empty()
    }

    /// The rules that refuse a tool. A denial takes any spelling, and an allowance only the exact.
    pub fn refusals(&self, name: &str) -> impl Iterator<Item = &'static Cause> + use<> {
        let is_denied = self.deny.iter().any(|list| list.denies(name));
        let is_allowed = self.allow.iter().all(|list| list.matches(name));
        let denial = is_denied.then_some(cause::TOOLS_DENY);
        (denial.into_iter()).chain((!is_allowed).then_some(cause::TOOLS_ALLOW))
    }
}

/// Patterns for tool names, which also match look-alike and encoded spellings.
#[derive(Debug)]
pub(super) struct DenyList {
    patterns: Patterns,
    /// The skeletons of the entries that name one tool.
    skeletons: HashSet<String>,
    longest_skeleton: usize,
}

impl DenyList {
    pub fn compile(sources: &[Spanned<String>]) -> Result<Self, Fault> {
        let names = sources.iter().map(|source| source.value.as_str());
        let names = names.filter(|name| is_literal(name)).filter_map(bare);
        let skeletons: HashSet<_> = names.flat_map(|name| skeletons(&name)).collect();
        Ok(Self {
            patterns: Patterns::list(sources, Case::Ignored, str::to_owned)?,
            longest_skeleton: skeletons.iter().map(String::len).max().unwrap_or(0),
            skeletons,
        })
    }

    pub fn denies(&self, name: &str) -> bool {
        if self.patterns.matches(name) {
            return true;
        }
        let is_bare = |byte: u8| byte.is_ascii_graphic() && byte != b'%';
        if name.bytes().all(is_bare) {
            return self.has_skeleton_of(name);
        }
        let decoded = fully_decoded(name);
        // A server written in C stops reading at a NUL.
        let cut = decoded.split_once('\0').map(|(before, _)| before);
        let mut readings = cut.into_iter().chain([decoded.as_str()]);
        readings.any(|reading| bare(reading).is_none_or(|name| self.denies_bare(&name)))
    }

    fn denies_bare(&self, name: &str) -> bool {
        let matches = |name: &String| self.patterns.matches(name);
        self.patterns.matches(name)
            || (!name.is_ascii() && latinised(name).iter().any(matches))
            || self.has_skeleton_of(name)
    }

    fn has_skeleton_of(&self, name: &str) -> bool {
        let is_listed = |skeleton: &String| self.skeletons.contains(skeleton);
        // A character takes at most four bytes, and leaves at least one in a skeleton.
        name.len() <= 4 * self.longest_skeleton && skeletons(name).iter().any(is_listed)
    }
}
