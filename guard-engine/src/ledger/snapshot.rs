//! Carries the ledger to another process. The driver stores the pins itself, and
//! redacted values are never saved.

use super::Ledger;
use crate::snapshot::Snapshot;

impl Ledger {
    pub fn save(&self) -> Snapshot {
        let clients = self.clients.lock();
        let snapshot = if clients.entries.is_empty() {
            Snapshot::new()
        } else {
            Snapshot::new().with("placeholders", &*clients)
        };
        snapshot
            .with("issued values", &*self.issued.lock())
            .with("rate limits", &*self.rates.lock())
            .with("offered tools", &*self.offers.lock())
            .with("provenance", &*self.histories.lock())
    }

    /// For a ledger that no session uses yet, whose clock is `ahead_ms` ahead of the saved one's.
    /// Returns the names of the parts that could not be read.
    pub fn restore(&self, mut snapshot: Snapshot, ahead_ms: i64) -> Vec<String> {
        snapshot.put_back("placeholders", &mut *self.clients.lock());
        snapshot.put_back("issued values", &mut *self.issued.lock());
        snapshot.put_back("offered tools", &mut *self.offers.lock());
        snapshot.put_back("provenance", &mut *self.histories.lock());
        let mut rates = self.rates.lock();
        snapshot.put_back("rate limits", &mut *rates);
        for (_, buckets) in rates.entries.values_mut() {
            buckets.shift(ahead_ms);
        }
        snapshot.unread()
    }
}
