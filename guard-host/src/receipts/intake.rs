//! The signer's end of the queue: takes drafts from the ring to the writer, and keeps them while
//! the disk fails.
//!
//! A draft leaves the ring only once it is in the chain. If the ring is about to go with its last
//! holder, what is left moves to the reserve on disk.

use std::{collections::VecDeque, fs::File, io, os::fd::OwnedFd, time::Duration};

use anyhow::Context;
use guard_engine::receipt::Draft;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{
    Batch, Fill, MAX_BATCH, Writer, WriterStatus, bookmark::Bookmark, queue_file, reserve,
    reserve::Reserve, ring, ring::Consumer,
};
use crate::clock::unix_ms;

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A writer with the ring that it reads.
pub struct Intake {
    pub writer: Writer,
    ring: Consumer,
    bookmark: Bookmark,
    /// The signer's own drafts, if neither the chain nor the reserve had room.
    own: VecDeque<Draft>,
    /// The reserve, or the queue of a killed process, may have drafts.
    may_have_backlog: bool,
    is_failing: bool,
    /// The count of lost drafts as it was at the start, and as it is.
    lost: [u64; 2],
}

impl Intake {
    /// A ring for the worker, and a bookmark that is the signer's alone.
    pub fn create_files() -> io::Result<[OwnedFd; 2]> {
        let bookmark = memfd_create("guard-bookmark", MemfdFlags::CLOEXEC)?;
        Ok([ring::create_file()?, bookmark])
    }

    pub fn open(writer: Writer, ring: &OwnedFd, bookmark: &OwnedFd) -> io::Result<Self> {
        let bookmark = Bookmark::load(File::from(bookmark.try_clone()?), writer.directory())?;
        let intake = Self {
            ring: Consumer::open(ring.try_clone()?.into())?,
            lost: [bookmark.progress.lost_reported; 2],
            bookmark,
            writer,
            own: VecDeque::new(),
            may_have_backlog: true,
            is_failing: false,
        };
        intake.allocate_reserve();
        Ok(intake)
    }

    pub fn status(&self) -> WriterStatus {
        let [lost_before, lost] = self.lost;
        WriterStatus {
            position: self.bookmark.progress.position,
            no_room: self.bookmark.progress.no_room,
            failing: self.is_failing,
            is_urgent: self.writer.audit.sync,
            checkpoint: self.writer.checkpoint(),
            written: self.writer.written,
            lost: lost.saturating_sub(lost_before),
            due_in: match self.is_failing {
                true => Some(RETRY_INTERVAL),
                false => self.writer.due_in(),
            },
        }
    }

    /// Stores one batch of what the ring holds before `fill`.
    pub fn store(&mut self, fill: Fill) -> WriterStatus {
        if !self.ring.accepts(fill, self.bookmark.progress.position) {
            if !std::mem::replace(&mut self.is_failing, true) {
                self.record(self.ring.damage());
            }
            return self.status();
        }
        let mut stored = self.write_next(fill);
        if stored.is_ok() && self.writer.checkpoint_due_in() == Some(Duration::ZERO) {
            stored = self.writer.write_checkpoint();
        }
        self.writer.sweep_evidence();
        self.note_outcome(&stored);
        let mut status = self.status();
        status.is_urgent |= status.position < fill.end;
        status
    }

    /// For what the signer itself has to say.
    pub fn record(&mut self, draft: Draft) {
        self.own.push_back(draft);
        let stored = self.write_own();
        if stored.is_err() {
            self.note_outcome(&stored);
            self.reserve_own();
        }
    }

    /// Whether the ring has drafts that are neither in the chain nor in the reserve, nor counted.
    pub fn has_unsigned(&self) -> bool {
        (self.ring.fill()).is_ok_and(|fill| self.bookmark.progress.position < fill.end)
    }

    /// The last thing that a process does. `has_successor` says that another will read the ring.
    pub fn close(&mut self, last_words: Vec<Draft>, has_successor: bool) -> anyhow::Result<()> {
        let mut fill = self.ring.fill()?;
        if !self.ring.accepts(fill, self.bookmark.progress.position) {
            self.own.push_back(self.ring.damage());
            fill = Fill::default();
        }
        let mut stored = self.write_next(fill);
        while stored.is_ok() && self.bookmark.progress.position < fill.end {
            self.note_outcome(&stored);
            stored = self.write_next(fill);
        }
        self.own.extend(last_words);
        let sealed =
            (stored.and_then(|()| self.write_own())).and_then(|()| self.writer.write_checkpoint());
        self.writer.finish_compressing();
        self.note_outcome(&sealed);
        sealed.with_context(|| match self.leave_behind(fill, has_successor) {
            Ok(0) => "the chain is not sealed, and its last receipts wait for room".into(),
            Ok(lost) => format!("the chain is not sealed; receipts that are lost: {lost}"),
            Err(error) => format!("the chain is not sealed, and {error:#}"),
        })
    }

