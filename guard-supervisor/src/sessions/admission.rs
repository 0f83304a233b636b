//! How many sessions one user may have.

use guard_host::{
    identity::Identity,
    quota::{Limit, Quota},
};
use nix::unistd::Pid;

use super::{Session, Sessions};
use crate::splice::{Error, Result};

impl Sessions {
    /// Splices that are under way do not count yet, so the limit can be passed by that many.
    pub fn admit_splice(&self, identity: &Identity) -> Result<()> {
        let fits = self.has_room(identity, Quota::sessions(), Session::is_spliced);
        fits.then_some(()).ok_or(Error::Crowded)
    }

    /// A process that gets no tap either is on record as a gap, and left alone.
    pub fn admits_tap(&self, identity: &Identity) -> bool {
        let fits = self.has_room(identity, Quota::sessions(), Session::is_tapped);
        if !fits {
            self.probes.remove(Pid::from_raw(identity.pid));
            self.worker
                .tell_unconfined(identity, format!("it is not observed: {}", Error::Crowded));
        }
        fits
    }

    fn has_room(&self, identity: &Identity, quota: Quota, counts: fn(&Session) -> bool) -> bool {
        let (mut mine, mut total) = (1, 1);
        for other in self.lock().values() {
            if counts(other) && other.identity.pid != identity.pid {
                mine += usize::from(other.identity.uid == identity.uid);
                total += 1;
            }
        }
        let fits = quota.admits(mine, total);
        if !fits {
            self.worker.note_limit(identity.uid, Limit::Sessions);
        }
        fits
    }
}
