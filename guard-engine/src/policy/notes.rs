//! Warns of what a later layer asks for with no effect, because an earlier one is stricter.

use globset::Glob;
use serde::Serialize;
use serde_json::Value;

use super::explain::{Settings, flatten};
use super::listed::Join;
use super::source::Section;
use super::tier::Tier;
use super::typed::Spanned;
use super::{Layer, Policy, Rules};
use crate::model::Mode;

const ONLY_FIRST_OBSERVES: &str = "`observe` has no effect: only the first layer may set it here";

/// A warning about a policy's value that is valid, but has no effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PolicyNote {
    pub file: String,
    /// The path to it, with dots. Empty for the whole file.
    pub key: String,
    pub cause: String,
}

impl PolicyNote {
    pub(super) fn new(layer: &Layer, key: &str, cause: &str) -> Self {
        Self {
            file: layer.name.clone(),
            key: key.to_owned(),
            cause: cause.to_owned(),
        }
    }

    pub(super) fn ignored(layer: &Layer) -> Self {
        Self::new(layer, "", "it is ignored: an earlier layer is locked")
    }

    pub(super) fn on_exception<T>(layer: &Layer, exception: &Spanned<T>) -> Self {
        let line = exception.defined.line();
        let cause = format!("the one on line {line} has no effect: only the first layer makes any");
        Self::new(layer, "exceptions", &cause)
    }

    pub(super) fn on_settings(layer: &Layer, wanted: &Settings, got: &Settings) -> Vec<Self> {
        let unmet = unmet(&wanted.explain(), &got.explain());
        let notes = unmet
            .iter()
            .map(|(key, cause)| Self::new(layer, key, cause));
        notes.collect()
    }
}

impl Policy {
    /// Everything in a later layer or a role that is looser than what came before it, and each
    /// relaxation that has expired by `now_ms` or can match nothing.
    pub fn notes(&self, now_ms: u64) -> Vec<PolicyNote> {
        let mut notes = self.notes.clone();
        notes.extend(self.notes_on_relaxations(now_ms));
        for (place, tier) in self.later.iter().enumerate() {
            let role = tier.origin.role.as_ref();
            let role = role.map_or(String::new(), |role| format!("roles.{role}."));
            let is_ignored = |mode| mode == Some(Mode::Observe) && tier.origin.depth > 0;
            let on_mode = |key: &str| PolicyNote::new(&tier.origin.layer, key, ONLY_FIRST_OBSERVES);
            if is_ignored(tier.role_mode) {
                notes.push(on_mode(&format!("{role}mode")));
            }
            let defaults = ("", format!("{role}defaults"), &tier.defaults.section);
            let servers = (tier.servers.iter()).map(|(name, entry)| {
                (
                    name.as_str(),
                    format!("{role}servers.{name}"),
                    &entry.section,
                )
            });
            for (server, path, section) in [defaults].into_iter().chain(servers) {
                if is_ignored(section.mode()) {
                    notes.push(on_mode(&format!("{path}.mode")));
                }
                for (key, cause) in self
                    .ineffective(tier, place, server, section)
                    .unwrap_or_default()
                {
                    notes.push(PolicyNote::new(
                        &tier.origin.layer,
                        &format!("{path}.{key}"),
                        &cause,
                    ));
                }
            }
        }
        notes
    }

    /// Compares what the section would give in a first layer with what it gives at `place`.
    fn ineffective(
        &self,
        tier: &Tier,
        place: usize,
        server: &str,
        section: &Section,
    ) -> Option<Vec<(String, String)>> {
        let roles = Vec::from_iter(tier.origin.role.clone());
        let before = self.merge(server, &roles, place).ok()?;
        let got = self.merge(server, &roles, place + 1).ok()?;
        let mut wanted = got.with_own_keys(section).ok()?;
        if let Some(source) = &section.provenance {
            wanted
                .provenance
                .overlay(source, tier.origin.layer_scope())
                .ok()?;
        }
        let mut found = unmet(&wanted.explain(), &got.explain());
        found.extend(widenings(section, &before));
        found.extend(higher_rates(section, &before));
        Some(found)
    }
}

/// The keys whose single value is not the one that was asked for.
fn unmet(wanted: &Value, got: &Value) -> Vec<(String, String)> {
    let got = flatten(got);
    let differing = flatten(wanted).into_iter().filter_map(|(key, wanted)| {
        let got = got.get(&key).filter(|got| **got != wanted)?;
        let [wanted, got] = [wanted, got].map(|value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
            _ => None,
        });
        let wanted = wanted?;
        let got = got?;
        let cause = match got.as_str() {
            "hold and redact" if ["hold", "redact"].contains(&wanted.as_str()) => return None,
            _ => format!("`{wanted}` has no effect: `{got}` stays in force"),
        };
        Some((key, cause))
    });
    differing.collect()
}

/// The entries of allow lists that reach beyond an earlier layer's list.
fn widenings(section: &Section, before: &Rules) -> Vec<(String, String)> {
    let covers = |earlier: &String, entry: &str| {
        let below = entry.strip_prefix(earlier.trim_end_matches('/'));
        below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            || Glob::new(earlier).is_ok_and(|glob| glob.compile_matcher().is_match(entry))
    };
    let mut found = Vec::new();
    for (key, _, entries) in section.lists().filter(|list| list.1 == Join::Intersect) {
        for Spanned { value, .. } in entries {
            let mut lists = before.listed.get(key).iter();
            if !lists.all(|list| list.iter().any(|earlier| covers(earlier, value))) {
                let cause = format!("`{value}` has no effect beyond what earlier layers list");
                found.push((key.to_owned(), cause));
            }
        }
    }
    found
}

/// The rates that an earlier layer's lower one, over the same time, keeps out of reach.
fn higher_rates(section: &Section, before: &Rules) -> Vec<(String, String)> {
    let mut given = vec![(
        "sampling.rate".to_owned(),
        section
            .sampling
            .as_ref()
            .and_then(|sampling| sampling.0.rate.as_ref()),
        &before.sampling.rate,
    )];
    if let Some(limits) = &section.rate_limit {
        let earlier = &before.rate_limit;
        given.push((
            "rate_limit.user".into(),
            limits.user.as_ref(),
            &earlier.user,
        ));
        given.push((
            "rate_limit.server".into(),
            limits.server.as_ref(),
            &earlier.server,
        ));
        for (tool, rates) in limits.tools.iter().flat_map(|tools| &tools.0) {
            let key = format!("rate_limit.tools.{}", tool.value);
            given.extend(
                earlier
                    .tools
                    .get(&tool.value)
                    .map(|limit| (key, Some(rates), &limit.1)),
            );
        }
    }
    let mut found = Vec::new();
    for (key, rates, earlier) in given {
        for rate in rates.iter().flat_map(|rates| &rates.0) {
            let mut earlier = earlier.0.iter();
            let lower =
                earlier.find(|other| other.window_ms >= rate.window_ms && other.count < rate.count);
            let cause =
                lower.map(|lower| format!("`{rate}` has no effect: `{lower}` stays in force"));
            found.extend(cause.map(|cause| (key.clone(), cause)));
        }
    }
    found
}
