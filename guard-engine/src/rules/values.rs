//! Finds the sensitive values of one message.

use std::collections::BTreeSet;
use std::ops::Range;

use super::copies::Copies;
use super::placeholders::{KnownValues, is_part_of_link, is_returning};
use super::value_check::ValueCheck;
use super::{DetectedValues, Inspector};
use crate::detect::values::{
    self, AdjacentFields, Certainty, Class, Field, Finding, Labels, Redaction, Split,
};
use crate::mcp::{Region, Segment, Text, Token};
use crate::model::{Hits, Side};
use crate::normalise::Reading;
use crate::placeholder;
use crate::policy::EvidenceLevel;

/// How many of the tokens and numbers in one message are remembered as issued.
const MAX_ISSUED: usize = 2048;

/// No JSON that holds a split value is shorter.
const MIN_COMPOUND_BYTES: usize = 9;

/// What one pass over a message learns too late to act on, and hands to a second.
#[derive(Default)]
pub struct SecondPass<'a> {
    copies: Copies<'a>,
    /// The parts of split values, by the offset of their token.
    parts: Vec<(usize, Redaction<'a>)>,
}

impl SecondPass<'_> {
    pub fn needs_second_pass(&self) -> bool {
        self.copies.may_have_missed_one() || !self.parts.is_empty()
    }
}

