//! Ties a bare number to the same value where a message names it.
//!
//! `{"ssn": "536904399"}` gives itself away by its key, and its copy in the result's text may not.

use std::collections::BTreeSet;

use crate::detect::Finding;

/// With more redacted values than this in one message, every doubtful number counts as a copy.
const MAX_VALUES: usize = 4096;

#[derive(Default)]
pub struct Copies {
    redacted: BTreeSet<u64>,
    passed_doubtful: bool,
}

impl Copies {
    pub fn note_redacted(&mut self, finding: &Finding) {
        if self.redacted.len() < MAX_VALUES {
            self.redacted.insert(finding.identity);
        }
    }

    /// Whether a doubtful finding is a value that was redacted elsewhere in the message.
    pub fn is_copy(&mut self, finding: &Finding) -> bool {
        let is_copy =
            self.redacted.len() >= MAX_VALUES || self.redacted.contains(&finding.identity);
        self.passed_doubtful |= !is_copy;
        is_copy
    }

    /// Whether a copy may have come before the value that it copies.
    pub fn may_have_missed_one(&self) -> bool {
        self.passed_doubtful && !self.redacted.is_empty()
    }
}
