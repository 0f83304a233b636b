//! How many sessions and threads one user may have.

use std::{sync::Arc, thread};

use guard_host::{
    identity::Identity,
    messages::Order,
    quota::{Limit, Quota},
    sync::lock,
};
use nix::unistd::Pid;

use super::{Supervisor, jobs::Owner, sessions::Session};
use crate::splice::{Error, Result};

impl Supervisor {
    pub(super) fn job_of(
        self: &Arc<Self>,
        owner: Owner,
        pid: Option<Pid>,
        work: impl FnOnce(&Self) + Send + 'static,
    ) {
        let supervisor = Arc::clone(self);
        let job = move || match pid {
            Some(_) => on_own_thread(|| work(&supervisor)),
            None => work(&supervisor),
        };
        if !self.jobs.spawn(owner, pid, job)
            && let Owner::Processes(uid) | Owner::Questions(uid) = owner
        {
            self.note_limit(uid, Limit::Jobs);
        }
    }

    /// Splices that are under way do not count yet, so the limit can be passed by that many.
    pub(super) fn admit_splice(&self, identity: &Identity) -> Result<()> {
        let fits = self.has_room(identity, Quota::sessions(), Session::is_spliced);
        fits.then_some(()).ok_or(Error::Crowded)
    }

    /// A process that gets no tap either is on record as a gap, and left alone.
    pub(super) fn admits_tap(&self, identity: &Identity) -> bool {
        let fits = self.has_room(identity, Quota::sessions(), Session::is_tapped);
        if !fits {
            self.probes.remove(Pid::from_raw(identity.pid));
            self.tell_unconfined(identity, format!("it is not observed: {}", Error::Crowded));
        }
        fits
    }

    fn has_room(&self, identity: &Identity, quota: Quota, counts: fn(&Session) -> bool) -> bool {
        let (mut mine, mut total) = (1, 1);
        for other in lock(&self.sessions).values() {
            if counts(other) && other.identity.pid != identity.pid {
                mine += usize::from(other.identity.uid == identity.uid);
                total += 1;
            }
        }
        let fits = quota.admits(mine, total);
        if !fits {
            self.note_limit(identity.uid, Limit::Sessions);
        }
        fits
    }

    fn note_limit(&self, uid: u32, limit: Limit) {
        self.worker.tell(&Order::Limited { uid, limit }, &[]);
    }
}

/// A traced thread that has not stopped, or has died, is let go only when its tracer's thread ends.
fn on_own_thread(work: impl FnOnce() + Send) {
    let mut work = Some(work);
    let mut run = || work.take().into_iter().for_each(|work| work());
    thread::scope(|scope| drop(thread::Builder::new().spawn_scoped(scope, &mut run)));
    // It is left only if there was no thread to be had.
    run();
}
