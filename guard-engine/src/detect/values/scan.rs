//! The one pass that finds where a value could start, and asks its detector.

use std::sync::Arc;

use super::secrets::{self, Tokens};
use super::{Certainty, CustomType, Finding, Labels, card, email, iban, phone, ssn};
use crate::blocks::{Block, Lanes, all, any, blocks, byte, firsts, run_end};

/// The length of the shortest built-in value: an address such as `a@b.cd`.
pub const MIN_VALUE_BYTES: usize = 6;

/// Reports the findings in a text. They come in no order, and can overlap.
#[inline]
pub fn scan<'k>(
    text: &str,
    labels: Labels<'_>,
    custom: &'k [Arc<CustomType>],
    report: &mut dyn FnMut(Finding<'k>),
) {
    if text.len() >= MIN_VALUE_BYTES {
        scan_built_in(text.as_bytes(), labels, report);
    }
    for custom in custom {
        let matches = custom.pattern.find_iter(text);
        for found in matches.filter(|found| !found.is_empty()) {
            report(Finding::real(&custom.kind, found.range()));
        }
    }
}

fn scan_built_in<'k>(text: &[u8], labels: Labels<'_>, report: &mut dyn FnMut(Finding<'k>)) {
    if let Some(password) = secrets::whole_password(text, labels) {
        return report(password);
    }
    let mut tokens = Tokens::new(text, labels);
    // Nothing starts inside a value: a token's digits are no phone number.
    let mut claimed = 0;
    for block in blocks(text) {
        let marks = Marks::of(&block);
        for bit in block.marks(marks.any()) {
            let at = block.start + bit;
            let is = |mask: u64, claimed: usize| mask >> bit & 1 == 1 && at >= claimed;
            let mut claim = |claimed: &mut usize, finding: Finding<'k>| {
                if finding.certainty != Certainty::Doubtful && finding.span.start <= at {
                    *claimed = finding.span.end.max(*claimed);
                }
                report(finding);
            };
            if is(marks.token, claimed) {
                tokens.at(at, &mut |finding| claim(&mut claimed, finding));
            }
            let mut ask = |mask: u64, detector: &dyn Fn() -> Option<Finding<'static>>| {
                if let Some(finding) = is(mask, claimed).then(detector).flatten() {
                    claim(&mut claimed, finding);
                }
            };
            ask(marks.iban, &|| iban::at(text, at));
            ask(marks.number, &|| number(text, at, labels));
            ask(marks.armour, &|| secrets::private_key(text, at));
            ask(marks.password, &|| secrets::assigned_password(text, at));
            ask(marks.at_sign, &|| {
                secrets::url_password(text, at).or_else(|| email::at(text, at, labels))
            });
        }
    }
}

/// The places in a block that have the outline of a value.
struct Marks {
    token: u64,
    iban: u64,
    number: u64,
    armour: u64,
    password: u64,
    at_sign: u64,
}

impl Marks {
    #[inline(always)]
    fn of(block: &Block) -> Self {
        let digit = block.mask(Lanes::digit);
        let letter = block.mask(Lanes::letter);
        let capital = block.mask(|b| b.within(b'A', b'Z'));
        let dash = block.mask(|b| b.is(b'-'));
        let s = block.mask(|b| b.lowered().is(b's'));
        // A name in code has no digit, and no two capitals together except as short words.
        let unlike_name = digit | capital & capital >> 1 & all::<8>(letter);
        let mut marks = Self {
            token: firsts(all::<16>(block.mask(Lanes::symbol)) & any::<16>(unlike_name)),
            iban: 0,
            number: 0,
            armour: all::<4>(dash) & dash >> 4 & capital >> 5,
            password: all::<2>(s) & block.mask(|b| b.lowered().is(b'w')) >> 2,
            at_sign: block.mask(|b| b.is(b'@')),
        };
        if digit != 0 {
            let space = block.mask(|b| b.is(b' '));
            let printed = digit | space | dash | block.mask(|b| b.within(b'(', b')') | b.is(b'.'));
            let is_long = all::<4>(printed) & all::<4>(printed) >> 3;
            let is_dense = any::<2>(digit >> 2) | digit >> 4;
            marks.number = firsts(digit) & is_long & is_dense & any::<4>(digit >> 6);
            let body = all::<8>(digit | letter | space | dash);
            marks.iban = all::<2>(letter) & all::<2>(digit) >> 2 & body >> 4;
        }
        marks
    }

    #[inline(always)]
    fn any(&self) -> u64 {
        self.token | self.iban | self.number | self.armour | self.password | self.at_sign
    }
}

/// The value whose digits start at `start`.
fn number(text: &[u8], start: usize, labels: Labels<'_>) -> Option<Finding<'static>> {
    if byte(text, start.wrapping_sub(1)).is_ascii_digit() {
        return None;
    }
    let run = start..run_end(text, start, 20, |byte| byte.is_ascii_digit());
    let private = match run.len() {
        3 | 9 => ssn::at(text, run, labels),
        4 | 12..=19 => card::at(text, run, labels),
        _ => None,
    };
    let counts = |finding: &Finding| finding.certainty != Certainty::Doubtful;
    if private.as_ref().is_some_and(counts) {
        return private;
    }
    match phone::at(text, start, labels) {
        Some(phone) if counts(&phone) => Some(phone),
        phone => private.or(phone),
    }
}
