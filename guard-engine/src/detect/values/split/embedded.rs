//! The neighbouring strings of JSON that is itself inside a string.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::{Field, MAX_PART_BYTES};
use crate::detect::values::Labels;
use crate::simd::{byte, run_end, run_start};
use crate::survey::{Needle, Survey};

const MAX_SPACE_BYTES: usize = 64;

/// Shows each row of strings that commas join, and then `None`. A field's place is its offset.
///
/// It needs no whole document, so it also reads JSON that is cut short or set in prose.
#[inline]
pub fn embedded_fields(survey: &Survey<'_>, visit: &mut dyn FnMut(Option<&Field<'_>>)) {
    if survey.may_have(Needle::QuoteAndComma) {
        rows(survey.text, visit);
    }
}

fn rows(text: &str, visit: &mut dyn FnMut(Option<&Field<'_>>)) {
    static JOINT: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\","));
    let bytes = text.as_bytes();
    let mut read = 0;
    while let Some(found) = bytes.get(read..).and_then(|rest| JOINT.find(rest)) {
        let quote = read + found;
        let first = string_before(bytes, quote, read);
        read = quote + 1;
        if member_after(bytes, quote).is_none() {
            continue;
        }
        let key = key_before(bytes, first.start);
        // An array's elements go by its key.
        let array_key = key.clone().map(|(key, _)| key);
        let mut next = Some((
            key.filter(|(_, is_array)| !is_array).map(|(key, _)| key),
            first,
        ));
        let mut index = 0;
        while let Some((key, value)) = next {
            let slice =
                |span: Range<usize>| text.get(span).unwrap_or_default().trim_end_matches('\\');
            visit(Some(&Field {
                text: slice(value.clone()),
                index: key.is_none().then_some(index),
                labels: Labels {
                    key: key.or(array_key.clone()).map_or("", slice),
                    ..Labels::default()
                },
                is_number: false,
                place: value.start,
            }));
            (read, index) = (value.end + 1, index + 1);
            next = member_after(bytes, value.end);
        }
        visit(None);
    }
}

/// The end of the string that closes at `quote`.
fn string_before(text: &[u8], quote: usize, floor: usize) -> Range<usize> {
    let limit = MAX_PART_BYTES.min(quote - floor);
    let start = run_start(text, quote, limit, |byte| byte != b'"');
    run_end(text, start, 3, |byte| byte & 0xc0 == 0x80)..quote
}

/// The key of the string that starts at `start`, and whether an array opens between them.
fn key_before(text: &[u8], start: usize) -> Option<(Range<usize>, bool)> {
    let is_between = |byte| is_space(byte) || matches!(byte, b':' | b'[');
    let end = start.checked_sub(1)?;
    let between = run_start(text, end, MAX_SPACE_BYTES, is_between);
    let quote = between
        .checked_sub(1)
        .filter(|&at| byte(text, at) == b'"')?;
    let between = text.get(between..end)?;
    (between.contains(&b':')).then(|| (string_before(text, quote, 0), between.contains(&b'[')))
}

/// The key, if any, and the string that follow the comma after a closing quote.
fn member_after(text: &[u8], quote: usize) -> Option<(Option<Range<usize>>, Range<usize>)> {
    let first = string_after(text, quote, b',')?;
    match byte(text, first.end + 1) {
        b':' => Some((Some(first.clone()), string_after(text, first.end, b':')?)),
        _ => Some((None, first)),
    }
}

fn string_after(text: &[u8], quote: usize, separator: u8) -> Option<Range<usize>> {
    let opening = run_end(text, quote + 2, MAX_SPACE_BYTES, is_space);
    if byte(text, quote + 1) != separator || byte(text, opening) != b'"' {
        return None;
    }
    let start = opening + 1;
    Some(start..start + memchr::memchr(b'"', text.get(start..)?)?)
}

/// One level further in, each quote has a backslash before it.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == b'\\'
}
