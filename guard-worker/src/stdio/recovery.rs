//! Takes up a session whose worker was killed, so that each request still gets exactly one answer.
//!
//! What was read but not judged is judged now. A request that was lost after its verdict, or whose
//! answer was, gets an error and is never sent again.

use std::collections::HashSet;

use guard_engine::{Cleared, Side, Unjudged, lost_requests};

use super::{
    Journal, Lanes, SIDES,
    journal::{Debt, Field, Left, SERVER_BYTES, Standing, usable_bytes},
};
use crate::session::Judge;

/// For how many restarts a late reply to an answered request is still dropped.
const MEMORY_EPOCHS: u32 = 16;

pub(super) fn recover(
    journal: &mut Journal,
    lanes: &mut Lanes,
    judge: &mut Judge,
) -> anyhow::Result<()> {
    SIDES
        .into_iter()
        .for_each(|from| give_up_unsafe_bytes(journal, from));
    let mut left = journal.left_over();
    let mut is_harmed = false;
    for from in SIDES {
        let start = journal.recover_spool(from).start;
        // Their frame is still in the spool, and makes them again.
        let uncommitted = |it: &mut Left| it.from == from && it.spooled_at == Some(start);
        left.extract_if(.., uncommitted)
            .for_each(|it| journal.free(it.slot));
    }
    let epoch = journal.epoch();
    let is_old = |it: &mut Left| {
        it.standing == Standing::Answered && epoch.wrapping_sub(it.epoch) > MEMORY_EPOCHS
    };
    left.extract_if(.., is_old)
        .for_each(|it| journal.free(it.slot));
    for from in SIDES {
        let last = journal.last_write(from);
        let is_unsure = journal.is(from, Field::Unaccounted) || journal.is(from, Field::Passing);
        for it in left.iter_mut().filter(|it| it.from != from) {
            match it.standing {
                _ if last.delivered == Some(it.ticket) => it.standing = Standing::Answered,
                Standing::Forwarded if is_unsure => it.standing = Standing::InHand,
                _ => {}
            }
            journal.conclude(it.slot, it.standing);
        }
        is_harmed |= is_unsure || !last.ending.is_empty();
        journal.set(from, Field::MidLine, !last.ending.is_empty());
        journal.set(from, Field::Needed, 0_u32);
        if let Some(lane) = lanes.get_mut(from) {
            lane.outbox
                .push(Cleared::unjudged(last.ending, Unjudged::Framing));
        }
    }
    is_harmed |= left.iter().any(|it| it.standing == Standing::InHand);
    restore_requests(journal, lanes, judge, left)?;
    for from in SIDES {
        replay(journal, lanes, from);
    }
    if is_harmed {
        judge.note_gap("a worker died while it held bytes of this session");
    }
    Ok(())
}

fn restore_requests(
    journal: &mut Journal,
    lanes: &mut Lanes,
    judge: &mut Judge,
    mut left: Vec<Left>,
) -> anyhow::Result<()> {
    // The engine gives up on all that it has, so those that stay pending come last.
    left.sort_by_key(|it| {
        (
            it.standing == Standing::Forwarded,
            it.standing == Standing::InHand,
        )
    });
    let mut excused = HashSet::new();
    for it in left {
        let engine = judge.engine()?;
        let is_repeat =
            it.standing == Standing::InHand && !excused.insert((it.from, it.id.clone()));
        let pending = (!is_repeat).then(|| engine.restore_pending(it.from, &it.method, &it.id));
        let Some(pending) = pending.flatten() else {
            journal.free(it.slot);
            continue;
        };
        journal.rekey(it.slot, pending.key);
        match it.standing {
            Standing::Forwarded => {}
            Standing::Answered => drop(engine.abandon_pending(it.from)),
            Standing::InHand => {
                let error = engine.abandon_pending(it.from).pop();
                if let (Some(error), Some(back)) = (error, lanes.get_mut(it.from.opposite())) {
                    let error = Cleared::unjudged(error, Unjudged::OwnMessage);
                    back.outbox
                        .interject(error, vec![Debt::Excuse(pending.key)]);
                }
            }
        }
    }
    Ok(())
}

fn replay(journal: &mut Journal, lanes: &mut Lanes, from: Side) {
    let spooled = journal.spooled(from);
    // The start of a line can harm a worker only by its size.
    let may_harm = spooled.len() > SERVER_BYTES || spooled.contains(&b'\n');
    // First, since the copy itself may be what the next worker has to avoid.
    journal.set(from, Field::Replayed, may_harm);
    if let Some(lane) = lanes.get_mut(from) {
        lane.sieve.push(journal.spooled(from));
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
    let (lines, kept) = (given_up.split(|byte| *byte == b'\n'), kept.len());
    let requests: Vec<_> = lines.flat_map(lost_requests).collect();
    let is_one_message =
        matches!(given_up.trim_ascii(), [b'{', rest @ ..] if !rest.contains(&b'\n'));
    // Anything else may have had a reply in it.
    if !is_one_message || requests.is_empty() {
        journal.set(from, Field::Unaccounted, true);
    }
    for (method, id) in requests {
        let key = journal.own_key();
        journal.owe(key, from, (method, id.as_ref()), None);
    }
    journal.commit(from, kept);
}
