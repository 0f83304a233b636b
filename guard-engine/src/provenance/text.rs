//! The one spelling in which text is remembered and compared.

use memchr::{memchr_iter, memmem};

use crate::blocks::{byte, run_end};
use crate::json::{Kind, Value};

/// Stands between two texts, so that nothing is read across them.
pub const BREAK: u8 = 0;

/// A longer value is content, and not the name of anything.
pub const MAX_VALUE_BYTES: usize = 256;

/// Appends a text in lower case. Results often hold JSON or YAML, whose escapes become blanks.
pub fn fold_into(folded: &mut Vec<u8>, text: &str) {
    let start = folded.len();
    folded.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    for at in memchr_iter(b'\\', text.as_bytes()) {
        let blank: &[u8] = match byte(text.as_bytes(), at + 1) {
            b'n' | b'r' => b" \n",
            b't' => b"  ",
            _ => b" ",
        };
        if let Some(escape) = folded.get_mut(start + at..start + at + blank.len()) {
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
    let words = folded.split(u8::is_ascii_whitespace);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join(&b' ')
}

/// Where `value` stands in `text` as a whole: 13 is not in 2013, 13:00 or 1.13.
pub fn occurrences<'a>(text: &'a [u8], value: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    let is_number = value.iter().all(u8::is_ascii_digit);
    let runs_on = move |next: usize, further: usize| {
        let joins = b".:-/".contains(&byte(text, next)) && byte(text, further).is_ascii_digit();
        byte(text, next).is_ascii_alphanumeric() || (is_number && joins)
    };
    memmem::find_iter(text, value).filter(move |&at| {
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

/// Whether a list of words with spaces between them has this one.
pub fn is_among(word: &[u8], list: &str) -> bool {
    (list.as_bytes().split(|&byte| byte == b' ')).any(|listed| listed == word)
}

/// Shows `visit` each string and number in a value, with the key that it stands under.
pub fn leaves(key: &str, value: Value<'_>, visit: &mut dyn FnMut(&str, &str)) {
    match (value.kind(), value.as_str()) {
        (_, Some(text)) => visit(key, &text.decode()),
        (Kind::Number, _) => visit(key, value.raw()),
        (Kind::Array, _) => value.elements().for_each(|one| leaves(key, one, visit)),
        _ => (value.members()).for_each(|(key, one)| leaves(&key.decode(), one, visit)),
    }
}
