//! Runs of digits, and the numbers that they form with separators.

use std::ops::Range;

/// The length of the shortest value: an SSN with no separators.
pub const MIN_VALUE_BYTES: usize = 9;

/// The byte at an offset, or NUL outside the text. An offset that wrapped below 0 is outside.
#[inline]
fn byte(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

#[inline]
fn is_digit(text: &[u8], at: usize) -> bool {
    byte(text, at).is_ascii_digit()
}

/// The runs of digits that could start a value.
pub struct Runs<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Runs<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    pub fn resume_at(&mut self, at: usize) {
        self.at = at;
    }
}

impl Iterator for Runs<'_> {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        let mut at = self.at;
        loop {
            // A value never has two other bytes in a row. So if a window ends in two, no value
            // starts in it, and most text is passed at two bytes read in nine.
            let window: &[u8; MIN_VALUE_BYTES] = self.text.get(at..)?.first_chunk()?;
            let [.., last_but_one, last] = window;
            if (last_but_one.is_ascii_digit() | last.is_ascii_digit())
                && let Some(offset) = window.iter().position(u8::is_ascii_digit)
            {
                let start = at + offset;
                self.at = start;
                while is_digit(self.text, self.at) {
                    self.at += 1;
                }
                return Some(start..self.at);
            }
            at += MIN_VALUE_BYTES;
        }
    }
}

/// At most 19 digits, in one run or in groups with the same separator between them.
pub struct Number {
    pub span: Range<usize>,
    pub value: u64,
    pub digits: usize,
    pub separator: Option<u8>,
}

/// How a number sits in the text round it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Alone,
    /// It touches a letter, as in a hash.
    Glued,
    /// It is one part of a longer name, path or row of numbers.
    Joined,
    /// It is one side of a decimal point.
    Decimal,
}

impl Number {
    /// Reads groups of exactly these lengths.
    #[inline]
    pub fn read(text: &[u8], start: usize, groups: &[usize]) -> Option<Self> {
        let separator = match groups {
            [first, _, ..] => Some(byte(text, start + first)),
            _ => None,
        };
        if !matches!(separator, None | Some(b' ' | b'-' | b'.')) {
            return None;
        }
        // The outline is cheap to test, and nearly always wrong.
        let digits: usize = groups.iter().sum();
        let end = start + digits + groups.len() - 1;
        if is_digit(text, end) || !is_digit(text, end - 1) {
            return None;
        }
        let mut rest = text.get(start..end)?;
        let mut value = 0;
        for &length in groups {
            let (group, after) = rest.split_at_checked(length)?;
            if after.first().is_some_and(|&next| Some(next) != separator) {
                return None;
            }
            for &digit in group {
                value = value * 10 + u64::from(char::from(digit).to_digit(10)?);
            }
            rest = after.get(1..).unwrap_or_default();
        }
        Some(Self {
            span: start..end,
            value,
            digits,
            separator,
        })
    }

    /// The first digits, as a number.
    pub fn prefix(&self, digits: usize) -> u64 {
        self.value / 10u64.pow(self.digits.saturating_sub(digits) as u32)
    }

    pub fn setting(&self, text: &[u8]) -> Setting {
        let before = |distance: usize| byte(text, self.span.start.wrapping_sub(distance));
        let after = |distance: usize| byte(text, self.span.end + distance - 1);
        let left = match before(1) {
            // JSON inside a string keeps its escapes: this letter is a line break.
            b'n' | b'r' | b't' if before(2) == b'\\' => Setting::Alone,
            b'/' if self.separator.is_none() => Setting::Joined,
            _ => self.side(before),
        };
        left.max(self.side(after))
    }

    /// The setting on one side, given the bytes by their distance from the number.
    fn side(&self, neighbour: impl Fn(usize) -> u8) -> Setting {
        let digits_beyond = (2..7).take_while(|&i| neighbour(i).is_ascii_digit());
        match neighbour(1) {
            b'.' if neighbour(2).is_ascii_digit() => Setting::Decimal,
            b'-' | b'_' if neighbour(2).is_ascii_alphanumeric() => Setting::Joined,
            b' ' if self.separator == Some(b' ') && digits_beyond.count() == 4 => Setting::Joined,
            letter if letter.is_ascii_alphabetic() => Setting::Glued,
            _ => Setting::Alone,
        }
    }
}
