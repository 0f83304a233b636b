//! The part of the journal that the kernel reads into, so that no byte is read and then lost.
//!
//! Bytes stay until their frame is judged. All after their end is zero, so a read that a kill left
//! unrecorded can still be found.

use std::ops::Range;

use guard_engine::{MAX_FRAME_BYTES, Side};
use guard_host::{quota::budget, sys::PAGE_BYTES};

use super::{Field, Journal, SPOOLS_AT};
use crate::stdio::{SIDES, direction::READ_BYTES};

/// A longer line from a server is cut. Its request is known, and can be answered without it.
pub const SERVER_BYTES: usize = 1 << 20;
/// What is kept of a line that is cut.
const HEAD_BYTES: usize = 4096;
/// Up to here, pages are zeroed and kept for the next frame.
const WARM_BYTES: usize = 2 * READ_BYTES;

const _: () = assert!(area(Side::Client).end == guard_host::memory_files::JOURNAL_BYTES);

pub const fn area(from: Side) -> Range<usize> {
    let boundary = SPOOLS_AT + SERVER_BYTES;
    match from {
        Side::Server => SPOOLS_AT..boundary,
        Side::Client => boundary..boundary + MAX_FRAME_BYTES + 4 * READ_BYTES,
    }
}

/// How much of a spool may be used. With little memory, a client's long line is cut like a server's.
pub fn usable_bytes(from: Side) -> usize {
    if budget().journals_large_frames() {
        area(from).len()
    } else {
        SERVER_BYTES
    }
}

impl Journal {
    /// Has `read` add to the spool, and returns what it added. At most one line is there before.
    pub fn spool(
        &mut self,
        from: Side,
        read: impl FnOnce(&mut [u8]) -> Option<usize>,
    ) -> Option<&[u8]> {
        let span = self.make_room_within(from, usable_bytes(from));
        let end = area(from).start + span.end;
        self.set(from, Field::Reading, true);
        let len = read(self.bytes(end, READ_BYTES));
        self.set_span(from, span.start..span.end + len.unwrap_or(0));
        self.set(from, Field::Reading, false);
        self.has_spare_pages |= span.end + len? > PAGE_BYTES;
        Some(self.bytes(end, len?))
    }

    /// Spools bytes that came by another way than a read.
    pub fn seed(&mut self, from: Side, bytes: &[u8]) {
        self.set_span(from, 0..0);
        self.memory.discard(area(from));
        for chunk in bytes.chunks(READ_BYTES) {
            self.spool(from, |mut room| {
                std::io::Write::write(&mut room, chunk).ok()
            });
        }
    }

    /// Where the spool's first frame is, if a commit with this many bytes left would let it go.
    pub fn leaving_at(&mut self, from: Side, unjudged: usize) -> Option<usize> {
        let span = self.span(from);
        (span.len() > unjudged).then_some(span.start)
    }

    /// Lets go of all but the last `unjudged` bytes. A kill before this has them judged again.
    pub fn consume(&mut self, from: Side, unjudged: usize) {
        let span = self.span(from);
        self.set_span(from, span.end - unjudged.min(span.len())..span.end);
        self.set(from, Field::Replayed, false);
        self.set(from, Field::Receipted, 0_u32);
    }

    pub fn mark_receipted(&mut self, from: Side) {
        let start = self.span(from).start;
        self.set(from, Field::Receipted, start as u32 + 1);
    }

    /// Whether the spool's first frame may have a receipt.
    pub fn is_receipted(&mut self, from: Side) -> bool {
        self.get(from, Field::Receipted) as usize == self.span(from).start + 1
    }

    /// Gives a large frame's pages back at once, since no share counts them after its verdict.
    pub fn release_pages(&mut self, from: Side) {
        if self.span(from).start > WARM_BYTES {
            self.make_room(from);
        }
    }

    /// Takes in a read that the last worker did not live to record.
    pub fn recover_spool(&mut self, from: Side) -> Range<usize> {
        let mut span = self.span(from);
        let area = area(from);
        if self.is(from, Field::Reading) {
            let beyond = self.bytes(area.start + span.end, READ_BYTES);
            span.end += beyond
                .iter()
                .rposition(|byte| *byte != 0)
                .map_or(0, |last| last + 1);
            self.set_span(from, span.clone());
            self.set(from, Field::Reading, false);
        }
        self.memory.discard(area.start + span.end..area.end);
        span
    }

    pub fn spooled(&mut self, from: Side) -> &mut [u8] {
        let span = self.span(from);
        self.bytes(area(from).start + span.start, span.len())
    }

    /// The spooled bytes, as the head of a line that has been cut, if any, and all that follows.
    pub fn split_at_cut(&mut self, from: Side) -> (&[u8], &[u8]) {
        let spooled = &*self.spooled(from);
        let parts = spooled.split_at_checked(HEAD_BYTES);
        let is_cut = |(head, _): &(&[u8], _)| head.ends_with(&[0]) && !head.contains(&b'\n');
        parts.filter(is_cut).unwrap_or((&[], spooled))
    }

    /// Gives back the pages that hold nothing.
    pub fn trim(&mut self) {
        for from in SIDES {
            let end = self.make_room(from).end;
            self.memory.discard(area(from).start + end..area(from).end);
        }
        self.has_spare_pages = false;
    }

    /// Keeps only the head of a line that will not be forwarded.
    pub fn cut(&mut self, from: Side) {
        self.make_room_within(from, 0);
    }

    fn make_room(&mut self, from: Side) -> Range<usize> {
        self.make_room_within(from, area(from).len())
    }

    fn make_room_within(&mut self, from: Side, limit: usize) -> Range<usize> {
        let old = self.span(from);
        let area = area(from);
        let mut span = old.clone();
        // Only to where they do not overlap, so that one copy is always whole.
        if old.start >= old.len() && old.start > 0 {
            let bytes = self.bytes(area.start, old.end);
            if bytes.len() == old.end {
                bytes.copy_within(old.clone(), 0);
            }
            span = 0..old.len();
        }
        if span.end + READ_BYTES > limit && span.len() > HEAD_BYTES {
            self.set(from, Field::Unaccounted, true);
            // No parser accepts a NUL, so the two parts can never pass as one line.
            self.put(area.start + span.start + HEAD_BYTES - 1, &[0]);
            span.end = span.start + HEAD_BYTES;
        }
        if span != old {
            self.set_span(from, span.clone());
            let warm = old.end.min(WARM_BYTES).max(span.end);
            self.bytes(area.start + span.end, warm - span.end).fill(0);
            self.memory
                .discard(area.start + warm..area.start + old.end.max(warm));
        }
        span
    }

    fn span(&mut self, from: Side) -> Range<usize> {
        let both = u64::from_ne_bytes(self.array(Field::Span.at(from)));
        let end = ((both >> 32) as usize).min(area(from).len());
        (both as u32 as usize).min(end)..end
    }

    fn set_span(&mut self, from: Side, span: Range<usize>) {
        let both = (span.end as u64) << 32 | span.start as u64;
        self.put(Field::Span.at(from), &both.to_ne_bytes());
    }
}
