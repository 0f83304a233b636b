//! What the worker may still do once it has dropped its privileges.

mod files;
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
    pub fn restrict() -> anyhow::Result<bool> {
        Ok(false)
    }
}
#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests;

use anyhow::Context;

/// Must come before any thread starts: Landlock binds only the caller and those that it makes.
pub fn enter() -> anyhow::Result<()> {
    if !files::restrict().context("Landlock")? {
        log::warn!("this kernel has no Landlock, so the worker can read all that its user can");
    }
    if !syscalls::restrict().context("seccomp")? {
        log::warn!("this kernel or CPU has no seccomp filter, so the worker can make any syscall");
    }
    Ok(())
}
