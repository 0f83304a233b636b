//! What procfs says of a server: its descendants, and its name servers.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::{IpAddr, Ipv4Addr},
    os::fd::AsRawFd,
    path::Path,
};

use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::supervisor::{Supervisor, lineage, target::Target};

const MAX_NAME_SERVERS: usize = 8;
const MAX_FILE_BYTES: u64 = 16 * 1024;

impl Supervisor {
    /// Moves `root`, and those of its descendants that are in the ward `from` or none, into `to`.
    ///
    /// Each is added before its children are listed, so a new child is either listed or inherits.
    pub(super) fn enlist_family(&self, root: Target, from: Option<u32>, to: u32) -> io::Result<()> {
        let members = &self.probes.egress.members;
        let mut waiting = vec![(root.pid, None)];
        while let Some((pid, parent)) = waiting.pop() {
            let key = pid.as_raw() as u32;
            let process = match parent {
                None => Some(root.clone()),
                // Its pid may have gone to another process since it was listed.
                Some(parent) => (Target::open(pid, 0, 0).ok())
                    .filter(|_| lineage::parent(pid).is_ok_and(|it| it == parent)),
            };
            let is_free = members.get(key).is_none_or(|it| Some(it) == from);
            let Some(process) = process.filter(|_| is_free && self.scope.contains(pid)) else {
                continue;
            };
            members.set(key, to)?;
            if process.has_exited() {
                members.remove(key);
            }
            waiting.extend(self.children(pid).into_iter().map(|it| (it, Some(pid))));
        }
        Ok(())
    }

    fn children(&self, pid: Pid) -> Vec<Pid> {
        // A kernel may be built without these files.
        if !Path::new("/proc/thread-self/children").exists() {
            let mut all = self.scope.processes();
            all.retain(|it| lineage::parent(*it).is_ok_and(|parent| parent == pid));
            return all;
        }
        let threads = fs::read_dir(format!("/proc/{pid}/task"));
        let threads = threads.into_iter().flatten().flatten();
        let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
        let all = lists.collect::<Vec<_>>().join(" ");
        let numbers = all.split_whitespace().filter_map(|it| it.parse().ok());
        numbers.map(Pid::from_raw).collect()
    }
}

/// Those of the process's own `/etc/resolv.conf`. With none, resolvers ask the local host.
pub fn name_servers(pid: Pid) -> Vec<IpAddr> {
    let text = resolver_settings(pid).unwrap_or_default();
    let addresses = text.lines().filter_map(|line| {
        let rest = line.strip_prefix("nameserver")?.trim_start();
        rest.split([' ', '\t', '%', '#', ';']).next()?.parse().ok()
    });
    match Vec::from_iter(addresses.take(MAX_NAME_SERVERS)) {
        none if none.is_empty() => vec![Ipv4Addr::LOCALHOST.into()],
        addresses => addresses,
    }
}

/// The process's owner may control the path, so it is opened only once it is known to be a file.
fn resolver_settings(pid: Pid) -> io::Result<String> {
    let root = File::open(format!("/proc/{pid}/root"))?;
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
    let found = File::from(openat2(
        root,
        "etc/resolv.conf",
        flags,
        Mode::empty(),
        resolve,
    )?);
    let (metadata, mut bytes) = (found.metadata()?, Vec::new());
    // The endless files of procfs have no length.
    if metadata.is_file() && metadata.len() > 0 {
        let path = format!("/proc/self/fd/{}", found.as_raw_fd());
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}
