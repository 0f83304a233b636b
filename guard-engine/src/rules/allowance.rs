//! Limits how much of the guard's memory one attempt at a frame may read.
//!
//! A frame's length does not bound its cost: a short edit is tried on all that is remembered of its
//! file. A driver that cannot spare that time has the frame judged again where it can.

use std::cell::Cell;

/// About a millisecond's work.
const BRIEF_BYTES: usize = 32 << 10;

/// What an attempt may read of remembered text. Once it has said no, the caller leaves that work
/// out, and the attempt gives no verdict.
#[derive(Debug)]
pub struct Allowance {
    is_brief: bool,
    spent: Cell<usize>,
}

impl Allowance {
    pub fn brief() -> Self {
        Self {
            is_brief: true,
            ..Self::unlimited()
        }
    }

    pub fn unlimited() -> Self {
        Self {
            is_brief: false,
            spent: Cell::new(0),
        }
    }

    pub fn spend(&self, bytes: usize) -> bool {
        self.spent.update(|spent| spent.saturating_add(bytes));
        !self.has_run_out()
    }

    /// For work whose cost is not known beforehand, or that must not be done twice.
    pub fn spend_all(&self) -> bool {
        self.spend(usize::MAX)
    }

    pub fn has_run_out(&self) -> bool {
        self.is_brief && self.spent.get() > BRIEF_BYTES
    }
}
