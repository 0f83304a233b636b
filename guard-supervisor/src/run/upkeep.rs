//! Tidies up after sessions, on a thread that sleeps for as long as nothing happens.

use std::{os::fd::AsFd, thread, time::Duration};

use guard_common::UpkeepReason;
use guard_host::wakeup::Wakeup;

use crate::{egress::Egress, named_only::NamedOnly, probes::Probes, waiting::first_readable};

/// Bounds what a busy host costs. It is also far longer than any probe runs.
const INTERVAL: Duration = Duration::from_secs(1);

/// Frees what ended sessions have left in the kernel's tables.
pub struct Upkeep {
    pub probes: &'static Probes,
    pub upkeep_wakeup: &'static Wakeup,
    pub egress: &'static Egress,
    pub named_only: &'static NamedOnly,
}

impl Upkeep {
    /// Never returns.
    pub fn keep_up(&'static self) {
        loop {
            thread::sleep(INTERVAL);
            self.upkeep_wakeup.reset();
            let is_in_doubt = self
                .probes
                .take_upkeep_reasons()
                .contains(&UpkeepReason::NAME_SERVERS);
            if self.egress.resolvers.take_changes() || is_in_doubt {
                self.egress.follow_name_servers();
            }
            let unfinished = [
                self.egress.forget_empty_groups(),
                self.named_only.detach_if_needless(),
                self.egress.resolvers.is_blind(),
            ];
            if !unfinished.contains(&true) {
                // Loading the probes leaves megabytes behind, and so may a reload.
                guard_host::sys::trim_heap();
                let wakeups = [self.upkeep_wakeup.as_fd(), self.probes.upkeep_waker.as_fd()];
                first_readable(
                    wakeups.into_iter().chain(self.egress.resolvers.waker()),
                    None,
                );
            }
        }
    }
}
