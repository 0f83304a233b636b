//! Warns of an exception, or an entry of `observe`, that does nothing.

use super::rule_patterns::{RulePattern, built_in_rules};
use super::yaml::unknown;
use super::{Exception, Launch, Policy, PolicyNote};
use crate::sanitise::printable;

/// How alike two names are, from 0 to 1, when one is taken for a slip in typing the other.
const SLIP_LIKENESS: f64 = 0.8;

impl Policy {
    pub(super) fn notes_on_relaxations(&self, now_ms: u64) -> Vec<PolicyNote> {
        let rules = self.rule_ids();
        let mut notes = Vec::new();
        for exception in &self.exceptions {
            let cause = (exception.expires_ms <= now_ms)
                .then(|| "has expired".to_owned())
                .or_else(|| {
                    Some(format!(
                        "can match nothing: {}",
                        self.flaw(exception, &rules)?
                    ))
                });
            notes.extend(cause.map(|cause| {
                let cause = format!("the one on line {} {cause}", exception.line);
                PolicyNote::new(&self.first.origin.layer, "exceptions", &cause)
            }));
        }
        for tier in self.tiers() {
            let entries = tier
                .entries()
                .filter(|entry| entry.section.observe.is_some());
            for pattern in entries.flat_map(|entry| &entry.rules.observed.0) {
                let cause = match tier.origin.depth {
                    0 => unmatched(pattern, &rules).map(|why| format!("can match nothing: {why}")),
                    _ => Some("has no effect: only the first layer may relax a rule".into()),
                };
                notes.extend(cause.map(|cause| {
                    let cause =
                        format!("the entry on line {} {cause}", pattern.typed.defined.line());
                    PolicyNote::new(&tier.origin.layer, "observe", &cause)
                }));
            }
        }
        notes.dedup();
        notes
    }

    /// Those that are built in, and the types of personal data that the policy adds.
    fn rule_ids(&self) -> Vec<String> {
        let custom = self.custom_types().into_iter();
        (built_in_rules().chain(custom.map(|name| format!("pii.{name}")))).collect()
    }

    fn flaw(&self, exception: &Exception, rules: &[String]) -> Option<String> {
        let of_rule =
            |pattern| unmatched(pattern, rules).or_else(|| misfit(exception, pattern, rules));
        (exception.rule.as_ref().and_then(of_rule)).or_else(|| self.missing_server(exception))
    }

    /// A server need not be listed, so only a slip or a denial of all others shows a wrong name.
    fn missing_server(&self, exception: &Exception) -> Option<String> {
        let (glob, typed) = (
            exception.server.as_ref()?,
            exception.typed.get("server")?.as_str()?,
        );
        let packages = self
            .servers()
            .filter_map(|server| server.selector()?.package.as_deref());
        let names: Vec<_> = self
            .servers()
            .map(|server| server.name())
            .chain(packages)
            .collect();
        if names.iter().any(|name| glob.matches(name)) {
            return None;
        }
        let is_meant = |name: &&str| {
            strsim::normalized_damerau_levenshtein(&typed.to_lowercase(), &name.to_lowercase())
                >= SLIP_LIKENESS
        };
        let cause = format!("no server of the policy is called `{}`", printable(typed));
        match names.into_iter().find(is_meant) {
            Some(name) => Some(format!("{cause}: did you mean `{}`?", printable(name))),
            None => (self.first.defaults.rules.launch == Launch::Deny)
                .then(|| format!("{cause}, and no other may run")),
        }
    }
}

fn unmatched(pattern: &RulePattern, rules: &[String]) -> Option<String> {
    let typed = pattern.typed.value.as_str();
    // A Cedar rule's id is whatever its file says.
    if typed.contains("cedar") || rules.iter().any(|rule| pattern.matches(rule)) {
        return None;
    }
    let family = typed.split_inclusive('.').next().unwrap_or_default();
    let siblings = rules
        .iter()
        .map(String::as_str)
        .filter(|rule| rule.starts_with(family));
    Some(unknown("rule", typed, &siblings.collect::<Vec<_>>()))
}

/// A key that no finding of the exception's rules has.
fn misfit(exception: &Exception, pattern: &RulePattern, rules: &[String]) -> Option<String> {
    let mut matched = rules.iter().filter(|rule| pattern.matches(rule)).peekable();
    matched.peek()?;
    let lacking: [(&str, bool, &[&str]); 4] = [
        (
            "path",
            exception.paths.is_some(),
            &["poisoning.", "sampling."],
        ),
        (
            "host",
            exception.hosts.is_some(),
            &["poisoning.", "sampling."],
        ),
        (
            "fingerprint",
            exception.fingerprints.is_some(),
            &["cedar.", "pins.", "rate_limit.", "sampling.", "tools."],
        ),
        (
            "tool",
            exception.tool.is_some(),
            &["resources.", "sampling."],
        ),
    ];
    let (key, ..) = lacking.into_iter().find(|(_, is_given, families)| {
        let lacks = |rule: &String| families.iter().any(|family| rule.starts_with(family));
        *is_given && matched.clone().all(lacks)
    })?;
    let rule = printable(&pattern.typed.value);
    Some(format!("`{rule}` has no `{key}`"))
}
