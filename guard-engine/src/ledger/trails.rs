//! Where the sessions of one client find the trail that they share.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use super::Ledger;
use crate::Peers;
use crate::provenance::Trail;

/// How many of a user's clients keep their trail while they have no session.
const MAX_IDLE: usize = 16;

/// A session holds its client's trail, so no number of other clients can push that one out.
#[derive(Debug, Default)]
pub struct Trails {
    by_client: HashMap<String, Weak<Mutex<Trail>>>,
    latest: VecDeque<Arc<Mutex<Trail>>>,
}

impl Ledger {
    pub(crate) fn trail(&self, peers: &Peers) -> Arc<Mutex<Trail>> {
        self.trails.with(&peers.user, |trails| {
            let Trails { by_client, latest } = trails;
            let trail = by_client.get(&peers.client).and_then(Weak::upgrade);
            let trail = trail.unwrap_or_default();
            if by_client.len() == by_client.capacity() {
                by_client.retain(|_, trail| trail.strong_count() > 0);
            }
            by_client.insert(peers.client.clone(), Arc::downgrade(&trail));
            latest.retain(|other| !Arc::ptr_eq(other, &trail));
            latest.push_front(Arc::clone(&trail));
            latest.truncate(MAX_IDLE);
            trail
        })
    }
}