    fn write_next(&mut self, fill: Fill) -> anyhow::Result<()> {
        let progress = &mut self.bookmark.progress;
        progress.no_room = progress.no_room.max(fill.lost);
        let no_room = progress.no_room;
        self.lost[1] = self.lost[1].max(no_room.saturating_add(progress.dropped));
        self.write_own()?;
        // One draft is enough to find out that the disk is still full.
        let most = if self.is_failing { 1 } else { MAX_BATCH };
        let batch = (self.ring).read(self.bookmark.progress.position, fill.end, most)?;
        let is_last = batch.end >= fill.end;
        self.writer.append_batch(batch, &mut self.bookmark)?;
        if is_last {
            let has_failed = self.bookmark.progress.failing_since_ms.is_some();
            self.writer.report_gap(no_room, &mut self.bookmark)?;
            if has_failed {
                self.allocate_reserve();
            }
        }
        Ok(())
    }

    fn write_own(&mut self) -> anyhow::Result<()> {
        if self.may_have_backlog {
            // A reserve that cannot be read must not hold up the receipts that can be written.
            match Reserve::lock(self.writer.directory()) {
                Ok(reserve) => self.write_reserve(reserve)?,
                Err(error) => log::warn!("cannot read {}: {error}", self.reserve_name()),
            }
            queue_file::sign_abandoned(&mut self.writer)?;
            self.may_have_backlog = false;
        }
        self.writer.append(&mut self.own)
    }

    fn write_reserve(&mut self, mut reserve: Reserve) -> anyhow::Result<()> {
        let (mut unsigned, end) = (reserve.unsigned()?.peekable(), reserve.end());
        let bookmark = &mut reserve.bookmark;
        let mut most = 1;
        while unsigned.peek().is_some() {
            let mut batch = Batch::starting_at(bookmark.progress.position);
            (unsigned.by_ref().take(most)).for_each(|(draft, end)| batch.push(draft, end));
            self.writer.append_batch(batch, bookmark)?;
            most = MAX_BATCH;
        }
        let progress = &mut bookmark.progress;
        let unreadable = end.saturating_sub(progress.position);
        progress.dropped += unreadable;
        progress.position += unreadable;
        self.writer.report_gap(0, bookmark)
    }

    fn note_outcome(&mut self, outcome: &anyhow::Result<()>) {
        self.is_failing = outcome.is_err();
        let since = &mut self.bookmark.progress.failing_since_ms;
        if let (Err(error), None) = (outcome, &since) {
            log::error!("{error:#}");
            *since = Some(unix_ms());
            let _ = self.bookmark.save();
        }
    }

    fn reserve_own(&mut self) {
        let keep = |mut reserve: Reserve| reserve.keep(&self.own).and_then(|()| reserve.sync());
        if !self.own.is_empty() && (Reserve::lock(self.writer.directory()).and_then(keep)).is_ok() {
            self.own.clear();
            self.may_have_backlog = true;
        }
    }

    /// Puts what is unwritten where the next writer finds it, and counts what does not fit.
    fn leave_behind(&mut self, fill: Fill, has_successor: bool) -> anyhow::Result<u64> {
        if has_successor {
            self.reserve_own();
            self.bookmark.progress.dropped += self.own.len() as u64;
            self.bookmark.save()?;
            return Ok(self.own.len() as u64);
        }
        let mut reserve = Reserve::lock(self.writer.directory());
        let progress = &self.bookmark.progress;
        let lost_before = progress.no_room.saturating_add(progress.dropped);
        let mut lost = lost_before.saturating_sub(progress.lost_reported);
        let mut has_kept = false;
        let mut keep = |drafts: &VecDeque<Draft>| {
            let is_kept = (reserve.as_mut()).is_ok_and(|reserve| reserve.keep(drafts).is_ok());
            has_kept |= is_kept;
            lost = lost.saturating_add(if is_kept { 0 } else { drafts.len() as u64 });
        };
        let mut position = progress.position;
        while position < fill.end {
            let batch = self.ring.read(position, fill.end, MAX_BATCH)?;
            keep(&batch.drafts);
            position = batch.end;
        }
        keep(&self.own);
        let noted = reserve.and_then(|mut reserve| {
            let kept = &mut reserve.bookmark.progress;
            kept.dropped = kept.dropped.saturating_add(lost);
            kept.failing_since_ms = kept.failing_since_ms.or(progress.failing_since_ms);
            reserve.sync()
        });
        // Whoever finds a copy of the ring must not sign what the reserve has, or has counted.
        if noted.is_ok() || has_kept {
            self.bookmark.progress.position = position;
            let _ = self.bookmark.save();
        }
        let name = self.reserve_name();
        noted.with_context(|| format!("{name} cannot note the receipts that are lost: {lost}"))?;
        Ok(lost)
    }

    fn allocate_reserve(&self) {
        if let Err(error) = reserve::allocate(self.writer.directory()) {
            log::debug!("cannot set aside room in {}: {error}", self.reserve_name());
        }
    }

    fn reserve_name(&self) -> String {
        (reserve::path(self.writer.directory()).display()).to_string()
    }
}
