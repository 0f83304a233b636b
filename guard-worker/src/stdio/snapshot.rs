//! Saves all of a relay when its worker leaves in good order, for the next worker to go on from.

use guard_engine::Side;
use serde::{Deserialize, Serialize};

use super::{Journal, Relay, SIDES, journal::Index, outbox::Outbox};
use crate::session::{Inspection, SavedHold, SavedJudge, Sieve};

#[derive(Serialize, Deserialize)]
pub struct SavedRelay {
    pub(super) judge: SavedJudge,
    pub(super) traffic: SavedTraffic,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedTraffic {
    /// The journal's. If that has moved on, another relay has had the session since.
    pub epoch: u32,
    index: Index,
    lanes: [Option<SavedLane>; 2],
    holds: Vec<SavedHold>,
}

#[derive(Serialize, Deserialize)]
struct SavedLane {
    sieve: Sieve,
    parked: Option<Inspection>,
    outbox: Outbox,
}

impl Relay {
    pub(super) fn suspend(mut self) -> SavedRelay {
        let lanes = self.lanes.0.map(|lane| {
            lane.map(|lane| SavedLane {
                sieve: lane.sieve,
                parked: lane.parked,
                outbox: lane.outbox,
            })
        });
        let traffic = SavedTraffic {
            epoch: self.journal.as_mut().map_or(0, Journal::epoch),
            index: self
                .journal
                .map(|journal| journal.index)
                .unwrap_or_default(),
            lanes,
            holds: self.judge.holds.suspend(),
        };
        SavedRelay {
            judge: self.judge.suspend(),
            traffic,
        }
    }

    pub(super) fn restore(&mut self, journal: &mut Journal, saved: SavedTraffic) {
        journal.index = saved.index;
        self.judge
            .restore_holds(saved.holds, |from| self.lanes.get(from).is_some());
        for (from, saved) in SIDES.into_iter().zip(saved.lanes) {
            self.restore_lane(from, saved);
        }
    }

    fn restore_lane(&mut self, from: Side, saved: Option<SavedLane>) {
        let Some(lane) = self.lanes.get_mut(from) else {
            return;
        };
        // The supervisor had gone before it could hear of the end.
        let Some(saved) = saved else {
            return self.close(from);
        };
        (lane.sieve, lane.outbox) = (saved.sieve, saved.outbox);
        // Its question was put to the last supervisor.
        if let Some(parked) = saved.parked {
            self.park(from, parked);
        }
    }
}
