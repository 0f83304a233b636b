//! Takes up a session whose worker was killed, so that each request still gets exactly one answer.
//!
//! What was read but not judged is judged now. A request that was lost after its verdict, or whose
//! answer was, gets an error and is never sent again.

use std::collections::HashSet;

use guard_engine::{Cleared, Side, Unjudged, lost_requests};

use super::{
    Directions, Journal, SIDES,
    journal::{Field, OnWritten, RecoveredRequest, RequestState, SERVER_BYTES, usable_bytes},
};
use crate::session::SessionDriver;

/// For how many restarts a late reply to an answered request is still dropped.
const MEMORY_EPOCHS: u32 = 16;

pub(super) fn recover(
    journal: &mut Journal,
    directions: &mut Directions,
    driver: &mut SessionDriver,
) -> anyhow::Result<()> {
    SIDES
        .into_iter()
        .for_each(|from| give_up_unsafe_bytes(journal, from));
    let mut recovered = journal.recover_requests();
    let mut has_lost_bytes = false;
    for from in SIDES {
        let start = journal.recover_spool(from).start;
        // Their frame is still in the spool, and makes them again.
        let uncommitted = |request: &mut RecoveredRequest| {
            request.from == from && request.spooled_at == Some(start)
        };
        recovered
            .extract_if(.., uncommitted)
            .for_each(|request| journal.free(request.slot));
    }
    let epoch = journal.epoch();
    let is_old = |request: &mut RecoveredRequest| {
        request.state == RequestState::Answered && epoch.wrapping_sub(request.epoch) > MEMORY_EPOCHS
    };
    recovered
        .extract_if(.., is_old)
        .for_each(|request| journal.free(request.slot));
    for from in SIDES {
        let last = journal.last_write(from);
        let is_unsure = journal.is(from, Field::Unaccounted) || journal.is(from, Field::Passing);
        for request in recovered.iter_mut().filter(|request| request.from != from) {
            match request.state {
                _ if last.delivered == Some(request.ticket) => {
                    request.state = RequestState::Answered
                }
                RequestState::Forwarded if is_unsure => request.state = RequestState::InWorker,
                _ => {}
            }
            journal.conclude(request.slot, request.state);
        }
        has_lost_bytes |= is_unsure || !last.ending.is_empty();
        journal.set(from, Field::MidLine, !last.ending.is_empty());
        journal.set(from, Field::Needed, 0_u32);
        if let Some(direction) = directions.get_mut(from) {
            direction
                .outbox
                .push(Cleared::unjudged(last.ending, Unjudged::Framing));
        }
    }
    has_lost_bytes |= recovered
        .iter()
        .any(|request| request.state == RequestState::InWorker);
    restore_requests(journal, directions, driver, recovered)?;
    for from in SIDES {
        replay(journal, directions, from);
    }
    if has_lost_bytes {
        driver.note_gap("a worker died while it held bytes of this session");
    }
    Ok(())
}

fn restore_requests(
    journal: &mut Journal,
    directions: &mut Directions,
    driver: &mut SessionDriver,
    mut recovered: Vec<RecoveredRequest>,
) -> anyhow::Result<()> {
    // The engine gives up on all that it has, so those that stay pending come last.
    recovered.sort_by_key(|request| {
        (
            request.state == RequestState::Forwarded,
            request.state == RequestState::InWorker,
        )
    });
    let mut given_errors = HashSet::new();
    for request in recovered {
        let engine = driver.engine()?;
        let is_repeat = request.state == RequestState::InWorker
            && !given_errors.insert((request.from, request.id.clone()));
        let pending = (!is_repeat)
            .then(|| engine.restore_pending(request.from, &request.method, &request.id));
        let Some(pending) = pending.flatten() else {
            journal.free(request.slot);
            continue;
        };
        journal.rekey(request.slot, pending.key);
        match request.state {
            RequestState::Forwarded => {}
            RequestState::Answered => drop(engine.abandon_pending(request.from)),
            RequestState::InWorker => {
                let error = engine.abandon_pending(request.from).pop();
                if let (Some(error), Some(back)) =
                    (error, directions.get_mut(request.from.opposite()))
                {
                    let error = Cleared::unjudged(error, Unjudged::OwnMessage);
                    back.outbox
                        .interject(error, vec![OnWritten::ErrorReply(pending.key)]);
                }
            }
        }
    }
    Ok(())
}

fn replay(journal: &mut Journal, directions: &mut Directions, from: Side) {
    let spooled = journal.spooled(from);
    // The start of a line can harm a worker only by its size.
    let may_harm = spooled.len() > SERVER_BYTES || spooled.contains(&b'\n');
    // First, since the copy itself may be what the next worker has to avoid.
    journal.set(from, Field::Replayed, may_harm);
    if let Some(direction) = directions.get_mut(from) {
        let (head, rest) = journal.split_at_cut(from);
        if !head.is_empty() {
            // Otherwise its sender would be blamed for invalid JSON.
            direction.framer.push(head);
            direction.framer.discard();
        }
        direction.framer.push(rest);
    }
}

/// Gives up what cannot be replayed, and counts the requests in it as lost.
fn give_up_unsafe_bytes(journal: &mut Journal, from: Side) {
    let len = journal.recover_spool(from).len();
    if journal.is(from, Field::Passing) {
        // They may have gone on unjudged.
        give_up(journal, from, len);
    } else if journal.is(from, Field::Replayed) || len > usable_bytes(from) {
        // They have outlived two workers, or need more memory than there is: they might kill every
        // worker to come.
        let lines = memchr::memrchr(b'\n', journal.spooled(from)).map_or(0, |last| last + 1);
        give_up(journal, from, lines);
        if len - lines > SERVER_BYTES {
            journal.cut(from);
        }
    } else if journal.is_receipted(from) {
        // It would get a second receipt.
        let line = memchr::memchr(b'\n', journal.spooled(from)).map_or(len, |end| end + 1);
        give_up(journal, from, line);
    }
    journal.set(from, Field::Receipted, 0_u32);
}

fn give_up(journal: &mut Journal, from: Side, len: usize) {
    let (given_up, kept) = journal.spooled(from).split_at(len);
    let lines = given_up.split(|byte| *byte == b'\n');
    let kept = kept.len();
    let requests: Vec<_> = lines.flat_map(lost_requests).collect();
    let is_one_message =
        matches!(given_up.trim_ascii(), [b'{', rest @ ..] if !rest.contains(&b'\n'));
    // Anything else may have had a reply in it.
    if !is_one_message || requests.is_empty() {
        journal.set(from, Field::Unaccounted, true);
    }
    for (method, id) in requests {
        let key = journal.own_key();
        journal.insert(key, from, (method, id.as_ref()), None);
    }
    journal.commit(from, kept);
}
