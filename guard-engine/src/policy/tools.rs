//! `tools.allow`, `tools.deny` and `tools.approve`.

use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::patterns::{Case, Patterns, is_literal};
use super::spelling::{bare, fully_decoded, latinised, skeletons};
use super::typed::Spanned;
use crate::rule::{self, Cause};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolsSource {
    /// Any other tool is refused.
    allow: Option<Vec<Spanned<String>>>,
    deny: Option<Vec<Spanned<String>>>,
    /// A call to one of these waits for an approver.
    approve: Option<Vec<Spanned<String>>>,
}

#[derive(Clone, Debug, Default)]
pub struct ToolLists {
    allow: Option<Patterns>,
    deny: Vec<Arc<DenyList>>,
    approve: Option<Arc<DenyList>>,
}

impl ToolLists {
    pub(super) fn overlay(&mut self, source: &ToolsSource) -> Result<(), Fault> {
        if let Some(allow) = &source.allow {
            self.allow = Some(Patterns::list(allow, Case::Exact, str::to_owned)?);
        }
        if let Some(deny) = source.deny.as_ref().filter(|deny| !deny.is_empty()) {
            self.deny.push(Arc::new(DenyList::compile(deny)?));
        }
        if let Some(approve) = &source.approve {
            self.approve = Some(Arc::new(DenyList::compile(approve)?));
        }
        Ok(())
    }

    /// Like a denial, it takes any spelling.
    pub fn needs_approval(&self, name: &str) -> bool {
        self.approve.iter().any(|list| list.denies(name))
    }

    pub fn is_empty(&self) -> bool {
        self.allow.is_none() && self.deny.is_empty()
    }

    /// The rule that refuses a tool. A denial takes any spelling, and an allowance only the exact.
    pub fn refusal(&self, name: &str) -> Option<&'static Cause> {
        if self.deny.iter().any(|list| list.denies(name)) {
            return Some(rule::TOOLS_DENY);
        }
        let allow = self.allow.as_ref()?;
        (!allow.matches(name)).then_some(rule::TOOLS_ALLOW)
    }
}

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
