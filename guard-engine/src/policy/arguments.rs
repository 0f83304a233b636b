//! The `arguments` section: limits on single arguments of some tools.

use std::slice;

use schemars::JsonSchema;
use serde::Deserialize;

use super::error::Fault;
use super::patterns::{Case, Patterns};
use super::typed::Spanned;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitSource {
    /// A pattern for the tools that it applies to.
    pub tool: Spanned<String>,
    /// The argument, with a dot between the keys of a nested one.
    name: Spanned<String>,
    /// A call without the argument is refused.
    required: Option<bool>,
    /// In characters.
    max_length: Option<usize>,
    /// A glob, or a regex between slashes, that the value must fit.
    pub pattern: Option<Spanned<String>>,
}

/// One entry of `arguments`: what one argument of some tools must look like.
#[derive(Clone, Debug)]
pub struct Limit {
    /// As typed, which is how a server's entry finds the one in `defaults`.
    pub(super) tool: String,
    tools: Patterns,
    /// With a dot between the keys of a nested argument.
    pub name: String,
    pub required: bool,
    /// In characters.
    pub max_length: Option<usize>,
    /// As typed, and compiled.
    pub(super) pattern: Option<(String, Patterns)>,
}

impl Limit {
    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn fits_pattern(&self, value: &str) -> bool {
        (self.pattern.as_ref()).is_none_or(|(_, pattern)| pattern.matches(value))
    }
}

/// The `arguments` section, compiled.
#[derive(Clone, Debug, Default)]
pub struct ArgumentLimits(pub(super) Vec<Limit>);

impl ArgumentLimits {
    pub(super) fn overlay(&mut self, sources: &[LimitSource]) -> Result<(), Fault> {
        let compile = |source, case| Patterns::list(slice::from_ref(source), case, str::to_owned);
        for source in sources {
            let tool = &source.tool.value;
            let name = &source.name.value;
            if name.split('.').any(str::is_empty) {
                return Err(Fault::at(
                    &source.name,
                    "expected a name such as `path` or `edits.newText`",
                ));
            }
            if source.required.is_none() && source.max_length.is_none() && source.pattern.is_none()
            {
                let cause = "a limit needs `required`, `max_length` or `pattern`";
                return Err(Fault::at(&source.name, cause));
            }
            let at = (self.0.iter()).position(|limit| limit.tool == *tool && limit.name == *name);
            let old = at.map(|at| self.0.remove(at));
            let pattern = source.pattern.as_ref().map(|pattern| {
                compile(pattern, Case::Exact).map(|compiled| (pattern.value.clone(), compiled))
            });
            self.0.push(Limit {
                tool: tool.clone(),
                tools: compile(&source.tool, Case::Ignored)?,
                name: name.clone(),
                required: (source.required).unwrap_or(old.as_ref().is_some_and(|old| old.required)),
                max_length: (source.max_length).or(old.as_ref().and_then(|old| old.max_length)),
                pattern: pattern.transpose()?.or(old.and_then(|old| old.pattern)),
            });
        }
        Ok(())
    }

    pub fn of_tool(&self, tool: &str) -> impl Iterator<Item = &Limit> {
        self.0.iter().filter(move |limit| limit.tools.matches(tool))
    }
}
