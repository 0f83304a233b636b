//! Carries what the sessions share to the next worker.

use guard_engine::{Snapshot, receipt::Event, sanitised};
use guard_host::receipts::note;
use serde::{Deserialize, Serialize};

use super::{Moment, SharedState, chain};

/// The [`SharedState`] in the worker's snapshot.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedState {
    ledger: Snapshot,
    /// What the engine's clock showed, and when.
    clock: Option<(u64, Moment)>,
    chain_key: Option<chain::Key>,
}

impl SharedState {
    /// Call it once no session judges any more.
    pub(crate) fn suspend(&self) -> SavedState {
        SavedState {
            ledger: self.ledger.save(),
            clock: Some((self.now_ms(), Moment::now())),
            chain_key: Some(self.chain_key.get()),
        }
    }

    /// Call it before any session starts.
    pub(crate) fn restore(&self, saved: SavedState) {
        self.chain_key.update(|own| saved.chain_key.unwrap_or(own));
        // The host's date may have been set since the last worker read it.
        let ahead_ms = saved.clock.map_or(0, |(then_ms, then)| {
            let old_now_ms = then_ms.saturating_add(then.elapsed().as_millis() as u64);
            self.now_ms().wrapping_sub(old_now_ms).cast_signed()
        });
        if let Some(loss) = describe_loss(&self.ledger.restore(saved.ledger, ahead_ms)) {
            log::warn!("{loss}");
            self.record(note(Event::Gap, self.policy_subject()).saying(&loss));
        }
    }
}

pub(crate) fn describe_loss(parts: &[String]) -> Option<String> {
    let names = sanitised(&parts.join(", "));
    (!parts.is_empty()).then(|| format!("state from before the restart could not be read: {names}"))
}
