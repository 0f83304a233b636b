//! Reads the chain from a known receipt onwards, through rotated files, while others write it.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use guard_engine::{Digest, receipt::MAX_LINE_BYTES};
use serde::{Deserialize, Serialize};

use super::{CURRENT_FILE, Summary, archive, chain_file::open_lock};

/// The last receipt that a reader has dealt with. The default is before the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub sequence: u64,
    /// Where its line starts in its file.
    offset: u64,
    /// Of its line, to notice a chain that was cut or replaced.
    sha256: String,
    issued_at: String,
}

/// One receipt.
pub struct UnreadReceipt {
    /// Without its line end.
    pub line: String,
    /// How many receipts just before it are no longer on disk.
    pub missing: u64,
    /// The reader has probably seen it before the chain was cut.
    pub is_repeat: bool,
}

/// The receipts after a position, as far as they were written when this was opened.
pub struct Unread {
    /// That of the last entry given out.
    pub position: Position,
    archives: VecDeque<PathBuf>,
    archive: Option<Lines>,
    current: Lines,
    repeats_until: String,
}

/// The whole receipts of one file.
struct Lines {
    reader: Box<dyn BufRead>,
    offset: u64,
}

/// The current file, with a length that no failed write will take back.
struct Current {
    file: File,
    len: u64,
}

impl Position {
    /// After the newest receipt.
    pub fn at_end(directory: &Path) -> io::Result<Self> {
        let current = Current::open(directory)?;
        for window in [8 << 10, 2 * MAX_LINE_BYTES as u64] {
            let mut lines = current.lines_from(current.len.saturating_sub(window))?;
            let last = std::iter::from_fn(|| lines.next().transpose()).last();
            if let Some((_, position)) = last.transpose()? {
                return Ok(position);
            }
        }
        Ok(Self {
            sequence: archive::numbered(directory)?.pop().map_or(0, |last| last.0),
            ..Self::default()
        })
    }
}

impl Unread {
    pub fn after(directory: &Path, position: &Position) -> io::Result<Self> {
        let current = Current::open(directory)?;
        let first = current.lines_from(0)?.next()?;
        let first = first.map_or(u64::MAX, |(_, first)| first.sequence);
        let (mut position, mut archives) = (position.clone(), VecDeque::new());
        let (mut start, mut repeats_until) = (0, String::new());
        if position.sequence < first {
            let wanted = position.sequence + 1..first;
            let found = archive::numbered(directory)?.into_iter();
            archives
                .extend(found.filter_map(|(last, path)| wanted.contains(&last).then_some(path)));
        } else if (current.lines_from(position.offset)?.next()?)
            .is_some_and(|(_, found)| found == position)
        {
            start = position.offset;
        } else {
            // A power cut took receipts that had been read, and others now have their numbers.
            repeats_until = position.issued_at;
            position = Position {
                sequence: first.saturating_sub(1),
                ..Position::default()
            };
        }
        Ok(Self {
            position,
            archives,
            archive: None,
            current: current.lines_from(start)?,
            repeats_until,
        })
    }

    pub fn next_entry(&mut self) -> io::Result<Option<UnreadReceipt>> {
        while let Some((line, found)) = self.next_line()? {
            let last = self.position.sequence;
            if found.sequence > last {
                let is_repeat = found.issued_at <= self.repeats_until;
                // A reader that starts with the oldest file has missed nothing.
                let missing = if last == 0 {
                    0
                } else {
                    found.sequence - last - 1
                };
                self.position = found;
                return Ok(Some(UnreadReceipt {
                    line,
                    missing,
                    is_repeat,
                }));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> io::Result<Option<(String, Position)>> {
        loop {
            if let Some(archive) = &mut self.archive {
                match archive.next() {
                    Ok(Some(line)) => return Ok(Some(line)),
                    // With no OS error it is damaged, and the rest of it counts as missing.
                    Err(error) if error.raw_os_error().is_some() => return Err(error),
                    _ => self.archive = None,
                }
            }
            let Some(path) = self.archives.pop_front() else {
                return self.current.next();
            };
            self.archive = match archive::open(&path).and_then(archive::reader) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                opened => Some(Lines {
                    reader: opened?,
                    offset: 0,
                }),
            };
        }
    }
}

impl Current {
    fn open(directory: &Path) -> io::Result<Self> {
        let lock = open_lock(directory)?;
        lock.lock_shared()?;
        let opened = crate::state::open_log(&directory.join(CURRENT_FILE)).and_then(|file| {
            let len = file.metadata()?.len();
            Ok(Self { file, len })
        });
        // Closing would not do, if another thread has just forked.
        lock.unlock()?;
        opened
    }

    /// All share one file offset, so only the newest may be read.
    fn lines_from(&self, offset: u64) -> io::Result<Lines> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(offset.min(self.len)))?;
        let rest = file.take(self.len.saturating_sub(offset));
        Ok(Lines {
            reader: Box::new(BufReader::new(rest)),
            offset,
        })
    }
}

impl Lines {
    /// Skips whatever is no receipt, such as a line that a crash has torn.
    fn next(&mut self) -> io::Result<Option<(String, Position)>> {
        loop {
            let (mut bytes, offset) = (Vec::new(), self.offset);
            let mut limited = self.reader.by_ref().take(MAX_LINE_BYTES as u64);
            if limited.read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            self.offset += bytes.len() as u64;
            if bytes.pop() == Some(b'\n')
                && let Some(summary) = Summary::of(&bytes)
                && let Ok(line) = String::from_utf8(bytes)
            {
                let position = Position {
                    sequence: summary.sequence,
                    offset,
                    sha256: Digest::of(&line).to_string(),
                    issued_at: summary.issued_at,
                };
                return Ok(Some((line, position)));
            }
        }
    }
}
