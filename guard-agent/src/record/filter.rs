//! Which receipts a report is about.

use std::time::SystemTime;

use globset::{Glob, GlobMatcher};
use guard_host::receipts::Payload;

use crate::cli::Filters;

/// The filters of the command line, compiled.
pub struct Filter {
    user: Option<Pattern>,
    server: Option<Pattern>,
    tool: Option<Pattern>,
    rule: Option<Pattern>,
    receipt: Option<Pattern>,
    decision: Option<String>,
    since: Option<SystemTime>,
    until: Option<SystemTime>,
}

/// A name, or a glob. A name may hold brackets, so it also matches as it is.
struct Pattern(String, Option<GlobMatcher>);

impl Pattern {
    fn new(text: &str) -> Self {
        Self(
            text.into(),
            Glob::new(text).ok().map(|glob| glob.compile_matcher()),
        )
    }

    fn matches(&self, name: &str) -> bool {
        self.0 == name || self.1.as_ref().is_some_and(|glob| glob.is_match(name))
    }
}

impl Filter {
    pub fn new(given: &Filters) -> Self {
        let pattern = |text: &Option<String>| text.as_deref().map(Pattern::new);
        Self {
            user: pattern(&given.user),
            server: pattern(&given.server),
            tool: pattern(&given.tool),
            rule: pattern(&given.rule),
            receipt: pattern(&given.receipt),
            decision: given.decision.clone(),
            since: given.since,
            until: given.until,
        }
    }

    pub fn admits(&self, receipt: &Payload<'_>) -> bool {
        let fits = |pattern: &Option<Pattern>, names: &[Option<&str>]| {
            (pattern.as_ref())
                .is_none_or(|pattern| names.iter().flatten().any(|name| pattern.matches(name)))
        };
        let time = || humantime::parse_rfc3339(&receipt.issued_at).ok();
        let decisions = [
            receipt.decision.as_deref(),
            receipt.action.map(|action| action.as_str()),
        ];
        fits(&self.user, &[receipt.user.as_deref()])
            && fits(&self.server, &[receipt.server.as_deref()])
            && fits(&self.tool, &[receipt.tool_name.as_deref()])
            && fits(
                &self.receipt,
                &[receipt.receipt_id.as_deref(), receipt.session.as_deref()],
            )
            && (self.decision.as_deref()).is_none_or(|wanted| decisions.contains(&Some(wanted)))
            && (self.rule.is_none() || receipt.rules.iter().any(|rule| self.admits_rule(rule)))
            && (self.since).is_none_or(|since| time().is_some_and(|time| time >= since))
            && (self.until).is_none_or(|until| time().is_some_and(|time| time < until))
    }

    /// The pattern may be for the whole id, or for the part before a dot.
    pub fn admits_rule(&self, rule: &str) -> bool {
        let starts = rule
            .match_indices('.')
            .filter_map(|(dot, _)| rule.get(..dot));
        (self.rule.as_ref())
            .is_none_or(|pattern| starts.chain([rule]).any(|id| pattern.matches(id)))
    }
}
