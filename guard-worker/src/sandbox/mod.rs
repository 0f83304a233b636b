//! What the code that handles messages may still do, in the worker and in the gateway.

mod files;
mod outside;
#[cfg(all(
    target_endian = "little",
    any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64"
    )
))]
mod syscalls;
#[cfg(not(all(
    target_endian = "little",
    any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64"
    )
)))]
mod syscalls {
    pub fn restrict(_: super::Role) -> anyhow::Result<bool> {
        Ok(false)
    }
}
#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, setrlimit};

pub use outside::outside;

/// Whose sandbox it is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Worker,
    /// It also connects to upstreams, reaps them, and asks the kernel who its callers are.
    Gateway,
}

/// Must come before any thread starts: Landlock binds only the caller and those that it makes.
pub fn enter() -> anyhow::Result<()> {
    // seccomp cannot see what `sched_setattr` is asked for.
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    for resource in [Resource::Rtprio, Resource::Nice] {
        setrlimit(resource, none).context("cannot limit its own priority")?;
    }
    restrict(Role::Worker, "the worker")
}

/// Binds the calling thread and those that it makes. Older threads, such as the one that signs
/// receipts, go on as they were, and [`outside`] does what the gateway no longer can.
pub fn enter_as_gateway() -> anyhow::Result<()> {
    outside::start()?;
    restrict(Role::Gateway, "the gateway")
}

fn restrict(role: Role, name: &str) -> anyhow::Result<()> {
    if !files::restrict(role).context("Landlock")? {
        log::warn!("this kernel has no Landlock, so {name} can read all that its user can");
    }
    if !syscalls::restrict(role).context("seccomp")? {
        log::warn!("this kernel or CPU has no seccomp filter, so {name} can make any syscall");
    }
    Ok(())
}
