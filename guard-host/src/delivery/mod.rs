//! Delivers receipts to the policy's sinks: notices to webhooks, and signed lines to collectors.
//!
//! Each sink has a thread that follows the chain on disk, so no session ever waits for one. What
//! has been delivered is kept in the state directory, where any number of processes take turns at
//! it. Only a child without privileges touches the network.

mod collector;
mod courier;
mod credentials;
mod notice;
mod progress;
pub mod sender;
mod status;
mod turn;
mod watch;
mod webhook;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use courier::{Handle, Phase};
use guard_engine::Sink;
pub use notice::HELD_AS;
use status::Tallies;
pub use status::{DeliveryStatus, Tally};

use crate::{state::StateDir, sync::lock};

/// How long a process that exits goes on delivering. The next one delivers the rest.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// Keeps one courier running for each sink of the policy in force.
pub struct Deliveries {
    directory: PathBuf,
    couriers: Mutex<Vec<Handle>>,
    tallies: Arc<Tallies>,
}

impl Deliveries {
    /// Call it before this process writes a receipt: a new webhook hears of no earlier one.
    pub fn start(state: &StateDir, sinks: &[Sink]) -> Self {
        let absolute = std::path::absolute(state.path());
        let deliveries = Self {
            directory: absolute.unwrap_or_else(|_| state.path().into()),
            couriers: Mutex::default(),
            tallies: Arc::default(),
        };
        deliveries.configure(sinks);
        deliveries
    }

    /// Takes up a new policy. It never waits for the network.
    pub fn configure(&self, sinks: &[Sink]) {
        let mut couriers = lock(&self.couriers);
        let mut earlier = std::mem::take(&mut *couriers);
        for sink in sinks {
            let kept = earlier
                .extract_if(.., |courier| courier.take_up(sink))
                .next();
            let start = || Handle::start(&self.directory, sink, &self.tallies);
            match kept.map_or_else(start, Ok) {
                Ok(courier) => couriers.push(courier),
                Err(error) => log::error!("cannot start {}: {error}", turn::name_of(sink)),
            }
        }
        for removed in earlier {
            removed.enter(Phase::Removed);
        }
    }

    pub fn status(&self) -> DeliveryStatus {
        self.tallies.get()
    }

    /// Shows `listener` the status now and after each change, in place of the last listener.
    pub fn report_to(&self, listener: impl Fn(DeliveryStatus) + Send + 'static) {
        self.tallies.report_to(Box::new(listener));
    }

    /// Delivers what is left, as far as that is quick. Call it after the last receipt.
    pub fn finish(&self) {
        let couriers = std::mem::take(&mut *lock(&self.couriers));
        let deadline = Instant::now() + EXIT_GRACE;
        for courier in &couriers {
            courier.enter(Phase::Finishing);
        }
        for courier in &couriers {
            courier.await_end(deadline);
        }
    }
}
