//! arm64.

use crate::FileAction;

/// Byte offsets in `struct pt_regs`.
pub mod saved {
    /// The result has replaced the first argument, so that one is the kernel's copy.
    pub const ARGS: [usize; 4] = [272, 8, 16, 24];
    pub const NUMBER: usize = 280;
    pub const IP: usize = 256;
    /// `pstate`.
    pub const MODE: usize = 264;
    pub const SP: usize = 248;

    pub type Number = u32;
    pub type Mode = u64;
}

/// The offsets that are not ABI, for the loader to check against the kernel's BTF.
pub const ASSUMED_OFFSETS: &[(&str, usize)] = &[
    ("pt_regs.orig_x0", saved::ARGS[0]),
    ("pt_regs.syscallno", saved::NUMBER),
];

/// Whether the program is a 64-bit one. 32-bit ones number their syscalls differently.
#[inline(always)]
pub const fn is_native(pstate: saved::Mode) -> bool {
    const PSR_MODE32_BIT: u64 = 0x10;
    pstate & PSR_MODE32_BIT == 0
}

/// A program's pointer may have a tag in its top byte, which the probes' helpers do not accept.
#[inline(always)]
pub const fn untagged(pointer: u64) -> u64 {
    pointer & u64::MAX >> 8
}

pub mod number {
    pub const MKNODAT: u64 = 33;
    pub const MKDIRAT: u64 = 34;
    pub const UNLINKAT: u64 = 35;
    pub const SYMLINKAT: u64 = 36;
    pub const LINKAT: u64 = 37;
    pub const RENAMEAT: u64 = 38;
    pub const TRUNCATE: u64 = 45;
    pub const OPENAT: u64 = 56;
    pub const READ: u64 = 63;
    pub const WRITE: u64 = 64;
    pub const READV: u64 = 65;
    pub const WRITEV: u64 = 66;
    pub const SENDFILE: u64 = 71;
    pub const VMSPLICE: u64 = 75;
    pub const SPLICE: u64 = 76;
    pub const TEE: u64 = 77;
    pub const BIND: u64 = 200;
    pub const LISTEN: u64 = 201;
    pub const ACCEPT: u64 = 202;
    pub const CONNECT: u64 = 203;
    pub const SENDTO: u64 = 206;
    pub const RECVFROM: u64 = 207;
    pub const SENDMSG: u64 = 211;
    pub const RECVMSG: u64 = 212;
    pub const EXECVE: u64 = 221;
    pub const ACCEPT4: u64 = 242;
    pub const RECVMMSG: u64 = 243;
    pub const SENDMMSG: u64 = 269;
    pub const RENAMEAT2: u64 = 276;
    pub const EXECVEAT: u64 = 281;
    pub const PREADV2: u64 = 286;
    pub const PWRITEV2: u64 = 287;
    pub const OPENAT2: u64 = 437;
}

/// This CPU has only the forms that take a folder.
#[inline(always)]
pub const fn older_path_argument(_: u64, _: u64, _: u64) -> Option<(FileAction, u64)> {
    None
}
