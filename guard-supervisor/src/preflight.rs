//! Says in one line what the host lacks, before anything is started.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use guard_host::sys;
use procfs::process::Process;
use rustix::thread::{CapabilitySet, capabilities};

pub use crate::cpu::SUPPORTED as CPU_SUPPORTED;
use crate::{
    probes::{BTF_PATH, INITIAL_PID_NAMESPACE},
    scope::Hierarchy,
};

const INITIAL_CGROUP_NAMESPACE: u64 = 0xEFFF_FFFB;
const HOST_CGROUPS: &str =
    "the host's cgroups: give the container --cgroupns=host and the host's /sys/fs/cgroup";

pub fn check() -> anyhow::Result<Hierarchy> {
    if !CPU_SUPPORTED {
        let cpu = std::env::consts::ARCH;
        return Err(missing(&format!(
            "an x86-64 or arm64 CPU: the splice is not written for {cpu}"
        )));
    }
    if !nix::unistd::geteuid().is_root() {
        return Err(missing("root"));
    }
    let held = capabilities(None)?.effective;
    let loads_probes = held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON);
    if !loads_probes || !held.contains(CapabilitySet::SYS_PTRACE) {
        return Err(missing("root with CAP_BPF, CAP_PERFMON and CAP_SYS_PTRACE"));
    }
    if !Path::new(BTF_PATH)
        .metadata()
        .is_ok_and(|found| found.len() > 0)
    {
        return Err(missing(&format!("the kernel's BTF at {BTF_PATH}")));
    }
    hierarchy()
}

/// Says what a container or a sandbox keeps from the agent, which would otherwise go unnoticed.
pub fn check_reach(is_for_host: bool) -> anyhow::Result<()> {
    let status = Process::myself().and_then(|it| it.status());
    if status.is_ok_and(|it| it.seccomp.is_some_and(|mode| mode != 0)) {
        log::warn!(
            "the agent is under a seccomp filter, so it cannot splice a server that has one too"
        );
    }
    if !is_for_host {
        return Ok(());
    }
    if !is_in_initial("pid", INITIAL_PID_NAMESPACE) {
        log::warn!("--host reaches only this pid namespace, as in a container without --pid=host");
        return Ok(());
    }
    let roots = roots_of("cgroup2");
    // With no mount and no container, `check` has the better words.
    let is_partial =
        !roots.contains(&"/".into()) && (is_version_1_container() || !roots.is_empty());
    match is_partial || !is_in_initial("cgroup", INITIAL_CGROUP_NAMESPACE) {
        true => Err(missing(HOST_CGROUPS)),
        false => Ok(()),
    }
}

pub fn hierarchy() -> anyhow::Result<Hierarchy> {
    let roots = roots_of("cgroup2");
    // A mount from above the agent's cgroup namespace cannot be matched with any process's cgroup.
    if !roots.is_empty() && roots.iter().all(|root| root.starts_with("/..")) {
        return Err(missing(HOST_CGROUPS));
    }
    if roots.is_empty() && is_version_1_container() {
        let place = Path::new("/sys/fs/cgroup/unified");
        fs::create_dir_all(place)
            .and_then(|()| sys::cgroup::mount_own(place))
            .map_err(|error| missing(&format!("cgroup2, and cannot mount it ({error})")))?;
    }
    Hierarchy::find().ok_or_else(|| missing("a mounted cgroup2 hierarchy"))
}

/// Which folder of its file system each mount of this type shows.
fn roots_of(kind: &str) -> Vec<PathBuf> {
    let mounts = Process::myself().and_then(|it| it.mountinfo());
    let mounts = mounts.into_iter().flatten().filter(|it| it.fs_type == kind);
    mounts.map(|it| it.root.into()).collect()
}

/// On a host that has both versions of cgroups, runtimes give a container only its part of the first.
fn is_version_1_container() -> bool {
    let is_apart = !is_in_initial("cgroup", INITIAL_CGROUP_NAMESPACE);
    let roots = roots_of("cgroup");
    roots.iter().any(|root| is_apart || root != Path::new("/"))
}

/// A kernel that was built without that kind of namespace has only the one.
fn is_in_initial(kind: &str, inode: u64) -> bool {
    let namespace = fs::metadata(format!("/proc/self/ns/{kind}")).ok();
    namespace.is_none_or(|it| it.ino() == inode)
}

/// The verifier's log runs to thousands of lines, so it goes to the debug log.
pub fn probes_refused(error: &anyhow::Error) -> anyhow::Error {
    log::debug!("{error:?}");
    let (what, why) = (error.to_string(), error.root_cause().to_string());
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    missing(&format!(
        "eBPF on Linux 6.1 or later ({}: {})",
        first_line(&what),
        first_line(&why)
    ))
}

fn missing(what: &str) -> anyhow::Error {
    anyhow!("`run` needs {what}; `guard-agent wrap` works without it")
}
