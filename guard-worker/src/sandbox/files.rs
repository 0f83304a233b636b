//! The worker's Landlock ruleset: it reads what libc needs to look up names, and writes nothing.

use std::{
    fs,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, AccessNet, NetPort, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope, path_beneath_rules,
};

use super::Role;

/// A kernel enforces as much of it as it knows. Later ones can close Unix sockets by path, but
/// name services make their sockets' folders anew as they restart, and a rule would not follow.
const LEVEL: ABI = ABI::V6;

/// Folders rather than files, since a rule stays with the old file when one is replaced.
const READABLE: &[&str] = &[
    "/etc",
    "/usr/etc",
    // libc loads a module for each name service.
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/nix/store",
    // Where resolv.conf may come to lead.
    "/run/systemd/resolve",
    "/run/NetworkManager",
    "/run/resolvconf",
    // The system's roots, where /etc has only a link to them.
    "/var/lib/ca-certificates",
    // Accounts.
    "/run/systemd/userdb",
    "/run/userdb",
    "/run/host/userdb",
    "/var/lib/sss/mc",
    "/var/lib/extrausers",
    "/var/lib/misc",
    "/var/db",
    // The number of CPUs, for the probes' counters, and the symbols for a backtrace.
    "/sys/devices/system/cpu",
    "/proc/self/exe",
];

/// These may be links to anywhere.
const LINKED: &[&str] = &["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"];
const MAX_LINKS: usize = 8;

/// DNS, and LDAP for the name services that have no daemon.
const PORTS: [u16; 3] = [53, 389, 636];

/// False if the kernel has no Landlock.
pub fn restrict(role: Role) -> anyhow::Result<bool> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let linked = LINKED
        .iter()
        .filter_map(|link| folder_behind(Path::new(link)));
    let folders = READABLE.iter().map(PathBuf::from).chain(linked);
    let (own, network) = match role {
        Role::Worker => ("/proc/self", AccessNet::from_all(LEVEL)),
        // A reload may name an upstream on any port.
        Role::Gateway => ("/proc", AccessNet::BindTcp.into()),
    };
    let own = PathFd::new(own)?;
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(LEVEL))?
        .handle_access(network)?
        .scope(Scope::from_all(LEVEL))?
        .create()?
        .add_rules(path_beneath_rules(folders, read))?
        .add_rule(PathBeneath::new(&own, read))?;
    for port in PORTS.into_iter().filter(|_| role == Role::Worker) {
        ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
    let status = ruleset.restrict_self()?;
    // procfs makes a new inode, which has no rule, for a folder that has left the cache.
    std::mem::forget(own);
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

/// The folder in which a link ends. Early in a boot it may be missing, and its parent stands in.
pub(super) fn folder_behind(link: &Path) -> Option<PathBuf> {
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    let chain = std::iter::successors(Some(link.to_owned()), follow);
    let end = chain.take(MAX_LINKS).last()?;
    let folder = (end.ancestors().skip(1)).find_map(|folder| folder.canonicalize().ok())?;
    folder.parent().is_some().then_some(folder)
}
