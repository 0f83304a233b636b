//! Makes text from a peer safe to put in a log or a metric's label.

use std::ops::Range;
use std::sync::Arc;

use crate::detect::values::{self, Certainty, CustomType, Finding, Labels, Redaction};
use crate::normalise::{is_invisible, readings};

/// The most characters that [`printable`] keeps.
const MAX_CHARS: usize = 128;

/// The text as it may stand in a log, a label or a receipt.
pub fn sanitised(text: &str) -> String {
    sanitised_with(text, &[])
}

/// A name gives no context to tell a number by, so doubtful personal data goes too.
pub(crate) fn sanitised_with(text: &str, custom: &[Arc<CustomType>]) -> String {
    if is_version(text) {
        text.into()
    } else {
        printable(&without_values(text, custom, Purpose::Name))
    }
}

/// One such as 2026.8.31, which could otherwise pass for a telephone number.
fn is_version(text: &str) -> bool {
    let mut parts = text.split('.');
    let mut fits = |most: usize| {
        let part = parts.next().unwrap_or_default();
        (1..=most).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    fits(4) && fits(2) && fits(2) && parts.next().is_none()
}

/// The text with control, bidirectional and invisible characters escaped, cut to 128 characters.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len().min(MAX_CHARS));
    let mut room = MAX_CHARS;
    for character in text.chars() {
        let escape = is_invisible(character).then(|| character.escape_default());
        let width = escape.as_ref().map_or(1, ExactSizeIterator::len);
        let Some(left) = room.checked_sub(width) else {
            shown.push('…');
            break;
        };
        room = left;
        match escape {
            Some(escape) => shown.extend(escape),
            None => shown.push(character),
        }
    }
    shown
}

/// The text with personal data and credentials replaced by placeholders, test values included.
///
/// Scrub before [`printable`], whose cut could leave part of a value behind.
pub fn scrub(text: &str) -> String {
    without_values(text, &[], Purpose::Prose)
}

/// Like [`scrub`], but addresses and account numbers stay.
pub(crate) fn without_secrets(text: &str) -> String {
    without_values(text, &[], Purpose::Approval)
}

/// Whether the text has a credential, or personal data other than a way to contact someone.
pub fn holds_secret(text: &str) -> bool {
    without_secrets(text) != text
}

/// Like [`printable`], but never cut.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) {
            shown.extend(character.escape_default())
        } else {
            shown.push(character)
        }
    }
    shown
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Name,
    Prose,
    Approval,
}

/// Where [`scrub`] would redact, with the policy's own types too.
pub(crate) fn value_spans(
    text: &str,
    custom: &[Arc<CustomType>],
) -> impl Iterator<Item = Range<usize>> {
    let redactions = redactions(text, custom, Purpose::Prose).into_iter();
    redactions.map(|redaction| redaction.span)
}

fn without_values(text: &str, custom: &[Arc<CustomType>], purpose: Purpose) -> String {
    values::redacted(text, &redactions(text, custom, purpose))
}

fn redactions<'k>(
    text: &str,
    custom: &'k [Arc<CustomType>],
    purpose: Purpose,
) -> Vec<Redaction<'k>> {
    let is_name = purpose == Purpose::Name;
    let mut redactions = Vec::new();
    // In a name an underscore parts words. A space in its stead leaves every offset as it is.
    let spaced = (is_name && text.contains('_')).then(|| text.replace('_', " "));
    for text in spaced.as_deref().into_iter().chain([text]) {
        readings(text, |reading| {
            let mut report = |finding: Finding<'k>| {
                let is_personal = finding.kind.class != values::Class::Secret;
                let counts = finding.certainty != Certainty::Doubtful || (is_name && is_personal);
                let stays =
                    purpose == Purpose::Approval && finding.kind.class == values::Class::Contact;
                if counts && !stays && reading.is_new(finding.span.clone()) {
                    let kind = finding.kind;
                    let span = reading.source(finding.span);
                    redactions.push(Redaction { kind, span });
                }
            };
            crate::placeholder::with_masked(reading.survey, |survey| {
                values::scan(survey, Labels::default(), custom, &mut report);
            });
        });
    }
    values::merge(&mut redactions);
    redactions
}
