//! The `evidence` folder: one line of JSON for each receipt that has an `evidence_digest`.
//!
//! A file holds one user's lines for one day and one run of sequence numbers. So a receipt says
//! which file to look in, several writers need no index, and a flood costs only its own user.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use guard_engine::{
    Audit, Digest,
    receipt::{Draft, issued_at},
};
use lru::LruCache;

use crate::state::open_log;

const FOLDER: &str = "evidence";
const RECEIPTS_PER_FILE: u64 = 1024;
/// The folder is measured again once this part of its size limit has been written.
const SWEEPS_PER_LIMIT: u64 = 16;
/// How much a reader keeps in memory.
const CACHED_BYTES: usize = 32 << 20;

fn file_name(user: Option<&str>, issued_at: &str, sequence: u64) -> String {
    // A user's name can be anything.
    let user = Digest::of(user.unwrap_or_default()).to_string();
    let day = (issued_at.chars().take(10)).filter(char::is_ascii_digit);
    let (user, day) = (user.get(..16).unwrap_or_default(), String::from_iter(day));
    format!("{user}-{day}-{:09}.jsonl", sequence / RECEIPTS_PER_FILE)
}

/// Appends evidence, and deletes what is too old or too much. No failure here stops a receipt.
pub(super) struct EvidenceWriter {
    folder: PathBuf,
    unswept_bytes: u64,
    /// The limits of the last sweep, and when the oldest file that it left expires.
    swept: Option<((Duration, u64), Option<Instant>)>,
    is_failing: bool,
}

impl EvidenceWriter {
    pub fn new(directory: &Path) -> Self {
        Self {
            folder: directory.join(FOLDER),
            unswept_bytes: 0,
            swept: None,
            is_failing: false,
        }
    }

    /// Stores the evidence of drafts that are about to get consecutive sequence numbers.
    pub fn store<'a>(
        &mut self,
        first_sequence: u64,
        drafts: impl Iterator<Item = &'a Draft>,
        audit: &Audit,
    ) {
        let mut files = BTreeMap::<_, String>::new();
        for (draft, sequence) in drafts.zip(first_sequence..) {
            if let Some(line) = draft
                .evidence
                .as_deref()
                .filter(|line| !line.contains('\n'))
            {
                let name = file_name(
                    draft.subject.user.as_deref(),
                    &issued_at(draft.time_ms),
                    sequence,
                );
                files.entry(name).or_default().extend([line, "\n"]);
            }
        }
        for (name, lines) in files {
            let outcome = self.append(&name, &lines);
            if let (Err(error), false) = (&outcome, self.is_failing) {
                log::warn!("cannot keep evidence in {}: {error}", self.folder.display());
            }
            self.is_failing = outcome.is_err();
            self.unswept_bytes += lines.len() as u64;
            if let Some((_, expiry @ None)) = &mut self.swept {
                *expiry = Instant::now().checked_add(audit.evidence_retention);
            }
        }
    }

    fn append(&self, name: &str, lines: &str) -> io::Result<()> {
        let path = self.folder.join(name);
        let mut file = open_log(&path).or_else(|_| {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.folder)?;
            open_log(&path)
        })?;
        let len = file.metadata()?.len();
        // Half a line would spoil the next one too.
        (file.write_all(lines.as_bytes())).inspect_err(|_| drop(file.set_len(len)))
    }

    /// When [`Self::sweep_if_due`] next has something to delete, if nothing more is written.
    pub fn due_in(&self) -> Option<Duration> {
        Some(self.swept?.1?.saturating_duration_since(Instant::now()))
    }

    pub fn sweep_if_due(&mut self, audit: &Audit) {
        let limits = (audit.evidence_retention, audit.evidence_bytes);
        if self.swept.is_some_and(|(last, _)| last == limits)
            && self.due_in() != Some(Duration::ZERO)
            && self.unswept_bytes < audit.evidence_bytes / SWEEPS_PER_LIMIT
        {
            return;
        }
        let next = sweep(&self.folder, audit).unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                log::warn!(
                    "cannot delete old evidence in {}: {error}",
                    self.folder.display()
                );
            }
            None
        });
        self.unswept_bytes = 0;
        self.swept = Some((
            limits,
            next.and_then(|next| Instant::now().checked_add(next)),
        ));
    }
}

