//! Where a value ends, which depends on how it is written.

use super::randomness::{is_scrambled, is_wordy};
use crate::detect::values::word_list::WordList;
use crate::simd::{ByteSet, byte, is_any, run_end, run_start};

/// The longest value with punctuation. Base64 can go on after that.
const MAX_BYTES: usize = 256;

/// The settings of connection strings and URLs whose names are no words.
const SHORT_SETTINGS: &WordList = &WordList::new("id db uid pwd ssl sslmode tls url key");

static BASE64: ByteSet = ByteSet::alphanumeric_and(b"+/-_.");

/// What a value can hold without being mistaken for the code or the list round it.
static PLAIN: ByteSet = ByteSet::alphanumeric_and(b"+/-_.~!#$%*?@^");

/// All that is printed, but for quotes and escapes.
pub static UNQUOTED: ByteSet = ByteSet::alphanumeric_and(b"!#$%&()*+,-./:;<=>?@[]^_{|}~");

pub fn is_quote(byte: u8) -> bool {
    is_any(byte, b"\"'`")
}

/// The end of the value that starts here: its closing quote, or the first byte that could be syntax.
pub fn narrow(text: &[u8], start: usize) -> usize {
    let opening = byte(text, start.wrapping_sub(1));
    let end = if is_quote(opening) {
        quoted(text, start, opening)
    } else {
        run_end(text, start, MAX_BYTES, |byte| PLAIN.has(byte))
    };
    let end = match end - start {
        MAX_BYTES => run_end(text, end, usize::MAX, |byte| BASE64.has(byte)),
        _ => end,
    };
    let padded = run_end(text, end, 2, |byte| byte == b'=');
    match () {
        () if is_quote(opening) && is_any(byte(text, end), &[opening, b'\\']) => end,
        () if padded > end && !byte(text, padded).is_ascii_alphanumeric() => padded,
        // The end of a sentence.
        () => run_start(text, end, end - start, |byte| byte == b'.'),
    }
}

fn quoted(text: &[u8], start: usize, quote: u8) -> usize {
    let mut end = start;
    while end - start < MAX_BYTES {
        match text.get(end..).unwrap_or_default() {
            [b'\\', b'\\' | b'"' | b'\'' | b'n' | b'r', ..] => break,
            [next, ..] if next.is_ascii_graphic() && *next != quote => end += 1,
            _ => break,
        }
    }
    end
}

/// The furthest that [`wide`] can reach, up to `most` bytes past the narrow end.
#[inline]
pub fn widest(text: &[u8], start: usize, narrow: usize, most: usize) -> usize {
    if is_quote(byte(text, start.wrapping_sub(1))) {
        return narrow;
    }
    let limit = MAX_BYTES.saturating_sub(narrow - start).min(most);
    run_end(text, narrow, limit, |byte| UNQUOTED.has(byte))
}

