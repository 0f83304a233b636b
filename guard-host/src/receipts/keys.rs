//! `signing.key`, which is made on first use, and the public halves beside it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use guard_engine::{
    Audit,
    receipt::{Event, Issuer, Subject},
};
use serde::{Deserialize, Serialize};

use super::Writer;
use crate::{
    key_file::{self, random},
    state::StateDir,
};

pub const PRIVATE_FILE: &str = "signing.key";
const PUBLIC_FILE: &str = "signing.pub";

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(with = "hex")]
    ed25519_seed: [u8; 32],
    /// For the digests of arguments. It outlives a rotation, so that they can still be compared.
    #[serde(with = "hex")]
    digest_key: [u8; 32],
}

/// The key that signs receipts, and the one under which arguments are digested.
pub struct Keys {
    pub issuer: Issuer,
    pub digest_key: [u8; 32],
}

impl Keys {
    /// The caller holds the directory's lock.
    pub fn load_or_create(directory: &Path) -> anyhow::Result<Self> {
        let path = directory.join(PRIVATE_FILE);
        let load = || {
            if !path.try_exists()? {
                create(directory, random()?)?;
            }
            key_file::read(&path, "it is damaged")
        };
        let stored: Stored = load().with_context(|| format!("cannot use {}", path.display()))?;
        let issuer = issuer(&stored.ed25519_seed)?;
        publish(directory, &issuer).with_context(|| format!("cannot write {PUBLIC_FILE}"))?;
        Ok(Self {
            issuer,
            digest_key: stored.digest_key,
        })
    }
}

/// Replaces the signing key, also for agents that are running, and returns the new one's id.
pub fn rotate_key(state: &StateDir, subject: Subject) -> anyhow::Result<String> {
    let directory = state.path();
    ensure!(
        directory.join(PRIVATE_FILE).try_exists()?,
        "{} has no key yet",
        directory.display()
    );
    let id = super::chain_file::locked(&super::chain_file::open_lock(directory)?, || {
        create(directory, Keys::load_or_create(directory)?.digest_key)?;
        anyhow::Ok(Keys::load_or_create(directory)?.issuer.id().to_owned())
    })?;
    let approval = super::note(Event::Approval, subject).saying("a new signing key");
    Writer::open(state, Audit::APPEND_ONLY, false)?.store_and_seal(vec![approval])?;
    Ok(id)
}

/// AWS-LC signs in half the time of the library that verifies, and a signature is most of the cost.
fn issuer(seed: &[u8; 32]) -> anyhow::Result<Issuer> {
    let pair = Ed25519KeyPair::from_seed_unchecked(seed)?;
    let public_key = pair
        .public_key()
        .as_ref()
        .try_into()
        .ok()
        .context("the key is not Ed25519")?;
    let sign = move |payload: &[u8]| pair.sign(payload).as_ref().try_into().unwrap_or([0; 64]);
    Ok(Issuer::new(public_key, &host_name()?, sign))
}

/// A pod's own host name is not its node's, and changes at each update.
fn host_name() -> io::Result<String> {
    let given = std::env::var_os("GUARD_AGENT_HOST").filter(|name| !name.is_empty());
    let name = given.map_or_else(nix::unistd::gethostname, Ok)?;
    Ok(name.to_string_lossy().into())
}

fn create(directory: &Path, digest_key: [u8; 32]) -> io::Result<()> {
    let stored = Stored {
        ed25519_seed: random()?,
        digest_key,
    };
    replace(directory, PRIVATE_FILE, &key_file::line(&stored)?, 0o600)
}

/// Keeps the last public key too, under its id: older receipts need it.
fn publish(directory: &Path, issuer: &Issuer) -> io::Result<()> {
    let wanted = hex::encode(issuer.public_key());
    match fs::read_to_string(directory.join(PUBLIC_FILE)) {
        Ok(current) if current.trim() == wanted => return Ok(()),
        Ok(old) => {
            let id = hex::decode(old.trim())
                .map(guard_engine::Digest::of)
                .unwrap_or_default()
                .to_string();
            replace(
                directory,
                &format!("signing-{}.pub", id.get(..16).unwrap_or_default()),
                old.trim(),
                0o644,
            )?;
        }
        Err(_) => {}
    }
    replace(directory, PUBLIC_FILE, &wanted, 0o644)
}

/// A crash leaves the old content or the new.
pub fn replace(directory: &Path, name: &str, line: &str, mode: u32) -> io::Result<()> {
    let temporary = directory.join(format!(".{name}.new"));
    let _ = fs::remove_file(&temporary);
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(&temporary)?;
    file.write_all(format!("{line}\n").as_bytes())?;
    file.sync_all()?;
    fs::rename(temporary, directory.join(name))?;
    File::open(directory)?.sync_all()
}
