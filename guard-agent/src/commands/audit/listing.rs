//! Prints receipts, or calls with their targets, one to a line.

use std::io::{self, Write};

use guard_engine::{CallTarget, Decision, printable, visible};
use guard_host::receipts::Payload;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    cli::Audit,
    record::{Call, visible_json},
};

/// Rows are printed as they come, so the widths are fixed. A longer text pushes its row along.
const COLUMNS: [(&str, usize); 5] = [
    ("TIME", 24),
    ("USER", 10),
    ("SERVER", 20),
    ("TOOL", 20),
    ("DECISION", 10),
];

/// `audit`'s output, as a table or as JSON lines.
pub struct Listing<W> {
    pub out: W,
    is_json: bool,
}

/// A line of `audit --targets --json`.
#[derive(Serialize)]
struct CallLine<'a> {
    receipt: &'a RawValue,
    targets: Vec<&'a str>,
    has_more_targets: bool,
    /// Without it, neither the targets nor a failure is known.
    has_evidence: bool,
    failed: bool,
}

impl<W: Write> Listing<W> {
    pub fn start(out: W, options: &Audit) -> io::Result<Self> {
        let is_json = options.json;
        let mut listing = Self { out, is_json };
        if !is_json {
            let last = if options.targets {
                "TARGETS"
            } else {
                "RULES OR DETAIL"
            };
            listing.row(COLUMNS.map(|(heading, _)| Some(heading)), last)?;
        }
        Ok(listing)
    }

    pub fn receipt(&mut self, line: &[u8], receipt: &Payload<'_>) -> io::Result<()> {
        if self.is_json {
            return writeln!(self.out, "{}", visible_json(&String::from_utf8_lossy(line)));
        }
        let detail = receipt.detail.iter().flat_map(|detail| detail.split(' '));
        let rules = receipt.rules.iter().map(|rule| &**rule);
        let notes: Vec<_> = rules.chain(detail).map(printable).collect();
        self.describe(receipt, notes)
    }

    pub fn call(&mut self, call: &Call) -> io::Result<()> {
        let evidence = call.evidence.as_ref();
        let targets = evidence.iter().flat_map(|evidence| &evidence.targets);
        let line = CallLine {
            receipt: serde_json::from_slice(&call.line)?,
            targets: targets.map(CallTarget::text).collect(),
            has_more_targets: evidence.is_some_and(|evidence| evidence.has_more_targets),
            has_evidence: evidence.is_some(),
            failed: call.failed,
        };
        if self.is_json {
            return writeln!(self.out, "{}", visible_json(&serde_json::to_string(&line)?));
        }
        let remarks = [
            (line.has_more_targets, "(and more)"),
            (!line.has_evidence, "(no evidence)"),
            (line.failed, "(failed)"),
        ];
        let remarks = remarks
            .into_iter()
            .filter_map(|(is_due, remark)| is_due.then_some(remark));
        // Quoted, a name with spaces cannot pass for several, or for a remark.
        let shown = |target: &&str| match target.contains([' ', '(', '"']) {
            true => visible(&format!("{target:?}")),
            false => visible(target),
        };
        let notes = line
            .targets
            .iter()
            .map(shown)
            .chain(remarks.map(String::from));
        self.describe(
            &Payload::of(&call.line).unwrap_or_default(),
            notes.collect(),
        )
    }

    fn describe(&mut self, receipt: &Payload<'_>, mut notes: Vec<String>) -> io::Result<()> {
        if receipt.mode.as_deref() == Some("observe") && receipt.action > Some(Decision::Allow) {
            notes.push("(observed only)".into());
        }
        let decision = receipt
            .decision
            .as_deref()
            .filter(|decision| *decision != "allow");
        let cells = [
            Some(&*receipt.issued_at),
            receipt.user.as_deref(),
            receipt.server.as_deref(),
            receipt.tool_name.as_deref(),
            decision.or(receipt.action.map(Decision::as_str)),
        ];
        self.row(cells, &notes.join(" "))
    }

    fn row(&mut self, cells: [Option<&str>; COLUMNS.len()], last: &str) -> io::Result<()> {
        let pad = |(cell, (_, width)): (Option<&str>, _)| {
            format!("{:width$}  ", printable(cell.unwrap_or("-")))
        };
        let row: String = cells.into_iter().zip(COLUMNS).map(pad).collect();
        writeln!(self.out, "{}", (row + last).trim_end())
    }
}
