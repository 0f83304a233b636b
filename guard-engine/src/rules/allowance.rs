//! Limits how much of the guard's memory one attempt at a frame may read.
//!
//! A frame's length does not bound its cost: a short edit is tried on all that is remembered of its
//! file. A driver that cannot spare that time has the frame judged again where it can.

use std::cell::Cell;

/// About a millisecond's work.
const BRIEF_BYTES: usize = 32 << 10;

/// What an attempt may still read of remembered text, in bytes. `None` once it has run out.
#[derive(Debug)]
pub struct Allowance(Cell<Option<usize>>);

impl Allowance {
    pub fn new(is_brief: bool) -> Self {
        Self(Cell::new(Some(if is_brief {
            BRIEF_BYTES
        } else {
            usize::MAX
        })))
    }

    /// If this says no, the caller leaves the work out, and the attempt gives no verdict.
    pub fn spend(&self, bytes: usize) -> bool {
        self.0.update(|left| left?.checked_sub(bytes));
        !self.has_run_out()
    }

    pub fn has_run_out(&self) -> bool {
        self.0.get().is_none()
    }
}
