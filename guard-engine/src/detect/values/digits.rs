//! The numbers that digits form with separators, and how they sit in a text.

use std::ops::Range;

use super::context::is_padding;
use crate::simd::byte;

#[inline]
fn is_digit(text: &[u8], at: usize) -> bool {
    byte(text, at).is_ascii_digit()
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
pub enum Adjacency {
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
    #[inline(always)]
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

    pub fn adjacency(&self, text: &[u8]) -> Adjacency {
        let before = |distance: usize| byte(text, self.span.start.wrapping_sub(distance));
        let after = |distance: usize| byte(text, self.span.end + distance - 1);
        let left = match before(1) {
            // JSON inside a string keeps its escapes: this letter is a line break.
            b'n' | b'r' | b't' if before(2) == b'\\' => Adjacency::Alone,
            b'/' if self.separator.is_none() => Adjacency::Joined,
            _ => self.side(before),
        };
        left.max(self.side(after))
    }

    /// The setting on one side, given the bytes by their distance from the number.
    fn side(&self, neighbour: impl Fn(usize) -> u8) -> Adjacency {
        let digits_beyond = (2..7).take_while(|&i| neighbour(i).is_ascii_digit());
        match neighbour(1) {
            b'.' if neighbour(2).is_ascii_digit() => Adjacency::Decimal,
            b'-' | b'_' if neighbour(2).is_ascii_alphanumeric() => Adjacency::Joined,
            b' ' if self.separator == Some(b' ') && digits_beyond.count() == 4 => Adjacency::Joined,
            letter if letter.is_ascii_alphabetic() && !is_padding((1..).map(&neighbour)) => {
                Adjacency::Glued
            }
            _ => Adjacency::Alone,
        }
    }
}
