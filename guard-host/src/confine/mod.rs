//! Turns `confine.read` and `confine.write` into Landlock rulesets.
//!
//! The paths are the user's, so they are opened only as that user: in the look-up child, or in a
//! `wrap` or `gateway` of their own.

mod breadth;
mod git;
mod needs;
pub mod status;
mod system;
mod temporary;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

pub use breadth::is_for_credentials;
use guard_engine::{FileGrant, printable};
pub use needs::reads_variable;
use nix::unistd::{Uid, User};
use rustix::fs::{FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::{
    program::WorkingFolder,
    sys::{
        landlock,
        landlock::{
            EXECUTE, IOCTL_DEV, MAKE_DEVICES, READ_DIR, READ_FILE, RESOLVE_UNIX, TRUNCATE,
            WRITE_FILE,
        },
    },
};

const READ: u64 = READ_FILE | READ_DIR | EXECUTE;
/// With a device file of its own, a server that runs as root could read the whole disk.
const WRITE: u64 = !MAKE_DEVICES;
/// The kernel refuses any other right in a rule for what is not a folder.
const FILE_RIGHTS: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX;

/// Node refuses to start with it, so mcp-server-fetch reads HTML in Python.
const NO_NODE: (&str, &str) = ("NODE_OPTIONS", "--disabled-by-guard-agent");

pub const NO_LANDLOCK: &str = "the kernel has no Landlock";
pub const IN_CONTAINER: &str = "a container runtime starts it";
pub const NOT_AT_START: &str = "it was not caught at its start";

/// A server that is about to start, and what the policy grants it.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    server: String,
    grants: Vec<FileGrant>,
    words: Vec<String>,
    /// What the kernel has loaded, which the first word need not name.
    pub executable: Option<PathBuf>,
    variables: BTreeMap<String, String>,
    account_home: Option<PathBuf>,
    /// Only the process that builds the rulesets knows.
    #[serde(skip)]
    pub working_folder: WorkingFolder,
}

/// One ruleset for each layer of the policy.
pub struct Rulesets {
    pub layers: Vec<OwnedFd>,
    /// The paths that the server may expect and does not get, each with the cause.
    pub left_out: Vec<String>,
    /// To be set in the server's environment.
    pub variables: Vec<(String, String)>,
}

impl Plan {
    pub fn new(
        server: &str,
        grants: Vec<FileGrant>,
        words: Vec<String>,
        uid: u32,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Self {
        let variables = environment
            .into_iter()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| reads_variable(name) && !value.is_empty());
        let account = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        Self {
            server: server.into(),
            grants,
            words,
            executable: None,
            variables: variables.collect(),
            account_home: account.map(|account| account.dir),
            working_folder: WorkingFolder::Entered,
        }
    }

    /// Resolves every path in this process's own view.
    pub fn rulesets(&self) -> io::Result<Rulesets> {
        let (handled, mut left_out) = (landlock::handled_rights()?, Vec::new());
        let writable = self.grants.iter().flat_map(|grant| &grant.write);
        let writable: Vec<_> = writable
            .filter_map(|path| fs::canonicalize(self.listed(path).ok()?).ok())
            .collect();
        let own = needs::of(self, &writable);
        let needed = [system::paths(), own.paths].concat();
        for (path, why) in own.withheld {
            if !self.lists(&path, |grant| &grant.read) {
                left_out.push(format!("{}: {why}", path.display()));
            }
        }
        let temporary = self.temporary_folder(&writable).unwrap_or_else(|error| {
            left_out.push(format!("a temporary folder: {error}"));
            None
        });
        let folder = (temporary.as_ref()).and_then(|(path, _)| Some(("TMPDIR", path.to_str()?)));
        let variables = (folder
            .into_iter()
            .chain(own.would_install.then_some(NO_NODE)))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
        let mut layers = Vec::new();
        for grant in &self.grants {
            let ruleset = landlock::create_ruleset(handled, grant.blocks_ipc)?;
            if let Some((_, folder)) = &temporary {
                landlock::allow(ruleset.as_fd(), folder.as_fd(), WRITE & handled)?;
            }
            for (path, rights) in &needed {
                // No host has them all.
                let _ = allow(&ruleset, path, rights & handled);
            }
            for (paths, rights) in [(&grant.read, READ), (&grant.write, WRITE)] {
                for path in paths {
                    let real = self.listed(path).and_then(|it| resolve(&it, &writable));
                    if let Err(error) = real.and_then(|it| allow(&ruleset, &it, rights & handled)) {
                        left_out.push(format!("{}: {error}", printable(path)));
                    }
                }
            }
            layers.push(ruleset);
        }
        Ok(Rulesets {
            layers,
            left_out,
            variables,
        })
    }

