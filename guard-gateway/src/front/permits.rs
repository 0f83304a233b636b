//! Counts connections and requests, so that nobody takes them all.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use guard_worker::http::BodyQuota;
use tokio::sync::Notify;

/// Counts what each caller has under way. A caller with nothing under way is forgotten.
#[derive(Clone, Default)]
pub struct CallerPermits(Rc<RefCell<HashMap<String, (usize, BodyQuota)>>>);

/// One connection or request that counts against its caller's limit, until it is dropped.
pub struct CallerPermit {
    permits: CallerPermits,
    name: String,
    /// Shared by all of the caller's permits.
    pub quota: BodyQuota,
}

impl CallerPermits {
    pub fn take(&self, name: &str, limit: usize) -> Option<CallerPermit> {
        let mut permits = self.0.borrow_mut();
        let (held, quota) = permits.entry(name.into()).or_default();
        (*held < limit).then(|| {
            *held += 1;
            CallerPermit {
                permits: self.clone(),
                name: name.into(),
                quota: quota.clone(),
            }
        })
    }
}

impl Drop for CallerPermit {
    fn drop(&mut self) {
        let mut permits = self.permits.0.borrow_mut();
        match permits.get_mut(&self.name) {
            Some((held, _)) if *held > 1 => *held -= 1,
            _ => drop(permits.remove(&self.name)),
        }
    }
}

/// All connections. When it is full, the oldest with no authenticated request open makes room.
#[derive(Default)]
pub struct ConnectionTable {
    arrivals: Cell<u64>,
    present: Rc<RefCell<BTreeMap<u64, Rc<ConnectionState>>>>,
}

/// What the table knows of a connection when it chooses one to evict.
#[derive(Default)]
pub struct ConnectionState {
    pub is_known: Cell<bool>,
    pub is_served: Cell<bool>,
    pub evicted: Notify,
}

/// A connection's place in the [`ConnectionTable`], until it is dropped.
pub struct TableEntry {
    arrival: u64,
    present: Rc<RefCell<BTreeMap<u64, Rc<ConnectionState>>>>,
    pub state: Rc<ConnectionState>,
}

impl ConnectionTable {
    pub fn enter(&self, limit: usize) -> Option<TableEntry> {
        let mut present = self.present.borrow_mut();
        if present.len() >= limit {
            // Strangers go before callers that are between requests.
            let waiting = present.iter().filter(|(_, state)| !state.is_served.get());
            let (&oldest, _) = waiting.min_by_key(|(_, state)| state.is_known.get())?;
            present.remove(&oldest)?.evicted.notify_one();
        }
        let arrival = self.arrivals.replace(self.arrivals.get() + 1);
        Some(TableEntry {
            arrival,
            present: Rc::clone(&self.present),
            state: Rc::clone(present.entry(arrival).or_default()),
        })
    }
}

impl Drop for TableEntry {
    fn drop(&mut self) {
        self.present.borrow_mut().remove(&self.arrival);
    }
}
