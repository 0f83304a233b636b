//! A copy of the unsigned drafts in the state directory, for a process whose ring ends with it.
//!
//! Its owner locks it, and removes it at a clean end. So whoever can lock one has found the queue of
//! a killed process. It is written and never mapped, since on a full disk a mapping raises SIGBUS.
//!
//! The first page has a header and the signer's bookmark. Then come the ring's records from
//! `start` on. They move to the front as earlier ones are signed, so the file stays small.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use procfs::sys::kernel::random::boot_id;
use serde::{Deserialize, Serialize};

use super::{Batch, MAX_BATCH, Writer, bookmark, bookmark::Bookmark, record};

const PREFIX: &str = ".receipts.queue.";
const VERSION: u32 = 1;
const DATA_AT: u64 = bookmark::END as u64;

/// It lies within one page, so a kill never cuts its write short. Positions are the ring's.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    version: u32,
    boot: Option<String>,
    /// The file has the records from `start` to `copied`.
    start: u64,
    copied: u64,
    /// The disk had no room for the `uncopied` drafts from there to `end`.
    end: u64,
    uncopied: u64,
    /// The drafts that found no room in the ring either.
    lost: u64,
}

/// One queue's file, locked until this and its bookmark are dropped.
pub struct QueueFile {
    file: File,
    pub path: PathBuf,
    header: Header,
}

fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

impl QueueFile {
    pub fn create(writer: &Writer) -> io::Result<Self> {
        let name = format!("{PREFIX}{:016x}", getrandom::u64()?);
        let path = writer.directory().join(name);
        let file = options().create_new(true).open(&path)?;
        let header = Header {
            version: VERSION,
            boot: boot_id().ok(),
            ..Header::default()
        };
        let queue = Self { file, path, header };
        // The header and the bookmark get their room now, while there is some.
        let prepared = (queue.file.lock())
            .and_then(|()| queue.file.write_all_at(&[0; bookmark::END], 0))
            .and_then(|()| queue.save());
        prepared.inspect_err(|_| drop(fs::remove_file(&queue.path)))?;
        match queue.file.metadata()?.nlink() {
            // Another process came before the lock, and took it for abandoned.
            0 => Self::create(writer),
            _ => Ok(queue),
        }
    }

    pub fn bookmark(&self) -> io::Result<OwnedFd> {
        Ok(self.file.try_clone()?.into())
    }

    /// A kill leaves the record whole, or counted, or neither and its message not forwarded.
    pub(super) fn append(&mut self, record: &[u8]) {
        let Header { copied, end, .. } = self.header;
        self.header.end += record.len() as u64;
        if copied == end && self.file.write_all_at(record, self.offset(end)).is_ok() {
            self.header.copied = self.header.end;
        } else {
            self.header.uncopied += 1;
        }
        self.try_to_save();
    }

    pub(super) fn count_lost(&mut self) {
        self.header.lost += 1;
        self.try_to_save();
    }

    pub(super) fn withdraw(&mut self, start: u64) {
        if start < self.header.copied {
            let flag = self.offset(start) + record::WITHDRAWN_AT as u64;
            let _ = self.file.write_all_at(&[1], flag);
        } else {
            self.header.uncopied = self.header.uncopied.saturating_sub(1);
            self.try_to_save();
        }
    }

    /// Everything before `stored` is in the chain, and `unsigned` gives the records after it.
    pub(super) fn release(&mut self, stored: u64, unsigned: impl FnOnce() -> Vec<u8>) {
        let Header { start, end, .. } = self.header;
        // They may go only over signed records, so that a kill in between costs nothing.
        let fits = stored > start && stored - start >= end.saturating_sub(stored);
        if fits && self.file.write_all_at(&unsigned(), DATA_AT).is_ok() {
            (self.header.start, self.header.copied) = (stored, end);
            self.header.uncopied = 0;
            self.try_to_save();
        }
    }

    fn offset(&self, position: u64) -> u64 {
        DATA_AT.saturating_add(position.saturating_sub(self.header.start))
    }

    fn save(&self) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(&self.header).map_err(io::Error::other)?;
        self.file.write_all_at(&bytes, 0)
    }

    /// The ring still has every draft, and the signer reports a disk that fails.
    fn try_to_save(&self) {
        let _ = self.save();
    }

    /// `None` if its owner lives, or another process has come first.
    fn claim(path: &Path, directory: &Path) -> io::Result<Option<(Self, Bookmark)>> {
        let file = match options().open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        if file.try_lock().is_err() || file.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        if file.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        let header: Header = bookmark::read_header(&file)?;
        if header.version > VERSION {
            return Err(io::Error::other("it has an unknown version"));
        }
        let (bookmark, path) = (Bookmark::load(file.try_clone()?, directory)?, path.into());
        Ok(Some((Self { file, path, header }, bookmark)))
    }

    /// The next drafts, or the gap for those that the file lacks.
    fn read(&self, position: u64) -> Batch {
        let Header { start, copied, .. } = self.header;
        // Only a damaged bookmark is behind the start.
        let position = position.max(start);
        if position < copied {
            let mut bytes = vec![0; (copied - position).min(record::MAX_BYTES as u64) as usize];
            let len = self.file.read_at(&mut bytes, self.offset(position));
            bytes.truncate(len.unwrap_or(0));
            return record::read_batch(&bytes, position, copied, MAX_BATCH);
        }
        let Header { end, uncopied, .. } = self.header;
        let mut batch = Batch::starting_at(end);
        if uncopied > 0 && position < end {
            // The signer may have written some of them, once the disk had room again.
            let bound = if position > copied { "at most " } else { "" };
            let cause = "a process was killed with receipts for which the disk had no room";
            let words = format!("{cause}; lost: {bound}{uncopied}");
            batch.push(record::gap(&words), end);
        }
        batch
    }

    fn sign(self, mut bookmark: Bookmark, writer: &mut Writer) -> anyhow::Result<()> {
        while bookmark.progress.position < self.header.end {
            writer.append_batch(self.read(bookmark.progress.position), &mut bookmark)?;
        }
        writer.report_gap(self.header.lost, &mut bookmark)?;
        // After a power cut the file may be older than the chain, or than the last calls.
        if (self.header.boot).is_some_and(|boot| boot_id().is_ok_and(|now| now != boot)) {
            let words = "a process left its queue before the host restarted; after a power cut, \
                         its last receipts may be missing or repeated";
            writer.append(&mut [record::gap(words)].into())?;
        }
        if let Err(error) = fs::remove_file(&self.path) {
            log::warn!("cannot remove {}: {error}", self.path.display());
        }
        Ok(())
    }
}

/// Signs and removes the queues that killed processes have left. Only a failed write is an error.
pub fn sign_abandoned(writer: &mut Writer) -> anyhow::Result<()> {
    let entries = fs::read_dir(writer.directory()).into_iter().flatten();
    let is_queue = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(PREFIX);
    for entry in entries.flatten().filter(is_queue) {
        match QueueFile::claim(&entry.path(), writer.directory()) {
            Ok(Some((queue, bookmark))) => queue.sign(bookmark, writer)?,
            Ok(None) => {}
            Err(error) => log::warn!("cannot read {}: {error}", entry.path().display()),
        }
    }
    Ok(())
}
