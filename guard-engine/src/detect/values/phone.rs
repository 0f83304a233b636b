//! Phone numbers.

use std::ops::Range;

use smallvec::SmallVec;

use super::context::{Context, Labels, WINDOW_BYTES, context, is_set_apart, words_backwards};
use super::kind::kind;
use super::word_list::{WordList, is_listed};
use super::{Certainty, Finding, Kind, published};
use crate::layout::{Layout, Operator, line_before};
use crate::simd::{byte, first_of, is_any, run_end};

pub static PHONE: Kind = kind!(Contact, "pii", "phone", "a phone number");

/// Words that make a phone number of any seven digits.
pub const NAMES: &WordList = &WordList::new(
    "phone phones telephone phonenumber cellphone tel mobile fax msisdn whatsapp sms landline \
     hotline telefon telefono telefone",
);

/// Words with other uses too, which count only for a number that is printed in groups.
const HINTS: &WordList = &WordList::new(
    "call called calling dial ring reach contact answer answering cell desk office messages \
     voicemail",
);

/// Words that follow a number in a signature.
const SUFFIXES: &WordList = &WordList::new("office fax mobile cell home work phone");

pub const DIGITS: Range<usize> = 7..16;
const _: () = assert!(DIGITS.start + 1 >= crate::survey::SHORT_BYTES);
const YEARS: Range<u64> = 1900..2100;

/// A number as it is printed.
struct Printed {
    span: Range<usize>,
    has_plus: bool,
    has_brackets: bool,
    /// The digits in each group.
    groups: SmallVec<[u8; 16]>,
    digits: usize,
    /// The last one between two groups.
    separator: Option<u8>,
    value: u64,
}

