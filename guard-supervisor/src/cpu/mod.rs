//! Everything that the supervisor knows about the CPU.
//!
//! A 32-bit thread's registers cannot be read, and give `ENOEXEC`.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "other.rs"
)]
mod native;

use guard_common::Syscall;
pub use native::*;

/// Whether a stop makes the call fail with `EINTR`, though no handler has run (signal(7)).
pub fn fails_after_stop(number: u64) -> bool {
    const CALLS: &[libc::c_long] = &[
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait,
        libc::SYS_io_getevents,
        libc::SYS_read,
        libc::SYS_readv,
        libc::SYS_recvfrom,
        libc::SYS_recvmmsg,
        libc::SYS_recvmsg,
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_sendmsg,
        libc::SYS_sendto,
        libc::SYS_write,
        libc::SYS_writev,
    ];
    CALLS.contains(&(number as libc::c_long))
}

/// Where the instruction that made the call is.
pub fn address_of(call: &Syscall) -> u64 {
    call.ip.wrapping_sub(SYSCALL_INSTRUCTION.len() as u64)
}

impl Registers {
    /// Poised to make again the call that has just returned.
    pub fn repeating(self, call: &Syscall) -> Self {
        let mut args = self.args();
        args[0] = call.args[0];
        self.calling(address_of(call), call.number, args)
    }
}
