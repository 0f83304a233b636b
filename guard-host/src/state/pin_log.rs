//! `pins.jsonl`: records that any number of processes append, and that all of them read in order.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use guard_engine::{Ledger, PinRecord};

/// Past this, new pins last only as long as the process.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// More than the longest record.
const READ_BYTES: usize = 1 << 20;
/// How soon a pin that another process made is taken up.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// One process's reader and writer of the pinned tool definitions.
pub struct PinLog {
    file: File,
    /// Everything before this has been read.
    offset: u64,
    synced: Option<Instant>,
    has_failed: bool,
}

impl PinLog {
    pub fn new(file: File) -> Self {
        Self {
            file,
            offset: 0,
            synced: None,
            has_failed: false,
        }
    }

    /// Brings the ledger up to date: at once if an acceptance may be awaited, and else now and then.
    pub fn sync(&mut self, ledger: &Ledger, now: Instant) {
        if ledger.has_changed_pins()
            || self
                .synced
                .is_none_or(|synced| now > synced + SYNC_INTERVAL)
        {
            self.synced = Some(now);
            let read = self.read_new(|record| ledger.apply_pin(&record));
            self.complain_once("read", read);
        }
    }

    /// Stores what a verdict has pinned. A failure is logged, and the pins stay in memory.
    pub fn keep(&mut self, records: &[PinRecord]) {
        if !records.is_empty() {
            let appended = self.append(records);
            self.complain_once("store", appended);
        }
    }

    pub fn append(&mut self, records: &[PinRecord]) -> io::Result<()> {
        let len = self.file.metadata()?.len();
        if len > MAX_FILE_BYTES {
            return Err(io::Error::other("the file has reached 256 MiB"));
        }
        // A line that a crash has cut must not swallow the next one.
        let mut last = [b'\n'];
        self.file.read_at(&mut last, len.saturating_sub(1))?;
        let mut lines = if last == [b'\n'] {
            Vec::new()
        } else {
            vec![b'\n']
        };
        for record in records {
            serde_json::to_writer(&mut lines, record)?;
            lines.push(b'\n');
        }
        // One write, so that another process's lines cannot land inside ours.
        self.file.write_all(&lines)
    }

    pub fn read_new(&mut self, mut take: impl FnMut(PinRecord)) -> io::Result<()> {
        loop {
            let unread = self.file.metadata()?.len().saturating_sub(self.offset);
            if unread == 0 {
                return Ok(());
            }
            let mut bytes = vec![0; unread.min(READ_BYTES as u64) as usize];
            self.file.read_exact_at(&mut bytes, self.offset)?;
            let whole = match memchr::memrchr(b'\n', &bytes) {
                Some(end) => end + 1,
                None if bytes.len() == READ_BYTES => READ_BYTES,
                None => return Ok(()),
            };
            bytes.truncate(whole);
            for line in bytes.split_inclusive(|byte| *byte == b'\n') {
                match serde_json::from_slice::<PinRecord>(line) {
                    Ok(record) if record.version == PinRecord::VERSION => take(record),
                    _ if line.trim_ascii().is_empty() => {}
                    _ => log::warn!(
                        "skipping a pin at byte {} that is damaged or of a later version",
                        self.offset
                    ),
                }
                self.offset += line.len() as u64;
            }
        }
    }

    fn complain_once(&mut self, action: &str, result: io::Result<()>) {
        if let Err(error) = &result
            && !self.has_failed
        {
            log::error!("cannot {action} pins: {error}");
        }
        self.has_failed |= result.is_err();
    }
}
