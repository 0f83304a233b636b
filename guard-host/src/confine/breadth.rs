//! What is never granted merely because a server's code lies in it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{Plan, resolve};
use crate::program::WorkingFolder;

const SHARED: &str = "/boot /dev/shm /etc /home /media /mnt /opt /proc /root /run /srv /sys /tmp \
    /usr/local /var/lib /var/tmp";
const SHARED_IN_HOME: &str = ". .cache .config .local/share Desktop Documents Downloads";
const CREDENTIALS: &str = ".ssh .gnupg .aws .azure .kube .docker .password-store .netrc .npmrc \
    .pypirc .git-credentials .env gcloud keyrings";

/// Whether the path is, or lies in, one of the usual places for credentials.
pub fn is_for_credentials(path: &Path) -> bool {
    let is_secret = |name| CREDENTIALS.split_whitespace().any(|known| name == known);
    path.iter().any(is_secret) || path.ends_with("git/credentials")
}

/// The folders that are too broad to be granted as a server's own.
pub struct Limits {
    /// Folders that hold much else besides any one server.
    commons: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    working_folder: WorkingFolder,
}

impl Limits {
    pub fn of(plan: &Plan, writable: &[PathBuf]) -> Self {
        let homes = plan.home().into_iter().chain(plan.account_home.as_deref());
        let in_homes = homes.flat_map(|home| SHARED_IN_HOME.split(' ').map(|it| home.join(it)));
        let shared = SHARED.split_whitespace().chain(plan.variable("TMPDIR"));
        let all = shared.map(PathBuf::from).chain(in_homes);
        Self {
            commons: all.filter_map(|it| fs::canonicalize(it).ok()).collect(),
            writable: writable.into(),
            working_folder: plan.working_folder,
        }
    }

    pub fn is_writable(&self, real: &Path) -> bool {
        self.writable.iter().any(|folder| real.starts_with(folder))
    }

    /// Where `path` leads, unless that is too much to grant.
    pub fn narrow(&self, path: &Path) -> Option<PathBuf> {
        let real = resolve(&self.working_folder.absolute(path).ok()?, &self.writable).ok()?;
        let is_wide = self.commons.iter().any(|common| common.starts_with(&real))
            || real.parent() == Some(Path::new("/home"))
            || fs::metadata(&real).ok()?.mode() & libc::S_ISVTX != 0
            || real.join(".ssh").exists()
            || is_for_credentials(&real);
        (!is_wide).then_some(real)
    }
}
