//! A list of globs and regexes, compiled to one automaton.

use std::sync::Arc;

use globset::GlobBuilder;
use regex::bytes::{RegexSet, RegexSetBuilder};
use regex::{Regex, RegexBuilder};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::error::Fault;
use super::typed::Spanned;
use crate::sanitise::printable;

/// The most memory that one list may compile to.
const MAX_COMPILED_BYTES: usize = 8 << 20;
/// The same for a regex that stands alone.
const MAX_REGEX_BYTES: usize = 1 << 20;

/// Whether a pattern tells capitals from small letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Case {
    Exact,
    Ignored,
}

/// A compiled list of globs and regexes.
#[derive(Clone, Debug)]
pub(super) struct Patterns(Arc<RegexSet>, Case);

impl Patterns {
    /// Compiles a list in which `/…/` is a regex and anything else a glob.
    /// `prepare` rewrites each glob first.
    pub fn list(
        sources: &[Spanned<String>],
        case: Case,
        prepare: impl Fn(&str) -> String,
    ) -> Result<Self, Fault> {
        let translate = |source: &Spanned<String>| match as_regex(&source.value) {
            Some(regex) => Ok(regex.to_owned()),
            None => glob_to_regex(source, &prepare(&source.value)),
        };
        let regexes: Result<Vec<_>, _> = sources.iter().map(translate).collect();
        Self::build(sources, &regexes?, case)
    }

    pub fn glob(source: &Spanned<String>, case: Case) -> Result<Self, Fault> {
        let regex = glob_to_regex(source, &source.value)?;
        Self::build(std::slice::from_ref(source), &[regex], case)
    }

    fn build(sources: &[Spanned<String>], regexes: &[String], case: Case) -> Result<Self, Fault> {
        let build = |regexes: &[String]| Self::of_regexes(regexes, case);
        build(regexes).map_err(|error| {
            // A set does not say which member is wrong. The shortest list that fails ends in it.
            let counts: Vec<usize> = (1..regexes.len()).collect();
            let culprit =
                counts.partition_point(|&n| build(regexes.get(..n).unwrap_or_default()).is_ok());
            let Some(source) = sources.get(culprit) else {
                return Fault::new(1, 1, error.to_string());
            };
            let pattern = printable(&source.value);
            let cause = match error {
                regex::Error::Syntax(report) => {
                    format!("invalid regex `{pattern}`: {}", reason_in(&report))
                }
                _ => format!("`{pattern}` makes this list too large to compile"),
            };
            Fault::at(source, cause)
        })
    }

    fn of_regexes(regexes: &[String], case: Case) -> Result<Self, regex::Error> {
        let set = RegexSetBuilder::new(regexes)
            .case_insensitive(case == Case::Ignored)
            .dot_matches_new_line(true)
            .size_limit(MAX_COMPILED_BYTES)
            .build()?;
        Ok(Self(Arc::new(set), case))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text.as_bytes())
    }
}

impl Serialize for Patterns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.0.patterns(), self.1).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (regexes, case): (Vec<String>, _) = Deserialize::deserialize(deserializer)?;
        Self::of_regexes(&regexes, case).map_err(serde::de::Error::custom)
    }
}

/// Compiles the value of a key that takes only a regex, which has no slashes round it.
pub(super) fn compile_regex(source: &Spanned<String>) -> Result<Regex, Fault> {
    let regex = RegexBuilder::new(&source.value)
        .size_limit(MAX_REGEX_BYTES)
        .build();
    regex.map_err(|error| {
        let cause = format!("invalid regex: {}", reason_in(&error.to_string()));
        Fault::at(source, cause)
    })
}

/// A syntax error's report draws the pattern over several lines, and then says what is wrong.
fn reason_in(report: &str) -> &str {
    report.rsplit("error: ").next().unwrap_or_default()
}

pub(super) fn as_regex(pattern: &str) -> Option<&str> {
    let regex = pattern.strip_prefix('/')?.strip_suffix('/')?;
    (!regex.is_empty()).then_some(regex)
}

/// Whether a pattern matches one name only.
pub(super) fn is_literal(pattern: &str) -> bool {
    as_regex(pattern).is_none() && !pattern.contains(['*', '?', '[', '{', '\\'])
}

/// globset's own matcher treats its input as a path, so only its translation is used.
fn glob_to_regex(source: &Spanned<String>, glob: &str) -> Result<String, Fault> {
    let pattern = printable(&source.value);
    if glob.is_empty() {
        return Err(Fault::at(source, "the pattern is empty"));
    }
    // Taken as a glob, a regex would silently match nothing.
    if glob.starts_with('^') || glob.ends_with('$') {
        let cause = format!("`{pattern}` looks like a regex: write it as `/{pattern}/`");
        return Err(Fault::at(source, cause));
    }
    match GlobBuilder::new(glob).backslash_escape(true).build() {
        Ok(glob) => Ok(glob.regex().to_owned()),
        Err(error) => {
            let cause = format!("invalid glob `{pattern}`: {}", error.kind());
            Err(Fault::at(source, cause))
        }
    }
}

/// Patterns, and how they were typed.
#[derive(Clone, Debug, Default)]
pub(super) struct Names(Option<(Patterns, Vec<String>)>);

impl Names {
    pub fn overlay(&mut self, source: Option<&Vec<Spanned<String>>>) -> Result<(), Fault> {
        if let Some(source) = source {
            let typed = source.iter().map(|pattern| pattern.value.clone()).collect();
            self.0 = Some((Patterns::list(source, Case::Exact, str::to_owned)?, typed));
        }
        Ok(())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(patterns, _)| patterns.matches(name))
    }

    pub fn typed(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |(_, typed)| typed)
    }
}
