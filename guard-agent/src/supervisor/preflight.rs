//! Says in one line what the host lacks, before anything is started.

use std::path::Path;

use anyhow::anyhow;
use rustix::thread::{CapabilitySet, capabilities};

use super::scope::Hierarchy;
use crate::{probes::BTF_PATH, splice};

pub fn check() -> anyhow::Result<Hierarchy> {
    if !splice::CPU_SUPPORTED {
        let cpu = std::env::consts::ARCH;
        return Err(missing(&format!(
            "an x86-64 CPU: the splice is not written for {cpu}"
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
    Hierarchy::find().ok_or_else(|| missing("a mounted cgroup2 hierarchy"))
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
