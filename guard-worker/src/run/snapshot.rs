//! What a worker that leaves in good order saves for the next, which may be of a later release.
//!
//! It is a memory file with a version and then MessagePack with named fields. Each part is encoded
//! by itself, so one that cannot be read costs no other.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, BufWriter, Seek, Write},
    os::unix::fs::FileExt,
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;
/// In place of the version, while a worker reads the file.
const BEING_READ: u32 = u32::MAX;

/// All that a worker saves for the next one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerSnapshot {
    pub shared: Option<Part>,
    pub servers: Option<Part>,
    pub relays: HashMap<u64, Part>,
    /// Drafts that no supervisor was there to sign. Release 0.1.0 writes this, since its queue ends
    /// with its worker.
    pub unsigned: Option<Part>,
}

/// One encoded part of the snapshot.
#[derive(Serialize, Deserialize)]
pub struct Part(Bytes);

impl Part {
    pub fn of(state: &impl Serialize) -> Option<Self> {
        let encoded = rmp_serde::to_vec_named(state);
        let encoded =
            encoded.inspect_err(|error| log::error!("cannot save a part of the state: {error}"));
        Some(Self(encoded.ok()?.into()))
    }

    pub fn open<T: DeserializeOwned>(self) -> Result<T, rmp_serde::decode::Error> {
        rmp_serde::from_slice(&self.0)
    }
}

impl WorkerSnapshot {
    /// Empties the file, so that nothing is taken up twice. `None` if no worker left anything.
    pub fn take(file: &File) -> anyhow::Result<Option<Self>> {
        if file.metadata()?.len() == 0 {
            return Ok(None);
        }
        let snapshot = Self::read(file);
        file.set_len(0)?;
        snapshot.map(Some)
    }

    fn read(mut file: &File) -> anyhow::Result<Self> {
        let mut version = [0; 4];
        file.read_exact_at(&mut version, 0)?;
        let version = u32::from_le_bytes(version);
        // What has taken one worker past its memory would do the same to each after it.
        ensure!(version != BEING_READ, "a worker has died while reading it");
        ensure!(version == VERSION, "it has the unknown version {version}");
        file.rewind()?;
        file.write_all(&BEING_READ.to_le_bytes())?;
        rmp_serde::from_read(BufReader::new(file)).context("it is damaged")
    }

    pub fn write(&self, mut file: &File) -> anyhow::Result<()> {
        file.rewind()?;
        let mut writer = BufWriter::new(file);
        writer.write_all(&VERSION.to_le_bytes())?;
        rmp_serde::encode::write_named(&mut writer, self)?;
        Ok(writer.flush()?)
    }
}
