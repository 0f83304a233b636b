//! Enters a verdict in the journal, before any of its bytes are written.

use guard_engine::{Mode, Pairing, Pending, Side};

use super::{
    Field, Journal,
    requests::{OnWritten, RequestState},
};
use crate::session::Judged;

impl Journal {
    /// Enters a frame whose bytes have been queued, and lets it leave the spool. `unjudged` bytes
    /// stay there.
    ///
    /// `attach` gets what to note once the queued bytes are written. The result is the same for
    /// the guard's reply to the sender.
    pub fn record(
        &mut self,
        from: Side,
        judged: &Judged,
        unjudged: usize,
        mut attach: impl FnMut(OnWritten),
    ) -> Vec<OnWritten> {
        let Some(verdict) = &judged.verdict else {
            self.record_unjudged(from, unjudged);
            return Vec::new();
        };
        let spooled_at = self.leaving_at(from, unjudged);
        let delivery = &judged.delivery;
        let is_forwarded = delivery.is_original || delivery.onward.is_some();
        let held = match judged.mode {
            Mode::Enforce => &verdict.held[..],
            Mode::Observe => &[],
        };
        let deferrals = || held.iter().filter_map(|held| held.deferral.as_ref());
        for (index, message) in verdict.messages.iter().enumerate() {
            message.evicted.iter().for_each(|key| self.remove(*key));
            let is_held = held.iter().any(|held| held.index == index);
            match &message.pairing {
                Pairing::Opened(pending) => {
                    self.insert_pending(pending, spooled_at);
                    if deferrals().any(|deferral| deferral.awaits == pending.key) {
                        // The request is the guard's own, so the client expects no reply.
                        self.set_state(pending.key, RequestState::Answered);
                    } else if !is_held {
                        attach(OnWritten::Forward(pending.key));
                    }
                }
                Pairing::Closed(key) if is_forwarded && !self.was_asked_by(*key, from) => {
                    self.set_state(*key, RequestState::InWorker);
                    attach(OnWritten::Answer(*key));
                }
                Pairing::Closed(key) => self.remove(*key),
                Pairing::None if is_held => self.set(from, Field::Unaccounted, true),
                Pairing::None => {}
            }
        }
        for deferral in deferrals() {
            self.insert_pending(&deferral.pending, spooled_at);
        }
        let mut updates = Vec::new();
        if delivery.reply.is_some() {
            let method = match verdict.messages.as_slice() {
                [only] => only.method,
                _ => "other",
            };
            for id in verdict.reply_ids() {
                let key = self.own_key();
                self.insert(key, from, (method, id.as_ref()), spooled_at);
                updates.push(OnWritten::Answer(key));
            }
        }
        self.commit(from, unjudged);
        updates
    }

    /// The same for bytes that have been queued with no verdict.
    pub fn record_unjudged(&mut self, from: Side, unjudged: usize) {
        self.set(from, Field::Unaccounted, true);
        self.commit(from, unjudged);
    }

    fn insert_pending(&mut self, request: &Pending, spooled_at: Option<usize>) {
        self.insert(
            request.key,
            request.from,
            (request.method, request.id.as_ref()),
            spooled_at,
        );
    }
}
