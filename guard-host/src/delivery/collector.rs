//! Cuts the chain into the batches that a collector is sent.

use std::{io, path::Path};

use crate::receipts::{Position, Unread};

/// The default of OpenTelemetry's own exporters.
const MAX_RECEIPTS: usize = 512;
/// With their attributes, this stays under the 1 MiB that proxies commonly allow.
const MAX_BYTES: usize = 512 << 10;

/// The receipts of one request.
pub struct Batch {
    start: Position,
    pub end: Position,
    pub lines: Vec<String>,
    /// Receipts in this range that were deleted or damaged before their export.
    pub missing: u64,
}

/// Keeps its place between batches, since a compressed file can be read only from its start.
#[derive(Default)]
pub struct Batches {
    unread: Option<Unread>,
    /// Kept for its retry.
    last: Option<Batch>,
    /// How often the collector has found a batch too large.
    halvings: u32,
}

impl Batches {
    /// `None` if no receipt follows `start`.
    pub fn after(&mut self, directory: &Path, start: &Position) -> io::Result<Option<&Batch>> {
        if self.last.as_ref().is_none_or(|last| last.start != *start) {
            self.last = None;
            if let Some(unread) = self
                .unread
                .take()
                .filter(|unread| unread.position == *start)
            {
                self.read(unread, start)?;
            }
            if self.last.is_none() {
                self.read(Unread::after(directory, start)?, start)?;
            }
        }
        Ok(self.last.as_ref())
    }

    /// Whether the last batch was cut short of receipts that were already written.
    pub fn is_behind(&self) -> bool {
        self.unread.is_some()
    }

    /// Makes the batches smaller than the last. False if that had a single receipt.
    pub fn shrink(&mut self) -> bool {
        let Some(last) = self.last.take_if(|last| last.lines.len() > 1) else {
            return false;
        };
        while MAX_RECEIPTS >> self.halvings >= last.lines.len() {
            self.halvings += 1;
        }
        true
    }

    fn read(&mut self, mut unread: Unread, start: &Position) -> io::Result<()> {
        let (mut lines, mut bytes, mut missing) = (Vec::new(), 0, 0);
        let mut is_full = false;
        while !is_full && let Some(entry) = unread.next_entry()? {
            (bytes, missing) = (bytes + entry.line.len(), missing + entry.missing);
            lines.push(entry.line);
            is_full = lines.len() >= MAX_RECEIPTS >> self.halvings || bytes >= MAX_BYTES;
        }
        self.last = (!lines.is_empty()).then(|| Batch {
            start: start.clone(),
            end: unread.position.clone(),
            lines,
            missing,
        });
        self.unread = is_full.then_some(unread);
        Ok(())
    }
}
