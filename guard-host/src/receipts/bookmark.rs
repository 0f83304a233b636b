//! How far a store of drafts has been written to the chain, so that a kill repeats and skips none.
//!
//! The chain and the bookmark cannot change in one step. So the bookmark first names the lines that
//! are about to be written, and whoever finds it in that state looks them up in the chain.

use std::{
    fs::File,
    io::{self, BufRead},
    os::unix::fs::FileExt,
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{CURRENT_FILE, Summary, archive};

const VERSION: u32 = 1;
/// A write within one page is never cut short by a kill.
pub const END: usize = 4096;
/// What comes before is for the file's owner.
pub const START: usize = 256;

/// How many of a queue's drafts are signed, and which lines were being written.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    version: u32,
    /// Every draft before it is in the chain.
    pub position: u64,
    /// Drafts that found no room in the ring. Its own count of them may get damaged.
    pub no_room: u64,
    /// Drafts that the signer itself could keep nowhere.
    pub dropped: u64,
    /// How many lost drafts are counted in gap receipts.
    pub lost_reported: u64,
    /// The Unix time of the first failed write, until a gap receipt gives it.
    pub failing_since_ms: Option<u64>,
    in_flight: Option<InFlight>,
}

/// Lines that may or may not have reached the chain.
#[derive(Serialize, Deserialize)]
struct InFlight {
    first_sequence: u64,
    /// Each one's checksum, and the position after its draft.
    lines: Vec<(u32, u64)>,
    /// If it is a gap receipt, the total that it brings `lost_reported` to.
    reports: Option<u64>,
}

/// A [`Progress`] and the file that keeps it.
pub struct Bookmark {
    file: File,
    pub progress: Progress,
}

impl Bookmark {
    /// `directory` has the chain. A file of zeros, or an empty one, is a bookmark at the start.
    pub fn load(file: File, directory: &Path) -> io::Result<Self> {
        let mut bytes = [0; END - START];
        file.read_at(&mut bytes, START as u64)?;
        let mut progress = match bytes {
            [0, ..] => Progress::default(),
            _ => rmp_serde::from_slice(&bytes).map_err(io::Error::other)?,
        };
        if progress.version > VERSION {
            return Err(io::Error::other("it has an unknown version"));
        }
        progress.version = VERSION;
        if let Some(in_flight) = progress.in_flight.take() {
            // If the chain cannot be read, a receipt twice is better than none.
            let written = count_written(directory, &in_flight).unwrap_or(0);
            if let Some((_, position)) = in_flight.lines.iter().take(written).next_back() {
                progress.pass(*position, in_flight.reports);
            }
        }
        Ok(Self { file, progress })
    }

    /// Call it before `lines` are written. Each has the position after its draft in `ends`.
    pub fn announce(
        &mut self,
        first_sequence: u64,
        lines: &[u8],
        ends: &[u64],
        reports: Option<u64>,
    ) -> io::Result<()> {
        let checksums = lines.split_inclusive(|byte| *byte == b'\n').map(checksum);
        self.progress.in_flight = Some(InFlight {
            first_sequence,
            lines: checksums.zip(ends.iter().copied()).collect(),
            reports,
        });
        let saved = self.save();
        self.progress.in_flight = None;
        saved
    }

    pub fn save(&self) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(&self.progress).map_err(io::Error::other)?;
        if bytes.len() > END - START {
            return Err(io::Error::other("too many receipts are written at once"));
        }
        self.file.write_all_at(&bytes, START as u64)
    }
}

impl Progress {
    /// Notes that the drafts before `position` are written, and any gap receipt among them.
    pub fn pass(&mut self, position: u64, reports: Option<u64>) {
        self.position = position;
        if let Some(total) = reports {
            (self.lost_reported, self.failing_since_ms) = (total, None);
        }
    }
}

/// What the file's owner keeps before [`START`]. Zeros stand for the default.
pub fn read_header<H: Default + DeserializeOwned>(file: &File) -> io::Result<H> {
    let mut bytes = [0; START];
    file.read_at(&mut bytes, 0)?;
    match bytes {
        [0, ..] => Ok(H::default()),
        _ => rmp_serde::from_slice(&bytes).map_err(io::Error::other),
    }
}

fn checksum(line: &[u8]) -> u32 {
    crc32fast::hash(line.trim_ascii_end())
}

/// They were one write, so they are in one file. Another process may have rotated it since.
fn count_written(directory: &Path, in_flight: &InFlight) -> io::Result<usize> {
    let current = File::open(directory.join(CURRENT_FILE));
    let mut archives = archive::numbered(directory)?.into_iter();
    let file = match archives.find(|(last, _)| *last >= in_flight.first_sequence) {
        Some((_, path)) => archive::open(&path)?,
        None => current?,
    };
    let mut lines = archive::reader(file)?.split(b'\n').peekable();
    let first = lines.peek().and_then(|it| Summary::of(it.as_ref().ok()?));
    let Some(before) = first.and_then(|it| in_flight.first_sequence.checked_sub(it.sequence))
    else {
        return Ok(0);
    };
    let pairs = lines.skip(before as usize).zip(&in_flight.lines);
    let matching =
        pairs.take_while(|(line, (sum, _))| line.as_ref().is_ok_and(|it| checksum(it) == *sum));
    Ok(matching.count())
}
