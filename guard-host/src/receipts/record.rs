//! A draft as it is queued: a `u32` length, a byte that is 1 if it is withdrawn, and MessagePack.

use guard_engine::receipt::{Draft, Event, Subject};
use serde::Deserialize;

use super::{Batch, note};

pub const WITHDRAWN_AT: usize = 4;
const PREFIX_BYTES: usize = 5;
/// The names of a draft's fields alone take this much, which bounds how many damage can destroy.
pub const MIN_BYTES: usize = 64;
/// Far more than any draft takes, since each of its texts is cut to a limit.
pub const MAX_BYTES: usize = 256 << 10;

/// Replaces the content of `record`.
pub fn encode(draft: &Draft, record: &mut Vec<u8>) {
    record.clear();
    record.resize(PREFIX_BYTES, 0);
    if rmp_serde::encode::write_named(record, draft).is_err() || record.len() > MAX_BYTES {
        let mut smaller = draft.clone();
        if smaller.evidence.take().is_none() {
            smaller = gap("a receipt was too large to queue; lost: 1");
        }
        return encode(&smaller, record);
    }
    let len = (record.len() - PREFIX_BYTES) as u32;
    record.splice(..WITHDRAWN_AT, len.to_le_bytes());
}

/// The first drafts between two positions. `bytes` are those at `start`: all, or [`MAX_BYTES`].
///
/// A gap takes the place of whatever cannot be read.
pub fn read_batch(bytes: &[u8], start: u64, end: u64, most: usize) -> Batch {
    let (mut batch, mut rest) = (Batch::starting_at(start), bytes);
    while batch.drafts.len() < most
        && let Some((is_withdrawn, body, after)) = split(rest)
    {
        let len = (rest.len() - after.len()) as u64;
        (rest, batch.end) = (after, batch.end + len);
        match decode(body) {
            Some(_) if is_withdrawn => {}
            Some(draft) => batch.push(draft, batch.end),
            // Its length may be what is damaged, and take in other records.
            None => batch.push(damage(len), batch.end),
        }
    }
    if batch.end == start && end > start {
        batch.push(damage(end - start), end);
    }
    batch
}

fn split(bytes: &[u8]) -> Option<(bool, &[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (withdrawn, rest) = rest.split_first()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    (PREFIX_BYTES + body.len() >= MIN_BYTES).then_some((*withdrawn == 1, body, rest))
}

fn decode(mut body: &[u8]) -> Option<Draft> {
    const MAX_DEPTH: usize = 8;
    let mut decoder = rmp_serde::Deserializer::new(&mut body);
    decoder.set_max_depth(MAX_DEPTH);
    let draft = Draft::deserialize(&mut decoder).ok();
    draft.filter(|_| body.is_empty())
}

/// The gap for so many bytes of records that cannot be read.
pub fn damage(bytes: u64) -> Draft {
    let most = bytes.div_ceil(MIN_BYTES as u64);
    gap(&format!(
        "the queue of receipts was damaged; lost: at most {most}"
    ))
}

pub fn gap(words: &str) -> Draft {
    note(Event::Gap, Subject::default()).saying(words)
}
