//! The folder `trust/` of the state directory: a list that any user can read, and root's key files.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Since,
    certificates::{BACKDATING, DAY, HOST_LIFETIME, Keys, ROOT_LIFETIME, Signer},
};
use crate::{key_file, state};

const VERSION: u32 = 1;
/// The age at which a host's certificate is replaced, with a month to spare.
const RENEWAL_AGE: Duration = DAY.saturating_mul(60);
/// How long before a root expires `doctor` warns, and `trust install` extends it.
const ROOT_NOTICE: Duration = DAY.saturating_mul(2 * 365);

/// The list of roots. It holds nothing secret.
#[derive(Default, Serialize, Deserialize)]
pub struct Roots {
    version: u32,
    /// The system's file of roots.
    pub bundle: PathBuf,
    pub hosts: BTreeMap<String, Root>,
}

/// One host's root, and the certificate under it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Root {
    /// Names its key file.
    pub id: String,
    pub pem: String,
    issued: SystemTime,
    /// `None` until the system's store has it. Nothing is decrypted before that.
    pub trusted_since: Option<Since>,
    /// In DER.
    #[serde(with = "hex")]
    pub(super) certificate: Vec<u8>,
    certificate_issued: SystemTime,
}

fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("trust")
}

pub fn list_path(state_dir: &Path) -> PathBuf {
    folder(state_dir).join("roots.json")
}

impl Roots {
    /// It is empty before `trust install`.
    pub fn read(state_dir: &Path) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = list_path(state_dir);
        let read = || {
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
                bytes => bytes?,
            };
            let Versioned { version } = serde_json::from_slice(&bytes)?;
            ensure!(version == VERSION, "it has the unknown version {version}");
            Ok(serde_json::from_slice(&bytes)?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }
}

impl Root {
    pub fn expires(&self) -> SystemTime {
        self.issued + ROOT_LIFETIME
    }

    /// Whether `trust install` would give it a new term.
    pub fn needs_extending(&self, now: SystemTime) -> bool {
        now + ROOT_NOTICE >= self.expires() || now + BACKDATING < self.issued
    }

    pub fn certificate_expires(&self) -> SystemTime {
        self.certificate_issued + HOST_LIFETIME
    }

    /// When the host's certificate is to be replaced: at once, if the clock has been set far back.
    pub fn renewal_due(&self, now: SystemTime) -> SystemTime {
        match now + BACKDATING < self.certificate_issued {
            true => now,
            false => self.certificate_issued + RENEWAL_AGE,
        }
    }

    pub fn is_valid_at(&self, now: SystemTime) -> bool {
        now + BACKDATING >= self.issued.max(self.certificate_issued)
            && now < self.expires().min(self.certificate_expires())
    }

    /// Fails unless the caller can read its keys.
    pub fn check_keys(&self, state_dir: &Path) -> anyhow::Result<()> {
        self.keys(state_dir).map(drop)
    }

    pub(super) fn keys(&self, state_dir: &Path) -> anyhow::Result<Keys> {
        let path = key_path(state_dir, &self.id);
        key_file::read(&path, "it is damaged")
            .with_context(|| format!("cannot read {}", path.display()))
    }
}

fn key_path(state_dir: &Path, id: &str) -> PathBuf {
    folder(state_dir).join(format!("{id}.key"))
}

/// Changes the list, and keeps every other editor out meanwhile.
pub struct RootsEditor {
    pub roots: Roots,
    state_dir: PathBuf,
    _turn: File,
}

impl RootsEditor {
    /// The state directory must exist.
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let mut editor = Self::open_empty(state_dir)?;
        editor.roots = Roots::read(state_dir)?;
        Ok(editor)
    }

    /// Starts from no roots, so that even a damaged list can be replaced.
    pub fn open_empty(state_dir: &Path) -> anyhow::Result<Self> {
        let folder = folder(state_dir);
        let lock = || {
            fs::create_dir_all(&folder)?;
            fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
            state::lock(&File::open(&folder)?)
        };
        Ok(Self {
            _turn: lock().with_context(|| format!("cannot write in {}", folder.display()))?,
            roots: Roots::default(),
            state_dir: state_dir.into(),
        })
    }

    /// Makes new keys and a new root for the host, in place of any that it has.
    pub fn create(&mut self, host: &str, now: SystemTime) -> anyhow::Result<()> {
        let (id, keys) = (&hex::encode(key_file::random::<8>()?), &Keys::generate()?);
        let signer = Signer { host, id, keys };
        let root = Root {
            id: id.clone(),
            pem: signer.root(now)?,
            issued: now,
            trusted_since: None,
            certificate: signer.host_certificate(now)?,
            certificate_issued: now,
        };
        key_file::create(&key_path(&self.state_dir, id), keys)?;
        self.roots.hosts.insert(host.into(), root);
        Ok(())
    }

    /// Gives the root a new term. Clients that have read the old one go on until that expires.
    pub fn extend(&mut self, host: &str, now: SystemTime) -> anyhow::Result<()> {
        let (pem, root) = self.sign(host, |signer| signer.root(now))?;
        (root.pem, root.issued) = (pem, now);
        Ok(())
    }

    /// Replaces the certificate that the relay shows.
    pub fn renew(&mut self, host: &str, now: SystemTime) -> anyhow::Result<()> {
        let (certificate, root) = self.sign(host, |signer| signer.host_certificate(now))?;
        (root.certificate, root.certificate_issued) = (certificate, now);
        Ok(())
    }

    fn sign<T>(
        &mut self,
        host: &str,
        make: impl FnOnce(Signer<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, &mut Root)> {
        let root = self.roots.hosts.get_mut(host).context("it has no root")?;
        let (id, keys) = (&root.id, &root.keys(&self.state_dir)?);
        Ok((make(Signer { host, id, keys })?, root))
    }

    /// Replaces the list all at once, and then deletes the keys that it no longer names.
    pub fn save(&mut self) -> anyhow::Result<()> {
        self.roots.version = VERSION;
        let path = list_path(&self.state_dir);
        let failed = || format!("cannot write {}", path.display());
        self.write(&path).with_context(failed)?;
        let roots = self.roots.hosts.values();
        let kept = Vec::from_iter(roots.map(|root| key_path(&self.state_dir, &root.id)));
        for entry in fs::read_dir(folder(&self.state_dir))? {
            let path = entry?.path();
            if path.extension().is_some_and(|ending| ending == "key") && !kept.contains(&path) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        writeln!(file, "{}", serde_json::to_string(&self.roots)?)?;
        file.sync_all()?;
        fs::rename(draft, path)
    }
}