/// The search for personal data and credentials in one message.
pub struct Values<'a> {
    check: ValueCheck<'a>,
    adjacent_fields: AdjacentFields<'a>,
    /// The parts that the pass before found, last first.
    known_parts: Vec<(usize, Redaction<'a>)>,
    found_parts: Vec<(usize, Redaction<'a>)>,
    /// Those of the text that is being read.
    redactions: Vec<Redaction<'a>>,
    /// Where its exempt values start. A decoded window may lack what exempts them.
    exempt: BTreeSet<usize>,
    /// The credentials in the text that is being read, as it was written.
    pub credentials: Vec<Range<usize>>,
    /// That text has a finding that is not doubtful.
    pub has_finding: bool,
    known: Option<&'a KnownValues>,
    /// See [`super::placeholders::ValueChanges::issued`].
    issued: Vec<u64>,
    /// The same for the text that is being read, with their spans: a redaction may yet cover them.
    shown: Vec<(Range<usize>, u64)>,
}

impl<'a> Values<'a> {
    pub fn new(
        inspector: Inspector<'a>,
        known: Option<&'a KnownValues>,
        second_pass: SecondPass<'a>,
    ) -> Self {
        let SecondPass { copies, mut parts } = second_pass;
        parts.sort_by_key(|(place, _)| usize::MAX - place);
        Self {
            check: ValueCheck {
                inspector,
                copies: Some(copies),
                detected: (inspector.evidence == EvidenceLevel::Excerpts
                    || (inspector.evidence == EvidenceLevel::Targets
                        && inspector.from == Side::Client))
                    .then(DetectedValues::default),
                offset: None,
            },
            adjacent_fields: AdjacentFields::new(inspector.rules.values.custom_types()),
            known_parts: parts,
            found_parts: Vec::new(),
            redactions: Vec::new(),
            exempt: BTreeSet::new(),
            credentials: Vec::new(),
            has_finding: false,
            known,
            issued: Vec::new(),
            shown: Vec::new(),
        }
    }

    /// Looks for values in one reading of a text.
    #[inline]
    pub fn read(&mut self, text: &Text<'_>, reading: &Reading<'_>, hits: &mut Hits) {
        self.check.offset = Some(text.offset());
        if let Some(known) = self.known.filter(|_| !matches!(text.token, Token::Key(_))) {
            for (kind, span) in known.find(reading.text) {
                self.has_finding = true;
                let finding = Finding::real(kind, span);
                if let Some(kind) = self
                    .check
                    .redacts(&finding, Some(reading), text.region, hits)
                {
                    let span = reading.source(finding.span);
                    self.redactions.push(Redaction { kind, span });
                }
            }
        }
        self.detect(reading, text.region, || labels(text), hits);
    }

    #[inline]
    fn detect<'l>(
        &mut self,
        reading: &Reading<'_>,
        region: Region,
        labels: impl Fn() -> Labels<'l>,
        hits: &mut Hits,
    ) {
        let inspector = self.check.inspector;
        let custom = inspector.rules.values.custom_types();
        if custom.is_empty() && reading.text.len() < values::MIN_VALUE_BYTES {
            return;
        }
        // A decoded word can name the value after it.
        let with_name =
            |span: &Range<usize>| span.start.saturating_sub(values::WINDOW_BYTES)..span.end;
        let mut report = |finding: Finding<'a>| {
            self.has_finding |= finding.certainty != Certainty::Doubtful;
            let source_start = || reading.source(finding.span.clone()).start;
            if reading.is_original() && finding.certainty == Certainty::Exempt {
                self.exempt.insert(finding.span.start);
            } else if !self.exempt.is_empty()
                && !reading.is_original()
                && self.exempt.contains(&source_start())
            {
                return;
            }
            if finding.certainty != Certainty::Doubtful {
                self.check.note_detected(&finding, reading);
            }
            if finding.is_credential() && reading.is_original() {
                self.credentials.push(finding.span.clone());
            }
            let is_doubtful = matches!(finding.certainty, Certainty::Doubtful | Certainty::Exempt);
            // A policy may keep personal data from a server that has it, but not the server's ids.
            let may_be_issued = match finding.kind.class {
                Class::Secret => true,
                Class::Private => is_doubtful || inspector.from == Side::Client,
                Class::Contact => false,
            };
            let may_return = may_be_issued && !is_doubtful && inspector.from == Side::Client;
            if !reading.is_new(with_name(&finding.span))
                || (may_return && is_returning(inspector, &finding, reading.text, labels().key))
            {
                return;
            }
            let is_kept = region == Region::Link
                && inspector.from == Side::Server
                && is_part_of_link(&finding, reading.text);
            if !is_kept
                && let Some(kind) = self.check.redacts(&finding, Some(reading), region, hits)
            {
                let span = reading.source(finding.span);
                self.redactions.push(Redaction { kind, span });
            } else if may_be_issued
                && inspector.from == Side::Server
                && self.issued.len() + self.shown.len() < MAX_ISSUED
            {
                let value = reading.text.get(finding.span.clone());
                let digest = value.map(|value| inspector.namer().digest(&[value]));
                self.shown
                    .extend(digest.map(|digest| (reading.source(finding.span), digest)));
            }
        };
        placeholder::with_masked(reading.survey, |survey| {
            values::scan(survey, labels(), custom, &mut report);
        });
        if reading.text.len() >= MIN_COMPOUND_BYTES {
            self.read_embedded(region, reading, hits);
        }
    }

    fn read_embedded(&mut self, region: Region, reading: &Reading<'_>, hits: &mut Hits) {
        let custom = self.check.inspector.rules.values.custom_types();
        let mut adjacent_fields = None;
        let mut report = |split: Split<'a>| {
            self.has_finding |= split.finding.certainty != Certainty::Doubtful;
            if let Some(kind) = self.check.redacts(&split.finding, None, region, hits) {
                for (place, part) in split.parts {
                    let span = reading.source(place + part.start..place + part.end);
                    self.redactions.push(Redaction { kind, span });
                }
            }
        };
        values::embedded_fields(reading.survey, &mut |field| {
            let adjacent_fields =
                adjacent_fields.get_or_insert_with(|| AdjacentFields::new(custom));
            match field {
                Some(field) => adjacent_fields.push(field, &mut report),
                None => adjacent_fields.finish(&mut report),
            }
        });
    }

    pub fn take_detected(&mut self) -> DetectedValues {
        self.check.detected.take().unwrap_or_default()
    }

    pub fn take_issued(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.issued)
    }

    /// Ends a text, once all its readings are read. Returns its redactions, in order.
    #[inline]
    pub fn end_text(&mut self, text: &Text<'_>, hits: &mut Hits) -> Vec<Redaction<'a>> {
        let (place, is_number) = match &text.token {
            Token::String(string) => (Some(string.span().start), false),
            Token::Number(span) => (Some(span.start), true),
            Token::Key(_) | Token::Blob(..) => (None, false),
        };
        let is_data = matches!(
            text.region,
            Region::Argument | Region::Structured | Region::Text
        );
        if let Some(place) = place.filter(|_| is_data) {
            let index = match text.path.upwards().next() {
                Some(Segment::Index(index)) => Some(index),
                _ => None,
            };
            let field = Field {
                text: text.decoded,
                labels: labels(text),
                index,
                is_number,
                place,
            };
            self.join(Some(&field), hits);
            while let Some((_, part)) = self.known_parts.pop_if(|(at, _)| *at == place) {
                self.redactions.push(part);
            }
        }
        self.exempt.clear();
        if self.redactions.len() > 1 {
            values::merge(&mut self.redactions);
        }
        for (span, digest) in self.shown.drain(..) {
            let next = self
                .redactions
                .partition_point(|redaction| redaction.span.end <= span.start);
            if (self.redactions.get(next)).is_none_or(|redaction| redaction.span.start >= span.end)
            {
                self.issued.push(digest);
            }
        }
        std::mem::take(&mut self.redactions)
    }

    /// Shows the next field, or the end of the message, to the search for split values.
    fn join(&mut self, field: Option<&Field<'_>>, hits: &mut Hits) {
        let mut report = |split: Split<'a>| {
            self.check.offset = split.parts.first().map(|(place, _)| *place);
            if let Some(kind) = self
                .check
                .redacts(&split.finding, None, Region::Other, hits)
            {
                let parts = split.parts.into_iter();
                (self.found_parts).extend(parts.map(|(at, span)| (at, Redaction { kind, span })));
            }
        };
        match field {
            Some(field) => self.adjacent_fields.push(field, &mut report),
            None => self.adjacent_fields.finish(&mut report),
        }
    }

    pub fn end_message(&mut self, hits: &mut Hits) -> SecondPass<'a> {
        self.join(None, hits);
        SecondPass {
            copies: self.check.copies.take().unwrap_or_default(),
            parts: std::mem::take(&mut self.found_parts),
        }
    }
}

