//! `guard-agent explain`: why a rule acted, and the narrowest exception.

mod exception;
mod text;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;
use guard_engine::{Decision, Evidence, FindingEvidence, SignEvidence, printable};
use guard_host::receipts::{Payload, own::Wanted};
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::{
    cli::Explain,
    record::{Record, visible_json},
};

#[derive(Serialize)]
struct Explanation<'a> {
    version: u32,
    receipt: &'a RawValue,
    has_evidence: bool,
    targets: Vec<&'a str>,
    findings: Vec<Finding<'a>>,
    /// The one for the strictest rule.
    exception: Option<Value>,
    /// Those that it takes to lift every rule of the receipt.
    exceptions: Vec<Value>,
}

#[derive(Serialize)]
struct Finding<'a> {
    rule: &'a str,
    reason: Option<&'a str>,
    action: Decision,
    #[serde(skip)]
    is_observed: bool,
    at: Option<&'a str>,
    tool: Option<&'a str>,
    target: Option<&'a str>,
    fingerprint: Option<&'a str>,
    excerpt: Option<&'a str>,
    signs: &'a [SignEvidence],
    set_by: Option<&'a str>,
}

pub fn run(options: &Explain) -> anyhow::Result<ExitCode> {
    let wanted = Wanted {
        evidence: true,
        follow: false,
    };
    let mut record =
        Record::open(options.state.state_dir.as_deref(), wanted)?.showing_progress()?;
    let id = options.receipt.trim();
    let sequence = id.parse().ok();
    let mut found = None;
    record.read(|mut entry| {
        let receipt = entry.receipt;
        if receipt.receipt_id.as_deref() == Some(id) || Some(receipt.sequence) == sequence {
            found = Some((entry.line.to_vec(), entry.evidence()));
        }
        Ok(())
    })?;
    let (line, evidence) = found.with_context(|| {
        format!(
            "no receipt that you may read has the id `{}`",
            printable(id)
        )
    })?;
    let receipt = Payload::of(&line).unwrap_or_default();
    let exceptions = exception::narrowest(&receipt, evidence.as_ref());
    let targets = evidence.iter().flat_map(|evidence| &evidence.targets);
    let explanation = Explanation {
        version: 1,
        receipt: serde_json::from_slice(&line)?,
        has_evidence: evidence.is_some(),
        targets: targets.map(|target| target.text()).collect(),
        findings: findings(&receipt, evidence.as_ref()),
        exception: exceptions.first().cloned(),
        exceptions,
    };
    let report = match options.json {
        true => visible_json(&serde_json::to_string(&explanation)?),
        false => text::of(&receipt, &explanation),
    };
    writeln!(io::stdout(), "{}", report.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// Each rule of the receipt, once for everything that the evidence says it found.
fn findings<'a>(receipt: &'a Payload<'_>, evidence: Option<&'a Evidence>) -> Vec<Finding<'a>> {
    // What a rule finds in a call that names one thing is about that thing.
    let only_target = evidence.and_then(|evidence| match &*evidence.targets {
        [only] => Some(only),
        _ => None,
    });
    let mut findings = Vec::new();
    for outcome in receipt.outcomes() {
        let kept = evidence.iter().flat_map(|evidence| &evidence.findings);
        let mut kept: Vec<_> = (kept.filter(|kept| kept.rule == outcome.rule))
            .map(Some)
            .collect();
        kept.resize(kept.len().max(1), None);
        findings.extend(kept.into_iter().map(|kept: Option<&FindingEvidence>| {
            Finding {
                rule: outcome.rule,
                reason: kept.map(|kept| &*kept.reason),
                action: kept.map_or(outcome.action, |kept| kept.action),
                is_observed: outcome.is_observed,
                at: kept.and_then(|kept| kept.at.as_deref()),
                tool: kept.and_then(|kept| kept.tool.as_deref()),
                target: (kept.and_then(|kept| kept.target.as_ref()).or(only_target))
                    .map(|target| target.text()),
                fingerprint: kept.and_then(|kept| kept.fingerprint.as_deref()),
                excerpt: kept.and_then(|kept| kept.excerpt.as_deref()),
                signs: kept.map_or(&[], |kept| &kept.signs),
                set_by: kept.map(|kept| &*kept.set_by),
            }
        }));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.action));
    findings
}