    /// `None` if the policy lets the server write to the shared one.
    fn temporary_folder(&self, writable: &[PathBuf]) -> io::Result<Option<(PathBuf, OwnedFd)>> {
        let shared = self.expand(self.variable("TMPDIR").unwrap_or("/tmp"))?;
        if self.lists(&fs::canonicalize(&shared)?, |grant| &grant.write) {
            return Ok(None);
        }
        temporary::open(&resolve(&shared, writable)?, &self.server).map(Some)
    }

    /// Whether one key covers a real path in every layer.
    fn lists(&self, real: &Path, key: fn(&FileGrant) -> &Vec<String>) -> bool {
        let covers = |path: &String| {
            let listed = self.listed(path).and_then(fs::canonicalize);
            listed.is_ok_and(|listed| real.starts_with(listed))
        };
        (self.grants.iter()).all(|grant| key(grant).iter().any(covers))
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn home(&self) -> Option<&Path> {
        (self.variable("HOME").map(Path::new)).or(self.account_home.as_deref())
    }

    fn expand(&self, path: &str) -> io::Result<PathBuf> {
        self.working_folder
            .absolute(&match Path::new(path).strip_prefix("~") {
                Ok(below) => (self.home().map(|home| home.join(below)))
                    .ok_or_else(|| io::Error::other("the user has no home"))?,
                Err(_) => path.into(),
            })
    }

    /// A path of the policy's. Desktop clients start servers in `/`, and that is the home of some
    /// accounts, but whoever writes `.` or `~` does not mean every file.
    fn listed(&self, path: &str) -> io::Result<PathBuf> {
        let expanded = self.expand(path)?;
        if Path::new(path).is_relative() && fs::canonicalize(&expanded)? == Path::new("/") {
            return Err(io::Error::other("it stands for the whole file system"));
        }
        Ok(expanded)
    }
}

impl Rulesets {
    pub fn warn_of_omissions(&self, server: &str) {
        for path in &self.left_out {
            let (server, path) = (guard_engine::sanitised(server), printable(path));
            log::warn!("{server} gets no access to {path}");
        }
    }
}

/// A link that the server could have made in an earlier run must not widen this one.
fn resolve(path: &Path, writable: &[PathBuf]) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 256;
    let real = fs::canonicalize(path)?;
    let is_writable = |path: &Path| writable.iter().any(|folder| path.starts_with(folder));
    let mut pending = vec![path.to_owned()];
    for _ in 0..MAX_LINKS {
        let Some(path) = pending.pop() else {
            return Ok(real);
        };
        // Without its trailing slash, which would have a link followed.
        let path: PathBuf = path.components().collect();
        for (link, folder) in path.ancestors().zip(path.ancestors().skip(1)) {
            let Ok(target) = fs::read_link(link) else {
                continue;
            };
            let folder = fs::canonicalize(folder)?;
            if is_writable(&folder) {
                return Err(io::Error::other(
                    "it is a link that the server could change",
                ));
            }
            pending.push(folder.join(target));
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn allow(ruleset: &OwnedFd, path: &Path, mut rights: u64) -> io::Result<()> {
    let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
        rights &= FILE_RIGHTS;
    }
    landlock::allow(ruleset.as_fd(), file.as_fd(), rights)
}
