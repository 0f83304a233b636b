//! Divides the memory that the agent may use among the things that users can make it hold.

use std::sync::LazyLock;

use guard_engine::MAX_FRAME_BYTES;

use super::{Quota, cap::memory_cap};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// The agent's own processes, probes and maps.
const BASE_BYTES: usize = 48 * MIB;
/// With this much beyond the base, every quota has its full size.
const FULL_BYTES: usize = 2000 * MIB;
const MIN_BYTES: usize = 12 * MIB;

/// The sizes of the quotas under one cap.
#[derive(Clone, Copy)]
pub struct Budget {
    /// What there is beyond the base, up to [`FULL_BYTES`].
    spare: usize,
}

/// The cap is read at the first call, which in the worker must come before its sandbox.
pub fn budget() -> Budget {
    static BUDGET: LazyLock<Budget> = LazyLock::new(|| {
        let cap = memory_cap().and_then(|cap| usize::try_from(cap).ok());
        Budget::under(cap.unwrap_or(usize::MAX))
    });
    *BUDGET
}

impl Budget {
    pub fn under(cap: usize) -> Self {
        Self {
            spare: cap.saturating_sub(BASE_BYTES).clamp(MIN_BYTES, FULL_BYTES),
        }
    }

    fn scale(self, full: usize) -> usize {
        (full as u64 * self.spare as u64 / FULL_BYTES as u64) as usize
    }

    /// A quota that shrinks with the budget, but always lets one user have `least`.
    fn quota(self, [modest, each, all]: [usize; 3], least: usize) -> Quota {
        let each = self.scale(each).max(least);
        Quota {
            modest: modest.min(each),
            each,
            all: self.scale(all).max(least.div_ceil(3) * 4),
        }
    }

    /// There is room for one such message in each direction, and for a copy while one is judged.
    pub fn largest_frame(self) -> usize {
        MAX_FRAME_BYTES.min(self.spare / 3)
    }

    /// What large messages of all kinds may take together, apart from the copies for judging.
    pub fn large_messages(self) -> usize {
        self.spare - self.large_threads() * self.largest_frame()
    }

    /// How many large messages may be judged at once, as far as memory goes.
    pub fn large_threads(self) -> usize {
        (self.spare / (7 * MAX_FRAME_BYTES)).max(1)
    }

    /// Whether a client's large message can be in memory twice, so as to outlive a worker.
    pub fn journals_large_frames(self) -> bool {
        self.spare >= 15 * MAX_FRAME_BYTES
    }

    pub fn relay(self) -> Quota {
        self.quota([MIB, 32 * MIB, 128 * MIB], 2 * MIB)
    }

    /// In bytes, for each direction.
    pub fn large_frames(self) -> Quota {
        let frame = self.largest_frame();
        let all = (self.spare / 7).clamp(frame, 4 * frame);
        Quota {
            modest: frame,
            each: 2 * frame,
            all,
        }
    }

    pub fn http(self) -> Quota {
        let full = [MAX_FRAME_BYTES, 3 * MAX_FRAME_BYTES, 384 * MIB];
        self.quota(full, self.largest_frame() + MIB)
    }

    pub fn tap(self) -> Quota {
        let full = [MIB, 2 * MAX_FRAME_BYTES + MIB, 256 * MIB];
        self.quota(full, self.largest_frame() + MIB)
    }

    pub fn holds(self) -> Quota {
        self.quota([256 * KIB, MAX_FRAME_BYTES + MIB, 192 * MIB], MIB)
    }

    pub fn session_memory(self) -> Quota {
        self.quota([8 * MIB, 128 * MIB, 256 * MIB], 2 * MIB)
    }

    /// Each has its own small buffers, its journal's first pages and its pipes.
    pub fn sessions(self) -> usize {
        self.spare / (128 * KIB)
    }

    pub fn receipt_queue_bytes(self) -> usize {
        (self.spare / 16).clamp(MIB, 32 * MIB)
    }

    /// The tap's ring is the kernel's memory, but counts against the cap. Sizes are powers of two.
    pub fn tap_ring_bytes(self, wanted: u32) -> u32 {
        match self.spare {
            FULL_BYTES => wanted,
            spare => wanted.min(1 << (spare / 8).ilog2()),
        }
    }
}
