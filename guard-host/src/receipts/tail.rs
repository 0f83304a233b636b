//! Finds where a chain ends, and sets aside what a crash has left after that.

use std::{
    fs::File,
    io::{self, BufRead, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use guard_engine::{
    Digest,
    receipt::{Head, MAX_LINE_BYTES, VERSION},
};
use serde::Deserialize;

use super::archive;
use crate::state::open_log;

/// Nearly always enough to hold the last line.
const FIRST_LOOK_BYTES: usize = 8 << 10;

/// The fields of a receipt that give its place in the chain.
#[derive(Deserialize)]
pub struct Summary {
    pub sequence: u64,
    pub issued_at: String,
    pub issuer_id: String,
    pub event: String,
    version: u32,
}

impl Summary {
    pub fn of(line: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            payload: Summary,
        }
        serde_json::from_slice::<Envelope>(line)
            .ok()
            .map(|envelope| envelope.payload)
    }

    pub fn of_first(path: &Path) -> Option<Self> {
        let mut line = Vec::new();
        archive::reader(File::open(path).ok()?)
            .ok()?
            .take(MAX_LINE_BYTES as u64)
            .read_until(b'\n', &mut line)
            .ok()?;
        Self::of(&line)
    }
}

/// The last receipt of a chain.
pub struct Last {
    pub head: Head,
    pub summary: Summary,
}

impl Last {
    fn of(line: &[u8]) -> Option<Self> {
        let summary = Summary::of(line)?;
        Some(Self {
            head: Head {
                count: summary.sequence,
                hash: Digest::of(line.trim_ascii_end()),
            },
            summary,
        })
    }
}

/// Where the bytes that came after receipt number `count` are kept.
pub fn torn_path(directory: &Path, count: u64) -> PathBuf {
    directory.join(format!("torn-{count}.txt"))
}

/// Leaves `file` ending in a whole receipt, or empty. The caller holds the directory's lock.
pub fn recover(directory: &Path, mut file: &File) -> anyhow::Result<Option<Last>> {
    let (found, mut torn) = match look(file, FIRST_LOOK_BYTES)? {
        (None, _) => look(file, MAX_LINE_BYTES)?,
        found => found,
    };
    let kept = file.metadata()?.len() - torn.len() as u64;
    ensure!(
        found.is_some() || kept == 0,
        "its last megabyte holds no receipt; move it aside"
    );
    let last = match found {
        None => last_archived(directory)?,
        found => found,
    };
    if let Some(version) = last
        .as_ref()
        .map(|last| last.summary.version)
        .filter(|version| *version > VERSION)
    {
        anyhow::bail!("it has receipts of the unknown version {version}");
    }
    if !torn.is_empty() {
        let mut aside = open_log(&torn_path(
            directory,
            last.as_ref().map_or(0, |last| last.head.count),
        ))?;
        torn.push(b'\n');
        aside.write_all(&torn).and_then(|()| aside.sync_all())?;
        file.set_len(kept)?;
    }
    // A receipt may have lost nothing but its line end.
    let mut end = [b'\n'];
    file.read_at(&mut end, kept.saturating_sub(1))?;
    if end != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(last)
}

/// The last receipt in the file's last `window` bytes, and what follows it there.
fn look(file: &File, window: usize) -> io::Result<(Option<Last>, Vec<u8>)> {
    let len = file.metadata()?.len();
    let mut bytes = vec![0; len.min(window as u64) as usize];
    let start = len - bytes.len() as u64;
    file.read_exact_at(&mut bytes, start)?;
    let mut end = bytes.len();
    for line in bytes.split_inclusive(|byte| *byte == b'\n').rev() {
        if let Some(last) = Last::of(line) {
            return Ok((Some(last), bytes.get(end..).unwrap_or_default().to_vec()));
        }
        end -= line.len();
    }
    Ok((None, bytes))
}

/// Needed after a crash in the middle of a rotation.
fn last_archived(directory: &Path) -> anyhow::Result<Option<Last>> {
    let Some(newest) = archive::list(directory)?.pop() else {
        return Ok(None);
    };
    let mut last = Vec::new();
    for line in archive::reader(archive::open(&newest)?)?.split(b'\n') {
        last = line?;
    }
    Last::of(&last)
        .map(Some)
        .with_context(|| format!("{} does not end in a receipt", newest.display()))
}
