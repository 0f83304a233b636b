//! The stand-in for CPUs on which the splice is refused. `run` checks [`SUPPORTED`] first.

use guard_common::Syscall;
use nix::unistd::Pid;

use super::{Error, Result};

pub const SUPPORTED: bool = false;
pub const AUDIT_ARCH: u32 = 0;
pub const SYSCALL_INSTRUCTION: &[u8] = &[];
pub const FAIL_AFTER_STOP: &[libc::c_long] = &[];
pub const FRAME_RESULT: u64 = 0;
pub const FRAME_SP: u64 = 0;
pub const FRAME_IP: u64 = 0;

pub fn epoll_event(_: u32, _: u64) -> Vec<u8> {
    Vec::new()
}

/// Has no value, so nothing past [`Registers::of`] can run.
#[derive(Clone, Copy)]
pub enum Registers {}

impl Registers {
    pub fn of(_: Pid) -> Result<Self> {
        Err(Error::ForeignCode)
    }

    pub fn store(&self, _: Pid) -> Result<()> {
        match *self {}
    }

    pub fn syscall(&self) -> Syscall {
        match *self {}
    }

    pub fn args(&self) -> [u64; 6] {
        match *self {}
    }

    pub fn with_result(self, _: u64) -> Self {
        self
    }

    pub fn with_stack_pointer(self, _: u64) -> Self {
        self
    }

    pub fn calling(self, _: u64, _: u64, _: [u64; 6]) -> Self {
        self
    }
}
