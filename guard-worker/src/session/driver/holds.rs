//! The messages of one session that wait while others flow.

use std::{
    cell::{Cell, RefCell},
    task::{Context, Poll, Waker},
};

use guard_engine::{Side, Verdict};

use super::hold::{Hold, HoldEvent, SavedHold};

/// A session's held messages, oldest first. One task may poll them all, or a task each.
#[derive(Default)]
pub struct Holds {
    slots: RefCell<Vec<Slot>>,
    last_id: Cell<u64>,
}

/// Names one of a session's held messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HoldId(u64);

struct Slot {
    id: HoldId,
    hold: Hold,
    /// The task that waits for this hold alone, if one does.
    waker: Option<Waker>,
}

impl Slot {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Holds {
    pub(super) fn insert(&self, hold: Hold) -> HoldId {
        self.last_id.update(|last| last + 1);
        let id = HoldId(self.last_id.get());
        self.slots.borrow_mut().push(Slot {
            id,
            hold,
            waker: None,
        });
        id
    }

    /// Drops the holds that a later verdict cancels, and ends the waits that it satisfies.
    pub(super) fn follow(&self, verdict: &Verdict) {
        self.slots.borrow_mut().retain_mut(|slot| {
            let is_awaited = slot.hold.follow(verdict);
            if !is_awaited || slot.hold.is_ruled() {
                slot.wake();
            }
            is_awaited
        });
    }

    pub fn any(&self, test: impl Fn(&Hold) -> bool) -> bool {
        self.slots.borrow().iter().any(|slot| test(&slot.hold))
    }

    /// Ends the waits that pass `test`. Each message is refused, unless its answer has just come.
    pub fn interrupt(&self, test: impl Fn(&Hold) -> bool) {
        for slot in self.slots.borrow_mut().iter_mut() {
            if test(&slot.hold) {
                slot.hold.interrupt();
                slot.wake();
            }
        }
    }

    /// Drops the holds of a sender whose direction has closed.
    pub fn cancel_from(&self, from: Side) {
        self.slots
            .borrow_mut()
            .retain(|slot| slot.hold.from != from);
    }

    /// Polls those with no ruling yet. The others wait only for [`Self::take_ruled`].
    pub fn poll_any(&self, context: &mut Context<'_>) -> Poll<HoldEvent> {
        let mut slots = self.slots.borrow_mut();
        let open = slots.iter_mut().filter(|slot| !slot.hold.is_ruled());
        open.map(|slot| slot.hold.poll(context))
            .find(Poll::is_ready)
            .unwrap_or(Poll::Pending)
    }

    /// `None` once the hold has been cancelled.
    pub fn poll_one(&self, id: HoldId, context: &mut Context<'_>) -> Poll<Option<HoldEvent>> {
        let mut slots = self.slots.borrow_mut();
        let Some(slot) = slots.iter_mut().find(|slot| slot.id == id) else {
            return Poll::Ready(None);
        };
        slot.waker = Some(context.waker().clone());
        slot.hold.poll(context).map(Some)
    }

    /// Whether the hold's sender has asked for progress notices.
    pub fn reports_progress(&self, id: HoldId) -> bool {
        let slots = self.slots.borrow();
        slots
            .iter()
            .any(|slot| slot.id == id && slot.hold.reports_progress())
    }

    pub fn take(&self, id: HoldId) -> Option<Hold> {
        self.take_first(|slot| slot.id == id)
    }

    /// The oldest of a sender's holds whose wait is over.
    pub fn take_ruled(&self, from: Side) -> Option<Hold> {
        self.take_first(|slot| slot.hold.from == from && slot.hold.is_ruled())
    }

    fn take_first(&self, test: impl Fn(&Slot) -> bool) -> Option<Hold> {
        let mut slots = self.slots.borrow_mut();
        let index = slots.iter().position(test)?;
        Some(slots.remove(index).hold)
    }

    /// Ends every wait with no outcome, for the next worker to go on with.
    pub fn suspend(&self) -> Vec<SavedHold> {
        self.slots
            .take()
            .into_iter()
            .map(|slot| slot.hold.suspend())
            .collect()
    }
}
