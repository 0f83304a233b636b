//! What the relay and the tap share: one way to judge a frame, and one record of the result.

mod chain;
mod inventory;
mod judge;
mod recorder;
mod sieve;

use std::{cell::RefCell, fs::File, rc::Rc, sync::Arc, time::Instant};

use guard_engine::{Ledger, Policy, receipt::Event};
pub use inventory::{Entry, Inventory};
pub use judge::{Judge, Outcome};
pub use recorder::new_session_id;
pub use sieve::{Expect, Piece, Sieve};

use crate::{
    metrics::Metrics,
    policy_file::PolicySource,
    receipts::{self, Queue},
    state::PinLog,
};

/// The state of the one thread that runs every session.
pub struct Shared {
    policy: RefCell<Arc<Policy>>,
    policy_digest: RefCell<String>,
    /// Absent only under a `wrap` that has nowhere to keep them.
    pub receipts: Option<Queue>,
    ledger: Ledger,
    pins: RefCell<PinLog>,
    /// The same moment twice: the engine gets Unix time that a change of the clock cannot move.
    started: Instant,
    started_ms: u64,
    pub metrics: Metrics,
    pub inventory: Inventory,
}

impl Shared {
    pub fn new(
        source: &PolicySource,
        pins: File,
        receipts: Option<Queue>,
    ) -> anyhow::Result<Rc<Self>> {
        let policy = source.compile()?;
        let (ledger, mut pins) = (Ledger::default(), PinLog::new(pins));
        pins.sync(&ledger, Instant::now());
        let metrics = Metrics::new()?;
        metrics.set_mode(policy.mode());
        Ok(Rc::new(Self {
            policy: RefCell::new(Arc::new(policy)),
            policy_digest: RefCell::new(source.digest()),
            receipts,
            ledger,
            pins: RefCell::new(pins),
            started: Instant::now(),
            started_ms: crate::runtime::unix_ms(),
            metrics,
            inventory: Inventory::default(),
        }))
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.policy.borrow())
    }

    /// Sessions take it up with their next frame.
    pub fn set_policy(&self, source: &PolicySource) -> anyhow::Result<()> {
        let policy = source.compile()?;
        self.metrics.set_mode(policy.mode());
        self.inventory.rename_all(&policy);
        self.policy.replace(Arc::new(policy));
        self.policy_digest.replace(source.digest());
        self.record_policy_load(source);
        Ok(())
    }

    pub fn record_policy_load(&self, source: &PolicySource) {
        self.record(receipts::note(Event::PolicyLoad, self.policy_subject()).saying(&source.name));
    }
}
