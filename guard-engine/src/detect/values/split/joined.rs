//! The texts of several fields, one after the other.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Field, Split};
use crate::detect::values::secrets::starts_like_token;
use crate::detect::values::{Certainty, CustomType, Finding, Labels, scan};
use crate::normalise::readings;
use crate::simd::{ByteSet, first_of, is_any, run_end, run_start};
use crate::survey::Survey;

struct Part {
    place: usize,
    /// Where it is in its field's text.
    offset: usize,
    span: Range<usize>,
}

/// The texts of several fields in one buffer, with the place of each. A small message fits inline.
#[derive(Default)]
pub struct Joined {
    bytes: SmallVec<[u8; 512]>,
    parts: SmallVec<[Part; 8]>,
}

type Report<'r, 'k> = &'r mut dyn FnMut(Split<'k>, &str);

impl Joined {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many parts there are.
    pub fn len(&self) -> usize {
        self.parts.len()
    }

    pub fn push(&mut self, field: &Field<'_>, part: Range<usize>) {
        let start = self.bytes.len();
        let offset = part.start;
        (self.bytes).extend_from_slice(field.text.as_bytes().get(part).unwrap_or_default());
        self.parts.push(Part {
            place: field.place,
            offset,
            span: start..self.bytes.len(),
        });
    }

    /// Adds a character that no field holds.
    pub fn push_glue(&mut self, glue: char) {
        (self.bytes).extend_from_slice(glue.encode_utf8(&mut [0; 4]).as_bytes());
    }

    pub fn keep_last(&mut self, parts: usize) {
        let dropped = self.parts.len().saturating_sub(parts);
        let Some(cut) = self.parts.get(dropped).map(|first| first.span.start) else {
            self.bytes.clear();
            return self.parts.clear();
        };
        if dropped > 0 {
            self.bytes.drain(..cut);
            self.parts.drain(..dropped);
            for part in &mut self.parts {
                part.span = part.span.start - cut..part.span.end - cut;
            }
        }
    }

    fn text(&self, span: Range<usize>) -> &str {
        let bytes = self.bytes.get(span).unwrap_or_default();
        simdutf8::basic::from_utf8(bytes).unwrap_or_default()
    }

    /// Reports the values that reach from the part at `first` into the last.
    pub fn find_across<'k>(
        &self,
        first: usize,
        custom: &'k [Arc<CustomType>],
        report: Report<'_, 'k>,
    ) {
        let (Some(first), Some(last)) = (self.parts.get(first), self.parts.last()) else {
            return;
        };
        let start = first.span.start;
        let labels = Labels::default();
        let text = self.bytes.get(start..).unwrap_or_default();
        if custom.is_empty() && !could_cross(text, first.span.len(), last.span.start - start) {
            return;
        }
        scan(
            &Survey::of(self.text(start..last.span.end)),
            labels,
            custom,
            &mut |mut finding| {
                finding.span = start + finding.span.start..start + finding.span.end;
                if finding.span.start < first.span.end && finding.span.end > last.span.start {
                    self.report(finding, labels, custom, report);
                }
            },
        );
    }

    /// Reports the values, in any reading, that lie in more than one part.
    pub fn find_all<'k>(
        &self,
        labels: Labels<'_>,
        custom: &'k [Arc<CustomType>],
        report: Report<'_, 'k>,
    ) {
        readings(self.text(0..self.bytes.len()), |reading| {
            scan(reading.survey, labels, custom, &mut |mut finding| {
                finding.span = reading.source(finding.span);
                self.report(finding, labels, custom, report);
            });
        });
    }

    fn report<'k>(
        &self,
        finding: Finding<'k>,
        labels: Labels<'_>,
        custom: &'k [Arc<CustomType>],
        report: Report<'_, 'k>,
    ) {
        let span = finding.span.clone();
        let overlaps = |other: &Range<usize>| other.start < span.end && span.start < other.end;
        let parts = self.parts.iter().filter(|part| overlaps(&part.span));
        // A value that is whole in one field has not been split, whatever could be added to it.
        let is_whole_in = |part: &Part| {
            let start = part.span.start;
            let mut is_whole = false;
            let survey = Survey::of(self.text(part.span.clone()));
            scan(&survey, labels, custom, &mut |alone| {
                is_whole |= alone.certainty != Certainty::Doubtful
                    && overlaps(&(start + alone.span.start..start + alone.span.end));
            });
            is_whole
        };
        if finding.certainty == Certainty::Doubtful || parts.clone().any(is_whole_in) {
            return;
        }
        let in_field = |part: &Part| {
            let offset = |at: usize| {
                at.clamp(part.span.start, part.span.end) - part.span.start + part.offset
            };
            (part.place, offset(span.start)..offset(span.end))
        };
        let parts: SmallVec<[_; 4]> = parts.map(in_field).collect();
        if parts.len() > 1 {
            report(Split { finding, parts }, self.text(span));
        }
    }
}

/// Whether a built-in value could start before one seam and end after another. It spares most
/// neighbours a search.
#[inline]
fn could_cross(text: &[u8], first_seam: usize, last_seam: usize) -> bool {
    static WORD: ByteSet = ByteSet::alphanumeric_and(b"_-.+@");
    if could_be_number(text, first_seam, last_seam) {
        return true;
    }
    let start = run_start(text, first_seam, usize::MAX, |byte| WORD.has(byte));
    let word = text.get(start..).filter(|_| start < first_seam);
    let word = word.unwrap_or_default();
    let is_iban = matches!(
        word,
        [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', ..]
    );
    is_iban || starts_like_token(word) || first_of(word, b"@").is_some()
}

/// A number with a telling shape has nine digits or more, and a separator.
#[inline]
fn could_be_number(text: &[u8], first_seam: usize, last_seam: usize) -> bool {
    let in_number = |byte: u8| byte.is_ascii_digit() | is_any(byte, b" -.+()");
    let end = run_end(text, first_seam, 24, in_number);
    if end <= last_seam {
        return false;
    }
    let start = run_start(text, first_seam, 24, in_number);
    let number = text.get(start..end).unwrap_or_default();
    let digits = number.iter().filter(|byte| byte.is_ascii_digit()).count();
    start < first_seam && (9..number.len()).contains(&digits)
}