/// Deletes expired files, and then the oldest of whichever user has the most. Returns the time
/// until the next one expires.
fn sweep(folder: &Path, audit: &Audit) -> io::Result<Option<Duration>> {
    // For each user, the bytes in all, and each file's age, size and path.
    let mut users = HashMap::<_, (u64, Vec<_>)>::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        // Another writer may have deleted it.
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        let age = (SystemTime::now().duration_since(metadata.modified()?)).unwrap_or_default();
        if age >= audit.evidence_retention {
            let _ = fs::remove_file(entry.path());
            continue;
        }
        let name = entry.file_name().to_string_lossy().into_owned();
        let user = name.split('-').next().unwrap_or_default().to_owned();
        let (bytes, files) = users.entry(user).or_default();
        *bytes += metadata.len();
        files.push((age, metadata.len(), entry.path()));
    }
    // By name, which is the order of writing, and the oldest last.
    users
        .values_mut()
        .for_each(|(_, files)| files.sort_by(|a, b| b.2.cmp(&a.2)));
    let mut total: u64 = users.values().map(|(bytes, _)| bytes).sum();
    // The rest of the limit is room for what is written before the next sweep.
    while total > audit.evidence_bytes - audit.evidence_bytes / SWEEPS_PER_LIMIT
        && let Some((bytes, files)) = users.values_mut().max_by_key(|(bytes, _)| *bytes)
        && let Some((_, len, path)) = files.pop()
    {
        let _ = fs::remove_file(path);
        (*bytes, total) = (*bytes - len, total - len);
    }
    let ages = users
        .values()
        .flat_map(|(_, files)| files)
        .map(|(age, ..)| *age);
    Ok(ages.max().map(|oldest| audit.evidence_retention - oldest))
}

/// Finds the evidence of receipts, which are best asked about in order.
pub struct EvidenceReader {
    folder: PathBuf,
    /// By name, each file's size and its lines by their digests.
    files: LruCache<String, (usize, HashMap<Digest, Vec<u8>>)>,
    cached_bytes: usize,
}

impl EvidenceReader {
    pub fn new(directory: &Path) -> Self {
        Self {
            folder: directory.join(FOLDER),
            files: LruCache::unbounded(),
            cached_bytes: 0,
        }
    }

    /// The line that has the receipt's digest. `None` if it has been deleted, or changed.
    pub fn line_of(&mut self, receipt: &super::Payload<'_>) -> Option<&[u8]> {
        let digest = receipt.evidence_digest()?;
        let name = file_name(
            receipt.user.as_deref(),
            &receipt.issued_at,
            receipt.sequence,
        );
        let cached = self.files.get(&name);
        let has_grown = |known: usize| {
            (self.folder.join(&name).metadata()).is_ok_and(|now| now.len() != known as u64)
        };
        if cached.is_none_or(|(bytes, lines)| !lines.contains_key(&digest) && has_grown(*bytes)) {
            self.load(&name);
        }
        Some(self.files.peek(&name)?.1.get(&digest)?)
    }

    fn load(&mut self, name: &str) {
        /// What an entry costs when its file is missing.
        const ENTRY_BYTES: usize = 256;
        let file = File::open(self.folder.join(name)).into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
        let mut bytes = 0;
        let lines = lines.inspect(|line| bytes += line.len() + 1);
        let lines = lines.map(|line| (Digest::of(&line), line)).collect();
        let mut dropped = self.files.put(name.into(), (bytes, lines));
        self.cached_bytes += bytes + ENTRY_BYTES;
        loop {
            self.cached_bytes -= dropped.map_or(0, |(bytes, _)| bytes + ENTRY_BYTES);
            if self.cached_bytes <= CACHED_BYTES || self.files.len() == 1 {
                return;
            }
            dropped = self.files.pop_lru().map(|(_, file)| file);
        }
    }
}
