//! A file with secret keys: one line of JSON with a version, which only its owner can read.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Versioned<K> {
    version: u32,
    #[serde(flatten)]
    keys: K,
}

/// `if_damaged` is the error for a file that is not such JSON. serde's own words could quote a key.
pub fn read<K: DeserializeOwned>(path: &Path, if_damaged: &'static str) -> anyhow::Result<K> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    let Versioned { version, keys } = serde_json::from_slice(&bytes).ok().context(if_damaged)?;
    ensure!(version == VERSION, "it has the unknown version {version}");
    Ok(keys)
}

/// The file's content, without its newline.
pub fn line(keys: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(&Versioned {
        version: VERSION,
        keys,
    })
}

/// The file appears whole. If it exists, it stays as it is and the error says so.
pub fn create(path: &Path, keys: &impl Serialize) -> io::Result<()> {
    let temporary = path.with_file_name(format!(".key.{:x}", getrandom::u64()?));
    let linked = create_in_place(&temporary, keys).and_then(|()| fs::hard_link(&temporary, path));
    let removed = fs::remove_file(&temporary);
    linked.and(removed)
}

/// For a file that no other process reads meanwhile. Removable disks may lack hard links.
pub fn create_in_place(path: &Path, keys: &impl Serialize) -> io::Result<()> {
    let line = line(keys)?;
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    writeln!(file, "{line}")?;
    file.sync_all()
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
