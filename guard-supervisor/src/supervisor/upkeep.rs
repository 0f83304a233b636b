//! Tidies up after sessions, on a thread that sleeps for as long as nothing happens.

use std::{io, os::fd::AsFd, sync::Arc, thread, time::Duration};

use guard_common::Chore;

use super::{Supervisor, target::first_readable};

/// Bounds what a busy host costs. It is also far longer than any probe runs.
const INTERVAL: Duration = Duration::from_secs(1);

impl Supervisor {
    pub(super) fn start_upkeep(self: &Arc<Self>) -> io::Result<()> {
        let supervisor = Arc::clone(self);
        let thread = thread::Builder::new().name("guard-upkeep".into());
        thread.spawn(move || supervisor.keep_up()).map(drop)
    }

    fn keep_up(self: &Arc<Self>) {
        loop {
            thread::sleep(INTERVAL);
            self.upkeep_bell.silence();
            let is_in_doubt = self.probes.take_chores().contains(&Chore::NAME_SERVERS);
            if self.resolvers.take_changes() || is_in_doubt {
                self.follow_name_servers();
            }
            let unfinished = [
                self.forget_empty_wards(),
                self.detach_if_needless(),
                self.resolvers.is_blind(),
            ];
            if !unfinished.contains(&true) {
                // Loading the probes leaves megabytes behind, and so may a reload.
                guard_host::sys::trim_heap();
                let bells = [self.upkeep_bell.as_fd(), self.probes.chores_waker.as_fd()];
                first_readable(bells.into_iter().chain(self.resolvers.waker()), None);
            }
        }
    }
}
