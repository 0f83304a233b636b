//! Decides when to write a checkpoint, and what to do while the disk fails.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context;
use guard_engine::{
    Audit,
    receipt::{Draft, Event, Subject},
};

use super::{Batch, Standing, chain_file::ChainFile, copies::Copies, note};
use crate::state::StateDir;

/// Receipts that are kept in memory while the disk fails. Further ones are only counted.
const MAX_BACKLOG: usize = 10_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

struct Outage {
    since: SystemTime,
    lost: u64,
}

pub struct Writer {
    file: ChainFile,
    copies: Copies,
    pub audit: Audit,
    backlog: VecDeque<Draft>,
    outage: Option<Outage>,
    /// When this process stored the first receipt that it has not sealed.
    unsealed_since: Option<Instant>,
    written: u64,
    lost: u64,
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
            backlog: VecDeque::new(),
            outage: None,
            unsealed_since: None,
            written: 0,
            lost: 0,
        })
    }

    pub fn digest_key(&self) -> [u8; 32] {
        self.file.digest_key()
    }

    /// Puts it on record if the last writer did not end with a checkpoint.
    pub fn note_unsealed_start(&mut self) {
        if self.file.is_sealed().is_ok_and(|sealed| !sealed) {
            let cause = "the chain was not sealed when the agent started: the last one crashed, or another is running";
            self.backlog
                .push_back(note(Event::Gap, Subject::default()).saying(cause));
        }
    }

    pub fn store(&mut self, batch: Batch) -> Standing {
        let refused_on_failure: Vec<_> = batch.drafts.iter().map(|(_, refused)| *refused).collect();
        self.backlog
            .extend(batch.drafts.into_iter().map(|(draft, _)| draft));
        if self.flush().is_err() {
            self.shed(&refused_on_failure);
        } else if self.checkpoint_due_in() == Some(Duration::ZERO) {
            let _ = self.write_checkpoint();
        }
        let failing = self.outage.is_some();
        Standing {
            failing,
            checkpoint: self.file.checkpoint,
            written: self.written,
            lost: self.lost,
            due_in: if failing {
                Some(RETRY_INTERVAL)
            } else {
                self.checkpoint_due_in()
            },
        }
    }

    /// The last thing that a process does.
    pub fn store_and_seal(&mut self, drafts: Vec<Draft>) -> anyhow::Result<()> {
        self.backlog.extend(drafts);
        let sealed = self.flush().and_then(|()| self.write_checkpoint());
        self.file.finish_compressing();
        let unwritten =
            self.backlog.len() as u64 + self.outage.as_ref().map_or(0, |outage| outage.lost);
        sealed.with_context(|| format!("the chain is not sealed, and lacks {unwritten} receipts"))
    }

    fn checkpoint_due_in(&self) -> Option<Duration> {
        Some(
            self.audit
                .checkpoint_interval?
                .saturating_sub(self.unsealed_since?.elapsed()),
        )
    }

    fn write_checkpoint(&mut self) -> anyhow::Result<()> {
        if self.unsealed_since.is_some() {
            self.append(&mut [note(Event::Checkpoint, Subject::default())].into())?;
        }
        self.unsealed_since = None;
        Ok(())
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let mut backlog = std::mem::take(&mut self.backlog);
        let appended = if backlog.is_empty() {
            Ok(())
        } else {
            self.append(&mut backlog)
        };
        self.backlog = backlog;
        appended?;
        let Some(Outage { since, lost }) = self.outage else {
            return Ok(());
        };
        let words = format!(
            "receipts could not be written from {} until now; lost: {lost}",
            humantime::format_rfc3339_seconds(since)
        );
        self.append(&mut [note(Event::Gap, Subject::default()).saying(&words)].into())?;
        log::info!("{words}");
        self.outage = None;
        Ok(())
    }

    fn append(&mut self, drafts: &mut VecDeque<Draft>) -> anyhow::Result<()> {
        let appended = self.file.append(drafts, &self.audit, |lines| {
            self.written += memchr::memchr_iter(b'\n', lines).count() as u64;
            self.unsealed_since.get_or_insert_with(Instant::now);
            self.copies.send(&self.audit.copy, lines);
        });
        if let (Err(error), None) = (&appended, &self.outage) {
            log::error!("{error:#}");
            self.outage = Some(Outage {
                since: SystemTime::now(),
                lost: 0,
            });
        }
        appended
    }

    /// Drops what would be untrue, since its call is now refused, and what there is no room for.
    fn shed(&mut self, refused_on_failure: &[bool]) {
        let of_batch = self
            .backlog
            .split_off(self.backlog.len().saturating_sub(refused_on_failure.len()));
        let flags = refused_on_failure
            .iter()
            .skip(refused_on_failure.len() - of_batch.len());
        self.backlog.extend(
            of_batch
                .into_iter()
                .zip(flags)
                .filter(|(_, refused)| !**refused)
                .map(|(draft, _)| draft),
        );
        let excess = self.backlog.len().saturating_sub(MAX_BACKLOG) as u64;
        self.backlog.truncate(MAX_BACKLOG);
        self.lost += excess;
        self.outage
            .iter_mut()
            .for_each(|outage| outage.lost += excess);
    }
}
