//! `placeholder.key`, under which a value gets the same placeholder after a restart.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, ensure};
use guard_engine::TagKey;
use serde::{Deserialize, Serialize};

use super::StateDir;

const FILE: &str = "placeholder.key";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(with = "hex")]
    key: [u8; 16],
}

/// A key for a process that has no state directory.
pub fn random() -> io::Result<TagKey> {
    let mut key = TagKey::default();
    getrandom::fill(&mut key.0)?;
    Ok(key)
}

/// The state directory's key, which is made on first use.
pub fn load_or_create(state: &StateDir) -> anyhow::Result<TagKey> {
    state.create()?;
    let path = state.path().join(FILE);
    let load = || {
        if !path.try_exists()? {
            create(&path)?;
        }
        // serde's own words could quote the key.
        let stored = serde_json::from_slice(&fs::read(&path)?).ok();
        let Stored { version, key } =
            stored.context("it is damaged: delete it, and a new one is made")?;
        ensure!(version == VERSION, "it has the unknown version {version}");
        Ok(TagKey(key))
    };
    load().with_context(|| format!("cannot use {}", path.display()))
}

/// The file appears whole, and of several processes that start at once the first one's stays.
fn create(path: &Path) -> anyhow::Result<()> {
    let line = serde_json::to_string(&Stored {
        version: VERSION,
        key: random()?.0,
    })?;
    let temporary = path.with_file_name(format!(".{FILE}.{:x}", getrandom::u64()?));
    let mut options = File::options();
    let mut file = (options.write(true).create_new(true).mode(0o600)).open(&temporary)?;
    let linked = writeln!(file, "{line}")
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&temporary, path));
    fs::remove_file(&temporary)?;
    match linked {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}
