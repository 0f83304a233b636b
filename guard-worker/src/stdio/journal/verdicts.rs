//! Enters a verdict in the journal, before any of its bytes are written.

use guard_engine::{Forward, Pairing, Pending, Side, Verdict};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Field, Journal,
    requests::{Debt, Standing},
};
use crate::stdio::Relay;

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

impl Relay {
    /// Attaches debts to what the verdict has forwarded, and returns those that its reply settles.
    pub fn enter(&mut self, from: Side, verdict: &Verdict, has_passed: bool) -> Vec<Debt> {
        let (Some(journal), Some(lane)) = (&mut self.journal, self.lanes.get_mut(from)) else {
            return Vec::new();
        };
        let unjudged = lane.sieve.unjudged();
        let spooled_at = journal.leaving_at(from, unjudged);
        let owe = |journal: &mut Journal, it: &Pending| {
            journal.owe(it.key, it.from, (it.method, it.id.as_ref()), spooled_at);
        };
        let is_forwarded = has_passed || verdict.forward != Forward::Nothing;
        let held = if has_passed { &[][..] } else { &verdict.held };
        let deferrals = || held.iter().filter_map(|held| held.deferral.as_ref());
        for (index, message) in verdict.messages.iter().enumerate() {
            message.evicted.iter().for_each(|key| journal.forgive(*key));
            let is_held = held.iter().any(|held| held.index == index);
            match &message.pairing {
                Pairing::Opened(pending) => {
                    owe(journal, pending);
                    if deferrals().any(|deferral| deferral.awaits == pending.key) {
                        // It is the guard's own, so the client is owed nothing.
                        journal.set_standing(pending.key, Standing::Answered);
                    } else if !is_held {
                        lane.outbox.attach(Debt::Forward(pending.key));
                    }
                }
                Pairing::Closed(key) if is_forwarded && !journal.was_asked_by(*key, from) => {
                    journal.set_standing(*key, Standing::InHand);
                    lane.outbox.attach(Debt::Answer(*key));
                }
                Pairing::Closed(key) => journal.forgive(*key),
                Pairing::None if is_held => journal.set(from, Field::Unaccounted, true),
                Pairing::None => {}
            }
        }
        deferrals().for_each(|deferral| owe(journal, &deferral.pending));
        let method = match verdict.messages.as_slice() {
            [only] => only.method,
            _ => "other",
        };
        let reply = verdict.reply.as_ref().filter(|_| !has_passed);
        let owe_reply = |id: &RawValue| {
            let key = journal.own_key();
            journal.owe(key, from, (method, id.get().as_bytes()), spooled_at);
            Debt::Answer(key)
        };
        let debts = reply
            .into_iter()
            .flat_map(|reply| ids_in(reply))
            .map(owe_reply)
            .collect();
        journal.commit(from, unjudged);
        debts
    }

    /// For bytes that have been queued with no verdict.
    pub fn enter_unjudged(&mut self, from: Side) {
        if let (Some(journal), Some(lane)) = (&mut self.journal, self.lanes.get(from)) {
            journal.set(from, Field::Unaccounted, true);
            journal.commit(from, lane.sieve.unjudged());
        }
    }
}

/// The ids in a line that the engine has written.
fn ids_in(reply: &[u8]) -> Vec<&RawValue> {
    let answers: Result<Vec<Answer>, _> = match reply.first() {
        Some(b'[') => serde_json::from_slice(reply),
        _ => serde_json::from_slice(reply).map(|one| vec![one]),
    };
    answers
        .into_iter()
        .flatten()
        .filter_map(|answer| answer.id)
        .collect()
}
