//! The fields round a field: the rest of its JSON object, YAML mapping or XML element.

use std::iter;
use std::ops::Range;

use super::assignment::{Name, Operator, name_before};
use super::lines::{content_start, line_above, line_end, line_start, starts_item};
use super::{Layout, Site};
use crate::simd::{byte, is_any, run_end, run_start};

/// The most indentation before a field.
const MAX_MARGIN_BYTES: usize = 128;

/// How much of another field's value is read.
const MAX_VALUE_BYTES: usize = 128;

/// The stretch of a text that holds some fields. Those of nested records are among them.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    layout: &'a Layout<'a>,
    span: Range<usize>,
    /// Where the record as a whole would stand as a value, if its start was found.
    opening: Option<usize>,
}

impl<'a> Site<'a> {
    /// The record that this value and its name are in, up to `reach` bytes on each side.
    pub fn record(self, name: Name<'_>, reach: usize) -> Record<'a> {
        let layout = self.layout;
        let text = self.text();
        let field = name.start..self.end;
        let reach = layout.reach(reach);
        let line = line_start(text, name.start, MAX_MARGIN_BYTES);
        let (span, opening) = match line {
            Some(line) if content_start(text, line..name.start) == name.start => {
                indented(text, line, field, reach)
            }
            _ => bracketed(text, field, name.operator, reach),
        };
        layout.spend(2 * span.len());
        Record {
            layout,
            span,
            opening,
        }
    }
}

impl<'a> Record<'a> {
    /// Each name, and where its value is, in the order written.
    pub fn fields(&self) -> impl Iterator<Item = (Name<'a>, Site<'a>)> + use<'a> {
        let (layout, Range { mut start, end }) = (self.layout, self.span.clone());
        let text = layout.slice(0..end);
        iter::from_fn(move || {
            loop {
                let operator = start + memchr::memchr3(b':', b'=', b'>', text.get(start..)?)?;
                let gap = run_end(text, operator + 1, 48, |byte| is_any(byte, b" \t>"));
                let value = run_end(text, gap, 4, |byte| is_any(byte, b"\"'\\"));
                let is_end = |byte| {
                    if value > gap {
                        is_any(byte, b"\"'\\\n")
                    } else {
                        is_any(byte, b" ,;<{}[]()\\\r\n")
                    }
                };
                let end = run_end(text, value, MAX_VALUE_BYTES, |byte| !is_end(byte));
                // A string can hold fields of its own.
                let has_fields = (layout.slice(value..end).array_windows()).any(|pair| {
                    matches!(pair, b": " | b"</") || matches!(pair, [b'=', next] if *next != b'=')
                });
                start = if has_fields { value } else { end };
                if let Some(name) = name_before(text, value) {
                    return Some((name, layout.site(value..end)));
                }
            }
        })
    }

    /// Whether a field has one of these keys, in any case, and a value that fits.
    pub fn has(&self, keys: &[&str], fits: impl Fn(&[u8]) -> bool) -> bool {
        self.fields().any(|(name, site)| {
            let key = name.text.rsplit(|&byte| byte == b' ').next();
            let is_key =
                |wanted: &&str| key.is_some_and(|key| key.eq_ignore_ascii_case(wanted.as_bytes()));
            keys.iter().any(is_key) && fits(site.value())
        })
    }

    /// The name of the record as a whole, and the place from which to find the record round it.
    pub fn parent(&self) -> Option<(Name<'a>, Site<'a>)> {
        let text = self.layout.text;
        let opening = self.opening?;
        let closing = usize::from(is_any(byte(text, self.span.end), b"}])"));
        let site = self.layout.site(opening..self.span.end + closing);
        Some((name_before(text, opening)?, site))
    }
}

/// The lines round a field that starts its own: up to one that is indented less, or that starts
/// another item of the same list.
fn indented(
    text: &[u8],
    line: usize,
    field: Range<usize>,
    reach: usize,
) -> (Range<usize>, Option<usize>) {
    let depth = field.start - line;
    let is_outside = |line: Range<usize>, content: usize| {
        content == line.end || content - line.start < depth || byte(text, content) == b'['
    };
    let mut start = line;
    let mut content = field.start;
    let mut opening = None;
    while !(starts_item(text, content) && content - start == depth)
        && let Some(above) = line_above(text, start, reach.saturating_sub(line - start))
    {
        content = content_start(text, above.clone());
        if is_outside(above.clone(), content) {
            let is_trailer = |byte| is_any(byte, b"{(\r");
            opening = Some(run_start(text, above.end, 2, is_trailer));
            break;
        }
        start = above.start;
    }
    let ceiling = field.end + reach;
    let mut last = line_end(text, field.end, reach).unwrap_or((field.end, text.len()));
    while last.1 < text.len()
        && let Some(next) = line_end(text, last.1, ceiling.saturating_sub(last.1))
    {
        let content = content_start(text, last.1..next.0);
        let starts_another = starts_item(text, content) && content - last.1 == depth;
        if starts_another || is_outside(last.1..next.0, content) {
            break;
        }
        last = next;
    }
    (start..last.0, opening)
}

/// What lies between the brackets round a field. Unless keys are quoted, a line ends it too.
fn bracketed(
    text: &[u8],
    field: Range<usize>,
    operator: Operator,
    reach: usize,
) -> (Range<usize>, Option<usize>) {
    let is_quoted = is_any(byte(text, field.start.wrapping_sub(1)), b"\"'");
    let is_attribute = !is_quoted && operator == Operator::Equals;
    let is_edge = |byte: u8| !is_quoted && byte == b'\n' || is_attribute && is_any(byte, b"<>");
    let length = |bytes: &mut dyn Iterator<Item = &u8>, deeper: &[u8; 3], back: &[u8; 3]| {
        let mut depth = 0usize;
        let mut is_inside = |byte: u8| {
            depth += usize::from(is_any(byte, deeper));
            let is_out = is_any(byte, back) && depth == 0;
            depth -= usize::from(is_any(byte, back) && !is_out);
            !is_out && !is_edge(byte)
        };
        bytes
            .take(reach)
            .take_while(|&&byte| is_inside(byte))
            .count()
    };
    let before = text.get(..field.start).unwrap_or_default();
    let after = text.get(field.end..).unwrap_or_default();
    let start = field.start - length(&mut before.iter().rev(), b"}])", b"{[(");
    let end = field.end + length(&mut after.iter(), b"{[(", b"}])");
    let opening = (start.checked_sub(1)).filter(|&at| is_any(byte(text, at), b"{[("));
    (start..end, opening)
}
