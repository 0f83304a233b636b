//! What was found in the tool definitions that a user's servers have listed, so that each is read once.

use std::collections::HashMap;
use std::sync::Arc;

use super::Ledger;
use crate::detect::poison::{Owner, Signs};
use crate::model::{Digest, Peers};

/// When a user has this many, they are all forgotten.
const MAX_PER_USER: usize = 4096;

/// What was found in one definition.
#[derive(Debug)]
pub struct Examined {
    pub signs: Signs,
    /// The look-alike hashes of the names that it mentions, and whose they were. The signs hold for
    /// as long as these do.
    pub names: Vec<(u64, Owner)>,
}

/// By the digest of the definition.
pub(super) type ExaminedTools = HashMap<Digest, Arc<Examined>>;

impl Ledger {
    pub(crate) fn examined(&self, peers: &Peers, definition: Digest) -> Option<Arc<Examined>> {
        (self.examined).with(&peers.user, |tools| tools.get(&definition).cloned())
    }

    pub(crate) fn record_examined(&self, peers: &Peers, definition: Digest, examined: Examined) {
        self.examined.with(&peers.user, |tools| {
            if tools.len() >= MAX_PER_USER {
                tools.clear();
            }
            tools.insert(definition, Arc::new(examined));
        });
    }
}
