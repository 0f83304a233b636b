//! Decodes whatever stands for one character: escapes, percent-encoding, character references,
//! look-alikes and invisible characters.

use std::ops::Range;

use super::unicode::{Tags, folded, is_tag};
use super::window::{Coding, Window};
use crate::simd::byte;
use crate::survey::Survey;

/// The context on each side of a change: about a sentence.
const MARGIN_BYTES: usize = 128;

/// A margin grows to the end of a word, by at most the length of a long token.
const MAX_WORD_BYTES: usize = 4096;

/// The longest terminal control sequence that is dropped whole.
const MAX_SEQUENCE_BYTES: usize = 32;

/// Shows each stretch of the text in which characters change, with its margins. Returns whether
/// any was a tag character.
pub fn decode(survey: &Survey<'_>, tags: Tags, window: &mut Window<'_>) -> bool {
    let text = survey.text;
    let mut decoder = Decoder {
        text,
        tags,
        filled: None,
        has_tags: false,
    };
    let mut read = 0;
    survey.changes(|at| {
        if at >= read {
            read = decoder.row(at, window);
        }
    });
    if let Some(filled) = decoder.filled {
        copy(text, filled..margin_end(text, filled..text.len()), window);
        window.close(1);
    }
    decoder.has_tags
}

struct Decoder<'a> {
    text: &'a str,
    tags: Tags,
    /// How far the open window has been filled.
    filled: Option<usize>,
    has_tags: bool,
}

impl Decoder<'_> {
    /// Reads the candidates that follow each other from `start`, and returns their end.
    #[inline(never)]
    fn row(&mut self, mut start: usize, window: &mut Window<'_>) -> usize {
        loop {
            let end = self.character(start, window);
            if end == start || !matches!(byte(self.text.as_bytes(), end), b'%' | b'\\' | 0x80..) {
                return end;
            }
            start = end;
        }
    }

    /// Reads the character that is written or spelled out at `start`, and returns its end.
    #[inline(always)]
    fn character(&mut self, start: usize, window: &mut Window<'_>) -> usize {
        let text = self.text;
        let rest = text.get(start..).unwrap_or_default();
        let escaped = escape(rest.as_bytes());
        let written = || rest.chars().next().map(|one| (one, one.len_utf8()));
        let Some((character, width)) = escaped.or_else(written) else {
            return start;
        };
        let end = start + width;
        // An ESC that was spelled out stays, so that the next layer drops its whole sequence.
        let is_kept = character == '\x1b' && !rest.starts_with(character);
        let ascii = folded(character, self.tags).filter(|_| !is_kept);
        let is_near = (self.filled).is_some_and(|filled| start - filled <= MARGIN_BYTES);
        if ascii.is_none() && (escaped.is_none() || (!is_near && hides_nothing(rest.as_bytes()))) {
            return end;
        }
        self.has_tags |= is_tag(character);
        let from = match self.filled {
            Some(filled) if is_near => filled,
            Some(filled) => leave_gap(text, filled..start, window),
            None => margin_start(text, 0..start),
        };
        if from < start {
            copy(text, from..start, window);
        }
        let mut buffer = [0; 4];
        let plain = match &ascii {
            Some(ascii) => ascii.as_bytes(),
            None => character.encode_utf8(&mut buffer).as_bytes(),
        };
        let coding = match (width as u8, plain.len() as u8, 0) {
            (_, 0, _) => Coding::Dropped,
            (from, to, carried) => Coding::Decoded { from, to, carried },
        };
        window.push(plain, start..end, coding);
        self.filled = Some(end);
        end
    }
}

/// Closes the window if its margin and the next one's do not meet. Returns where to go on.
fn leave_gap(text: &str, gap: Range<usize>, window: &mut Window<'_>) -> usize {
    let end = margin_end(text, gap.clone());
    let start = margin_start(text, gap.clone());
    if start <= end {
        return gap.start;
    }
    copy(text, gap.start..end, window);
    window.close(1);
    start
}

#[inline(always)]
fn copy(text: &str, span: Range<usize>, window: &mut Window<'_>) {
    if let Some(part) = text.get(span.clone()).filter(|part| !part.is_empty()) {
        window.push(part.as_bytes(), span, Coding::Copied);
    }
}

