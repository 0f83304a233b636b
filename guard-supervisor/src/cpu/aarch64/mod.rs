//! arm64.

mod registers;
mod returning;
mod vectors;

use guard_common::Syscall;
pub use registers::Registers;
pub use returning::{load_programs, restart_unless_handled, returning_syscall};
pub use vectors::Vectors;

pub const SUPPORTED: bool = true;
pub static PROBES: &[u8] = aya::include_bytes_aligned!("../../../probes.aarch64.bpf.o");
/// `svc #0`.
pub const SYSCALL_INSTRUCTION: &[u8] = &[0x01, 0x00, 0x00, 0xD4];
pub const INSTRUCTION_ALIGNMENT: usize = 4;

/// The kernel's name for the way in which that instruction makes a syscall.
pub const AUDIT_ARCH: u32 = 0xC000_00B7;

/// Offsets of the saved result, stack pointer and instruction pointer from the stack pointer at a
/// signal handler's first instruction (`struct rt_sigframe`).
pub const FRAME_RESULT: u64 = 312;
pub const FRAME_SP: u64 = 560;
pub const FRAME_IP: u64 = 568;

/// `struct epoll_event`, with its padding.
pub fn epoll_event(events: u32, data: u64) -> Vec<u8> {
    [&events.to_ne_bytes()[..], &[0; 4], &data.to_ne_bytes()].concat()
}

/// What the result's register held as the call was made.
pub fn before_result(call: &Syscall) -> u64 {
    call.args[0]
}
