//! Tells whether a running process trusts a host's root. To decrypt for one that does not would
//! break it.

use std::{
    fmt, fs, io,
    path::Path,
    time::{Duration, SystemTime},
};

use nix::unistd::Pid;
use procfs::process::{Stat, StatFlags};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{InspectedHost, runtime};
use crate::{lookup, process};

/// How many forks are followed back to the process that ran the program.
const MAX_FORKS: usize = 8;

/// Why a client's connection cannot be decrypted. It displays as a reason for `status`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distrust {
    NoRoot,
    Expired,
    /// It read its roots before this one was there.
    Older,
    /// It takes further roots only from the file that this variable names.
    LacksVariable(String),
    /// What it reads lacks the root: the file that this variable names, or else the system's store.
    NotInStore(Option<String>),
    /// A browser or Java.
    OwnStore,
    Unknown(String),
}

impl fmt::Display for Distrust {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoot => write!(out, "the host has no root: see `guard-agent trust install`"),
            Self::Expired => write!(out, "its certificate has expired: see `guard-agent doctor`"),
            Self::Older => write!(out, "the client is older than the host's root: restart it"),
            Self::LacksVariable(name) => {
                write!(out, "the client has no {name}: log in again and restart it")
            }
            Self::NotInStore(Some(name)) => write!(
                out,
                "the client's {name} lacks the host's root: correct that and restart it"
            ),
            Self::NotInStore(None) => write!(out, "the client's trust store lacks the host's root"),
            Self::OwnStore => write!(out, "the client has a trust store of its own"),
            Self::Unknown(cause) => write!(out, "the client could not be examined: {cause}"),
        }
    }
}

impl Distrust {
    pub(super) fn unknown(error: impl fmt::Display) -> Self {
        Self::Unknown(format!("{error:#}"))
    }
}

/// When a root came into the system's store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Since {
    pub time: SystemTime,
    /// The date can be set, so processes are compared with the boot and its clock.
    boot_id: String,
    ticks: u64,
}

impl Since {
    pub fn now() -> io::Result<Self> {
        Ok(Self {
            time: SystemTime::now(),
            boot_id: boot_id()?,
            ticks: (uptime().as_nanos() / tick().as_nanos()) as u64,
        })
    }

    fn is_after(&self, start_ticks: u64) -> io::Result<bool> {
        Ok(self.boot_id == boot_id()? && self.ticks > start_ticks)
    }
}

fn boot_id() -> io::Result<String> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(text.trim().into())
}

fn uptime() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// The unit of a process's start time.
fn tick() -> Duration {
    Duration::from_secs(1) / procfs::ticks_per_second() as u32
}

/// One run of one program. An exec keeps the pid and the start time, but moves the stack.
#[derive(PartialEq, Eq, Hash)]
pub struct Instance {
    pid: Pid,
    start_ticks: u64,
    stack: u64,
}

impl Instance {
    pub fn of(pid: Pid) -> Result<Self, Distrust> {
        let mut stat = process::stat(pid).map_err(Distrust::unknown)?;
        for _ in 0..MAX_FORKS {
            let Some(parent) = forked_from(&stat) else {
                break;
            };
            stat = parent;
        }
        Ok(Self {
            pid,
            start_ticks: stat.starttime,
            stack: stat.startstack,
        })
    }

    /// Rounded up to a tick.
    fn started(&self) -> SystemTime {
        let since_boot = tick().mul_f64((self.start_ticks + 1) as f64);
        SystemTime::now() - uptime() + since_boot
    }
}

/// The parent, if this is a copy of it, and so has the roots that the parent had read. One in
/// another cgroup may be outside the scope, and is not examined.
fn forked_from(child: &Stat) -> Option<Stat> {
    let cgroup = |pid| process::file(Pid::from_raw(pid), "cgroup").ok();
    let is_copy = child.flags & StatFlags::PF_FORKNOEXEC.bits() != 0;
    if !is_copy || cgroup(child.pid)? != cgroup(child.ppid)? {
        return None;
    }
    let parent = process::stat(Pid::from_raw(child.ppid)).ok()?;
    (parent.startstack == child.startstack).then_some(parent)
}

pub fn check(client: &Instance, host: &InspectedHost, bundle: &Path) -> Result<(), Distrust> {
    let is_older = host.trusted_since.is_after(client.start_ticks);
    if is_older.map_err(Distrust::unknown)? {
        return Err(Distrust::Older);
    }
    let store = runtime::store_of(client.pid, bundle)?;
    let changed = lookup::file_with_text(client.pid, &store.path, &host.root.pem);
    match changed.map_err(Distrust::unknown)? {
        None => Err(Distrust::NotInStore(store.variable.map(Into::into))),
        // A file of the user's own may have got the root at its last change.
        Some(changed) if store.path != bundle && changed > client.started() => Err(Distrust::Older),
        Some(_) => Ok(()),
    }
}