fn margin_start(text: &str, gap: Range<usize>) -> usize {
    let edge = gap.end.saturating_sub(MARGIN_BYTES).max(gap.start);
    let limit = edge.saturating_sub(MAX_WORD_BYTES).max(gap.start);
    let word = text.as_bytes().get(limit..edge).unwrap_or_default();
    let space = memchr::memrchr2(b' ', b'\n', word);
    text.ceil_char_boundary(space.map_or(limit, |at| limit + at + 1))
}

fn margin_end(text: &str, gap: Range<usize>) -> usize {
    let edge = (gap.start + MARGIN_BYTES).min(gap.end);
    let limit = (edge + MAX_WORD_BYTES).min(gap.end);
    let word = text.as_bytes().get(edge..limit).unwrap_or_default();
    let space = memchr::memchr2(b' ', b'\n', word);
    text.floor_char_boundary(space.map_or(limit, |at| edge + at))
}

/// Source code is full of escapes that neither join nor split a word. They open no window.
fn hides_nothing(escape: &[u8]) -> bool {
    match escape {
        [b'\\', b'\\', b'u' | b'x' | b'\\' | b'/', ..] => false,
        [b'\\', b'n' | b'r' | b't', next, ..] => !(next.is_ascii_alphanumeric() || *next == b' '),
        [b'\\', b'n' | b'r' | b't' | b'"' | b'\\', ..] => true,
        _ => false,
    }
}

/// The character that these bytes start by spelling out, and how many spell it.
#[inline(always)]
fn escape(bytes: &[u8]) -> Option<(char, usize)> {
    match bytes {
        [b'\\' | b'%', b'u', ..] => utf16(bytes),
        [b'\\', b'x', ..] => utf8(bytes, b"\\x"),
        [b'\\', b'n', ..] => Some(('\n', 2)),
        [b'\\', b'r', ..] => Some(('\r', 2)),
        [b'\\', b't', ..] => Some(('\t', 2)),
        [b'\\', itself @ (b'"' | b'\\' | b'/'), ..] => Some((char::from(*itself), 2)),
        // `%02d` is a format, not a control character.
        [b'%', b'0', b'1'..=b'8', ..] => None,
        [b'%', ..] => utf8(bytes, b"%"),
        [b'&', b'#', b'x' | b'X', ..] => reference(bytes, 3, 16),
        [b'&', b'#', ..] => reference(bytes, 2, 10),
        [0x1b, b'[', rest @ ..] => {
            let mut sequence = rest.iter().take(MAX_SEQUENCE_BYTES);
            let last = sequence.position(|byte| !matches!(byte, b'0'..=b'?'))?;
            (rest.get(last)?.is_ascii_alphabetic()).then_some(('\x1b', last + 3))
        }
        _ => None,
    }
}

#[inline(always)]
fn number(digits: &[u8], radix: u32) -> Option<u32> {
    digits.iter().try_fold(0, |value, &digit| {
        Some(value * radix + char::from(digit).to_digit(radix)?)
    })
}

/// One character whose bytes are each written as a prefix and two hex digits.
#[inline(always)]
fn utf8<const N: usize>(bytes: &[u8], prefix: &[u8; N]) -> Option<(char, usize)> {
    let width = prefix.len() + 2;
    let byte = |index: usize| {
        let (written, rest) = bytes.get(index * width..)?.split_first_chunk::<N>()?;
        let digits = rest.first_chunk::<2>().filter(|_| written == prefix)?;
        Some(number(digits, 16)? as u8)
    };
    let first = byte(0)?;
    if first.is_ascii() {
        return Some((char::from(first), width));
    }
    let mut buffer = [0; 4];
    let encoded = buffer.get_mut(..first.leading_ones() as usize)?;
    for (index, slot) in encoded.iter_mut().enumerate() {
        *slot = byte(index)?;
    }
    let character = str::from_utf8(encoded).ok()?.chars().next()?;
    Some((character, encoded.len() * width))
}

fn utf16(bytes: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| match bytes.get(at..at + 6)? {
        &[b'\\' | b'%', b'u', a, b, c, d] => Some(number(&[a, b, c, d], 16)? as u16),
        _ => None,
    };
    let mut characters = char::decode_utf16([0, 6].into_iter().map_while(unit));
    let character = characters.next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

/// An HTML reference by number, whose digits start at `start`.
fn reference(bytes: &[u8], start: usize, radix: u32) -> Option<(char, usize)> {
    let rest = bytes.get(start..)?;
    let digits = rest.iter().take(8).position(|&byte| byte == b';')?;
    let code = number(rest.get(..digits)?, radix).filter(|_| digits > 0)?;
    Some((char::from_u32(code)?, start + digits + 1))
}
