//! Loads and attaches the probes for a new, empty cgroup, so that they see no other process.

use std::{fs::File, os::fd::AsFd, thread};

use anyhow::{Context, anyhow};
use guard_supervisor::{preflight, probes::Probes, scope::Scope};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::thread::UnshareFlags;

use super::{Check, Status, is_root, splice, stand_in};

const WITH_PROBES: [&str; 3] = ["splice", "connect_hooks", "sk_lookup"];
const MOUNT_CGROUP2: &str = "mount it for writing: mount -t cgroup2 none /sys/fs/cgroup, or start the container with --privileged";

pub fn checks() -> Vec<Check> {
    let mut checks = stand_in::tracing_checks();
    let can_trace = checks.iter().all(|it| it.status == Status::Ok);
    let hierarchy = match preflight::hierarchy() {
        Ok(hierarchy) => hierarchy,
        Err(error) => {
            checks.push(Check::failed("cgroup2", error, MOUNT_CGROUP2));
            return without_probes(checks, "it needs cgroup2");
        }
    };
    if !is_root() {
        checks.push(Check::ok("cgroup2", "it is mounted"));
        return without_probes(checks, "it needs root");
    }
    // An interrupt waits until the cgroup is gone again.
    let endings = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    let mask = endings.thread_swap_mask(SigmaskHow::SIG_BLOCK);
    match hierarchy.create() {
        Ok(scope) => {
            checks.push(Check::ok("cgroup2", "a cgroup was made and removed"));
            checks.extend(with_probes(&scope, can_trace));
            scope.dissolve();
        }
        Err(error) => {
            checks.push(Check::failed("cgroup2", error, MOUNT_CGROUP2));
            checks = without_probes(checks, "it needs a cgroup of its own");
        }
    }
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    checks
}

fn without_probes(mut checks: Vec<Check>, why: &str) -> Vec<Check> {
    let names = ["probes"].into_iter().chain(WITH_PROBES);
    checks.extend(names.map(|name| Check::skipped(name, why)));
    checks
}

fn with_probes(scope: &Scope, can_trace: bool) -> Vec<Check> {
    let loaded = Probes::load(scope.as_fd()).and_then(|probes| {
        probes.start_tracking()?;
        probes.start_intercepting()?;
        Ok(probes)
    });
    let probes = match loaded {
        Ok(probes) => probes,
        Err(error) => {
            log::debug!("{error:?}");
            let fix = "mend what failed above; else use a kernel with CONFIG_BPF_SYSCALL and CONFIG_FTRACE_SYSCALLS, out of confidentiality lockdown. GUARD_AGENT_LOG=debug shows the verifier's log";
            let skipped = WITH_PROBES.map(|name| Check::skipped(name, "it needs the probes"));
            let failed = Check::failed("probes", error, fix);
            return [failed].into_iter().chain(skipped).collect();
        }
    };
    let splice = match can_trace {
        true => Check::of(
            "splice",
            splice::try_out(&probes, scope).map(
                |()| "a process was stopped at exec and spliced, and a denied call was refused",
            ),
            "let the agent trace other processes in SELinux or AppArmor, and stop any debugger that follows its children",
        ),
        false => Check::skipped("splice", "it needs ptrace and pidfd_getfd"),
    };
    vec![
        Check::ok("probes", "loaded and attached, for that cgroup alone"),
        splice,
        Check::of(
            "connect_hooks",
            (probes.attach_egress(scope.as_fd())).map(|()| "attached: `confine.connect` works"),
            "it needs CAP_NET_ADMIN, and a kernel with CONFIG_CGROUP_BPF",
        ),
        Check::of(
            "sk_lookup",
            steer(&probes).map(|()| "attached: local HTTP servers can be enforced"),
            "it needs CAP_NET_ADMIN, and a kernel with CONFIG_INET and CONFIG_BPF_SYSCALL",
        ),
    ]
}

/// In a new network namespace, if one can be had. With no routes it would steer nothing anyway.
fn steer(probes: &Probes) -> anyhow::Result<()> {
    let namespace = thread::Builder::new().spawn(|| {
        #[expect(deprecated, reason = "only unsharing the descriptor table is unsound")]
        let _ = rustix::thread::unshare(UnshareFlags::NEWNET);
        File::open("/proc/thread-self/ns/net")
    })?;
    let namespace = namespace.join().map_err(|_| anyhow!("a thread failed"))??;
    let link = probes.attach_slot(1, namespace.as_fd());
    link.map(drop).context("the kernel refused the program")
}
