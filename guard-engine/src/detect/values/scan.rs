//! Asks a detector about each place where its kind of value could start.

use std::sync::Arc;

use super::secrets::{self, Tokens};
use super::{Certainty, CustomType, Finding, Labels, card, email, iban, ids, phone, ssn};
use crate::layout::{Layout, Site};
use crate::simd::{byte, run_end};
use crate::survey::Survey;

/// The length of the shortest built-in value: an address such as `a@b.cd`.
pub const MIN_VALUE_BYTES: usize = 6;

/// Reports the findings in a text. They come in no order, and can overlap.
#[inline]
pub fn scan<'k>(
    survey: &Survey<'_>,
    labels: Labels<'_>,
    custom: &'k [Arc<CustomType>],
    report: &mut dyn FnMut(Finding<'k>),
) {
    let text = survey.text;
    if (survey.may_have_values() || secrets::could_name_password(labels.key))
        && text.len() >= MIN_VALUE_BYTES
    {
        scan_built_in(survey, labels, report);
    }
    for custom in custom {
        let matches = custom.pattern.find_iter(text);
        for found in matches.filter(|found| !found.is_empty()) {
            report(Finding::real(&custom.kind, found.range()));
        }
    }
}

fn scan_built_in<'k>(survey: &Survey<'_>, labels: Labels<'_>, report: &mut dyn FnMut(Finding<'k>)) {
    let text = survey.text.as_bytes();
    let layout = Layout::new(text);
    let mut tokens = Tokens::new(&layout, labels);
    // People choose passwords that have no outline.
    if secrets::could_name_password(labels.key) {
        tokens.whole(&mut |finding| report(finding));
    }
    // Nothing starts inside a value: a token's digits are no phone number.
    let mut claimed = 0;
    let mut armour_end = 0;
    survey.values(|at, [token, iban, digits, armour, password, at_sign]| {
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
        // A token that is glued to the value has its mark inside it.
        if claimed > floor && survey.has_token_from(claimed) {
            tokens.skip_to(armour_end);
            tokens.at(claimed, &mut |finding| report(finding));
        }
    });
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
