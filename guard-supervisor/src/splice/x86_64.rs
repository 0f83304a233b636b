//! Everything the splice knows about the CPU.

use guard_common::{Syscall, x86_64::NATIVE_CODE_SEGMENT};
use nix::{sys::ptrace, unistd::Pid};

use super::{Error, Result};

pub const SUPPORTED: bool = true;
pub const SYSCALL_INSTRUCTION: &[u8] = &[0x0F, 0x05];

/// The kernel's name for the way in which that instruction makes a syscall.
pub const AUDIT_ARCH: u32 = 0xC000_003E;

/// Calls that a stop makes fail with `EINTR`, though no handler has run (signal(7)).
pub const FAIL_AFTER_STOP: &[libc::c_long] = &[
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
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

/// Offsets of the saved result, stack pointer and instruction pointer from the stack pointer at a
/// signal handler's first instruction (`struct rt_sigframe`).
pub const FRAME_RESULT: u64 = 152;
pub const FRAME_SP: u64 = 168;
pub const FRAME_IP: u64 = 176;

/// `struct epoll_event`, which is packed on this CPU alone.
pub fn epoll_event(events: u32, data: u64) -> Vec<u8> {
    [&events.to_ne_bytes()[..], &data.to_ne_bytes()].concat()
}

/// The general registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn of(thread: Pid) -> Result<Self> {
        let registers = ptrace::getregs(thread)?;
        if registers.cs != u64::from(NATIVE_CODE_SEGMENT) {
            return Err(Error::ForeignCode);
        }
        Ok(Self(registers))
    }

    pub fn store(&self, thread: Pid) -> Result<()> {
        Ok(ptrace::setregs(thread, self.0)?)
    }

    /// The syscall that the thread is entering or leaving. Outside one, the number is -1.
    pub fn syscall(&self) -> Syscall {
        let Self(saved) = self;
        Syscall {
            number: saved.orig_rax,
            args: [saved.rdi, saved.rsi, saved.rdx, saved.r10],
            result: saved.rax,
            ip: saved.rip,
            sp: saved.rsp,
        }
    }

    pub fn args(&self) -> [u64; 6] {
        let Self(saved) = self;
        [
            saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9,
        ]
    }

    pub fn with_result(mut self, result: u64) -> Self {
        self.0.rax = result;
        self
    }

    pub fn with_stack_pointer(mut self, sp: u64) -> Self {
        self.0.rsp = sp;
        self
    }

    /// Poised to make a syscall with the instruction at `ip`.
    pub fn calling(mut self, ip: u64, number: u64, args: [u64; 6]) -> Self {
        let Self(saved) = &mut self;
        [
            saved.rdi, saved.rsi, saved.rdx, saved.r10, saved.r8, saved.r9,
        ] = args;
        // With no syscall in progress, the kernel restarts none on the way out.
        (saved.rip, saved.rax, saved.orig_rax) = (ip, number, u64::MAX);
        self
    }
}
