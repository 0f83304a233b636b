//! Carries the ledger to another process. The driver stores the pins itself, and
//! redacted values are never saved.

use super::Ledger;
use crate::Saved;

impl Ledger {
    pub fn save(&self) -> Saved {
        let clients = self.clients.lock();
        let saved = match clients.entries.is_empty() {
            true => Saved::new(),
            false => Saved::new().with("placeholders", &*clients),
        };
        saved
            .with("issued values", &*self.issued.lock())
            .with("rate limits", &*self.rates.lock())
            .with("offered tools", &*self.offers.lock())
            .with("provenance", &*self.trails.lock())
    }

    /// For a ledger that no session uses yet, whose clock is `ahead_ms` ahead of the saved one's.
    /// Returns the names of the parts that could not be read.
    pub fn restore(&self, mut saved: Saved, ahead_ms: i64) -> Vec<String> {
        saved.put_back("placeholders", &mut *self.clients.lock());
        saved.put_back("issued values", &mut *self.issued.lock());
        saved.put_back("offered tools", &mut *self.offers.lock());
        saved.put_back("provenance", &mut *self.trails.lock());
        let mut rates = self.rates.lock();
        saved.put_back("rate limits", &mut *rates);
        for (_, buckets) in rates.entries.values_mut() {
            buckets.shift(ahead_ms);
        }
        saved.unread()
    }
}
