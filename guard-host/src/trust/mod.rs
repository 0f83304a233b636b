//! The certificates with which the relay stands in for named remote hosts.
//!
//! `trust install` makes one long-lived root for each host, which can sign for that name alone, and
//! puts it in the system's store. The relay shows a short-lived certificate under that root. So a
//! renewal writes only in the state directory, and running clients need no new root.

mod certificates;
mod client;
mod follow;
mod roots;
mod runtime;

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::SystemTime,
};

pub use client::{Distrust, Since};
pub use follow::{follow, renew};
use nix::unistd::Pid;
pub use roots::{Root, Roots, RootsEditor, list_path};
use serde::{Deserialize, Serialize};

use crate::sync::lock;

/// Past this many kept answers of [`Trust::check`], all are dropped.
const MAX_ANSWERS: usize = 4096;

/// What the relay needs to stand in for one host. The root's own key is not in it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCertificate {
    pub host: String,
    /// In DER, the host's own first.
    pub chain: Vec<Vec<u8>>,
    /// In PKCS #8 DER.
    pub key: Vec<u8>,
}

impl fmt::Debug for HostCertificate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "HostCertificate({})", self.host)
    }
}

/// A host whose root is in the system's store.
pub struct InspectedHost {
    pub certificate: HostCertificate,
    pub trusted_since: Since,
    root: Root,
}

/// The hosts that the administrator has agreed to decrypt. The policy may since have dropped some.
#[derive(Default)]
pub struct Trust {
    hosts: BTreeMap<String, InspectedHost>,
    /// The system's file of roots.
    bundle: PathBuf,
    answers: Mutex<HashMap<(client::Instance, String), Result<(), Distrust>>>,
}

impl Trust {
    /// It has no hosts before `trust install`. A host whose keys cannot be read is left out.
    pub fn load(state_dir: &Path) -> anyhow::Result<Self> {
        let Roots { bundle, hosts, .. } = Roots::read(state_dir)?;
        let hosts = hosts.into_iter().filter_map(|(host, root)| {
            let trusted_since = root.trusted_since.clone()?;
            let keys = root.keys(state_dir);
            let warn = |error: &_| log::error!("{host} cannot be inspected: {error:#}");
            let certificate = HostCertificate {
                host: host.clone(),
                chain: vec![root.certificate.clone()],
                key: keys.inspect_err(warn).ok()?.host,
            };
            let inspected = InspectedHost {
                certificate,
                trusted_since,
                root,
            };
            Some((host, inspected))
        });
        Ok(Self {
            hosts: hosts.collect(),
            bundle,
            answers: Mutex::default(),
        })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &InspectedHost> {
        self.hosts.values()
    }

    /// `host` is spelt as `RemoteUrl::host` gives it.
    pub fn get(&self, host: &str) -> Option<&InspectedHost> {
        self.hosts.get(host)
    }

    /// Whether process `pid` would accept the host's certificate. In doubt it would not.
    ///
    /// The first call for a process and a host starts a look-up child, which may take seconds if
    /// the process's file system hangs.
    pub fn check(&self, pid: Pid, host: &str) -> Result<(), Distrust> {
        let inspected = self.get(host).ok_or(Distrust::NoRoot)?;
        if !inspected.root.is_valid_at(SystemTime::now()) {
            return Err(Distrust::Expired);
        }
        let key = (client::Instance::of(pid)?, host.to_owned());
        if let Some(answer) = lock(&self.answers).get(&key) {
            return answer.clone();
        }
        let answer = client::check(&key.0, inspected, &self.bundle);
        if !matches!(answer, Err(Distrust::Unknown(_))) {
            let mut answers = lock(&self.answers);
            if answers.len() >= MAX_ANSWERS {
                answers.clear();
            }
            answers.insert(key, answer.clone());
        }
        answer
    }
}
