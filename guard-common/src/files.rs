//! The record of a path that the kernel has refused a confined server.

use bytemuck::{Pod, Zeroable};

use crate::{EgressEvent, records::codes};

/// The most of a path that is reported, and again of the folder that it starts from.
pub const PATH_BYTES: usize = 1024;
/// The kernel's limit on one name, with its NUL.
pub const NAME_BYTES: usize = 256;

codes! {
    /// What a process wanted to do with a path.
    FileAction {
        READ = 0,
        RUN = 1,
        WRITE = 2,
        CREATE = 3,
        REMOVE = 4,
        /// To a Unix socket.
        CONNECT = 5,
        /// To this path. It may be the old path that was refused.
        MOVE = 6,
    }
}

/// A path among the arguments of a syscall.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub action: FileAction,
    /// The descriptor that a relative path starts from, or `AT_FDCWD`.
    pub folder: i32,
    pub address: u64,
}

/// A syscall on a path that has failed with `EACCES`. The ring holds only as much as is in use.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FileEvent {
    pub event: EgressEvent,
    pub action: FileAction,
    /// Nonzero if the names reach the process's root, or the path is absolute.
    pub is_rooted: u32,
    /// The path as given. If that is relative, the names of its folder and those above it follow,
    /// innermost first. Each ends in NUL.
    pub text: [u8; 2 * PATH_BYTES],
}

impl FileAction {
    /// What an open with these flags does.
    #[inline(always)]
    pub(crate) const fn of_open(flags: u64) -> Self {
        const O_CREAT: u64 = 0o100;
        // O_WRONLY, O_RDWR and O_TRUNC.
        const CHANGING: u64 = 0o1 | 0o2 | 0o1000;
        if flags & O_CREAT != 0 {
            Self::CREATE
        } else if flags & CHANGING != 0 {
            Self::WRITE
        } else {
            Self::READ
        }
    }
}
