//! Builds a message's evidence from what the rules found, with every sensitive value masked.

mod excerpt;
mod mask;
mod pointer;
mod signs;

use std::sync::Arc;

use super::assess::{Assessment, Role};
use super::context::Context;
use crate::detect::path::{Location, Root};
use crate::model::{CallTarget, Evidence, FindingEvidence, RawFinding, Side};
use crate::policy::{EvidenceLevel, RuleUse};
use mask::Masker;

/// The evidence for a message that is due a receipt. A request's targets are masked in place,
/// since they are kept for its reply.
pub fn of_message(context: &Context, from: Side, message: &mut Assessment<'_>) -> Evidence {
    let detected = std::mem::take(&mut message.report.detected);
    let masker = Masker::new(&detected, context.rules.values.custom_types());
    let is_reply = matches!(message.role, Role::Reply { .. });
    if !is_reply && let Some(targets) = &mut message.targets {
        let targets = Arc::make_mut(targets);
        if detected.may_lack_one_in_targets {
            (targets.list, targets.has_more) = (Vec::new(), true);
        }
        (targets.list.iter_mut()).for_each(|target| masker.mask_target(target));
    }
    // The targets of a request that had no receipt were never masked.
    message
        .targets
        .take_if(|targets| is_reply && targets.receipt.is_none());
    let mut evidence = Evidence {
        version: Evidence::VERSION,
        failed: message.has_failed(),
        findings: findings(context, from, message, &masker),
        ..Evidence::default()
    };
    if let Some(targets) = &message.targets {
        evidence.targets.clone_from(&targets.list);
        evidence.has_more_targets = targets.has_more;
        evidence.is_open_ended = targets.is_open_ended;
        evidence.request.clone_from(&targets.receipt);
    }
    let hosts = message
        .report
        .judged_hosts
        .iter()
        .map(|host| masker.mask(&host.to_string()));
    let is_other = |host: &String| evidence.targets.iter().all(|target| target.text() != host);
    evidence.other_hosts = hosts
        .filter(|host| !masker.has_overflowed && is_other(host))
        .collect();
    if evidence.targets.iter().any(is_relative) {
        evidence.working_folder = (context.working_folder.as_deref()).map(|path| masker.mask(path));
    }
    evidence
}

/// The evidence in JSON. Escapes can make texts six times as long, so the least needed may go.
pub fn bounded_line(mut evidence: Evidence) -> Option<String> {
    const MAX_BYTES: usize = 32 << 10;
    let line = |evidence: &Evidence| {
        serde_json::to_string(evidence)
            .ok()
            .filter(|line| line.len() <= MAX_BYTES)
    };
    let mut kept = line(&evidence);
    if kept.is_none() {
        (evidence.findings.iter_mut())
            .for_each(|finding| (finding.target, finding.excerpt) = (None, None));
        kept = line(&evidence);
    }
    if kept.is_none() {
        (evidence.findings.iter_mut()).for_each(|finding| finding.signs.clear());
        kept = line(&evidence);
    }
    while kept.is_none() && !evidence.targets.is_empty() {
        evidence.targets.truncate(evidence.targets.len() / 2);
        evidence.has_more_targets = true;
        kept = line(&evidence);
    }
    kept
}

fn is_relative(target: &CallTarget) -> bool {
    matches!(target, CallTarget::Path(path) if Location::of(path).root == Root::Relative)
}

fn findings(
    context: &Context,
    from: Side,
    message: &mut Assessment<'_>,
    masker: &Masker<'_>,
) -> Vec<FindingEvidence> {
    let raw = with_every_rule(message);
    if raw.is_empty() {
        return Vec::new();
    }
    let offsets: Vec<_> = raw.iter().filter_map(|finding| finding.offset).collect();
    let places = (message.source).map(|source| pointer::locate(source, offsets, masker));
    let only_target = (message.targets.as_deref()).and_then(|targets| match &*targets.list {
        [only] => Some(only),
        _ => None,
    });
    let describe = |finding: RawFinding| {
        let place = finding
            .offset
            .and_then(|offset| places.as_ref()?.get(&offset));
        let (set_by, is_final) = context.policy.set_by(RuleUse {
            rule: &finding.cause.id,
            decision: finding.decision,
            from,
            tool: finding.tool.as_deref(),
            target: finding.target.as_ref().or(only_target),
            peers: &context.peers,
            roles: &context.principal.roles,
        });
        let excerpt = place
            .filter(|_| context.policy.audit().evidence == EvidenceLevel::Excerpts)
            .and_then(|place| {
                excerpt::of(
                    place.value?,
                    &finding,
                    masker,
                    context.rules.injection.sensitivity,
                )
            });
        let signs = (place.and_then(|place| place.value))
            .map(|definition| signs::of(definition, &finding.signs, masker));
        let mut target = finding.target.filter(|_| !masker.has_overflowed);
        target
            .iter_mut()
            .for_each(|target| masker.mask_target(target));
        FindingEvidence {
            rule: finding.cause.id.into(),
            reason: finding.cause.reason.into(),
            action: finding.decision,
            at: place.map(|place| place.pointer.clone()),
            tool: finding.tool.map(|tool| masker.mask_name(&tool)),
            target,
            fingerprint: finding.fingerprint,
            excerpt,
            signs: signs.unwrap_or_default(),
            set_by,
            is_final,
            has_more: finding.has_more,
        }
    };
    raw.into_iter().map(describe).collect()
}

/// The findings, and one for each rule that is about the whole message, in the receipt's order.
fn with_every_rule(message: &mut Assessment<'_>) -> Vec<RawFinding> {
    let hits = &mut message.report.hits;
    let mut findings = std::mem::take(&mut hits.findings.0);
    let acted = hits.rules().iter();
    for rule in acted.filter(|rule| rule.wanted() > crate::model::Decision::Allow) {
        if findings.iter().all(|finding| finding.cause.id != rule.id()) {
            findings.push(RawFinding {
                cause: rule.cause.clone(),
                decision: rule.wanted(),
                offset: None,
                span: None,
                tool: message.tool.as_ref().map(|tool| tool.label.to_string()),
                target: None,
                fingerprint: None,
                signs: Vec::new(),
                has_more: false,
            });
        }
    }
    let place = |id: &str| hits.rules().iter().position(|rule| rule.id() == id);
    findings.sort_by_key(|finding| place(&finding.cause.id).unwrap_or(usize::MAX));
    findings
}
