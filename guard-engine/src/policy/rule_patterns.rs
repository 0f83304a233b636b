//! Globs on rule ids, as `exceptions` and `observe` have them.

use super::error::Fault;
use super::patterns::{Case, Patterns};
use super::typed::Spanned;
use crate::sanitise::printable;

/// The families of rules that a policy can relax, each with the rules that it always has. `frame`
/// is absent: what cannot be read cannot be let through.
const FAMILIES: &[(&str, &str)] = &[
    ("arguments", "max_length pattern required"),
    (
        "cedar",
        "fact_batch fact_lost fact_undeclared input_size input_value no_permit",
    ),
    ("elicitation", "secrets urls"),
    ("injection", "nosql option prompt shell sql"),
    (
        "paths",
        "allow credentials deny sensitive traversal unresolved",
    ),
    (
        "pii",
        "credit_card email iban output_schema phone placeholder ssn",
    ),
    ("pins", "changed"),
    (
        "poisoning",
        "concealment exfiltration hidden_text instructions other_tools payload secrets shadowing \
         wording",
    ),
    (
        "provenance",
        "destination instruction limit secret unrequested",
    ),
    ("rate_limit", "sampling server tool user"),
    ("resources", "allow deny unresolved"),
    ("sampling", "block capability hold max_tokens"),
    ("secrets", "placeholder"),
    (
        "ssrf",
        "domain link_local loopback metadata only_domains private scheme unresolved",
    ),
    ("tools", "allow approve deny name"),
];

/// Without such a rule a placeholder is written over the value that it stands for. So only its
/// whole id relaxes it.
fn guards_placeholders(rule: &str) -> bool {
    rule.ends_with(".placeholder")
}

fn family_of(rule: &str) -> &str {
    rule.split_once('.').map_or(rule, |(family, _)| family)
}

/// Whether an exception or `observe` can relax the rule with this id.
fn is_relaxable(rule: &str) -> bool {
    (FAMILIES.iter()).any(|(family, _)| *family == family_of(rule))
}

/// The same where nobody has named that very rule.
pub fn is_relaxed_by_default(rule: &str) -> bool {
    is_relaxable(rule) && !guards_placeholders(rule)
}

/// The ids of the relaxable rules that every policy has.
pub fn built_in_rules() -> impl Iterator<Item = String> {
    let listed = FAMILIES
        .iter()
        .flat_map(|(family, names)| (names.split(' ')).map(move |name| format!("{family}.{name}")));
    listed.chain(crate::detect::values::secret_kinds().map(|kind| kind.cause.id.to_string()))
}

/// A glob on a rule's id, or on the part before its dot.
#[derive(Clone, Debug)]
pub struct RulePattern {
    pub(super) typed: Spanned<String>,
    glob: Patterns,
}

impl RulePattern {
    /// `refusal` starts the error about a family that is misspelt, and would match nothing.
    pub(super) fn compile(source: &Spanned<String>, refusal: &str) -> Result<Self, Fault> {
        let text = source.value.as_str();
        let choices = (text.strip_prefix('{')).and_then(|rest| rest.strip_suffix('}'));
        if !choices.map_or(is_relaxable(text), |list| list.split(',').all(is_relaxable)) {
            let known: Vec<_> = FAMILIES.iter().map(|(family, _)| *family).collect();
            let (found, known) = (printable(text), known.join("`, `"));
            let cause = format!("{refusal} `{found}`: a rule starts with one of `{known}`");
            return Err(Fault::at(source, cause));
        }
        Ok(Self {
            typed: source.clone(),
            glob: Patterns::glob(source, Case::Exact)?,
        })
    }

    pub fn matches(&self, rule: &str) -> bool {
        if guards_placeholders(rule) {
            return self.typed.value.contains(rule);
        }
        is_relaxable(rule) && (self.glob.matches(rule) || self.glob.matches(family_of(rule)))
    }
}

/// The `observe` key: the rules that are recorded and not acted on.
#[derive(Clone, Debug, Default)]
pub struct ObservedRules(pub(super) Vec<RulePattern>);

impl ObservedRules {
    pub(super) fn compile(source: &[Spanned<String>]) -> Result<Self, Fault> {
        let compile = |entry| RulePattern::compile(entry, "`observe` cannot take");
        source
            .iter()
            .map(compile)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, rule: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(rule))
    }

    pub(super) fn typed(&self) -> Vec<&str> {
        self.0.iter().map(|pattern| &*pattern.typed.value).collect()
    }
}
