//! An entry's file: a label and then the record, both MessagePack with named fields.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    io::Write,
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::fs::FileExt,
    },
};

use rustix::{
    fs,
    fs::{AtFlags, MemfdFlags, OFlags, Statx, StatxFlags},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;
const ANON_INODE_FS_MAGIC: fs::FsWord = 0x0904_1934;

/// The header of an entry's file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Label {
    version: u32,
    pub kind: String,
    id: u64,
    /// Of two files for one entry, the higher has replaced the lower.
    pub serial: u64,
    /// For each role, the name under which its descriptor is held.
    pub names: BTreeMap<String, String>,
}

impl Label {
    pub fn new(kind: &str, id: u64, serial: u64) -> Self {
        Self {
            version: VERSION,
            kind: kind.into(),
            id,
            serial,
            names: BTreeMap::new(),
        }
    }

    pub fn key(&self) -> (String, u64) {
        (self.kind.clone(), self.id)
    }

    pub fn read(file: &OwnedFd) -> anyhow::Result<Self> {
        let label: Self = rmp_serde::from_slice(&read_all(file)?)?;
        let version = label.version;
        anyhow::ensure!(version == VERSION, "it has the unknown version {version}");
        Ok(label)
    }

    pub fn write(&self, record: &impl Serialize) -> io::Result<OwnedFd> {
        let mut bytes = rmp_serde::to_vec_named(self).map_err(io::Error::other)?;
        rmp_serde::encode::write_named(&mut bytes, record).map_err(io::Error::other)?;
        memory_file("guard-parcel", &bytes)
    }
}

pub fn read_record<R: DeserializeOwned>(file: &OwnedFd) -> anyhow::Result<R> {
    let bytes = read_all(file)?;
    let mut rest = bytes.as_slice();
    let _: Label = rmp_serde::from_read(&mut rest)?;
    Ok(rmp_serde::from_slice(rest)?)
}

pub fn memory_file(name: &str, bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(fs::memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file.into())
}

/// Leaves the offset alone, which other processes share.
pub fn read_all(file: &OwnedFd) -> io::Result<Vec<u8>> {
    let file = File::from(file.try_clone()?);
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

/// Equal for two descriptors of which either can stand for the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileId {
    Inode(u64, u64, OFlags),
    /// BPF objects all have one inode.
    Descriptor(RawFd),
}

impl FileId {
    pub fn of(descriptor: &OwnedFd) -> io::Result<Self> {
        let status = cached_status(descriptor)?;
        let is_fifo = fs::FileType::from_raw_mode(status.stx_mode.into()) == fs::FileType::Fifo;
        if !is_fifo && fs::fstatfs(descriptor)?.f_type == ANON_INODE_FS_MAGIC {
            return Ok(Self::Descriptor(descriptor.as_raw_fd()));
        }
        let access = fs::fcntl_getfl(descriptor)? & OFlags::RWMODE;
        Ok(Self::Inode(device(&status), status.stx_ino, access))
    }
}

/// A named FIFO may be on a user's own file system, which this does not ask.
fn cached_status(descriptor: &OwnedFd) -> io::Result<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    Ok(fs::statx(
        descriptor,
        "",
        flags,
        StatxFlags::TYPE | StatxFlags::INO,
    )?)
}

fn device(status: &Statx) -> u64 {
    fs::makedev(status.stx_dev_major, status.stx_dev_minor)
}
