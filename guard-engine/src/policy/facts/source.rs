//! A fact as it is typed.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::typed::{Named, Spanned};

/// Values to remember from a session's calls and results. Cedar reads `context.facts.NAME`.
#[derive(Deserialize, JsonSchema)]
pub(in crate::policy) struct FactsSource(pub(super) Named<FactSource>);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct FactSource {
    /// The tools that it is learnt from: globs, or `/regex/`.
    pub tools: Option<Vec<Spanned<String>>>,
    /// What to remember: `input.PATH`, `result.PATH`, `item.PATH` or `text`. `*` stands for every
    /// member or element.
    pub value: Option<Spanned<String>>,
    /// What becomes of several values. The default is `last`.
    pub keep: Option<Keep>,
    /// Keep one value for each key at this path.
    pub key: Option<Spanned<String>>,
    /// The argument of the judged call that holds the key. The default is `key`.
    pub lookup: Option<Spanned<String>>,
    /// What Cedar gets if `lookup` holds a list of keys. The default is `set`.
    pub combine: Option<Combine>,
    /// Learn from each part of the result at this path, which the other paths call `item`.
    pub each: Option<Spanned<String>>,
    /// Learn only if each of these paths matches its glob or `/regex/`.
    #[serde(rename = "where")]
    pub only_if: Option<Named<Option<Spanned<String>>>>,
    /// Learn nothing if one of these paths matches its glob or `/regex/`.
    pub unless: Option<Named<Option<Spanned<String>>>>,
    /// A regex with one group. The group's matches in `value` are remembered in its place.
    pub extract: Option<Spanned<String>>,
    /// Multiply each number by this and round it: 100 gives Cedar whole cents.
    pub scale: Option<u32>,
    /// Learn from calls that fail too.
    pub failures: Option<bool>,
    /// A successful call to one of these tools empties the fact.
    pub forget: Option<Vec<Spanned<String>>>,
    /// Add to a fact that is declared above this one, for tools that give it in another form.
    pub into: Option<Spanned<String>>,
}

/// What a fact keeps when it learns several values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum Keep {
    First,
    #[default]
    Last,
    /// A set of all the values.
    All,
    /// How many times it was learnt. It takes no `value`.
    Count,
    /// The total of the values, which are whole numbers once they are scaled.
    Sum,
}

/// How the values of several keys are given to Cedar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum Combine {
    /// A set of the keys' values.
    #[default]
    Set,
    /// A set of `{at, value}` records, so that two lists can be compared place by place.
    List,
    /// The total of the keys' values.
    Sum,
}