/// The number whose first digit is at `start`.
#[inline]
pub fn at(text: &[u8], start: usize, labels: Labels<'_>) -> Option<Finding<'static>> {
    let before = |distance: usize| byte(text, start.wrapping_sub(distance));
    let is_joined = matches!(before(1), b'.' | b'-' | b'_') && before(2).is_ascii_digit();
    if is_joined
        || (before(1).is_ascii_alphabetic() && !is_set_apart(text.get(..start)?.iter().rev()))
    {
        return None;
    }
    let is_in_row = before(1) == b' ' && before(2).is_ascii_digit();
    // In a table of numbers, only the shapes that speak for themselves are tried.
    if is_in_row && !matches!(byte(text, start + 3), b'-' | b'.') {
        return None;
    }
    printed_at(text, start, labels)
}

#[inline(never)]
fn printed_at(text: &[u8], start: usize, labels: Labels<'_>) -> Option<Finding<'static>> {
    let number = Printed::read(text, start)?;
    let start = number.span.start;
    let is_apart =
        (start == 0 || byte(text, start) == b'(' || is_set_apart(text.get(..start)?.iter().rev()))
            && is_set_apart(text.get(number.span.end..)?.iter());
    if !is_apart || number.is_something_else() {
        return None;
    }
    let is_grouped = number.groups.len() > 1;
    let is_phone = number.is_international()
        || match context(text, start, labels, NAMES) {
            Context::Names => is_grouped || !is_other_field(text, start),
            Context::Impersonal => false,
            Context::Silent if !is_grouped => false,
            Context::Silent => {
                number.is_north_american()
                    || context(text, start, labels, HINTS) == Context::Names
                        && !is_in_page_cell(text, start)
                    || has_suffix(text, number.span.end)
            }
        };
    let is_impersonal =
        is_phone && (number.is_fictional() || published::is_business_phone(text, start, labels));
    Some(Finding {
        kind: &PHONE,
        certainty: Certainty::of(is_phone, is_impersonal),
        identity: Some(number.value),
        span: number.span,
    })
}

/// Whether bare digits are assigned to a name of their own, as in `pageid=`, that is not a phone's.
fn is_other_field(text: &[u8], start: usize) -> bool {
    let layout = Layout::new(text);
    let name = layout
        .site(start..start)
        .name()
        .filter(|name| name.operator != Operator::Space);
    let is_fit = |word| {
        NAMES.has(word)
            || SUFFIXES.has(word)
            || HINTS.has(word)
            || is_listed(word, "number no value to from")
    };
    name.is_some_and(|name| !words_backwards(name.text).any(is_fit))
}

/// In a browser's snapshot of a page, `cell "…"` is a table's cell and no cell phone.
fn is_in_page_cell(text: &[u8], start: usize) -> bool {
    let line = line_before(text, start, WINDOW_BYTES);
    (line.array_windows()).any(|part| matches!(part, b"cell \"" | b"cell \\"))
}

fn has_suffix(text: &[u8], end: usize) -> bool {
    let start = run_end(text, end, 2, |byte| matches!(byte, b' ' | b'-' | b'('));
    let word = start..run_end(text, start, 8, |byte| byte.is_ascii_alphabetic());
    text.get(word).is_some_and(|word| SUFFIXES.has(word))
}

impl Printed {
    #[inline(always)]
    fn read(text: &[u8], first_digit: usize) -> Option<Self> {
        let digits_end = |at| run_end(text, at, DIGITS.end, |byte| byte.is_ascii_digit());
        let before = text.get(..first_digit)?;
        let is_bracketed = || byte(text, digits_end(first_digit)) == b')';
        let lead = match before {
            [.., b'(', b'+'] | [.., b'+', b'('] if is_bracketed() => 2,
            [.., b'('] if is_bracketed() => 1,
            [.., b'+'] => 1,
            _ => 0,
        };
        let start = first_digit - lead;
        let lead = before.get(start..)?;
        let mut number = Self {
            span: start..start,
            has_plus: first_of(lead, b"+").is_some(),
            has_brackets: first_of(lead, b"(").is_some(),
            groups: SmallVec::new(),
            digits: 0,
            separator: None,
            value: 0,
        };
        let mut at = first_digit;
        let mut is_open = number.has_brackets;
        loop {
            let group = at;
            while let digit @ b'0'..=b'9' = byte(text, at) {
                (at, number.digits) = (at + 1, number.digits + 1);
                if number.digits >= DIGITS.end {
                    return None;
                }
                number.value = number.value * 10 + u64::from(digit - b'0');
            }
            number.groups.push((at - group) as u8);
            number.span.end = at;
            at += usize::from(is_open && byte(text, at) == b')');
            let separator = Some(byte(text, at)).filter(|byte| is_any(*byte, b" -."));
            at += usize::from(separator.is_some());
            is_open = byte(text, at) == b'(' && number.groups.len() == 1;
            at += usize::from(is_open);
            // After a whole number with dashes or none, a space starts something else.
            let is_over =
                separator == Some(b' ') && number.separator != separator && number.digits >= 10;
            if is_over || !byte(text, at).is_ascii_digit() {
                break;
            }
            number.has_brackets |= is_open;
            number.separator = separator.or(number.separator);
        }
        let end = number.span.end;
        if byte(text, end) == b'x' && byte(text, end + 1).is_ascii_digit() {
            number.span.end = digits_end(end + 1);
        }
        DIGITS.contains(&number.digits).then_some(number)
    }

    /// A decimal, a date, a span of years, an IP address or an object identifier.
    fn is_something_else(&self) -> bool {
        match (self.groups.as_slice(), self.separator) {
            _ if self.has_brackets => false,
            ([1..=3, 10..=15], Some(b'.')) => !self.has_plus,
            ([_, _] | [1..=3, 1..=3, 1..=3, 1..=3], Some(b'.')) => true,
            ([_, rest @ ..], Some(b'.'))
                if rest.iter().filter(|&&group| group == 1).count() > 1 =>
            {
                true
            }
            ([4, 4], Some(b'-')) => [self.value / 10_000, self.value % 10_000]
                .iter()
                .all(|year| YEARS.contains(year)),
            ([4, 2, 2] | [2, 2, 4], Some(b'-' | b'.')) | ([4, 2, 2, 2], Some(b' ')) => {
                let year = self.value / 10u64.pow(self.digits as u32 - 4);
                [year, self.value % 10_000]
                    .iter()
                    .any(|year| YEARS.contains(year))
            }
            _ => false,
        }
    }

    /// No North American area has the code 555.
    fn is_fictional(&self) -> bool {
        let start = |rest| self.value / 10u64.pow(rest);
        match self.digits {
            8 => self.has_plus && start(4) == 1555,
            10 => start(7) == 555,
            11 => start(7) == 1555,
            _ => false,
        }
    }

    fn is_international(&self) -> bool {
        let has_no_leading_zero = self.value >= 10u64.pow(self.digits as u32 - 1);
        let is_long_enough = match self.groups.as_slice() {
            // A signed 32-bit number has ten digits.
            [bare] => *bare >= 11,
            [1..=3, ..] => self.digits >= 9,
            _ => self.digits >= 11,
        };
        self.has_plus && has_no_leading_zero && is_long_enough
    }

    fn is_north_american(&self) -> bool {
        let has_shape = matches!(self.groups.as_slice(), [3, 3, 4] | [1 | 3, 3, 3, 4]);
        let is_marked = self.has_brackets || self.separator != Some(b' ');
        let country = self.value / 10u64.pow(10);
        let area = self.value / 10u64.pow(7) % 1000;
        has_shape && is_marked && country <= 1 && (area >= 200 || self.has_brackets)
    }
}
