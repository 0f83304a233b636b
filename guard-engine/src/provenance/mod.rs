//! Follows values from the results of a client's servers into its later calls.

use crate::inspect::{Inspector, Report};
use crate::mcp::Body;
use crate::session::Passed;

/// What one session remembers. What a client's sessions share is in the ledger.
#[derive(Debug, Default)]
pub struct Memory {}

impl Memory {
    pub fn learn(&mut self, _: &Passed<'_>) {}
}

pub fn check(_: Inspector<'_>, _: Body<'_>, _: &mut Report) {}
