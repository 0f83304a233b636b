//! `guard-agent audit`. It shows receipts and does not check them: that is `verify`'s job.

pub mod filter;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, StdoutLock, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::Duration,
};

use anyhow::Context;
use guard_engine::{printable, receipt::MAX_LINE_BYTES};
use guard_host::{
    receipts::{CURRENT_FILE, Summary, archive},
    state::StateDir,
};
use serde_json::Value;

use crate::cli::Audit;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// Rows are printed as they come, so the widths are fixed. A longer text pushes its row along.
const COLUMNS: [(&str, usize); 6] = [
    ("TIME", 24),
    ("USER", 10),
    ("SERVER", 20),
    ("TOOL", 20),
    ("DECISION", 10),
    ("RULES OR DETAIL", 0),
];

struct Listing<'a> {
    options: &'a Audit,
    out: BufWriter<StdoutLock<'static>>,
    /// The sequence number of the last receipt read.
    last: u64,
    line: Vec<u8>,
}

pub fn run(options: &Audit) -> anyhow::Result<ExitCode> {
    let state = StateDir::of_caller(options.state.state_dir.as_deref())?;
    let (directory, path) = (state.path(), state.path().join(CURRENT_FILE));
    let unreadable = || format!("cannot read the receipts in {}", directory.display());
    let mut listing = Listing {
        options,
        out: BufWriter::new(io::stdout().lock()),
        last: 0,
        line: Vec::new(),
    };
    let mut current = File::open(&path).with_context(unreadable)?;
    if !options.json {
        listing.row(COLUMNS.map(|(heading, _)| heading.into()))?;
    }
    loop {
        let archives = archive::list(directory).with_context(unreadable)?;
        for archived in archives
            .iter()
            .filter(|archived| listing.lacks(archived))
            .collect::<Vec<&PathBuf>>()
        {
            let file = archive::open(archived).with_context(unreadable)?;
            listing.read(&mut archive::reader(file)?)?;
        }
        let inode = current.metadata()?.ino();
        let mut lines = BufReader::new(current);
        listing.line.clear();
        current = loop {
            let replacement = File::open(&path)
                .ok()
                .filter(|file| file.metadata().is_ok_and(|now| now.ino() != inode));
            listing.read(&mut lines)?;
            listing.out.flush()?;
            match replacement {
                _ if !options.follow => return Ok(ExitCode::SUCCESS),
                Some(file) => break file,
                None => thread::sleep(FOLLOW_INTERVAL),
            }
        };
    }
}

impl Listing<'_> {
    /// Whether an archive starts after what has been read.
    fn lacks(&self, archived: &Path) -> bool {
        Summary::of_first(archived).is_none_or(|first| first.sequence > self.last)
    }

    /// Reads whole lines. An unfinished one is kept for the next call.
    fn read(&mut self, lines: &mut impl BufRead) -> io::Result<()> {
        loop {
            let room = MAX_LINE_BYTES.saturating_sub(self.line.len());
            let len = lines
                .by_ref()
                .take(room as u64)
                .read_until(b'\n', &mut self.line)?;
            if !self.line.ends_with(b"\n") && len < room {
                return Ok(());
            }
            let line = std::mem::take(&mut self.line);
            self.show(&line)?;
        }
    }

    fn show(&mut self, line: &[u8]) -> io::Result<()> {
        let receipt = serde_json::from_slice::<Value>(line).unwrap_or_default();
        let Some(payload) = receipt.get("payload") else {
            log::warn!(
                "skipping a line after receipt {} that is not one; run `verify`",
                self.last
            );
            return Ok(());
        };
        // A rotation under way can bring the same receipt twice.
        match payload.get("sequence").and_then(Value::as_u64) {
            Some(sequence) if sequence <= self.last => return Ok(()),
            sequence => self.last = sequence.unwrap_or(self.last),
        }
        if !filter::admits(self.options, payload) {
            return Ok(());
        }
        if self.options.json {
            return writeln!(self.out, "{}", visible_json(&receipt));
        }
        let text = |key: &str| payload.get(key).and_then(Value::as_str);
        let cell = |text: Option<&str>| printable(text.unwrap_or("-"));
        let rules = payload
            .get("rules")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let mut notes: Vec<_> = rules
            .chain(
                text("detail")
                    .into_iter()
                    .flat_map(|detail| detail.split(' ')),
            )
            .map(printable)
            .collect();
        if text("mode") == Some("observe") && text("action").is_some_and(|action| action != "allow")
        {
            notes.push("(observed only)".into());
        }
        let decision = text("decision")
            .filter(|decision| *decision != "allow")
            .or(text("action"));
        self.row([
            cell(text("issued_at")),
            cell(text("user")),
            cell(text("server")),
            cell(text("tool_name")),
            cell(decision),
            notes.join(" "),
        ])
    }

    fn row(&mut self, cells: [String; COLUMNS.len()]) -> io::Result<()> {
        let padded = cells
            .iter()
            .zip(COLUMNS)
            .map(|(cell, (_, width))| format!("{cell:width$}  "));
        writeln!(self.out, "{}", padded.collect::<String>().trim_end())
    }
}

/// serde escapes only the controls that JSON requires, and a terminal obeys more than those.
fn visible_json(receipt: &Value) -> String {
    let mut visible = String::new();
    for character in receipt.to_string().chars() {
        if (' '..='~').contains(&character)
            || printable(&character.to_string()).starts_with(character)
        {
            visible.push(character);
        } else {
            visible.extend(
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{unit:04x}")),
            );
        }
    }
    visible
}
