//! `.delivery-<kind>-<hash>`: how far one sink has been served. Its lock is the turn to send.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use guard_engine::{Digest, Sink, SinkAddress, SinkKind};
use serde::{Deserialize, Serialize};

use super::notice::Notice;
use crate::receipts::Position;

const VERSION: u32 = 1;
/// More than a full queue takes.
pub const MAX_BYTES: usize = 8 << 20;

/// The content of the file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    version: u32,
    /// The last receipt that was exported, or looked at for notices.
    pub position: Position,
    /// The Unix time before which the sink has asked to be left alone.
    pub not_before_ms: u64,
    /// A webhook's notices, oldest first.
    pub queue: Vec<Notice>,
    /// Dropped notices of which the webhook has yet to be told.
    pub untold_drops: u64,
    /// The webhook has left the policy. Should it return, it hears nothing of the time between.
    pub is_retired: bool,
}

/// The open file, and what it holds.
pub struct ProgressFile {
    pub file: File,
    saved: Option<Progress>,
}

/// The name tells nothing of the URL.
fn path_of(directory: &Path, sink: &Sink) -> PathBuf {
    let (SinkAddress::Url(address) | SinkAddress::File(address)) = &sink.address;
    let name = format!(
        ".delivery-{}-{:.16}",
        sink.kind.name(),
        Digest::of(address).to_string()
    );
    directory.join(name)
}

impl ProgressFile {
    fn open(directory: &Path, sink: &Sink) -> io::Result<Self> {
        let file = (File::options().read(true).write(true))
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(libc::O_NOFOLLOW)
            .open(path_of(directory, sink))?;
        Ok(Self { file, saved: None })
    }

    /// Waits for the turn, which lasts until every copy of the descriptor is closed.
    pub fn take_turn(directory: &Path, sink: &Sink) -> anyhow::Result<(Self, Progress)> {
        let take = || {
            let mut opened = Self::open(directory, sink)?;
            opened.file.lock()?;
            let progress = opened.load(directory, sink)?;
            anyhow::Ok((opened, progress))
        };
        take().with_context(|| format!("cannot use {}", path_of(directory, sink).display()))
    }

    /// Fixes where a new or returning webhook starts, unless another process is serving it.
    pub fn begin(directory: &Path, sink: &Sink) -> anyhow::Result<()> {
        let mut opened = Self::open(directory, sink)?;
        if opened.file.try_lock().is_err() {
            return Ok(());
        }
        let mut progress = opened.load(directory, sink)?;
        if std::mem::take(&mut progress.is_retired) {
            progress.position = Position::at_end(directory)?;
        }
        opened.save(&progress)
    }

    fn load(&mut self, directory: &Path, sink: &Sink) -> anyhow::Result<Progress> {
        let mut bytes = Vec::new();
        (&self.file)
            .take(MAX_BYTES as u64)
            .read_to_end(&mut bytes)?;
        // A kill between the write and the truncation leaves old bytes after the first line.
        let line = bytes.split(|byte| *byte == b'\n').next();
        self.saved = serde_json::from_slice(line.unwrap_or_default()).ok();
        if let Some(saved) = &self.saved {
            let version = saved.version;
            ensure!(version == VERSION, "it has the unknown version {version}");
            return Ok(saved.clone());
        }
        if !bytes.is_empty() {
            let path = path_of(directory, sink);
            log::warn!("{} is damaged: starting afresh", path.display());
        }
        Ok(Progress {
            version: VERSION,
            position: match sink.kind {
                SinkKind::Webhook { .. } => Position::at_end(directory)?,
                SinkKind::Otlp { .. } => Position::default(),
            },
            ..Progress::default()
        })
    }

    pub fn save(&mut self, progress: &Progress) -> anyhow::Result<()> {
        if self.saved.as_ref() != Some(progress) {
            overwrite(&self.file, &progress.line()?).context("cannot note what was delivered")?;
            self.saved = Some(progress.clone());
        }
        Ok(())
    }
}

impl Progress {
    pub fn line(&self) -> serde_json::Result<String> {
        Ok(serde_json::to_string(self)? + "\n")
    }
}

/// In place, since the sender has only the descriptor, and a full disk may have no new block.
pub fn overwrite(file: &File, line: &str) -> io::Result<()> {
    file.write_all_at(line.as_bytes(), 0)?;
    file.set_len(line.len() as u64)
}
