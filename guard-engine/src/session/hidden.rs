//! The tools that a session's client was not shown because they are poisoned.

use std::collections::HashMap;

use crate::inspect::Listing;
use crate::ledger::Digest;
use crate::rule::Cause;

const MAX_HIDDEN: usize = 4096;

#[derive(Debug, Default)]
pub struct HiddenTools {
    causes: HashMap<Digest, &'static Cause>,
    /// Set once one did not fit. Any tool may then be that one, or a flood would clear its name.
    overflow: Option<&'static Cause>,
}

impl HiddenTools {
    pub fn is_empty(&self) -> bool {
        self.causes.is_empty() && self.overflow.is_none()
    }

    pub fn cause(&self, name: Digest) -> Option<&'static Cause> {
        self.causes.get(&name).copied().or(self.overflow)
    }

    /// Learns from one page. A name that it gives both a clean and a poisoned definition is hidden.
    pub fn learn(&mut self, page: &[Listing]) {
        for listing in page {
            self.causes.remove(&listing.name);
        }
        for listing in page {
            match listing.hidden_for {
                Some(cause) if self.causes.len() >= MAX_HIDDEN => self.overflow = Some(cause),
                Some(cause) => drop(self.causes.insert(listing.name, cause)),
                None => {}
            }
        }
    }
}
