//! Asks Cedar about each call, with the facts that the session has gathered.

use crate::inspect::{Inspector, Report};
use crate::mcp::Body;
use crate::session::Passed;

/// What one session remembers for Cedar.
#[derive(Debug, Default)]
pub struct Memory {}

impl Memory {
    pub fn learn(&mut self, _: &Passed<'_>) {}
}

pub fn check(_: Inspector<'_>, _: Body<'_>, _: &mut Report) {}
