//! Appends to `receipts.jsonl`. Any number of processes may: each takes a lock and catches up.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use anyhow::Context;
use guard_engine::{
    Audit, Digest,
    receipt::{Chain, Draft, Event, Head, Subject},
};

use super::{
    CURRENT_FILE, MAX_BATCH, Summary, archive,
    clock::History,
    evidence::EvidenceWriter,
    keys::{Keys, PRIVATE_FILE},
    note, tail,
};
use crate::state::open_log;

/// On a busy host each yield can cost a whole time slice.
const YIELDING_FOR: Duration = Duration::from_millis(8);

/// The current file as this process last left it.
struct Open {
    file: File,
    inode: u64,
    len: u64,
    started: SystemTime,
    chain: Chain,
    last_issuer: Option<String>,
    sealed: bool,
}

/// Lines that are about to be written, one for each of the first drafts that are left.
pub struct Announcement<'a> {
    pub first_sequence: u64,
    pub lines: &'a [u8],
    pub drafts_left: usize,
}

type Announce<'a> = &'a mut dyn FnMut(Announcement<'_>) -> io::Result<()>;

/// One process's handle on the chain of receipts.
pub struct ChainFile {
    pub directory: PathBuf,
    lock: File,
    keys: Keys,
    /// The key file's inode and time of change, to notice a rotation.
    key_stamp: (u64, i64, i64),
    open: Option<Open>,
    /// What the log has to say of itself before anything else.
    notes: VecDeque<Draft>,
    compressor: Option<JoinHandle<()>>,
    pub checkpoint: Option<Head>,
    pub(super) evidence: EvidenceWriter,
}

pub fn open_lock(directory: &Path) -> io::Result<File> {
    open_log(&directory.join(".receipts.lock"))
}

pub fn locked<T>(lock: &File, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    lock.lock()?;
    let result = work();
    lock.unlock()?;
    result
}

impl ChainFile {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let lock = open_lock(directory)?;
        let (keys, key_stamp) = locked(&lock, || {
            let keys = Keys::load_or_create(directory)?;
            History::update(directory)?;
            Ok((keys, key_stamp(directory)?))
        })?;
        let mut file = Self {
            directory: directory.to_owned(),
            evidence: EvidenceWriter::new(directory),
            lock,
            keys,
            key_stamp,
            open: None,
            notes: VecDeque::new(),
            compressor: None,
            checkpoint: None,
        };
        file.compress_archives();
        Ok(file)
    }

    pub fn digest_key(&self) -> [u8; 32] {
        self.keys.digest_key
    }

    /// Whether the chain is empty or ends in a checkpoint.
    pub fn is_sealed(&mut self) -> anyhow::Result<bool> {
        locked(&self.lock.try_clone()?, || Ok(self.catch_up()?.sealed))
    }

    /// Takes drafts off the front as they are stored, and shows `stored` their lines.
    pub fn append(
        &mut self,
        drafts: &mut VecDeque<Draft>,
        audit: &Audit,
        announce: Announce<'_>,
        mut stored: impl FnMut(&[u8]),
    ) -> anyhow::Result<()> {
        let path = self.directory.join(CURRENT_FILE);
        let appended = locked(&self.lock.try_clone()?, || {
            let mut open = self.catch_up()?;
            while !drafts.is_empty() {
                // A checkpoint belongs with the receipts that it seals.
                if is_full(&open, audit)
                    && drafts
                        .front()
                        .is_some_and(|draft| draft.event != Event::Checkpoint)
                {
                    open = self.rotate(open, audit, &mut stored)?;
                }
                self.write(&mut open, drafts, audit, announce, &mut stored)?;
            }
            self.open = Some(open);
            Ok(())
        });
        appended.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Writes the log's own notes, then at least one draft and as many as fit.
    fn write(
        &mut self,
        open: &mut Open,
        drafts: &mut VecDeque<Draft>,
        audit: &Audit,
        announce: Announce<'_>,
        stored: &mut impl FnMut(&[u8]),
    ) -> anyhow::Result<()> {
        let (mut chain, mut lines, mut taken) = (open.chain, Vec::new(), 0);
        let (mut checkpoint, mut sealed) = (None, false);
        // A full batch shows that signing has fallen behind.
        let (start, is_unhurried) = (Instant::now(), !audit.sync && drafts.len() < MAX_BATCH);
        let mut notes_bytes = 0;
        for (index, draft) in self.notes.iter().chain(&*drafts).enumerate() {
            // A call that wakes on this core then waits for one signature, not for the batch.
            if is_unhurried && index > 0 && start.elapsed() < YIELDING_FOR {
                thread::yield_now();
            }
            chain.sign(&self.keys.issuer, draft, &mut lines)?;
            sealed = draft.event == Event::Checkpoint;
            checkpoint = chain.0.filter(|_| sealed).or(checkpoint);
            taken = (index + 1).saturating_sub(self.notes.len());
            if taken == 0 {
                notes_bytes = lines.len();
            }
            if taken > 0
                && audit
                    .rotate_bytes
                    .is_some_and(|most| open.len + lines.len() as u64 >= most)
            {
                break;
            }
        }
        let first_sequence = chain.0.map_or(0, |head| head.count) + 1 - taken as u64;
        // First, so that whoever reads a receipt finds its evidence.
        (self.evidence).store(first_sequence, drafts.iter().take(taken), audit);
        announce(Announcement {
            first_sequence,
            lines: lines.get(notes_bytes..).unwrap_or_default(),
            drafts_left: drafts.len(),
        })?;
        let synced = audit.sync || checkpoint.is_some();
        let written = open.file.write_all(&lines).and_then(|()| {
            if synced {
                open.file.sync_data()
            } else {
                Ok(())
            }
        });
        // If even this fails, the next catch-up sets the torn line aside.
        written.inspect_err(|_| drop(open.file.set_len(open.len)))?;
        open.len += lines.len() as u64;
        (open.chain, open.sealed) = (chain, sealed);
        open.last_issuer = Some(self.keys.issuer.id().into());
        self.checkpoint = checkpoint.or(self.checkpoint);
        self.notes.clear();
        drafts.drain(..taken);
        stored(&lines);
        Ok(())
    }

    fn rotate(
        &mut self,
        mut open: Open,
        audit: &Audit,
        stored: &mut impl FnMut(&[u8]),
    ) -> anyhow::Result<Open> {
        if !open.sealed || !self.notes.is_empty() {
            self.write(
                &mut open,
                &mut [note(Event::Checkpoint, Subject::default())].into(),
                audit,
                &mut |_| Ok(()),
                stored,
            )?;
        }
        let clock = History::update(&self.directory)?;
        let expired = audit.retention.map_or(Ok(Vec::new()), |retention| {
            archive::expired(&self.directory, retention, &clock)
        })?;
        let count = open.chain.0.map_or(0, |head| head.count);
        fs::rename(
            self.directory.join(CURRENT_FILE),
            archive::path(&self.directory, count),
        )?;
        let file = self.open_current()?;
        let mut next = Open {
            inode: file.metadata()?.ino(),
            file,
            len: 0,
            started: SystemTime::now(),
            ..open
        };
        // The deletions are on record before they happen.
        let deletion = |path: &PathBuf| {
            note(Event::FileDeletion, Subject::default()).saying(&format!(
                "past its retention: {}",
                path.file_name().unwrap_or_default().display()
            ))
        };
        self.notes = [note(Event::FileRotation, Subject::default())]
            .into_iter()
            .chain(expired.iter().map(deletion))
            .collect();
        self.write(
            &mut next,
            &mut VecDeque::new(),
            &Audit {
                sync: true,
                ..audit.clone()
            },
            &mut |_| Ok(()),
            stored,
        )?;
        for path in expired {
            fs::remove_file(&path)
                .unwrap_or_else(|error| log::warn!("cannot delete {}: {error}", path.display()));
        }
        self.compress_archives();
        Ok(next)
    }

    fn open_current(&self) -> io::Result<File> {
        let file = open_log(&self.directory.join(CURRENT_FILE))?;
        if file.metadata()?.len() == 0 {
            File::open(&self.directory)?.sync_all()?;
        }
        Ok(file)
    }

    /// Takes in what other processes have done to the key and the file.
    fn catch_up(&mut self) -> anyhow::Result<Open> {
        if key_stamp(&self.directory).ok() != Some(self.key_stamp) {
            self.keys = Keys::load_or_create(&self.directory)?;
            (self.key_stamp, self.open) = (key_stamp(&self.directory)?, None);
        }
        let path = self.directory.join(CURRENT_FILE);
        let is_as_left = |open: &Open| {
            path.metadata()
                .is_ok_and(|now| (now.ino(), now.len()) == (open.inode, open.len))
        };
        if let Some(open) = self.open.take().filter(is_as_left) {
            return Ok(open);
        }
        let file = self.open_current()?;
        let last = tail::recover(&self.directory, &file)?;
        let started = Summary::of_first(&path)
            .and_then(|first| humantime::parse_rfc3339(&first.issued_at).ok());
        let metadata = file.metadata()?;
        let open = Open {
            file,
            inode: metadata.ino(),
            len: metadata.len(),
            started: started.unwrap_or_else(SystemTime::now),
            chain: Chain(last.as_ref().map(|last| last.head)),
            sealed: last
                .as_ref()
                .is_none_or(|last| last.summary.event == "checkpoint"),
            last_issuer: last.map(|last| last.summary.issuer_id),
        };
        self.notes = self.notes_due(&open);
        Ok(open)
    }

    /// Worked out from the files alone, so that a crash before they are written loses none.
    fn notes_due(&self, open: &Open) -> VecDeque<Draft> {
        let plain = |event| note(event, Subject::default());
        let rotation =
            (open.len == 0 && open.chain.0.is_some()).then(|| plain(Event::FileRotation));
        let old_issuer = open
            .last_issuer
            .as_ref()
            .filter(|last| *last != self.keys.issuer.id());
        let new_key =
            old_issuer.map(|old| plain(Event::KeyRotation).saying(&format!("retires {old}")));
        let aside = tail::torn_path(&self.directory, open.chain.0.map_or(0, |head| head.count));
        let torn = fs::read(&aside).ok().map(|bytes| {
            let name = aside.file_name().unwrap_or_default().display();
            log::warn!("a torn receipt has been set aside in {}", aside.display());
            plain(Event::Gap).saying(&format!(
                "a torn line was set aside in {name}, whose SHA-256 is {}",
                Digest::of(bytes)
            ))
        });
        [rotation, new_key, torn].into_iter().flatten().collect()
    }

    fn compress_archives(&mut self) {
        let (directory, earlier) = (self.directory.clone(), self.compressor.take());
        let compress = move || {
            // On Linux this is of the calling thread alone.
            let _ = rustix::process::setpriority_process(None, 19);
            drop(earlier.map(JoinHandle::join));
            archive::compress_all(&directory)
                .unwrap_or_else(|error| log::warn!("cannot compress old receipts: {error}"));
        };
        self.compressor = thread::Builder::new().spawn(compress).ok();
    }

    pub fn finish_compressing(&mut self) {
        drop(self.compressor.take().map(JoinHandle::join));
    }
}

fn is_full(open: &Open, audit: &Audit) -> bool {
    let age = open.started.elapsed().unwrap_or_default();
    open.len > 0
        && (audit.rotate_bytes.is_some_and(|most| open.len >= most)
            || audit.rotate_age.is_some_and(|most| age >= most))
}

fn key_stamp(directory: &Path) -> io::Result<(u64, i64, i64)> {
    directory
        .join(PRIVATE_FILE)
        .metadata()
        .map(|key| (key.ino(), key.ctime(), key.ctime_nsec()))
}
