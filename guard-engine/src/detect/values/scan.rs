//! The one pass that finds where a value could start, and asks its detector.

use std::sync::Arc;

use fearless_simd::Simd;

use super::secrets::{self, Tokens};
use super::{Certainty, CustomType, Finding, Labels, card, email, iban, ids, phone, ssn};
use crate::layout::{Layout, Site};
use crate::simd::{Block, Shapes, all, any, bits, byte, firsts, marks, run_end};

/// The length of the shortest built-in value: an address such as `a@b.cd`.
pub const MIN_VALUE_BYTES: usize = 6;

/// Only an address or a number is shorter. Most keys and ids are too.
const SHORT_BYTES: usize = 10;

/// Reports the findings in a text. They come in no order, and can overlap.
#[inline]
pub fn scan<'k>(
    text: &str,
    labels: Labels<'_>,
    custom: &'k [Arc<CustomType>],
    report: &mut dyn FnMut(Finding<'k>),
) {
    if text.len() >= MIN_VALUE_BYTES && (text.len() >= SHORT_BYTES || could_be_short_value(text)) {
        scan_built_in(text.as_bytes(), labels, report);
    }
    for custom in custom {
        let matches = custom.pattern.find_iter(text);
        for found in matches.filter(|found| !found.is_empty()) {
            report(Finding::real(&custom.kind, found.range()));
        }
    }
}

#[inline]
fn could_be_short_value(text: &str) -> bool {
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    digits >= phone::DIGITS.start || text.bytes().any(|byte| byte == b'@')
}

fn scan_built_in<'k>(text: &[u8], labels: Labels<'_>, report: &mut dyn FnMut(Finding<'k>)) {
    let layout = Layout::new(text);
    let mut tokens = Tokens::new(&layout, labels);
    // People choose passwords that have no outline.
    if secrets::could_name_password(labels.key) {
        tokens.whole(&mut |finding| report(finding));
    }
    // Nothing starts inside a value: a token's digits are no phone number.
    let mut claimed = 0;
    let mut armour_end = 0;
    marks::<Outlines, _, _>(
        text,
        |at, [token, iban, digits, armour, password, at_sign]| {
            if token && at >= claimed {
                tokens.skip_to(armour_end);
                tokens.at(at, &mut |finding| report(finding));
            }
            if password && at >= claimed {
                tokens.after_password(at, &mut |finding| report(finding));
            }
            if at < claimed || tokens.covers(at) {
                return;
            }
            let floor = claimed;
            // Findings go by reference, since most are `None` and copying one stalls the processor.
            let mut offer = |found: &Option<Finding<'static>>| {
                if let Some(finding) = found {
                    if finding.certainty != Certainty::Doubtful {
                        claimed = finding.span.end.max(claimed);
                    }
                    report(finding.clone());
                }
            };
            // The other outlines start with different bytes.
            match () {
                () if digits => number(layout.site(at..at), labels, offer),
                () if iban => offer(&iban::at(text, at)),
                () if armour => {
                    let key = secrets::armoured(text, at, floor);
                    armour_end = key.as_ref().map_or(armour_end, |key| key.span.end);
                    offer(&key);
                }
                () if at_sign => match &secrets::url_password(text, at) {
                    None => offer(&email::at(text, at, labels)),
                    password => offer(password),
                },
                () => {}
            }
        },
    );
}

/// The places that have the outline of a value.
struct Outlines;

impl Shapes<11, 6> for Outlines {
    #[inline(always)]
    fn classes<S: Simd>(block: Block<S>) -> [u64; 11] {
        let spaced = block.is(b' ') | block.is(b'-') | block.digits();
        [
            bits(block.digits()),
            bits(block.letters()),
            bits(block.within(b'A', b'Z')),
            bits(block.is(b'-')),
            bits(block.symbols()),
            bits(spaced),
            bits(spaced | block.within(b'(', b')') | block.is(b'.')),
            bits(block.lowered().is(b's')),
            bits(block.lowered().is(b'w')),
            bits(block.is(b'@')),
            bits(block.within(b'#', b'~') & !block.is(b'\'') | block.is(b'!')),
        ]
    }

    #[inline(always)]
    fn of(classes: [u64; 11]) -> [u64; 6] {
        let [
            digit,
            letter,
            capital,
            dash,
            symbol,
            spaced,
            in_number,
            s,
            w,
            sign,
            unquoted,
        ] = classes;
        // A name in code has no digit, and no two capitals together except as short words.
        let unlike_name = digit | capital & capital >> 1 & all::<8>(letter);
        // Nor has a token now and then, but it has a prefix: `glpat-`, `hf_`, `hvs.`.
        let letters = all::<8>(letter) & all::<8>(letter) >> 6;
        let is_prefixed = any::<16>(dash) & any::<16>(capital) | !letter & letters >> 1;
        let is_dotted = s & (in_number & !spaced) >> 1 & letters >> 2;
        let long = all::<16>(symbol) & (any::<16>(unlike_name) | is_prefixed) | is_dotted;
        // A password can be short and hold punctuation, but it changes case as no word does.
        let small = letter & !capital;
        let scramble = digit & (unquoted & !symbol | letter) >> 1
            | capital & capital >> 1 & small >> 2
            | small & capital >> 1 & !(small >> 2);
        let token = firsts(long) | firsts(all::<8>(unquoted) & any::<8>(scramble));

        let body = all::<8>(spaced | letter);
        let iban = all::<2>(letter) & all::<2>(digit) >> 2 & body >> 4;

        let printed = all::<4>(in_number);
        let is_dense = (any::<2>(digit >> 2) | digit >> 4) & any::<4>(digit >> 6);
        let digits = firsts(digit) & printed & printed >> 3 & is_dense;

        let armour = all::<4>(dash) & (spaced & !digit) >> 4 & capital >> 5;
        let password = all::<2>(s) & w >> 2;
        let at_sign = sign & symbol >> 1;
        [token, iban, digits, armour, password, at_sign]
    }
}

/// Offers the value whose digits start at this site.
#[inline]
fn number(site: Site<'_>, labels: Labels<'_>, mut offer: impl FnMut(&Option<Finding<'static>>)) {
    let text = site.text();
    let start = site.span().start;
    if byte(text, start.wrapping_sub(1)).is_ascii_digit() {
        return;
    }
    let run = start..run_end(text, start, 20, |byte| byte.is_ascii_digit());
    let private = match run.len() {
        3 | 9 => ssn::at(site.moved(run), labels),
        4 | 12..=19 => card::at(site.moved(run), labels),
        _ => None,
    };
    let counts = |finding: &Finding| finding.certainty != Certainty::Doubtful;
    if private.as_ref().is_some_and(counts) {
        return offer(&private);
    }
    let is_drawn = |finding: &Finding| {
        counts(finding) && ids::is_coordinate(site.moved(finding.span.clone()), labels)
    };
    let phone = phone::at(text, start, labels).filter(|finding| !is_drawn(finding));
    if private.is_none() || phone.as_ref().is_some_and(counts) {
        offer(&phone)
    } else {
        offer(&private)
    }
}
