//! x86-64.

use crate::FileAction;

/// Byte offsets in `struct pt_regs`, which is ABI.
pub mod saved {
    pub const ARGS: [usize; 4] = [112, 104, 96, 56];
    pub const NUMBER: usize = 120;
    pub const IP: usize = 128;
    /// The code segment.
    pub const MODE: usize = 136;
    pub const SP: usize = 152;

    pub type Number = u64;
    pub type Mode = u16;
}

/// The offsets that are not ABI, for the loader to check against the kernel's BTF.
pub const ASSUMED_OFFSETS: &[(&str, usize)] = &[];

/// Whether the program is a 64-bit one. 32-bit ones number their syscalls differently.
#[inline(always)]
pub const fn is_native(code_segment: saved::Mode) -> bool {
    code_segment == 0x33
}

/// A program's pointer has no tag on this CPU.
#[inline(always)]
pub const fn untagged(pointer: u64) -> u64 {
    pointer
}

pub mod number {
    pub const READ: u64 = 0;
    pub const WRITE: u64 = 1;
    pub const READV: u64 = 19;
    pub const WRITEV: u64 = 20;
    pub const SENDFILE: u64 = 40;
    pub const CONNECT: u64 = 42;
    pub const ACCEPT: u64 = 43;
    pub const SENDTO: u64 = 44;
    pub const RECVFROM: u64 = 45;
    pub const SENDMSG: u64 = 46;
    pub const RECVMSG: u64 = 47;
    pub const BIND: u64 = 49;
    pub const LISTEN: u64 = 50;
    pub const EXECVE: u64 = 59;
    pub const TRUNCATE: u64 = 76;
    pub const OPENAT: u64 = 257;
    pub const MKDIRAT: u64 = 258;
    pub const MKNODAT: u64 = 259;
    pub const UNLINKAT: u64 = 263;
    pub const RENAMEAT: u64 = 264;
    pub const LINKAT: u64 = 265;
    pub const SYMLINKAT: u64 = 266;
    pub const SPLICE: u64 = 275;
    pub const TEE: u64 = 276;
    pub const VMSPLICE: u64 = 278;
    pub const ACCEPT4: u64 = 288;
    pub const RECVMMSG: u64 = 299;
    pub const SENDMMSG: u64 = 307;
    pub const RENAMEAT2: u64 = 316;
    pub const EXECVEAT: u64 = 322;
    pub const PREADV2: u64 = 327;
    pub const PWRITEV2: u64 = 328;
    pub const OPENAT2: u64 = 437;
}

/// What a syscall that newer CPUs never had does, and the address of its path.
#[inline(always)]
pub const fn older_path_argument(
    number: u64,
    first: u64,
    second: u64,
) -> Option<(FileAction, u64)> {
    const OPEN: u64 = 2;
    const RENAME: u64 = 82;
    const MKDIR: u64 = 83;
    const RMDIR: u64 = 84;
    const CREAT: u64 = 85;
    const LINK: u64 = 86;
    const UNLINK: u64 = 87;
    const SYMLINK: u64 = 88;
    const MKNOD: u64 = 133;
    Some(match number {
        OPEN => (FileAction::of_open(second), first),
        CREAT | MKDIR | MKNOD => (FileAction::CREATE, first),
        LINK | SYMLINK => (FileAction::CREATE, second),
        RENAME => (FileAction::MOVE, second),
        UNLINK | RMDIR => (FileAction::REMOVE, first),
        _ => return None,
    })
}
