//! String tokens: finding their end, decoding them, and mapping decoded offsets back.

use std::borrow::Cow;
use std::ops::Range;

use super::long;
use crate::shortcuts;

/// Most scalars are shorter, and end before a search of the index would.
pub(super) const SHORT_BYTES: usize = 64;

/// The offset of the first quote, backslash or control byte from `at` on, or the length.
///
/// It reads eight bytes at a time and is inlined. Source code has an escape every few dozen
/// bytes, too often for a call to `memchr` to pay for itself.
#[inline]
pub(super) fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // Only the lowest flagged byte is exact, and only that one is used.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let flags = (below(word, 0x20) | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if flags != 0 {
            return at + flags.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while matches!(bytes.get(at), Some(&byte) if byte >= 0x20 && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}

/// The offset after the string whose opening quote is at `start`.
#[inline]
pub(super) fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    loop {
        at = skip_plain(bytes, at);
        match bytes.get(at) {
            Some(b'\\') => at += 2,
            _ => return at + 1,
        }
    }
}

/// A validated string or key, still encoded.
#[derive(Clone, Copy, Debug)]
pub struct Str<'a> {
    /// What is between the quotes.
    body: &'a str,
    /// The offset of the opening quote in the line.
    start: usize,
    /// It is known to have no escape.
    is_plain: bool,
}

impl<'a> Str<'a> {
    /// The string whose opening quote is at `start`. Only a long or escaped one needs `find_end`.
    #[inline(always)]
    pub(super) fn at(line: &'a str, start: usize, find_end: impl FnOnce() -> usize) -> Self {
        let bytes = line.as_bytes();
        let stop = skip_plain(bytes.get(..start + SHORT_BYTES).unwrap_or(bytes), start + 1);
        let is_plain = bytes.get(stop) == Some(&b'"');
        let end = if is_plain { stop } else { find_end() - 1 };
        Self {
            body: line.get(start + 1..end).unwrap_or_default(),
            start,
            is_plain,
        }
    }

    pub fn encoded(self) -> &'a str {
        self.body
    }

    /// Where the token is in the line, quotes included.
    pub fn span(self) -> Range<usize> {
        self.start..self.start + self.body.len() + 2
    }

    #[inline(always)]
    fn has_escapes(self) -> bool {
        !self.is_plain && memchr::memchr(b'\\', self.body.as_bytes()).is_some()
    }

    /// The text. A lone surrogate becomes U+FFFD.
    #[inline(always)]
    pub fn decode(self) -> Cow<'a, str> {
        if !self.has_escapes() {
            return Cow::Borrowed(self.body);
        }
        Cow::Owned(self.unescaped())
    }

    #[inline(never)]
    fn unescaped(self) -> String {
        let mut text = String::new();
        self.unescape(&mut text);
        text
    }

    /// Like [`Self::decode`], but any copy goes into a buffer that the caller reuses.
    #[inline]
    pub fn decode_in<'s>(self, scratch: &'s mut String) -> &'s str
    where
        'a: 's,
    {
        if !self.has_escapes() {
            return self.body;
        }
        scratch.clear();
        self.unescape(scratch);
        scratch
    }

    fn unescape(self, text: &mut String) {
        text.reserve(self.body.len());
        let bytes = self.body.as_bytes();
        let is_long = bytes.len() >= long::MIN_UNESCAPED_BYTES && shortcuts::are_taken();
        let mut at = if is_long {
            long::unescape(bytes, text)
        } else {
            0
        };
        loop {
            let plain_end = skip_plain(bytes, at);
            if plain_end > at {
                text.push_str(self.body.get(at..plain_end).unwrap_or_default());
            }
            if plain_end >= bytes.len() {
                return;
            }
            let (character, width) = escape(bytes, plain_end);
            text.push(character);
            at = plain_end + width;
        }
    }

    /// Maps offsets in the decoded text to offsets in the line.
    pub fn offsets(self) -> Offsets<'a> {
        Offsets {
            string: self,
            encoded: 0,
            decoded: 0,
        }
    }
}

/// Walks a string's encoded and decoded forms together, so that all its spans cost one pass.
pub struct Offsets<'a> {
    string: Str<'a>,
    encoded: usize,
    decoded: usize,
}

impl Offsets<'_> {
    /// Where a decoded offset is in the line. Offsets must be asked for in rising order.
    pub fn locate(&mut self, decoded: usize) -> usize {
        let bytes = self.string.body.as_bytes();
        while self.decoded < decoded {
            let (read, written) = match bytes.get(self.encoded) {
                Some(b'\\') => {
                    let (character, width) = escape(bytes, self.encoded);
                    (width, character.len_utf8())
                }
                Some(_) => {
                    let wanted = bytes.get(..self.encoded + decoded - self.decoded);
                    let plain =
                        skip_plain(wanted.unwrap_or(bytes), self.encoded + 1) - self.encoded;
                    (plain, plain)
                }
                None => break,
            };
            self.encoded += read;
            self.decoded += written;
        }
        self.string.start + 1 + self.encoded
    }
}

/// The character that the escape at `at` stands for, and the escape's width.
#[inline]
pub(super) fn escape(bytes: &[u8], at: usize) -> (char, usize) {
    let character = match bytes.get(at + 1).copied().unwrap_or(b'\\') {
        b'n' => '\n',
        b't' => '\t',
        b'r' => '\r',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'u' => return unicode_escape(bytes, at),
        itself => char::from(itself),
    };
    (character, 2)
}

fn unicode_escape(bytes: &[u8], at: usize) -> (char, usize) {
    let unit = |at: usize| {
        let hex = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        hex.iter().try_fold(0u16, |unit, &digit| {
            Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
        })
    };
    match char::decode_utf16([at, at + 6].into_iter().map_while(unit)).next() {
        Some(Ok(character)) => (character, 6 * character.len_utf16()),
        _ => (char::REPLACEMENT_CHARACTER, 6),
    }
}
