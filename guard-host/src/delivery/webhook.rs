//! A webhook's queue of notices: what enters it, what is dropped, and what the next post holds.

use std::collections::BTreeMap;

use std::{collections::BTreeSet, io, path::Path};

use guard_engine::NotifyEvent;

use super::{
    notice::{Notice, Receipt, quoted},
    progress::Progress,
    status::{DropReason, Tally},
};
use crate::{clock::unix_ms, receipts::Unread};

const MAX_QUEUED: usize = 256;
const MAX_AGE_MS: u64 = 24 * 60 * 60 * 1000;
/// Slack advises at most this many characters in a message. One notice alone may be longer.
const MAX_POST_BYTES: usize = 4000;

/// Queues a notice for each new receipt that is due one.
pub fn take_in(
    directory: &Path,
    events: &BTreeSet<NotifyEvent>,
    progress: &mut Progress,
    tally: &mut Tally,
) -> io::Result<()> {
    let mut unread = Unread::after(directory, &progress.position)?;
    while let Some(entry) = unread.next_entry()? {
        let Some(receipt) = Receipt::of(&entry.line).filter(|_| !entry.is_repeat) else {
            continue;
        };
        if let Some((outcome, id)) = receipt.ruling() {
            let held = progress
                .queue
                .iter_mut()
                .find(|notice| notice.receipt == id);
            if let Some(approval) = held.and_then(|held| held.approval.as_mut()) {
                *approval = format!("It no longer waits: {}.", quoted(outcome));
            }
        } else if let Some(event) = receipt
            .notify_event()
            .filter(|event| events.contains(event))
        {
            enqueue(progress, receipt.notice(event, directory), tally);
        }
    }
    progress.position = unread.position;
    let now = unix_ms();
    let is_stale = |notice: &mut Notice| now.saturating_sub(notice.time_ms) > MAX_AGE_MS;
    let stale = Vec::from_iter(progress.queue.extract_if(.., is_stale));
    note_drops(progress, tally, DropReason::Expired, count(&stale));
    Ok(())
}

/// A flood of blocks pushes out its own user's. Gaps go after all blocks, and holds last, since
/// somebody is waiting for those.
fn enqueue(progress: &mut Progress, new: Notice, tally: &mut Tally) {
    let queue = &mut progress.queue;
    let is_same = |old: &&mut Notice| {
        old.approval.is_none()
            && old.text == new.text
            && old.time_ms.abs_diff(new.time_ms) < MAX_AGE_MS / 2
    };
    match queue.iter_mut().find(is_same) {
        Some(old) => old.count = old.count.saturating_add(1),
        None => queue.push(new),
    }
    if queue.len() > MAX_QUEUED {
        let mut counts = BTreeMap::<_, usize>::new();
        for user in queue
            .iter()
            .filter_map(|notice| notice.blocked_user.as_ref())
        {
            *counts.entry(user).or_default() += 1;
        }
        let busiest = counts
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .map(|(user, _)| user);
        let goes =
            |notice: &Notice| notice.approval.is_none() && notice.blocked_user.as_ref() == busiest;
        let oldest = queue.iter().position(goes);
        let dropped = queue.remove(oldest.unwrap_or(0));
        note_drops(progress, tally, DropReason::Overflow, dropped.count);
    }
}

fn note_drops(progress: &mut Progress, tally: &mut Tally, reason: DropReason, count: u64) {
    progress.untold_drops = progress.untold_drops.saturating_add(count);
    tally.count_drops(reason, count);
}

pub fn count(notices: &[Notice]) -> u64 {
    (notices.iter()).fold(0, |sum, notice| sum.saturating_add(notice.count))
}

/// Takes the next post off the queue, holds first. Returns its text and how many notices it has.
pub fn next_post(progress: &mut Progress) -> Option<(String, u64)> {
    progress
        .queue
        .sort_by_key(|notice| notice.approval.is_none());
    let (mut lines, mut bytes) = (Vec::new(), 0);
    for line in progress.queue.iter().map(Notice::render) {
        bytes += line.len() + 1;
        if bytes > MAX_POST_BYTES && !lines.is_empty() {
            break;
        }
        lines.push(line);
    }
    if lines.is_empty() {
        return None;
    }
    let taken = Vec::from_iter(progress.queue.drain(..lines.len()));
    if let dropped @ 1.. = std::mem::take(&mut progress.untold_drops) {
        lines.push(format!(
            "*Notices dropped*: {dropped}. `guard-agent audit` on that host has their receipts."
        ));
    }
    Some((lines.join("\n"), count(&taken)))
}
