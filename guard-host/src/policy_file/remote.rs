//! Chooses which copy of a remote base to use, and keeps the last good one.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, anyhow};
use guard_engine::{BasePin, Digest, Layer, RemoteBase};
use serde::{Deserialize, Serialize};

use super::{
    bundle::{Bundle, MAX_BUNDLE_BYTES},
    compiler::Outliner,
    fetch::fetch,
};
use crate::state::StateDir;

/// The first line of a kept copy. The document follows as it was served.
const KEPT_FORMAT: &[u8] = b"guard-agent kept base 1\n";

/// Why a remote base was not taken.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum FetchFailure {
    Unavailable,
    Unverified,
    Rollback,
}

impl FetchFailure {
    pub const LABELS: [&str; 3] = ["unavailable", "unverified", "rollback"];

    pub fn label(self) -> &'static str {
        let [unavailable, unverified, rollback] = Self::LABELS;
        match self {
            Self::Unavailable => unavailable,
            Self::Unverified => unverified,
            Self::Rollback => rollback,
        }
    }
}

/// A document that has passed its pin.
struct Verified {
    document: Vec<u8>,
    bundle: Bundle,
}

/// The copies of a policy's remote base: in force, on disk and newly fetched.
pub struct Bases {
    outliner: Outliner,
    state: Option<StateDir>,
    /// Nothing will poll, so the server is asked even if there is a kept copy.
    asks_first: bool,
    /// The base that the files last named.
    pub wanted: Option<RemoteBase>,
    /// What is in force, and from where. The state directory may be unusable.
    in_force: Option<(RemoteBase, Vec<u8>)>,
    /// For the next load to try.
    offered: Option<(RemoteBase, Verified)>,
    /// What the load that is under way has used.
    on_trial: Option<(RemoteBase, Vec<u8>)>,
}

impl Bases {
    pub fn new(state: Option<StateDir>, asks_first: bool, outliner: Outliner) -> Self {
        Self {
            state,
            asks_first,
            outliner,
            wanted: None,
            in_force: None,
            offered: None,
            on_trial: None,
        }
    }

    pub fn layers(&mut self, remote: &RemoteBase) -> anyhow::Result<Vec<Layer>> {
        self.wanted = Some(remote.clone());
        let offered = self.offered.take().filter(|(from, _)| from == remote);
        let may_change = matches!(remote.pin, BasePin::Keys(_));
        let fetched = || (self.check(remote, fetch(&remote.url))).map_err(|(_, error)| error);
        let chosen = match (offered, self.last_good(remote)) {
            (Some((_, offered)), _) => offered,
            (None, None) => fetched()?,
            (None, Some(kept)) if self.asks_first && may_change => {
                fetched().unwrap_or_else(|error| {
                    log::warn!("using the last good copy: {error:#}");
                    kept
                })
            }
            (None, Some(kept)) => kept,
        };
        self.on_trial = Some((remote.clone(), chosen.document));
        Ok(chosen.bundle.into_layers(&origin(remote)))
    }

    /// Takes what a poll brought, and says whether it differs from what is in force.
    pub fn offer(
        &mut self,
        remote: RemoteBase,
        download: anyhow::Result<Vec<u8>>,
    ) -> Result<bool, (FetchFailure, anyhow::Error)> {
        let new = self.check(&remote, download)?;
        let is_new = (self.in_force.as_ref()).is_none_or(|(_, old)| *old != new.document);
        self.offered = is_new.then_some((remote, new));
        Ok(is_new)
    }

    /// Ends a load. A copy is good only once the whole policy has compiled with it.
    pub fn conclude(&mut self, is_good: bool) {
        self.offered = None;
        let used = self.on_trial.take();
        if !is_good {
            return;
        }
        self.wanted = used.as_ref().map(|(remote, _)| remote.clone());
        if let Some((remote, document)) = &used
            && let Err(error) = self.keep(remote, document)
        {
            log::warn!("cannot keep a copy of {}: {error:#}", origin(remote));
        }
        self.in_force = used;
    }

    fn verify(&self, remote: &RemoteBase, document: Vec<u8>) -> anyhow::Result<Verified> {
        let bundle = Bundle::verify(&document, &remote.pin, self.outliner)?;
        Ok(Verified { document, bundle })
    }

    fn check(
        &self,
        remote: &RemoteBase,
        download: anyhow::Result<Vec<u8>>,
    ) -> Result<Verified, (FetchFailure, anyhow::Error)> {
        let failed = |kind, error: anyhow::Error| {
            let context = format!("cannot use the base {}", origin(remote));
            (kind, error.context(context))
        };
        let document = download.map_err(|error| failed(FetchFailure::Unavailable, error))?;
        let new = self
            .verify(remote, document)
            .map_err(|error| failed(FetchFailure::Unverified, error))?;
        let serial = new.bundle.serial;
        match self.last_good(remote) {
            Some(old) if old.document != new.document && serial <= old.bundle.serial => {
                let floor = old.bundle.serial;
                let cause = anyhow!("its serial is {serial}, and this host has had {floor}");
                Err(failed(FetchFailure::Rollback, cause))
            }
            _ => Ok(new),
        }
    }

    /// Verified again each time: the pin may have changed, or the file.
    fn last_good(&self, remote: &RemoteBase) -> Option<Verified> {
        let in_force = (self.in_force.as_ref())
            .filter(|(from, _)| from.url == remote.url)
            .and_then(|(_, document)| self.verify(remote, document.clone()).ok());
        let copies = self.kept(remote).into_iter().chain(in_force);
        copies.max_by_key(|copy| copy.bundle.serial)
    }

    fn kept(&self, remote: &RemoteBase) -> Option<Verified> {
        let (file, mut bytes) = (File::open(self.path(remote)?).ok()?, Vec::new());
        let most = KEPT_FORMAT.len() + MAX_BUNDLE_BYTES;
        file.take(most as u64).read_to_end(&mut bytes).ok()?;
        self.verify(remote, bytes.strip_prefix(KEPT_FORMAT)?.into())
            .ok()
    }

    fn keep(&self, remote: &RemoteBase, document: &[u8]) -> anyhow::Result<()> {
        let (Some(state), Some(path)) = (&self.state, self.path(remote)) else {
            return Ok(());
        };
        state.create()?;
        // Each `wrap` of a user shares the directory, and another may have kept a newer copy.
        let directory = File::open(state.path())?;
        let _turn = crate::state::lock(&directory)?;
        let serial = Bundle::verify(document, &remote.pin, self.outliner)?.serial;
        if (self.kept(remote)).is_some_and(|kept| kept.bundle.serial >= serial) {
            return Ok(());
        }
        let temporary = path.with_extension("new");
        let _ = fs::remove_file(&temporary);
        let mut options = File::options();
        let file = options.write(true).create_new(true).mode(0o600);
        let mut file = file.open(&temporary).context("cannot create it")?;
        file.write_all(&[KEPT_FORMAT, document].concat())?;
        file.sync_all()?;
        fs::rename(temporary, path)?;
        Ok(directory.sync_all()?)
    }

    fn path(&self, remote: &RemoteBase) -> Option<PathBuf> {
        let name = format!("base-{}", Digest::of(remote.url.as_str()));
        Some(self.state.as_ref()?.path().join(name))
    }
}

/// The URL without a password or a query, which may be secret.
fn origin(remote: &RemoteBase) -> String {
    let url = &remote.url;
    url.origin().ascii_serialization() + url.path()
}
