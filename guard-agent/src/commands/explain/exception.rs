//! The narrowest exceptions that would have let a receipt's message through.

use std::{cmp::Reverse, collections::BTreeSet};

use guard_engine::{
    CallTarget, Decision, Evidence, FindingEvidence, is_relaxed_by_default, own_name,
};
use guard_host::receipts::Payload;
use serde_json::{Map, Value};

use crate::glob::{exact, is_whole};

/// What keeps an exception from lifting its rule for everything that its tool is given.
#[derive(Clone, Default, PartialEq)]
struct Narrowing {
    paths: BTreeSet<String>,
    hosts: BTreeSet<String>,
    fingerprints: BTreeSet<String>,
}

struct Proposal<'a> {
    rules: BTreeSet<&'a str>,
    action: Decision,
    tools: BTreeSet<&'a str>,
    narrowing: Narrowing,
}

/// The one for the strictest rule comes first. Rules that one exception can lift share one.
pub fn narrowest(receipt: &Payload<'_>, evidence: Option<&Evidence>) -> Vec<Value> {
    let findings = evidence.map_or(&[][..], |evidence| &evidence.findings);
    let acted = receipt
        .outcomes()
        .map(|outcome| (outcome.rule, outcome.action));
    let is_listed = |id: &str| receipt.rules.iter().any(|rule| **rule == *id);
    let preempted = findings.iter().filter(|finding| !is_listed(&finding.rule));
    let mut proposals: Vec<Proposal<'_>> = Vec::new();
    for (rule, action) in acted.chain(preempted.map(|finding| (&*finding.rule, finding.action))) {
        if !is_relaxed_by_default(rule) || proposals.iter().any(|old| old.rules.contains(rule)) {
            continue;
        }
        let found: Vec<_> = findings
            .iter()
            .filter(|finding| finding.rule == rule)
            .collect();
        if found.iter().any(|finding| finding.is_final) {
            continue;
        }
        let named = found.iter().filter_map(|finding| finding.tool.as_deref());
        let is_crowded = found.iter().any(|finding| finding.has_more);
        let new = Proposal {
            rules: [rule].into(),
            action,
            tools: named.chain(receipt.tool()).collect(),
            narrowing: (by_place(rule, &found).filter(|_| !is_crowded))
                .or_else(|| by_call(rule, evidence).filter(|_| is_crowded))
                .or_else(|| by_value(&found))
                .or_else(|| by_call(rule, evidence))
                .unwrap_or_default(),
        };
        let values = by_value(&found);
        let joined = proposals.iter_mut().find_map(|old| {
            let narrowing = old.shared_with(&new, values.as_ref(), findings)?;
            Some((old, narrowing))
        });
        match joined {
            Some((old, narrowing)) => (old.narrowing, _) = (narrowing, old.rules.insert(rule)),
            None => proposals.push(new),
        }
    }
    proposals.sort_by_key(|proposal| Reverse(proposal.action));
    proposals
        .iter()
        .map(|proposal| proposal.to_json(receipt))
        .collect()
}

/// By the paths or hosts that the rule has judged. Unlike a fingerprint, they hold on every host.
fn by_place(rule: &str, found: &[&FindingEvidence]) -> Option<Narrowing> {
    let places = found.iter().map(|finding| finding.target.as_ref());
    // A folder's entry would cover all that is below it, and not where a link leads.
    by_targets(places.collect::<Option<Vec<_>>>()?)
        .filter(|_| !matches!(rule, "paths.allow" | "paths.deny"))
}

fn by_value(found: &[&FindingEvidence]) -> Option<Narrowing> {
    let fingerprints = found.iter().map(|finding| finding.fingerprint.clone());
    let fingerprints: BTreeSet<_> = fingerprints.collect::<Option<_>>()?;
    (!fingerprints.is_empty()).then(|| Narrowing {
        fingerprints,
        ..Narrowing::default()
    })
}

/// By all that the call names.
fn by_call(rule: &str, evidence: Option<&Evidence>) -> Option<Narrowing> {
    let evidence =
        evidence.filter(|evidence| !evidence.is_open_ended && !evidence.has_more_targets)?;
    // These are about the tool, and some also take it out of a list, which has no targets.
    let of_tool = [
        "pins.",
        "poisoning.",
        "rate_limit.",
        "tools.allow",
        "tools.deny",
    ];
    by_targets(&evidence.targets).filter(|_| !of_tool.iter().any(|start| rule.starts_with(start)))
}

fn by_targets<'a>(targets: impl IntoIterator<Item = &'a CallTarget>) -> Option<Narrowing> {
    let mut narrowing = Narrowing::default();
    for target in targets {
        let is_plain = |path: &str| !path.contains(['\\', '\0']) && !path.contains("..");
        match target {
            _ if !is_whole(target.text()) => return None,
            CallTarget::Path(path) if path.starts_with('/') && is_plain(path) => {
                narrowing.paths.insert(exact(path))
            }
            CallTarget::Host(host) => narrowing.hosts.insert(host.clone()),
            _ => return None,
        };
    }
    (narrowing != Narrowing::default()).then_some(narrowing)
}

impl Proposal<'_> {
    /// What would narrow one exception for both. `values` are those that `other` has found.
    fn shared_with(
        &self,
        other: &Self,
        values: Option<&Narrowing>,
        findings: &[FindingEvidence],
    ) -> Option<Narrowing> {
        if (self.action, &self.tools) != (other.action, &other.tools) {
            return None;
        }
        if self.narrowing == other.narrowing {
            return Some(self.narrowing.clone());
        }
        let own = findings
            .iter()
            .filter(|finding| self.rules.contains(&*finding.rule));
        let own: Vec<_> = own.collect();
        let mut shared =
            by_value(&own).filter(|_| findings.iter().all(|finding| !finding.has_more))?;
        shared.fingerprints.extend(values?.fingerprints.clone());
        Some(shared)
    }

    fn to_json(&self, receipt: &Payload<'_>) -> Value {
        let mut keys = Map::new();
        let server = receipt.server.as_deref().map(own_name);
        // With nothing else to narrow it, it is for the one who needed it.
        let user = (receipt.user.as_deref()).filter(|_| self.narrowing == Narrowing::default());
        let names = [
            ("rule", Vec::from_iter(self.rules.iter().copied())),
            ("server", Vec::from_iter(server)),
            ("tool", Vec::from_iter(self.tools.iter().copied())),
            ("user", Vec::from_iter(user)),
        ];
        for (key, names) in names {
            let globs: Vec<_> = names
                .into_iter()
                .filter(|name| !name.is_empty())
                .map(exact)
                .collect();
            match &*globs {
                [] => None,
                [only] => keys.insert(key.into(), only.as_str().into()),
                several => keys.insert(key.into(), format!("{{{}}}", several.join(",")).into()),
            };
        }
        let Narrowing {
            paths,
            hosts,
            fingerprints,
        } = &self.narrowing;
        for (key, values) in [
            ("path", paths),
            ("host", hosts),
            ("fingerprint", fingerprints),
        ] {
            match (values.first(), values.len()) {
                (None, _) => None,
                (Some(only), 1) => keys.insert(key.into(), only.as_str().into()),
                _ => keys.insert(key.into(), values.iter().cloned().collect()),
            };
        }
        keys.into()
    }
}
