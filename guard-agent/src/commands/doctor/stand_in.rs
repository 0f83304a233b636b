//! A child for the checks to work on. It gives up root as the worker does, and echoes its input.

use std::{
    fs,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, Command, Stdio},
};

use anyhow::Context;
use nix::{
    sys::ptrace::{self, Options},
    unistd::Pid,
};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{Check, is_root};

pub const SUBCOMMAND: &str = "__stand-in";

/// Dropping it kills it.
pub struct StandIn(pub Child);

impl StandIn {
    pub fn command() -> Command {
        let mut command = guard_host::child::own_subcommand(SUBCOMMAND);
        // The probes pass over the agent's own children, and have to stop this one.
        command.arg0("guard-agent-doctor");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    pub fn start(mut command: Command) -> anyhow::Result<Self> {
        let child = command.stderr(Stdio::null()).spawn();
        Ok(Self(child.context("cannot start a child")?))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub fn pidfd(&self) -> anyhow::Result<OwnedFd> {
        let pid = rustix::process::Pid::from_child(&self.0);
        pidfd_open(pid, PidfdFlags::empty()).context("pidfd_open failed")
    }

    /// Returns once it has changed its ids, if it can.
    fn settle(&mut self) -> Option<()> {
        self.0.stdin.as_mut()?.write_all(b"\n").ok()?;
        self.0.stdout.as_mut()?.read_exact(&mut [0]).ok()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The child.
pub fn serve() -> anyhow::Result<()> {
    if is_root() {
        guard_host::account::drop_privileges(c"guard-stand-in").context("cannot give up root")?;
    }
    for line in io::stdin().lines() {
        writeln!(io::stdout(), "{}", line?)?;
    }
    Ok(())
}

/// For root the child is another user's, as a server is.
pub fn tracing_checks() -> Vec<Check> {
    let skipped = |why| ["ptrace", "pidfd_getfd"].map(|name| Check::skipped(name, why));
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let yama = yama.as_deref().map_or("not set", str::trim);
    if yama == "2" && !is_root() {
        return skipped("it needs root, as kernel.yama.ptrace_scope is 2").into();
    }
    let Some(child) = StandIn::start(StandIn::command())
        .ok()
        .and_then(|mut child| child.settle().map(|()| child))
    else {
        return skipped("it needs a child with the worker's account").into();
    };
    let fix = match yama {
        "3" => "set kernel.yama.ptrace_scope to 2 or less in /etc/sysctl.d, and reboot",
        _ => "it needs CAP_SYS_PTRACE, and no seccomp filter, SELinux or AppArmor rule against it",
    };
    let taken = child.pidfd().and_then(|pidfd| {
        pidfd_getfd(pidfd, 0, PidfdGetfdFlags::empty()).context("cannot take a child's descriptor")
    });
    let yama = format!("kernel.yama.ptrace_scope is {yama}");
    let seized = ptrace::seize(child.pid(), Options::PTRACE_O_EXITKILL);
    let seized = seized.with_context(|| format!("cannot seize a child ({yama})"));
    vec![
        Check::of(
            "ptrace",
            seized.map(|()| format!("a child was seized; {yama}")),
            fix,
        ),
        Check::of(
            "pidfd_getfd",
            taken.map(|_| "a child's descriptor was taken"),
            fix,
        ),
    ]
}
