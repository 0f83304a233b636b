//! `placeholder.key`, under which a value gets the same placeholder after a restart.

use std::io;

use anyhow::Context;
use guard_engine::TagKey;
use serde::{Deserialize, Serialize};

use super::StateDir;
use crate::key_file;

const FILE: &str = "placeholder.key";

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(with = "hex")]
    key: [u8; 16],
}

/// A key for a process that has no state directory.
pub fn random() -> io::Result<TagKey> {
    key_file::random().map(TagKey)
}

/// The state directory's key, which is made on first use.
pub fn load_or_create(state: &StateDir) -> anyhow::Result<TagKey> {
    state.create()?;
    let path = state.path().join(FILE);
    let load = || {
        // Of several processes that start at once, the first one's key stays.
        if !path.try_exists()?
            && let Err(error) = key_file::create(
                &path,
                &Stored {
                    key: key_file::random()?,
                },
            )
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error.into());
        }
        key_file::read(&path, "it is damaged: delete it, and a new one is made")
    };
    let Stored { key } = load().with_context(|| format!("cannot use {}", path.display()))?;
    Ok(TagKey(key))
}
