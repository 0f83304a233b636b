//! Finds personal data and credentials in decoded text, in time linear in its length.

mod card;
mod context;
mod digits;
mod email;
mod iban;
mod ids;
mod kind;
mod phone;
mod published;
mod scan;
mod secrets;
mod split;
mod ssn;
mod word_list;

use std::ops::Range;

pub use context::{Labels, WINDOW_BYTES};
pub use kind::{Class, CustomType, Kind, PERSONAL, PLACEHOLDER_OPENING};
pub use scan::{MIN_VALUE_BYTES, scan};
pub use secrets::{Meaning, is_secret, meaning, secret_kinds};
pub use split::{AdjacentFields, Field, Split, embedded_fields};

/// How sure a detector is that a finding is a real sensitive value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Real,
    /// Published for tests and documentation.
    TestValue,
    /// Valid, but with nothing to tell it from any other number or token. It counts only as a copy
    /// of a value that is real elsewhere in the message.
    Doubtful,
    /// What is round it shows it to be an id, a handle, a signed link or a public key. It counts as
    /// a doubtful value does, but stays out of logs.
    Exempt,
}

impl Certainty {
    fn of(counts: bool, is_test_value: bool) -> Self {
        match (counts, is_test_value) {
            (false, _) => Self::Doubtful,
            (true, true) => Self::TestValue,
            (true, false) => Self::Real,
        }
    }
}

/// A sensitive value that a detector has found, and its place in the text.
#[derive(Clone, Debug)]
pub struct Finding<'k> {
    pub kind: &'k Kind,
    pub span: Range<usize>,
    pub certainty: Certainty,
    /// The same for every spelling of one value. Only a value that can have a doubtful copy has one.
    pub identity: Option<u64>,
}

impl<'k> Finding<'k> {
    pub fn is_credential(&self) -> bool {
        self.kind.class == Class::Secret && self.certainty == Certainty::Real
    }

    pub fn real(kind: &'k Kind, span: Range<usize>) -> Self {
        Self {
            kind,
            span,
            certainty: Certainty::Real,
            identity: None,
        }
    }
}

/// A span that is to be replaced by a kind's placeholder.
#[derive(Clone, Debug)]
pub struct Redaction<'k> {
    pub kind: &'k Kind,
    pub span: Range<usize>,
}

/// Sorts redactions, and makes one of those that overlap. It has the kind of the first.
pub fn merge(redactions: &mut Vec<Redaction<'_>>) {
    redactions.sort_by_key(|redaction| (redaction.span.start, usize::MAX - redaction.span.end));
    redactions.dedup_by(|next, kept| {
        let overlaps = next.span.start < kept.span.end;
        if overlaps {
            kept.span.end = kept.span.end.max(next.span.end);
        }
        overlaps
    });
}

/// The text with merged redactions applied.
pub fn redacted(text: &str, redactions: &[Redaction<'_>]) -> String {
    let mut output = String::with_capacity(text.len());
    let mut copied = 0;
    for Redaction { kind, span } in redactions {
        output.push_str(text.get(copied..span.start).unwrap_or_default());
        output.push_str(&kind.placeholder);
        copied = span.end;
    }
    output + text.get(copied..).unwrap_or_default()
}
