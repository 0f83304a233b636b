//! Where the sessions of one client find the history that they share.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Ledger;
use crate::history::History;
use crate::model::Peers;

/// How many of a user's clients keep their history while they have no session.
const MAX_IDLE: usize = 16;

/// The history of each of one user's clients. A session holds on to its client's, so no number of
/// other clients can push that one out.
#[derive(Debug, Default)]
pub struct Histories {
    by_client: HashMap<String, Weak<History>>,
    latest: VecDeque<Arc<History>>,
    /// Of sessions that have been suspended, by client.
    leaving: HashMap<String, Arc<History>>,
    /// Restored, and not yet taken by a session.
    unclaimed: HashMap<String, Arc<History>>,
}

#[derive(Serialize, Deserialize)]
struct SavedHistory {
    client: String,
    #[serde(rename = "trail")]
    history: Arc<History>,
    /// Its place among the latest.
    rank: Option<usize>,
}

impl Serialize for Histories {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let saved = self.by_client.iter().filter_map(|(client, history)| {
            let history = history.upgrade()?;
            // This applies its backlog, which serde would skip.
            drop(history.index());
            let rank = self
                .latest
                .iter()
                .position(|other| Arc::ptr_eq(other, &history));
            let is_orphan = rank.is_none() && self.unclaimed.contains_key(client);
            (!is_orphan).then(|| SavedHistory {
                client: client.clone(),
                history,
                rank,
            })
        });
        Vec::from_iter(saved).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Histories {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut saved = Vec::<SavedHistory>::deserialize(from)?;
        saved.sort_by_key(|entry| entry.rank);
        let mut histories = Self::default();
        for entry in saved {
            (histories.by_client).insert(entry.client.clone(), Arc::downgrade(&entry.history));
            match entry.rank {
                Some(_) => histories.latest.push_back(entry.history),
                None => drop(histories.unclaimed.insert(entry.client, entry.history)),
            }
        }
        Ok(histories)
    }
}

impl Ledger {
    pub(crate) fn keep_history(&self, peers: &Peers, history: &Arc<History>) {
        self.histories.with(&peers.user, |histories| {
            (histories.leaving).insert(peers.client.clone(), Arc::clone(history));
        });
    }

    pub(crate) fn claim_history(&self, peers: &Peers) -> Option<Arc<History>> {
        self.histories.with(&peers.user, |histories| {
            let history = histories.by_client.get(&peers.client)?.upgrade();
            histories.leaving.remove(&peers.client);
            histories.unclaimed.remove(&peers.client);
            history
        })
    }

    pub(crate) fn history(&self, peers: &Peers) -> Arc<History> {
        self.histories.with(&peers.user, |histories| {
            let Histories {
                by_client,
                latest,
                unclaimed,
                ..
            } = histories;
            let history = by_client.get(&peers.client).and_then(Weak::upgrade);
            let history = history.unwrap_or_default();
            unclaimed.remove(&peers.client);
            if by_client.len() == by_client.capacity() {
                by_client.retain(|_, history| history.strong_count() > 0);
            }
            by_client.insert(peers.client.clone(), Arc::downgrade(&history));
            latest.retain(|other| !Arc::ptr_eq(other, &history));
            latest.push_front(Arc::clone(&history));
            latest.truncate(MAX_IDLE);
            history
        })
    }
}
