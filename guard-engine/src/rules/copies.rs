//! Ties a bare number or token to the same value where a message names it.
//!
//! `{"ssn": "536904399"}` gives itself away by its key, and its copy in the result's text may not.

use std::collections::BTreeMap;

use crate::detect::values::{Finding, Kind};

/// With more redacted values than this in one message, every doubtful value of a class that did
/// not fit counts as a copy.
const MAX_VALUES: usize = 4096;

/// The values that have been redacted from one message, to find their bare copies in it.
#[derive(Default)]
pub struct Copies<'k> {
    redacted: BTreeMap<u64, &'k Kind>,
    /// One kind for each class that did not fit.
    overflowed: Vec<&'k Kind>,
    passed_doubtful: bool,
}

impl<'k> Copies<'k> {
    pub fn note_redacted(&mut self, identity: u64, kind: &'k Kind) {
        if self.redacted.len() < MAX_VALUES {
            self.redacted.insert(identity, kind);
        } else if self
            .overflowed
            .iter()
            .all(|other| other.class != kind.class)
        {
            self.overflowed.push(kind);
        }
    }

    /// The kind as which a doubtful finding was redacted elsewhere in the message, if it was.
    pub fn original_of(&mut self, finding: &Finding<'k>) -> Option<&'k Kind> {
        let is_unlisted = (self.overflowed.iter()).any(|kind| kind.class == finding.kind.class);
        let listed = self.redacted.get(&finding.identity?).copied();
        let original = listed.or(is_unlisted.then_some(finding.kind));
        self.passed_doubtful |= original.is_none();
        original
    }

    /// Whether a copy may have come before the value that it copies.
    pub fn may_have_missed_one(&self) -> bool {
        self.passed_doubtful && !self.redacted.is_empty()
    }
}
