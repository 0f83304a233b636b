//! A set of hashes in bounded memory.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

/// Remembers at least the latest `KEPT` hashes, and at most twice as many.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, bound = "S: BuildHasher + Default")]
pub struct RecentSet<const KEPT: usize, S = RandomState> {
    newer: HashSet<u64, S>,
    older: HashSet<u64, S>,
}

impl<const KEPT: usize, S: BuildHasher> RecentSet<KEPT, S> {
    pub fn insert(&mut self, hash: u64) {
        if self.newer.len() >= KEPT {
            std::mem::swap(&mut self.older, &mut self.newer);
            self.newer.clear();
        }
        self.newer.insert(hash);
    }

    pub fn contains(&self, hash: u64) -> bool {
        self.newer.contains(&hash) || self.older.contains(&hash)
    }
}
