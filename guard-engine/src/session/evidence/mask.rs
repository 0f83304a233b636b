//! Takes sensitive values out of the texts that go into evidence.

use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use crate::detect::values::CustomType;
use crate::model::CallTarget;
use crate::rules::DetectedValues;
use crate::sanitise::{sanitised_with, value_spans};

/// Stands for a value in evidence.
pub const MASK: &str = "[REDACTED]";

/// Masks the values that were found anywhere in one message, and those that a text gives away
/// by itself.
pub struct Masker<'a> {
    /// It ignores case, since a host's name is kept in small letters.
    detected: Option<AhoCorasick>,
    custom: &'a [Arc<CustomType>],
    /// How far from a place a value that covers it can start or end.
    pub reach: usize,
    /// Every value that the detectors found in the message is known.
    pub is_complete: bool,
    /// The message has too many values, so only its targets are surely masked.
    pub has_overflowed: bool,
}

impl<'a> Masker<'a> {
    pub fn new(detected: &DetectedValues, custom: &'a [Arc<CustomType>]) -> Self {
        let build = |values: &Vec<String>| {
            let mut builder = AhoCorasick::builder();
            builder.kind(Some(AhoCorasickKind::NoncontiguousNFA));
            builder.ascii_case_insensitive(true).build(values)
        };
        let searcher = Some(&detected.values)
            .filter(|values| !values.is_empty())
            .map(build);
        Self {
            has_overflowed: detected.has_overflowed,
            is_complete: !(detected.is_incomplete || detected.has_overflowed)
                && searcher.as_ref().is_none_or(Result::is_ok),
            detected: searcher.and_then(Result::ok),
            custom,
            reach: detected.values.iter().map(String::len).max().unwrap_or(0),
        }
    }

    pub fn mask(&self, text: &str) -> String {
        self.mask_part(text, 0..text.len(), Vec::new())
    }

    pub fn mask_target(&self, target: &mut CallTarget) {
        let text = target.text();
        // A detector takes what stands between slashes for a part of something longer.
        let segments = text.replace('/', "\n");
        let spans = value_spans(&segments, self.custom).collect();
        *target.text_mut() = self.mask_part(text, 0..text.len(), spans);
    }

    /// For a key or a tool's name. It is also cut short.
    pub fn mask_name(&self, name: &str) -> String {
        let spans = self.detected_spans(name).collect();
        sanitised_with(&masked(name, 0..name.len(), spans), self.custom)
    }

    /// A part of a text. The rest is read for the values that reach into it.
    pub fn mask_part(&self, text: &str, part: Range<usize>, known: Vec<Range<usize>>) -> String {
        let spans = value_spans(text, self.custom).chain(known);
        masked(text, part, spans.chain(self.detected_spans(text)).collect())
    }

    fn detected_spans(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let found =
            (self.detected.iter()).flat_map(move |values| values.find_overlapping_iter(text));
        found.map(|found| found.range())
    }
}

fn masked(text: &str, part: Range<usize>, mut spans: Vec<Range<usize>>) -> String {
    spans.retain(|span| span.start < part.end && span.end > part.start);
    spans.sort_unstable_by_key(|span| span.start);
    let mut output = String::new();
    let mut copied = part.start;
    for span in spans {
        if span.start > copied || output.is_empty() {
            output.push_str(text.get(copied..span.start).unwrap_or_default());
            output.push_str(MASK);
        }
        copied = copied.max(span.end);
    }
    output + text.get(copied..part.end).unwrap_or_default()
}
