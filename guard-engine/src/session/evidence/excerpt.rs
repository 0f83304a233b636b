//! A short, masked piece of the text round a finding.

use std::ops::Range;

use super::mask::Masker;
use crate::detect::Sensitivity;
use crate::detect::prompt::{INJECTION_PROMPT, is_injection};
use crate::json::Value;
use crate::model::RawFinding;
use crate::survey::Survey;

/// How much is shown on each side of a sensitive value.
const CONTEXT_BYTES: usize = 40;
/// How much is shown of any other text.
const EXCERPT_BYTES: usize = 200;
/// How much more is read on each side, for the name that makes a value sensitive.
const MARGIN_BYTES: usize = 1024;

/// `None` if it could not be made safe.
pub fn of(
    value: Value<'_>,
    finding: &RawFinding,
    masker: &Masker<'_>,
    sensitivity: Sensitivity,
) -> Option<String> {
    // The detectors read a definition string by string, and a blob decoded.
    let value = value.hint("description").unwrap_or(value);
    let text = value.as_str().filter(|_| masker.is_complete)?.decode();
    let shown = match &finding.span {
        Some(span) => span.start.saturating_sub(CONTEXT_BYTES)..span.end + CONTEXT_BYTES,
        None if finding.cause.id == INJECTION_PROMPT.id => injection_in(&text, sensitivity),
        None => 0..EXCERPT_BYTES,
    };
    let shown = within(&text, shown);
    let masked = masked_part(&text, shown.clone(), finding.span.as_ref(), masker)?;
    let mark = |is_cut| if is_cut { "…" } else { "" };
    Some([mark(shown.start > 0), &masked, mark(shown.end < text.len())].concat())
}

/// A part of a text that may be long. `known` is the span of a sensitive value.
pub fn masked_part(
    text: &str,
    part: Range<usize>,
    known: Option<&Range<usize>>,
    masker: &Masker<'_>,
) -> Option<String> {
    let part = within(text, part);
    let margin = MARGIN_BYTES + masker.reach;
    let read = within(text, part.start.saturating_sub(margin)..part.end + margin);
    let in_read =
        |span: &Range<usize>| span.start.saturating_sub(read.start)..span.end - read.start;
    Some(masker.mask_part(
        text.get(read.clone())?,
        in_read(&part),
        known.into_iter().map(in_read).collect(),
    ))
}

/// The first piece of a text that is an injection by itself, or else its start.
fn injection_in(text: &str, sensitivity: Sensitivity) -> Range<usize> {
    let starts = (0..text.len()).step_by(EXCERPT_BYTES / 2);
    let mut pieces = starts.map(|start| within(text, start..start + EXCERPT_BYTES));
    let is_found = |piece: &Range<usize>| {
        (text.get(piece.clone())).is_some_and(|piece| is_injection(&Survey::of(piece), sensitivity))
    };
    pieces.find(is_found).unwrap_or(0..EXCERPT_BYTES)
}

fn within(text: &str, range: Range<usize>) -> Range<usize> {
    text.floor_char_boundary(range.start)..text.floor_char_boundary(range.end)
}
