//! One fact, compiled from its declaration.

use regex::Regex;

use super::source::FactSource;
use super::{Combine, Keep, LayerName, Path, Root};
use crate::model::Digest;
use crate::policy::error::Fault;
use crate::policy::patterns::{Case, Patterns, compile_regex};
use crate::policy::typed::{Named, Spanned};

const MAX_CONDITIONS: usize = 8;

/// One entry of a fact's `only_if` or `unless`.
#[derive(Debug)]
pub struct Condition {
    pub path: Path,
    /// False for `unless`.
    pub must_match: bool,
    pattern: Patterns,
}

impl Condition {
    pub fn matches(&self, text: &str) -> bool {
        self.pattern.matches(text)
    }
}

/// A value that a session remembers from calls and results, for Cedar rules to read.
#[derive(Debug)]
pub struct Fact {
    /// Where its values are kept: the digest of its declaration, or of the one that it adds to.
    /// A reload thus keeps what an unchanged fact holds.
    pub id: Digest,
    pub declaration: Digest,
    pub keep: Keep,
    pub value: Option<Path>,
    pub key: Option<Path>,
    pub lookup: Option<Path>,
    pub combine: Combine,
    pub each: Option<Path>,
    pub conditions: Vec<Condition>,
    pub extract: Option<Regex>,
    pub scale: Option<u32>,
    pub learns_from_failures: bool,
    pub(super) name: String,
    pub(super) origin: LayerName,
    tools: Patterns,
    pub(super) written_tools: Vec<String>,
    forget: Option<Patterns>,
}

impl Fact {
    pub fn is_learnt_from(&self, tool: &str) -> bool {
        self.tools.matches(tool)
    }

    pub fn is_forgotten_by(&self, tool: &str) -> bool {
        self.forget
            .as_ref()
            .is_some_and(|tools| tools.matches(tool))
    }

    /// The paths that it is learnt from.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let tested = self.conditions.iter().map(|condition| &condition.path);
        self.key.iter().chain(&self.value).chain(tested)
    }

    pub(super) fn compile(
        name: &Spanned<String>,
        source: &FactSource,
        origin: &LayerName,
        target: Option<&Self>,
    ) -> Result<Self, Fault> {
        let path = |source: &Option<Spanned<String>>| source.as_ref().map(Path::parse).transpose();
        let names = |tools: &[Spanned<String>]| Patterns::list(tools, Case::Ignored, str::to_owned);
        let texts = |list: &[Spanned<String>]| {
            list.iter()
                .map(|entry| entry.value.clone())
                .collect::<Vec<_>>()
        };
        let tools = source.tools.as_deref().unwrap_or_default();
        let tests = [(&source.only_if, true), (&source.unless, false)];
        let mut conditions = Vec::new();
        let mut patterns = Vec::new();
        for (tests, must_match) in tests {
            for (path, pattern) in tests.iter().flat_map(|Named(tests)| tests) {
                let Some(pattern) = pattern else {
                    return Err(Fault::at(path, "give the glob or `/regex/` to match"));
                };
                if conditions.len() >= MAX_CONDITIONS {
                    return Err(Fault::at(path, "a fact has 8 conditions at most"));
                }
                patterns.push((&path.value, &pattern.value, must_match));
                conditions.push(Condition {
                    path: Path::parse(path)?,
                    must_match,
                    pattern: Patterns::list(
                        std::slice::from_ref(pattern),
                        Case::Exact,
                        str::to_owned,
                    )?,
                });
            }
        }
        // Saved facts are found by this digest, so its form must not change.
        let written = [&source.value, &source.key, &source.each, &source.extract];
        let declaration = format!(
            "{:?}",
            (
                (
                    origin,
                    &name.value,
                    texts(tools),
                    source.forget.as_deref().map(texts)
                ),
                (
                    written.map(|path| path.as_ref().map(|path| &path.value)),
                    patterns
                ),
                (
                    source.keep,
                    source.scale,
                    source.failures,
                    target.map(|target| target.id)
                ),
            )
        );
        let declaration = Digest::of(declaration);
        let fact = Self {
            id: target.map_or(declaration, |target| target.id),
            declaration,
            keep: source
                .keep
                .or(target.map(|target| target.keep))
                .unwrap_or_default(),
            value: path(&source.value)?,
            key: path(&source.key)?,
            lookup: match target {
                Some(target) => target.lookup.clone(),
                None => path(&source.lookup)?.or(path(&source.key)?),
            },
            combine: source.combine.unwrap_or_default(),
            each: path(&source.each)?,
            conditions,
            extract: source.extract.as_ref().map(extractor).transpose()?,
            scale: source.scale.or(target.and_then(|target| target.scale)),
            learns_from_failures: source.failures.unwrap_or_default(),
            name: name.value.clone(),
            origin: origin.clone(),
            tools: names(tools)?,
            written_tools: texts(tools),
            forget: source.forget.as_deref().map(names).transpose()?,
        };
        fact.flaw(source, target)
            .map_or(Ok(fact), |cause| Err(Fault::at(name, cause)))
    }

    fn flaw(&self, source: &FactSource, target: Option<&Self>) -> Option<&'static str> {
        let strays =
            |path: &Option<Path>, root| path.as_ref().is_some_and(|path| path.root != root);
        let counts = self.keep == Keep::Count;
        let differs =
            |other: &Self| other.keep != self.keep || other.key.is_some() != self.key.is_some();
        let flaws = [
            (
                target.is_some_and(differs),
                "with `into`, `keep` has to be the same, and both or neither have a `key`",
            ),
            (
                self.written_tools.is_empty(),
                "a fact needs `tools` to be learnt from",
            ),
            (
                counts && self.value.is_some(),
                "`keep: count` takes no `value`",
            ),
            (
                !counts && self.value.is_none(),
                "a fact needs `value`, or `keep: count`",
            ),
            (
                self.key.is_none() && (self.lookup.is_some() || source.combine.is_some()),
                "`lookup` and `combine` need a `key`",
            ),
            (
                strays(&self.lookup, Root::Input),
                "`lookup` has to name the argument that holds the key, such as `input.order_id`",
            ),
            (
                strays(&self.each, Root::Result),
                "`each` has to start with `result`",
            ),
            (
                self.each.is_none() && self.paths().any(|path| path.root == Root::Item),
                "`item` needs `each` to say what it is",
            ),
            (self.scale == Some(0), "`scale` has to be at least 1"),
        ];
        flaws
            .into_iter()
            .find_map(|(is_flawed, cause)| is_flawed.then_some(cause))
    }
}

fn extractor(source: &Spanned<String>) -> Result<Regex, Fault> {
    let regex = compile_regex(source)?;
    let cause = "`extract` needs exactly one group, round the value";
    match regex.captures_len() {
        2 => Ok(regex),
        _ => Err(Fault::at(source, cause)),
    }
}
