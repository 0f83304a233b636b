//! Reads a state directory's receipts in order, across rotations. It checks no signature.

use std::{
    borrow::Cow,
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use guard_engine::{Decision, Digest, receipt::MAX_LINE_BYTES};
use serde::Deserialize;

use super::{CURRENT_FILE, Summary, archive};

/// A text of a receipt. Unlike an optional `Cow`, it borrows from the line.
#[derive(Clone, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// The keys of a receipt that reports read.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
pub struct Payload<'a> {
    pub sequence: u64,
    #[serde(borrow)]
    pub issued_at: Cow<'a, str>,
    pub event: Option<Text<'a>>,
    pub user: Option<Text<'a>>,
    pub server: Option<Text<'a>>,
    pub package: Option<Text<'a>>,
    pub container: Option<Text<'a>>,
    pub session: Option<Text<'a>>,
    pub receipt_id: Option<Text<'a>>,
    pub tool_name: Option<Text<'a>>,
    pub method: Option<Text<'a>>,
    pub direction: Option<Text<'a>>,
    pub decision: Option<Text<'a>>,
    pub action: Option<Decision>,
    pub mode: Option<Text<'a>>,
    pub detail: Option<Text<'a>>,
    pub rules: Vec<Text<'a>>,
    rule_actions: Vec<Decision>,
    observed: Vec<Text<'a>>,
    evidence_digest: Option<Text<'a>>,
}

/// What one rule did, according to a receipt.
pub struct RuleOutcome<'a> {
    pub rule: &'a str,
    pub action: Decision,
    /// It was recorded, and not carried out.
    pub is_observed: bool,
}

impl<'a> Payload<'a> {
    pub fn of(line: &'a [u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            payload: Payload<'a>,
        }
        let envelope = serde_json::from_str::<Envelope<'_>>(str::from_utf8(line).ok()?);
        envelope.ok().map(|envelope| envelope.payload)
    }

    pub fn evidence_digest(&self) -> Option<Digest> {
        Digest::from_hex(self.evidence_digest.as_ref()?.strip_prefix("sha256:")?)
    }

    /// What `explain` takes: the `receipt_id`, or the sequence number of a receipt that has none.
    pub fn id(&self) -> Cow<'_, str> {
        (self.receipt_id.as_deref()).map_or_else(|| self.sequence.to_string().into(), Cow::from)
    }

    /// `None` where `tool_name` only names the event.
    pub fn tool(&self) -> Option<&str> {
        let event = self.event.as_deref();
        let is_event = |name: &str| {
            name.strip_prefix('<')
                .and_then(|rest| rest.strip_suffix('>'))
                == event
        };
        self.tool_name.as_deref().filter(|name| !is_event(name))
    }

    pub fn outcomes(&self) -> impl Iterator<Item = RuleOutcome<'_>> {
        // Only a message's receipt has an action.
        let action = self.action.unwrap_or(match self.decision.as_deref() {
            Some("allow") => Decision::Warn,
            _ => Decision::Block,
        });
        (self.rules.iter().enumerate()).map(move |(index, rule)| RuleOutcome {
            rule,
            action: self.rule_actions.get(index).copied().unwrap_or(action),
            is_observed: self.mode.as_deref() == Some("observe")
                || self.observed.iter().any(|observed| **observed == **rule),
        })
    }
}

/// A place in the chain. It can be read on from there after more has been written.
pub struct ReceiptReader {
    directory: PathBuf,
    /// The files that are to be read after `lines`, with their sizes.
    waiting: VecDeque<(Source, u64)>,
    lines: Box<dyn BufRead>,
    /// Of the newest file that has been opened.
    current_inode: u64,
    /// The sequence number of the last receipt read.
    last: u64,
    line: Vec<u8>,
}

enum Source {
    Archive(PathBuf),
    /// Opened before the archives were listed, so that a rotation in between loses nothing.
    Current(File),
}

/// Wraps each file that a [`ReceiptReader`] reads, for a caller that shows progress.
pub type Meter<'a> = &'a dyn Fn(File) -> Box<dyn Read>;

impl ReceiptReader {
    pub fn open(directory: &Path) -> io::Result<Self> {
        let mut reader = Self {
            directory: directory.into(),
            waiting: VecDeque::new(),
            lines: Box::new(io::empty()),
            current_inode: 0,
            last: 0,
            line: Vec::new(),
        };
        reader.queue(File::open(directory.join(CURRENT_FILE))?)?;
        Ok(reader)
    }

    /// The size of the files that it has yet to start on.
    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.iter().map(|(_, bytes)| bytes).sum()
    }

    fn queue(&mut self, current: File) -> io::Result<()> {
        for path in archive::list(&self.directory)? {
            if Summary::of_first(&path).is_none_or(|first| first.sequence > self.last) {
                let bytes = path.metadata().map_or(0, |metadata| metadata.len());
                self.waiting.push_back((Source::Archive(path), bytes));
            }
        }
        let metadata = current.metadata()?;
        self.current_inode = metadata.ino();
        self.waiting
            .push_back((Source::Current(current), metadata.len()));
        Ok(())
    }

    /// Shows `visit` each line that has been written since the last call, and what it says.
    /// Every file is read through `meter`.
    pub fn read(
        &mut self,
        meter: Meter<'_>,
        visit: &mut dyn FnMut(&[u8], &Payload<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let is_first = !self.waiting.is_empty();
        // Looked for first, since the old file is complete only once it has a successor.
        let successor = File::open(self.directory.join(CURRENT_FILE))
            .ok()
            .filter(|file| {
                !is_first
                    && file
                        .metadata()
                        .is_ok_and(|now| now.ino() != self.current_inode)
            });
        self.read_lines(visit)?;
        successor.map(|file| self.queue(file)).transpose()?;
        while let Some((source, _)) = self.waiting.pop_front() {
            self.lines = match source {
                Source::Archive(path) => archive::reader(meter(archive::open(&path)?))?,
                Source::Current(file) => Box::new(BufReader::with_capacity(64 << 10, meter(file))),
            };
            self.line.clear();
            self.read_lines(visit)?;
        }
        Ok(())
    }

    /// An unfinished line is kept for the next call.
    fn read_lines(
        &mut self,
        visit: &mut dyn FnMut(&[u8], &Payload<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        loop {
            let room = MAX_LINE_BYTES.saturating_sub(self.line.len());
            let len = (self.lines.by_ref().take(room as u64)).read_until(b'\n', &mut self.line)?;
            if !self.line.ends_with(b"\n") && len < room {
                return Ok(());
            }
            match Payload::of(&self.line) {
                // A rotation under way can bring the same receipt twice.
                Some(payload) if (1..=self.last).contains(&payload.sequence) => {}
                Some(payload) => {
                    self.last = self.last.max(payload.sequence);
                    visit(self.line.trim_ascii_end(), &payload)?;
                }
                None => log::warn!(
                    "skipping a line after receipt {} that is not one; run `verify`",
                    self.last
                ),
            }
            self.line.clear();
        }
    }
}
