//! Saves all of a relay when its worker leaves in good order, for the next worker to go on from.

use guard_engine::Side;
use serde::{Deserialize, Serialize};

use super::{Journal, Relay, SIDES, journal::Index, outbox::Outbox};
use crate::session::{Inspection, SavedDriver, SavedHold, SniffingFramer};

/// A [`Relay`] in the worker's snapshot.
#[derive(Serialize, Deserialize)]
pub struct SavedRelay {
    #[serde(rename = "judge")]
    pub(super) driver: SavedDriver,
    pub(super) traffic: SavedTraffic,
}

/// The messages that a relay had under way.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedTraffic {
    /// The journal's. If that has moved on, another relay has had the session since.
    pub epoch: u32,
    index: Index,
    #[serde(rename = "lanes")]
    directions: [Option<SavedDirection>; 2],
    holds: Vec<SavedHold>,
}

#[derive(Serialize, Deserialize)]
struct SavedDirection {
    #[serde(rename = "sieve")]
    framer: SniffingFramer,
    parked: Option<Inspection>,
    outbox: Outbox,
}

impl Relay {
    pub(super) fn suspend(mut self) -> SavedRelay {
        let directions = self.directions.0.map(|direction| {
            direction.map(|direction| SavedDirection {
                framer: direction.framer,
                parked: direction.parked,
                outbox: direction.outbox,
            })
        });
        let traffic = SavedTraffic {
            epoch: self.journal.as_mut().map_or(0, Journal::epoch),
            index: self
                .journal
                .map(|journal| journal.index)
                .unwrap_or_default(),
            directions,
            holds: self.driver.holds.suspend(),
        };
        SavedRelay {
            driver: self.driver.suspend(),
            traffic,
        }
    }

    pub(super) fn restore(&mut self, journal: &mut Journal, saved: SavedTraffic) {
        journal.index = saved.index;
        self.driver
            .restore_holds(saved.holds, |from| self.directions.get(from).is_some());
        for (from, saved) in SIDES.into_iter().zip(saved.directions) {
            self.restore_direction(from, saved);
        }
    }

    fn restore_direction(&mut self, from: Side, saved: Option<SavedDirection>) {
        let Some(direction) = self.directions.get_mut(from) else {
            return;
        };
        // The supervisor had gone before it could hear of the end.
        let Some(saved) = saved else {
            return self.close(from);
        };
        (direction.framer, direction.outbox) = (saved.framer, saved.outbox);
        // Its question was put to the last supervisor.
        if let Some(parked) = saved.parked {
            self.park(from, parked);
        }
    }
}
