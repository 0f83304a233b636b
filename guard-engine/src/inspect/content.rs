//! Runs the detectors over a message's content and acts on what they find.

use std::ops::Range;

use super::copies::Copies;
use super::definitions::{Definitions, Listing};
use super::redact::Redactor;
use super::{Inspector, access};
use crate::Decision;
use crate::detect::{self, Certainty, Finding, Labels, PiiKind, PiiKinds};
use crate::json::Value;
use crate::mcp::{self, List, Path, Region, Segment, Text, Visitor};
use crate::normalise::{self, Reading};
use crate::policy::{Action, TestValues};
use crate::rule::{self, Cause, Hits};

pub struct Content {
    pub hits: Hits,
    pub rewritten: Option<Vec<u8>>,
    pub listings: Vec<Listing>,
    /// The placeholders that the redactions put in.
    pub written: PiiKinds,
    /// The placeholders that the arguments already had.
    pub carried: PiiKinds,
}

pub fn inspect(inspector: Inspector<'_>, message: Value<'_>, part: Range<usize>) -> Content {
    let run = |copies| {
        let mut scan = Scan {
            definitions: Definitions::new(message),
            redactor: Redactor::new(message.line(), part.clone(), inspector.output_schema),
            judge: Judge {
                inspector,
                hits: Hits::default(),
                copies,
            },
            carried: PiiKinds::default(),
        };
        if let Err(ambiguous) = mcp::walk(message, &mut scan) {
            scan.judge.hits.block(ambiguous.into());
        }
        scan
    };
    let mut scan = run(Copies::default());
    if scan.judge.copies.may_have_missed_one() && scan.judge.hits.blocker().is_none() {
        drop(scan.redactor);
        scan = run(scan.judge.copies);
    }
    let mut hits = scan.judge.hits;
    if scan.redactor.breaks_schema {
        hits.block(rule::PII_OUTPUT_SCHEMA);
    }
    Content {
        hits,
        written: scan.redactor.written,
        carried: scan.carried,
        listings: scan.definitions.listings,
        rewritten: scan.redactor.finish(),
    }
}

struct Scan<'a> {
    judge: Judge<'a>,
    redactor: Redactor<'a>,
    definitions: Definitions<'a>,
    carried: PiiKinds,
}

impl Scan<'_> {
    /// Shows one reading of one text to every detector.
    #[inline]
    fn read(&mut self, text: &Text<'_>, reading: &Reading<'_>, redactions: &mut Vec<Finding>) {
        self.find_values(text, reading, redactions);
        let Judge {
            inspector, hits, ..
        } = &mut self.judge;
        super::results::check(inspector, text, reading.text, hits);
    }

    fn find_values(&mut self, text: &Text<'_>, reading: &Reading<'_>, found: &mut Vec<Finding>) {
        if !detect::is_worth_scanning(reading.text) {
            return;
        }
        if text.region == Region::Argument {
            self.carried.extend(detect::placeholders(reading.text));
        }
        for mut finding in detect::scan(reading.text, labels(text.path)) {
            if reading.is_new(finding.span.clone()) && self.judge.redacts(&finding) {
                finding.span = reading.source(finding.span);
                found.push(finding);
            }
        }
    }
}

impl Visitor for Scan<'_> {
    #[inline]
    fn text(&mut self, text: &Text<'_>) {
        let mut redactions = Vec::new();
        normalise::readings(text.decoded, |reading| {
            self.read(text, reading, &mut redactions);
        });
        redactions.sort_by_key(|finding| finding.span.start);
        redactions.dedup_by(|next, kept| next.span.start < kept.span.end);
        self.redactor.redact(text, redactions.into_iter());
    }

    fn keeps(&mut self, list: List, entry: Value<'_>) -> bool {
        let cause = access::hides(self.judge.inspector.rules, list, entry);
        let is_allowed = cause.is_none_or(|cause| {
            let name = entry
                .hint("name")
                .and_then(Value::as_str)
                .filter(|_| list == List::Tools);
            let name = name.map(|name| name.decode());
            let inspector = Inspector {
                tool: name.as_deref(),
                ..self.judge.inspector
            };
            inspector.raise(&mut self.judge.hits, cause, Decision::Redact) == Decision::Allow
        });
        let Judge {
            inspector, hits, ..
        } = &mut self.judge;
        is_allowed && self.definitions.keeps(*inspector, list, entry, hits)
    }

    fn remove(&mut self, span: Range<usize>) {
        self.redactor.remove(span);
    }
}

/// The two nearest keys. Only the last few segments are read, so that depth costs nothing.
fn labels(path: Path<'_>) -> Labels<'_> {
    let mut keys = path.upwards().take(4).filter_map(|segment| match segment {
        Segment::Key(key) => Some(key),
        Segment::Index(_) => None,
    });
    Labels {
        key: keys.next().unwrap_or_default(),
        outer_key: keys.next().unwrap_or_default(),
    }
}

/// Turns findings into decisions.
struct Judge<'a> {
    inspector: Inspector<'a>,
    hits: Hits,
    copies: Copies,
}

impl Judge<'_> {
    /// Records the decision on a finding, and says whether it is to be redacted.
    fn redacts(&mut self, finding: &Finding) -> bool {
        if finding.certainty == Certainty::Doubtful && !self.copies.is_copy(finding) {
            return false;
        }
        let Inspector { rules, from, .. } = self.inspector;
        let is_harmless =
            finding.certainty == Certainty::TestValue && rules.test_values == TestValues::Warn;
        let decision = match rules.pii_action(finding.kind, from) {
            Action::Allow => return false,
            Action::Redact if !is_harmless => Decision::Redact,
            Action::Block if !is_harmless => Decision::Block,
            _ => Decision::Warn,
        };
        let decision = self
            .inspector
            .raise(&mut self.hits, cause_of(finding.kind), decision);
        if decision == Decision::Redact {
            self.copies.note_redacted(finding);
        }
        decision == Decision::Redact
    }
}

fn cause_of(kind: PiiKind) -> &'static Cause {
    match kind {
        PiiKind::Ssn => rule::PII_SSN,
        PiiKind::CreditCard => rule::PII_CREDIT_CARD,
    }
}
