//! The tokens and numbers that servers have shown to a user, as keyed hashes.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::model::Peers;

/// At least this many of the latest are remembered, and at most twice as many.
const KEPT: usize = 3500;

/// Keyed hashes of the latest tokens that servers have shown one user, in two generations.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Issued {
    newer: HashSet<u64, BuildHasherDefault<IdentityHasher>>,
    older: HashSet<u64, BuildHasherDefault<IdentityHasher>>,
}

/// Nobody can steer a keyed hash, so it needs no second one.
#[derive(Default)]
struct IdentityHasher(u64);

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
            for &digest in digests {
                if issued.newer.len() >= KEPT {
                    std::mem::swap(&mut issued.older, &mut issued.newer);
                    issued.newer.clear();
                }
                issued.newer.insert(digest);
            }
        });
    }

    pub(crate) fn was_issued(&self, peers: &Peers, digest: u64) -> bool {
        let users = self.issued.lock();
        let issued = users.get(&peers.user);
        issued
            .is_some_and(|issued| issued.newer.contains(&digest) || issued.older.contains(&digest))
    }
}