/// The end of a named value with all its punctuation, given its narrow end. `None` if it is code or
/// a sentence.
pub fn wide(text: &[u8], start: usize, narrow: usize) -> Option<usize> {
    let opening = byte(text, start.wrapping_sub(1));
    if is_quote(opening) {
        return (byte(text, narrow) != b' ').then_some(narrow);
    }
    let rest = text.get(narrow..)?;
    let word_end = widest(text, start, narrow, usize::MAX);
    let word = text.get(start..word_end)?;
    if opening == b'>'
        && let Some(length) = memchr::memmem::find(word, b"</")
    {
        return Some(start + length).filter(|_| !word.starts_with(b"<"));
    }
    // A variable's default, as in `${NAME:-value}`, ends with its brace.
    let before = text.get(..start)?;
    let before = before.strip_suffix(b"-").unwrap_or(before);
    if before.ends_with(b":")
        && is_in_braces(before)
        && let Some(length) = memchr::memchr(b'}', word)
    {
        return Some(start + length);
    }
    if matches!(word, [b'<' | b'>' | b'}' | b']', ..]) {
        return None;
    }
    let head = text.get(start..narrow)?;
    let is_call = matches!(rest, [b'(' | b'[' | b'{', ..] | [b':', b':', ..])
        || matches!(rest, [b'<', next, ..] if *next != b'/')
        || head.ends_with(b"-") && rest.starts_with(b">");
    let could_be_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.$!?-".contains(byte);
    // A line of configuration has one assignment. Minified code has many, with nothing between.
    let name = run_start(text, start.saturating_sub(1), 64, |byte| PLAIN.has(byte));
    let is_cell = is_any(opening, b",;|([\n\0") || text.get(..start)?.ends_with(b"\\n");
    let stands_alone =
        !is_cell && (!UNQUOTED.has(opening) || !is_any(byte(text, name.wrapping_sub(1)), b",({[|"));
    if is_call
        && head.iter().all(could_be_name)
        && !(stands_alone && !is_balanced(word) && is_scrambled(word))
    {
        return None;
    }
    // Base64's padding ends it, whatever the next setting is called.
    if !stands_alone || head.ends_with(b"==") && rest.starts_with(b";") {
        return Some(narrow);
    }
    let end = (narrow..word_end).find(|&at| starts_next(text, at));
    let end = end.unwrap_or(word_end);
    Some(run_start(text, end, end - narrow, |byte| {
        is_any(byte, b",;.)]}|")
    }))
}

/// The end of a quoted value that was drawn from all printable characters, the space among them, as
/// WordPress's keys are.
pub fn spaced(text: &[u8], start: usize, narrow: usize) -> Option<usize> {
    const MIN_BYTES: usize = 32;
    let quote = byte(text, start.wrapping_sub(1));
    if !is_quote(quote) || byte(text, narrow) != b' ' {
        return None;
    }
    let is_inside = |byte: u8| matches!(byte, b' '..=b'~') && !is_any(byte, &[quote, b'\\']);
    let end = run_end(text, start, MAX_BYTES, is_inside);
    let value = text.get(start..end)?;
    let count = |of: &[u8]| value.iter().filter(|byte| of.contains(byte)).count();
    // A quote that a `+` follows closes a string of code.
    let is_drawn = is_any(byte(text, end), &[quote, b'\\'])
        && !value.starts_with(b"+")
        && value.len() >= MIN_BYTES
        && count(b" ") * 12 <= value.len()
        && count(b"!#%*+<>?@^`|~") >= 3
        && is_scrambled(value);
    is_drawn.then_some(end)
}

/// Whether a call or an index ends where a word of code would.
fn is_balanced(word: &[u8]) -> bool {
    let count = |of: &[u8; 2]| word.iter().filter(|&&byte| is_any(byte, of)).count();
    count(b"([") == count(b")]")
        && matches!(word, [.., b')' | b']'] | [.., b')' | b']', b',' | b';'])
}

/// Whether a closing tag or another setting starts here, as in `;Encrypt=`, `;User ID=` or `&page=`.
fn starts_next(text: &[u8], at: usize) -> bool {
    let rest = text.get(at..).unwrap_or_default();
    let end = || {
        run_end(text, at + 1, 32, |byte| {
            byte.is_ascii_alphabetic() || is_any(byte, b"_. ")
        })
    };
    match rest {
        [b'<', b'/', ..] | [b']', b']', b'>', ..] | [b'&', b'a', b'm', b'p', b';', ..] => true,
        [b';' | b'&' | b',', ..] => {
            let name = text.get(at + 1..end()).unwrap_or_default();
            // A generated value has these bytes too, but no word between them.
            let is_word = name.len() >= 3 && (name.contains(&b' ') || is_wordy(name));
            is_any(byte(text, end()), b"=:") && (is_word || SHORT_SETTINGS.has(name))
        }
        _ => false,
    }
}

/// Whether a text ends in `${NAME:`.
pub fn is_in_braces(before: &[u8]) -> bool {
    let name = run_start(before, before.len().saturating_sub(1), 64, |byte| {
        BASE64.has(byte)
    });
    before
        .get(..name)
        .is_some_and(|start| start.ends_with(b"${"))
}
