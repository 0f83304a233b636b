//! Disk space that is taken in advance, for the drafts that a process still has when it ends on a
//! full disk. The next writer that finds room signs them.
//!
//! The file's first page has a header and a bookmark. Then come gzip members of MessagePack drafts.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use guard_engine::receipt::Draft;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use serde::{Deserialize, Serialize};

use super::{bookmark, bookmark::Bookmark};

const FILE: &str = ".receipts.reserve";
const VERSION: u32 = 1;
/// Room for a full queue, at some 60 bytes a draft.
const MAX_BYTES: u64 = 4 << 20;
const DATA_AT: u64 = bookmark::END as u64;

/// Drafts are numbered from the file's making, so nothing has to be reset once they are signed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Header {
    version: u32,
    /// The numbers of the first draft in the file and of the one after the last.
    first: u64,
    end: u64,
    bytes: u64,
}

/// The reserve, locked against other processes until it is dropped.
pub struct Reserve {
    file: File,
    header: Header,
    pub bookmark: Bookmark,
}

fn open(directory: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600);
    options.custom_flags(libc::O_NOFOLLOW).open(path(directory))
}

pub fn path(directory: &Path) -> PathBuf {
    directory.join(FILE)
}

/// Takes as much as a small or nearly full disk can spare.
pub fn allocate(directory: &Path) -> io::Result<()> {
    let file = open(directory)?;
    let (len, disk) = (file.metadata()?.len(), fstatvfs(&file)?);
    let [size, free] = [disk.f_blocks, disk.f_bavail].map(|it| it.saturating_mul(disk.f_frsize));
    let wanted = MAX_BYTES.min(size / 8).min(len + free / 2);
    if wanted > len {
        fallocate(&file, FallocateFlags::empty(), 0, wanted)?;
    }
    Ok(())
}

impl Reserve {
    pub fn lock(directory: &Path) -> io::Result<Self> {
        let file = open(directory)?;
        file.lock()?;
        let header: Header = bookmark::read_header(&file)?;
        if header.version > VERSION {
            return Err(io::Error::other("it has an unknown version"));
        }
        Ok(Self {
            bookmark: Bookmark::load(file.try_clone()?, directory)?,
            file,
            header,
        })
    }

    /// Keeps all of them, or fails and keeps none.
    pub fn keep<'a>(&mut self, drafts: impl IntoIterator<Item = &'a Draft>) -> io::Result<()> {
        let position = self.bookmark.progress.position;
        let (first, mut end, used) = match &self.header {
            header if position >= header.end => (position, position, 0),
            header => (header.first, header.end, header.bytes),
        };
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        for draft in drafts {
            // The room is for receipts.
            let mut draft = draft.clone();
            draft.evidence = None;
            let bytes = rmp_serde::to_vec_named(&draft).map_err(io::Error::other)?;
            io::Write::write_all(&mut encoder, &bytes)?;
            end += 1;
        }
        let member = encoder.finish()?;
        self.file.write_all_at(&member, DATA_AT + used)?;
        let header = Header {
            version: VERSION,
            first,
            end,
            bytes: used + member.len() as u64,
        };
        let bytes = rmp_serde::to_vec_named(&header).map_err(io::Error::other)?;
        self.file.write_all_at(&bytes, 0)?;
        self.header = header;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.bookmark.save()?;
        self.file.sync_data()
    }

    /// The position after the last draft.
    pub fn end(&self) -> u64 {
        self.header.end
    }

    /// The drafts that are not yet signed, each with the position after it. Damage ends them early.
    pub fn unsigned(&self) -> io::Result<impl Iterator<Item = (Draft, u64)> + use<>> {
        let (mut file, position) = (self.file.try_clone()?, self.bookmark.progress.position);
        file.seek(SeekFrom::Start(DATA_AT))?;
        let mut decoder = BufReader::new(MultiGzDecoder::new(file.take(self.header.bytes)));
        let numbers = match position < self.header.end {
            true => self.header.first..self.header.end,
            false => 0..0,
        };
        let drafts =
            numbers.map_while(move |it| Some((rmp_serde::from_read(&mut decoder).ok()?, it + 1)));
        Ok(drafts.skip_while(move |(_, end)| *end <= position))
    }
}
