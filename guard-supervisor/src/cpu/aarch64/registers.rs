//! The general registers.

use guard_common::Syscall;
use guard_host::sys::ptrace::{read_registers, write_registers};
use nix::{Result, errno::Errno, unistd::Pid};

const NT_PRSTATUS: u32 = 1;
/// Places in `struct user_pt_regs`, which starts with x0 to x30.
const NUMBER: usize = 8;
const SP: usize = 31;
const PC: usize = 32;
const PSTATE: usize = 33;
/// Set after an indirect branch, when the next instruction must be one that is marked as a target.
const PSR_BTYPE_MASK: u64 = 0xC00;

/// The general registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers([u64; 34]);

impl Registers {
    pub fn of(thread: Pid) -> Result<Self> {
        let mut words = [0; 34];
        let len = read_registers(thread, NT_PRSTATUS, bytemuck::cast_slice_mut(&mut words))?;
        // A 32-bit thread's set is shorter.
        (len == size_of_val(&words))
            .then_some(Self(words))
            .ok_or(Errno::ENOEXEC)
    }

    pub fn store(&self, thread: Pid) -> Result<()> {
        write_registers(thread, NT_PRSTATUS, bytemuck::cast_slice(&self.0))
    }

    /// The registers in which a syscall is made. One holds the first argument, and then the result.
    pub fn syscall(&self) -> Syscall {
        let Self(saved @ [first, second, third, fourth, ..]) = *self;
        Syscall {
            number: saved[NUMBER],
            args: [first, second, third, fourth],
            result: first,
            ip: saved[PC],
            sp: saved[SP],
        }
    }

    pub fn args(&self) -> [u64; 6] {
        let Self([x0, x1, x2, x3, x4, x5, ..]) = *self;
        [x0, x1, x2, x3, x4, x5]
    }

    pub fn with_result(mut self, result: u64) -> Self {
        self.0[0] = result;
        self
    }

    pub fn with_stack_pointer(mut self, sp: u64) -> Self {
        self.0[SP] = sp;
        self
    }

    /// Poised to make a syscall with the instruction at `ip`.
    pub fn calling(self, ip: u64, number: u64, args: [u64; 6]) -> Self {
        let Self(mut saved) = self;
        saved[..6].copy_from_slice(&args);
        (saved[PC], saved[NUMBER]) = (ip, number);
        saved[PSTATE] &= !PSR_BTYPE_MASK;
        Self(saved)
    }
}
