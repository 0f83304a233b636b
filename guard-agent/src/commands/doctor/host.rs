//! What can be learnt of the host without loading anything.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::Context;
use guard_supervisor::{
    preflight,
    probes::{BTF_PATH, INITIAL_PID_NAMESPACE, btf::Btf},
};
use nix::unistd::Pid;
use rustix::thread::{CapabilitySet, capabilities};

use super::{Check, is_root};

const OLDEST_KERNEL: (u8, u8) = (6, 1);
/// What `run` uses. The first covers CAP_BPF and CAP_PERFMON.
const CAPABILITIES: [(&str, CapabilitySet); 9] = [
    ("CAP_SYS_ADMIN", CapabilitySet::SYS_ADMIN),
    ("CAP_DAC_OVERRIDE", CapabilitySet::DAC_OVERRIDE),
    ("CAP_SYS_PTRACE", CapabilitySet::SYS_PTRACE),
    ("CAP_KILL", CapabilitySet::KILL),
    ("CAP_CHOWN", CapabilitySet::CHOWN),
    ("CAP_SETUID", CapabilitySet::SETUID),
    ("CAP_SETGID", CapabilitySet::SETGID),
    ("CAP_SYS_CHROOT", CapabilitySet::SYS_CHROOT),
    ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
];

pub fn checks() -> Vec<Check> {
    vec![privileges(), cpu(), kernel(), btf(), pid_namespace()]
}

fn privileges() -> Check {
    const NAME: &str = "privileges";
    if !is_root() {
        let detail = "not root: `wrap` and `gateway` work, and `run` does not";
        return Check::warning(NAME, detail, "run this with sudo to try what `run` needs");
    }
    let held = capabilities(None).map_or(CapabilitySet::empty(), |it| it.effective);
    let missing = CAPABILITIES.iter().filter(|(_, it)| !held.contains(*it));
    let missing: Vec<_> = missing.map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Check::ok(NAME, "root, with the capabilities that `run` uses");
    }
    let fix = "start the container with --privileged, or add them to CapabilityBoundingSet=";
    Check::failed(NAME, format!("root, without {}", missing.join(", ")), fix)
}

fn cpu() -> Check {
    let cpu = std::env::consts::ARCH;
    match preflight::CPU_SUPPORTED {
        true => Check::ok("cpu", cpu),
        false => Check::failed(
            "cpu",
            format!("the splice is not written for {cpu}"),
            "use `wrap` or `gateway` on this host",
        ),
    }
}

fn kernel() -> Check {
    let (major, minor) = OLDEST_KERNEL;
    let fix = format!("if a check below fails, move to Linux {major}.{minor} or later");
    match procfs::KernelVersion::current() {
        Ok(found) => {
            let name = format!("Linux {}.{}.{}", found.major, found.minor, found.patch);
            match (found.major, found.minor) >= OLDEST_KERNEL {
                true => Check::ok("kernel", name),
                false => Check::warning("kernel", format!("{name} is older than any tested"), &fix),
            }
        }
        Err(error) => Check::warning("kernel", format!("its version is unknown: {error}"), &fix),
    }
}

fn btf() -> Check {
    let bytes = fs::read(BTF_PATH).with_context(|| format!("cannot read {BTF_PATH}"));
    let layout = bytes.and_then(|bytes| Btf::parse(&bytes)?.layout());
    Check::of(
        "btf",
        layout.map(|_| "it has every field that the probes read"),
        "use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount the host's /sys/kernel/btf",
    )
}

fn pid_namespace() -> Check {
    const NAME: &str = "pid_namespace";
    let seen_as = fs::read_link("/proc/self").unwrap_or_default();
    if seen_as.as_os_str() != Pid::this().to_string().as_str() {
        let detail = "/proc is missing, or is that of another pid namespace";
        return Check::failed(NAME, detail, "mount -t proc proc /proc");
    }
    match fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == INITIAL_PID_NAMESPACE) {
        true => match preflight::check_reach(true) {
            Ok(()) => Check::ok(NAME, "the host's: every process can be guarded"),
            Err(error) => Check::warning(NAME, error, "do that, or use --cgroup and not --host"),
        },
        false => Check::warning(
            NAME,
            "not the host's: only processes in this one can be guarded",
            "to guard the host, use --pid=host, or hostPID: true in Kubernetes",
        ),
    }
}
