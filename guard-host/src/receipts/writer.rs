//! Writes drafts to the chain and its copies, and decides when to write a checkpoint.

use std::{
    collections::VecDeque,
    io,
    path::Path,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::Context;
use guard_engine::{
    Audit,
    receipt::{Draft, Event, Head, Subject},
};

use super::{
    Batch,
    bookmark::Bookmark,
    chain_file::{Announcement, ChainFile},
    copies::Copies,
    note,
};
use crate::state::StateDir;

/// Signs drafts and stores them as receipts.
pub struct Writer {
    file: ChainFile,
    copies: Copies,
    pub audit: Audit,
    /// When this process stored the first receipt that it has not sealed.
    unsealed_since: Option<Instant>,
    pub(super) written: u64,
}

impl Writer {
    pub fn open(state: &StateDir, audit: Audit, may_use_stdout: bool) -> anyhow::Result<Self> {
        state.create()?;
        let file = ChainFile::open(state.path());
        Ok(Self {
            file: file
                .with_context(|| format!("cannot keep receipts in {}", state.path().display()))?,
            copies: Copies::new(may_use_stdout),
            audit,
            unsealed_since: None,
            written: 0,
        })
    }

    pub fn digest_key(&self) -> [u8; 32] {
        self.file.digest_key()
    }

    pub(super) fn directory(&self) -> &Path {
        &self.file.directory
    }

    pub(super) fn checkpoint(&self) -> Option<Head> {
        self.file.checkpoint
    }

    /// Whether the last writer is known to have ended without a checkpoint.
    pub fn is_unsealed(&mut self) -> bool {
        self.file.is_sealed().is_ok_and(|sealed| !sealed)
    }

    /// For a command that gives up if its receipts cannot be written.
    pub fn store_and_seal(&mut self, drafts: Vec<Draft>) -> anyhow::Result<()> {
        let stored = self.append(&mut drafts.into());
        let sealed = stored.and_then(|()| self.write_checkpoint());
        self.finish_compressing();
        sealed
    }

    pub(super) fn finish_compressing(&mut self) {
        self.file.finish_compressing();
    }

    pub(super) fn checkpoint_due_in(&self) -> Option<Duration> {
        Some(
            self.audit
                .checkpoint_interval?
                .saturating_sub(self.unsealed_since?.elapsed()),
        )
    }

    pub(super) fn sweep_evidence(&mut self) {
        self.file.evidence.sweep_if_due(&self.audit);
    }

    /// When there is next a checkpoint to write, or evidence to delete.
    pub(super) fn due_in(&self) -> Option<Duration> {
        let times = [self.checkpoint_due_in(), self.file.evidence.due_in()];
        times.into_iter().flatten().min()
    }

    pub(super) fn write_checkpoint(&mut self) -> anyhow::Result<()> {
        if self.unsealed_since.is_some() {
            self.append(&mut [note(Event::Checkpoint, Subject::default())].into())?;
        }
        self.unsealed_since = None;
        Ok(())
    }

    /// Takes drafts off the front as they are stored.
    pub(super) fn append(&mut self, drafts: &mut VecDeque<Draft>) -> anyhow::Result<()> {
        self.append_announcing(drafts, &mut |_| Ok(()))
    }

    /// Moves the bookmark past as much of the batch as is stored.
    pub(super) fn append_batch(
        &mut self,
        batch: Batch,
        bookmark: &mut Bookmark,
    ) -> anyhow::Result<()> {
        self.append_marked(batch, bookmark, None)
    }

    /// Writes a gap receipt if writes have failed, or if more than was reported is among `lost`.
    pub(super) fn report_gap(&mut self, lost: u64, bookmark: &mut Bookmark) -> anyhow::Result<()> {
        let progress = &bookmark.progress;
        let total = (lost.saturating_add(progress.dropped)).max(progress.lost_reported);
        let lost = total - progress.lost_reported;
        let words = match progress.failing_since_ms {
            None if lost == 0 => return Ok(()),
            None => format!("receipts found no room to wait for the signer; lost: {lost}"),
            Some(since) => format!(
                "receipts could not be written from {} until now; lost: {lost}",
                humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(since))
            ),
        };
        let mut batch = Batch::starting_at(progress.position);
        let gap = note(Event::Gap, Subject::default()).saying(&words);
        batch.push(gap, progress.position);
        self.append_marked(batch, bookmark, Some(total))?;
        log::info!("{words}");
        Ok(())
    }

    fn append_marked(
        &mut self,
        mut batch: Batch,
        bookmark: &mut Bookmark,
        reports: Option<u64>,
    ) -> anyhow::Result<()> {
        let ends = batch.ends;
        // Passes the drafts that are stored, and returns the ends of the others.
        let pass = |bookmark: &mut Bookmark, left: usize| {
            let (stored, rest) = ends.split_at(ends.len().saturating_sub(left));
            (stored.last().into_iter()).for_each(|end| bookmark.progress.pass(*end, reports));
            rest
        };
        let appended = self.append_announcing(&mut batch.drafts, &mut |next| {
            let ends = pass(bookmark, next.drafts_left);
            bookmark.announce(next.first_sequence, next.lines, ends, reports)
        });
        if pass(bookmark, batch.drafts.len()).is_empty() {
            bookmark.progress.pass(batch.end, None);
        }
        let saved = bookmark.save();
        appended?;
        Ok(saved?)
    }

    fn append_announcing(
        &mut self,
        drafts: &mut VecDeque<Draft>,
        announce: &mut dyn FnMut(Announcement<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if drafts.is_empty() {
            return Ok(());
        }
        self.file.append(drafts, &self.audit, announce, |lines| {
            self.written += memchr::memchr_iter(b'\n', lines).count() as u64;
            self.unsealed_since.get_or_insert_with(Instant::now);
            self.copies.send(&self.audit.copy, lines);
        })
    }
}
