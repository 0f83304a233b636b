//! The receipts and evidence that the caller may read, for `audit`, `explain` and `learn`.

mod calls;
mod filter;

use std::{
    io::{self, BufRead, BufReader},
    os::unix::net::UnixStream,
    path::Path,
};

use anyhow::Context;
pub use calls::{Call, CallCollector};
pub use filter::Filter;
use guard_engine::{Digest, Evidence, visible};
use guard_host::{
    control,
    receipts::{
        EvidenceReader, Payload, ReceiptReader,
        own::{self, Wanted},
    },
    state::StateDir,
};
use indicatif::{ProgressBar, ProgressStyle};

/// One receipt, as it is read.
pub struct StoredReceipt<'a> {
    pub line: &'a [u8],
    pub receipt: &'a Payload<'a>,
    evidence: EvidenceSource<'a>,
}

enum EvidenceSource<'a> {
    Files(&'a mut EvidenceReader),
    Sent(&'a [u8]),
}

impl StoredReceipt<'_> {
    /// `None` unless it is still there, and is what the receipt's digest says.
    pub fn evidence(&mut self) -> Option<Evidence> {
        let digest = self.receipt.evidence_digest()?;
        let line = match &mut self.evidence {
            EvidenceSource::Files(reader) => reader.line_of(self.receipt)?,
            EvidenceSource::Sent(line) => Some(*line).filter(|line| Digest::of(line) == digest)?,
        };
        let evidence: Evidence = serde_json::from_slice(line).ok()?;
        (evidence.version == Evidence::VERSION).then_some(evidence)
    }
}

enum Source {
    Files(Box<(ReceiptReader, EvidenceReader)>),
    /// The caller's own, from an agent whose files are root's.
    Agent(BufReader<UnixStream>),
}

/// A state directory's record. With none named, a user has that of `wrap` and that of the agent.
pub struct Record {
    sources: Vec<Source>,
    progress: ProgressBar,
}

impl Record {
    pub fn open(given: Option<&Path>, wanted: Wanted) -> anyhow::Result<Self> {
        let (own, agents) = (StateDir::of_caller(given)?, StateDir::of_agent(given));
        let mut sources = Vec::new();
        let first = Source::open(own.path(), wanted);
        if own.path() != agents.path() {
            sources.extend(Source::open(agents.path(), wanted).ok());
        }
        if first.is_ok() || sources.is_empty() {
            sources.insert(0, first?);
        }
        Ok(Self {
            sources,
            progress: ProgressBar::hidden(),
        })
    }

    /// Has a terminal show how far the reading has got, for a command that prints only at the end.
    pub fn showing_progress(self) -> anyhow::Result<Self> {
        let sizes = self.sources.iter().map(|source| match source {
            Source::Files(files) => Some(files.0.waiting_bytes()),
            Source::Agent(_) => None,
        });
        let (progress, template) = match sizes.sum() {
            Some(bytes) => (
                ProgressBar::new(bytes),
                "{wide_bar} {bytes}/{total_bytes}, {eta} left",
            ),
            None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
        };
        Ok(Self {
            progress: progress.with_style(ProgressStyle::with_template(template)?),
            ..self
        })
    }

    /// Shows `visit` each receipt that it has not yet been shown.
    pub fn read(
        &mut self,
        mut visit: impl FnMut(StoredReceipt<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let progress = &self.progress;
        let read = self.sources.iter_mut().try_for_each(|source| match source {
            Source::Files(files) => {
                let (receipts, evidence) = &mut **files;
                let meter = |file| Box::new(progress.wrap_read(file)) as _;
                receipts.read(&meter, &mut |line, receipt| {
                    let evidence = EvidenceSource::Files(evidence);
                    visit(StoredReceipt {
                        line,
                        receipt,
                        evidence,
                    })
                })
            }
            Source::Agent(stream) => read_sent(stream, progress, &mut visit),
        });
        progress.finish_and_clear();
        read
    }
}

impl Source {
    fn open(directory: &Path, wanted: Wanted) -> anyhow::Result<Self> {
        let opened = match ReceiptReader::open(directory) {
            Ok(receipts) => Ok(Self::Files(Box::new((
                receipts,
                EvidenceReader::new(directory),
            )))),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                control::ask_receipts(directory, wanted).map(Self::Agent)
            }
            Err(error) => Err(error.into()),
        };
        opened.with_context(|| format!("cannot read the receipts in {}", directory.display()))
    }
}

fn read_sent(
    stream: &mut impl BufRead,
    progress: &ProgressBar,
    visit: &mut impl FnMut(StoredReceipt<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut evidence = Vec::new();
    for line in stream.split(b'\n') {
        let line = line?;
        progress.inc(line.len() as u64);
        match line.split_first() {
            None => return Ok(()),
            Some((&own::EVIDENCE, rest)) => evidence = rest.into(),
            Some((&own::ERROR, cause)) => {
                return Err(io::Error::other(visible(&String::from_utf8_lossy(cause))));
            }
            Some(_) => {
                let Some(receipt) = &Payload::of(&line) else {
                    break;
                };
                let evidence = EvidenceSource::Sent(&evidence);
                visit(StoredReceipt {
                    line: &line,
                    receipt,
                    evidence,
                })?;
            }
        }
    }
    Err(io::Error::other(
        "the agent stopped before it had sent every receipt",
    ))
}

/// serde escapes only the controls that JSON requires, and a terminal obeys more than those.
pub fn visible_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        if (' '..='~').contains(&character)
            || visible(&character.to_string()).starts_with(character)
        {
            shown.push(character);
        } else {
            let units = character.encode_utf16(&mut [0; 2]).to_vec();
            shown.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    shown
}
