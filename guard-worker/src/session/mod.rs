//! What the relay and the tap share: one way to judge a frame, and one record of the result.

mod async_driver;
mod chain;
mod driver;
mod egress;
mod inventory;
mod launch;
mod moment;
mod policies;
mod rate_log;
mod recorder;
mod reload;
mod snapshot;
mod sniffing;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs::File,
    rc::Rc,
    time::Instant,
};

pub use async_driver::{Conversation, Passage, Resolver, Wait, Waited};
pub use driver::{Due, EngineLost, Hold, Judge, Outcome, SavedHold, SavedJudge};
use guard_engine::{Ledger, TagKey};
use guard_host::{policy_file::Loaded, state::PinLog};
pub use inventory::{Entry, Inventory};
pub use launch::Inherits;
pub use moment::Moment;
use policies::{InForce, OwnLayer};
use rate_log::RateLog;
pub use recorder::new_session_id;
pub use sniffing::{Expect, Piece, Sieve};

use crate::{metrics::Metrics, receipt_queue::Queue};

/// The state of the one thread that runs every session.
pub struct Shared {
    host: RefCell<(Loaded, InForce)>,
    users: RefCell<HashMap<u32, OwnLayer>>,
    /// Absent only under a `wrap` that has nowhere to keep them.
    pub receipts: Option<Queue>,
    ledger: Ledger,
    /// Only a worker has one.
    rate_log: RefCell<Option<RateLog>>,
    pins: RefCell<PinLog>,
    /// The same moment twice: the engine gets Unix time that a change of the clock cannot move.
    started: Instant,
    started_ms: u64,
    chain_key: Cell<chain::Key>,
    conduct: RefCell<egress::Conduct>,
    pub metrics: Metrics,
    pub inventory: Inventory,
    pub shares: crate::quota::Shares,
    pub desk: crate::approvals::Desk,
}

impl Shared {
    pub fn new(
        host: Loaded,
        pins: File,
        tag_key: TagKey,
        receipts: Option<Queue>,
    ) -> anyhow::Result<Rc<Self>> {
        let in_force = InForce::of(&host);
        let (ledger, mut pins) = (Ledger::new(tag_key), PinLog::new(pins));
        pins.sync(&ledger, Instant::now());
        let metrics = Metrics::new()?;
        Ok(Rc::new(Self {
            host: RefCell::new((host, in_force)),
            users: RefCell::default(),
            receipts,
            ledger,
            rate_log: RefCell::default(),
            pins: RefCell::new(pins),
            started: Instant::now(),
            started_ms: guard_host::clock::unix_ms(),
            chain_key: Cell::new(chain::Key::random()?),
            conduct: RefCell::default(),
            shares: crate::quota::Shares::new(metrics.limited.clone()),
            metrics,
            inventory: Inventory::default(),
            desk: Default::default(),
        }))
    }

    fn now_ms(&self) -> u64 {
        self.ms_at(Instant::now())
    }

    fn ms_at(&self, moment: Instant) -> u64 {
        self.started_ms + moment.duration_since(self.started).as_millis() as u64
    }
}