/// What a read of this text would have redacted, in order, if it came in a message of its own.
pub fn redactions_in(
    inspector: Inspector<'_>,
    text: &str,
    labels: Labels<'_>,
) -> Vec<Range<usize>> {
    // An exception for the tool that writes says nothing of the one that reads.
    let reader = Inspector {
        from: Side::Server,
        exceptions: &[],
        evidence: EvidenceLevel::Off,
        ..inspector
    };
    let mut values = Values::new(reader, None, SecondPass::default());
    let mut hits = Hits::default();
    values.check.copies = None;
    crate::normalise::readings(text, |reading| {
        values.detect(reading, Region::Text, || labels, &mut hits);
    });
    values::merge(&mut values.redactions);
    values
        .redactions
        .into_iter()
        .map(|redaction| redaction.span)
        .collect()
}

/// The two nearest keys. Only the last few segments are read, so that depth costs nothing.
pub(super) fn labels<'t>(text: &Text<'t>) -> Labels<'t> {
    let mut keys = text
        .path
        .upwards()
        .take(4)
        .filter_map(|segment| match segment {
            Segment::Key(key) => Some(key),
            Segment::Index(_) => None,
        });
    Labels {
        key: keys.next().unwrap_or_default(),
        outer_key: keys.next().unwrap_or_default(),
        site: text.site(),
        is_parameter: text.region == Region::Argument && text.path.upwards().nth(1).is_none(),
    }
}
