//! Syscall numbers and the layout of saved registers, which depend on the CPU.
//!
//! The probes are built for a CPU of their own, so a feature says whose kernel they are for.

#[cfg(any(target_arch = "aarch64", feature = "aarch64-probes"))]
mod aarch64;
#[cfg(not(any(target_arch = "aarch64", feature = "aarch64-probes")))]
mod x86_64;

#[cfg(any(target_arch = "aarch64", feature = "aarch64-probes"))]
pub use aarch64::*;
#[cfg(not(any(target_arch = "aarch64", feature = "aarch64-probes")))]
pub use x86_64::*;
