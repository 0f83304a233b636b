//! The one spelling in which text is remembered and compared.

use std::ops::Range;

use memchr::{memchr_iter, memmem};

use crate::simd::{byte, run_end};

/// Stands between two texts, so that nothing is read across them.
pub const BREAK: u8 = 0;

/// A longer value is content, and not the name of anything.
pub const MAX_VALUE_BYTES: usize = 256;

/// Appends a text in lower case. Results often hold JSON or YAML, whose escapes become blanks.
#[inline]
pub fn fold_into(folded: &mut Vec<u8>, text: &str) {
    let start = folded.len();
    folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    if text.len() >= 32 || text.bytes().any(|byte| byte == b'\\') {
        blank_escapes(folded.get_mut(start..).unwrap_or_default(), text);
    }
}

fn blank_escapes(folded: &mut [u8], text: &str) {
    for at in memchr_iter(b'\\', text.as_bytes()) {
        let blank: &[u8] = match byte(text.as_bytes(), at + 1) {
            b'n' | b'r' => b" \n",
            b't' => b"  ",
            _ => b" ",
        };
        if let Some(escape) = folded.get_mut(at..at + blank.len()) {
            escape.copy_from_slice(blank);
        }
    }
}

pub fn fold(text: &str) -> Vec<u8> {
    let mut folded = Vec::new();
    fold_into(&mut folded, text);
    folded
}

/// A folded value with single spaces between its words, and none round them.
pub fn squeeze(folded: &[u8]) -> Vec<u8> {
    let mut squeezed = Vec::with_capacity(folded.len());
    for word in folded
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
    {
        squeezed.extend((!squeezed.is_empty()).then_some(b' '));
        squeezed.extend_from_slice(word);
    }
    squeezed
}

/// Where `value` stands in `text` as a whole: 13 is not in 2013, 13:00 or 1.13.
pub fn occurrences<'a>(text: &'a [u8], value: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    occurrences_from(text, 0..text.len(), value)
}

/// Those that start in a span.
pub fn occurrences_from<'a>(
    text: &'a [u8],
    starts: Range<usize>,
    value: &'a [u8],
) -> impl Iterator<Item = usize> + 'a {
    let end = text.len().min(starts.end + value.len().saturating_sub(1));
    let searched = text.get(starts.start..end).unwrap_or_default();
    let is_number = value.iter().all(u8::is_ascii_digit);
    let runs_on = move |next: usize, further: usize| {
        let joins = b".:-/".contains(&byte(text, next)) && byte(text, further).is_ascii_digit();
        byte(text, next).is_ascii_alphanumeric() || (is_number && joins)
    };
    let found = memmem::find_iter(searched, value).map(move |at| starts.start + at);
    found.filter(move |&at| {
        let end = at + value.len();
        !runs_on(at.wrapping_sub(1), at.wrapping_sub(2)) && !runs_on(end, end + 1)
    })
}

pub fn holds(text: &[u8], value: &[u8]) -> bool {
    !value.is_empty() && occurrences(text, value).next().is_some()
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = text.split(|byte| !byte.is_ascii_alphabetic());
    words.filter(|word| !word.is_empty())
}

/// The letters from `start` on.
pub fn word_at(text: &[u8], start: usize) -> &[u8] {
    let end = run_end(text, start, 24, |byte| byte.is_ascii_alphabetic());
    text.get(start..end).unwrap_or_default()
}

/// In a block's masks: the `ends`, and where up to 15 letters lead to one.
#[inline(always)]
pub fn leading_to(letter: u64, ends: u64) -> u64 {
    let widen =
        |(letter, ends): (u64, u64), by| (letter & letter >> by, ends | letter & ends >> by);
    [1, 2, 4, 8].into_iter().fold((letter, ends), widen).1
}

/// Whether a list of words with spaces between them has this one.
pub fn is_among(word: &[u8], list: &str) -> bool {
    let list = list.as_bytes();
    let is_edge = |at| matches!(byte(list, at), b' ' | 0);
    memchr_iter(byte(word, 0), list).any(|at| {
        let end = at + word.len();
        is_edge(at.wrapping_sub(1)) && is_edge(end) && list.get(at..end) == Some(word)
    }) && !word.contains(&b' ')
}
