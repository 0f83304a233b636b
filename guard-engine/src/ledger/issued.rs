//! The tokens and numbers that servers have shown to a user, as keyed hashes.

use std::hash::{BuildHasherDefault, Hasher};

use super::Ledger;
use crate::model::Peers;
use crate::recent_set::RecentSet;

/// At least this many of the latest are remembered.
const KEPT: usize = 3500;

/// Keyed hashes of the latest tokens that servers have shown one user.
pub(super) type Issued = RecentSet<KEPT, BuildHasherDefault<IdentityHasher>>;

/// Nobody can steer a keyed hash, so it needs no second one.
#[derive(Default)]
pub(super) struct IdentityHasher(u64);

impl Hasher for IdentityHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes
            .first_chunk()
            .map_or(0, |digest| u64::from_ne_bytes(*digest));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl Ledger {
    pub(crate) fn note_issued(&self, peers: &Peers, digests: &[u64]) {
        self.issued.with(&peers.user, |issued| {
            digests.iter().for_each(|&digest| issued.insert(digest));
        });
    }

    pub(crate) fn was_issued(&self, peers: &Peers, digest: u64) -> bool {
        let users = self.issued.lock();
        let issued = users.get(&peers.user);
        issued.is_some_and(|issued| issued.contains(digest))
    }
}
