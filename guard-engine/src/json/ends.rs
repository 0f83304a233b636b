//! Where some small values end. Each rule looks its own members up, and so skips the same others.

use std::cell::Cell;

/// All of a usual call, and the envelope of most other messages.
const HEAD_BYTES: usize = 256;

const RECENT: usize = 32;

/// A cache of where the values of one document end.
#[derive(Debug)]
pub(super) struct Ends {
    /// The lengths of the line's first values, by offset.
    head: [u16; HEAD_BYTES],
    /// The start and end of some that were skipped lately. A frame is far smaller than 4 GiB.
    recent: [Cell<(u32, u32)>; RECENT],
}

impl Ends {
    pub fn new() -> Self {
        Self {
            head: [0; HEAD_BYTES],
            recent: [const { Cell::new((u32::MAX, 0)) }; RECENT],
        }
    }

    #[inline]
    pub fn note(&mut self, start: usize, end: usize) {
        if let Some(length) = self.head.get_mut(start) {
            *length = u16::try_from(end - start).unwrap_or(0);
        }
    }

    #[inline]
    pub fn noted(&self, start: usize) -> Option<usize> {
        let length = usize::from(*self.head.get(start)?);
        (length > 0).then_some(start + length)
    }

    #[inline]
    pub fn recall_or(&self, start: usize, find: impl FnOnce() -> usize) -> usize {
        let slot = self.recent.get(start % RECENT);
        match slot.map(Cell::get) {
            Some((known, end)) if known as usize == start => end as usize,
            _ => {
                let end = find();
                slot.inspect(|slot| slot.set((start as u32, end as u32)));
                end
            }
        }
    }
}
