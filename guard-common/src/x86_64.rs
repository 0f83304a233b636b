//! Syscall numbers and saved-register offsets of x86-64, the one CPU that is supported.

use crate::{FileAction, Flow, PathArgument, Shape, Syscall, UserMemory};

/// Byte offsets in `struct pt_regs`, which is ABI.
pub mod saved {
    pub const ARGS: [usize; 4] = [112, 104, 96, 56];
    pub const NUMBER: usize = 120;
    pub const IP: usize = 128;
    pub const CODE_SEGMENT: usize = 136;
    pub const SP: usize = 152;
}

/// The code segment of 64-bit programs. 32-bit ones number their syscalls differently.
pub const NATIVE_CODE_SEGMENT: u16 = 0x33;

pub const AT_FDCWD: i32 = -100;

const READ: u64 = 0;
const WRITE: u64 = 1;
const READV: u64 = 19;
const WRITEV: u64 = 20;
const SENDFILE: u64 = 40;
pub const ACCEPT: u64 = 43;
const SENDTO: u64 = 44;
const RECVFROM: u64 = 45;
const SENDMSG: u64 = 46;
const RECVMSG: u64 = 47;
pub const BIND: u64 = 49;
pub const LISTEN: u64 = 50;
const SPLICE: u64 = 275;
const TEE: u64 = 276;
const VMSPLICE: u64 = 278;
pub const ACCEPT4: u64 = 288;
const RECVMMSG: u64 = 299;
const SENDMMSG: u64 = 307;
const PREADV2: u64 = 327;
const PWRITEV2: u64 = 328;

/// Whether the syscall can move bytes through a pipe or socket. Runs on every syscall of the host.
#[inline(always)]
pub const fn moves_bytes(number: u64) -> bool {
    matches!(
        number,
        READ | WRITE | READV | WRITEV | SENDFILE | SENDTO
            ..=RECVMSG | SPLICE | TEE | VMSPLICE | RECVMMSG | SENDMMSG | PREADV2 | PWRITEV2
    )
}

/// Whether the syscall is a step towards serving connections.
#[inline(always)]
pub const fn serves(number: u64) -> bool {
    matches!(number, ACCEPT | ACCEPT4 | BIND | LISTEN)
}

/// Whether `call` may have received descriptors.
#[inline(always)]
pub fn received_control_data(call: &Syscall, memory: &impl UserMemory) -> bool {
    const MSGHDR_CONTROL: u64 = 32;
    let [_, header, ..] = call.args;
    let control = || memory.two_words(header.wrapping_add(MSGHDR_CONTROL));
    call.number == RECVMSG && control().is_some_and(|[_, len]| len != 0)
}

/// The descriptor through which `call` moves bytes in the direction `flow`, and where they are.
#[inline(always)]
pub const fn transfer(call: &Syscall, flow: Flow) -> Option<(u32, Shape)> {
    const MSG_PEEK: u64 = 2;
    let [first, second, third, fourth] = call.args;
    let (descriptor, shape) = match (flow, call.number) {
        (Flow::READ, RECVFROM | RECVMMSG) if fourth & MSG_PEEK != 0 => return None,
        (Flow::READ, RECVMSG) if third & MSG_PEEK != 0 => return None,
        (Flow::READ, READ | RECVFROM) | (Flow::WRITE, WRITE | SENDTO) => (first, Shape::Buffer),
        (Flow::READ, READV | PREADV2) | (Flow::WRITE, WRITEV | PWRITEV2) | (_, VMSPLICE) => {
            (first, Shape::Vectors)
        }
        (Flow::READ, RECVMSG) | (Flow::WRITE, SENDMSG) => (first, Shape::Message),
        (Flow::READ, RECVMMSG) | (Flow::WRITE, SENDMMSG) => (first, Shape::Messages),
        (Flow::READ, SPLICE) | (Flow::WRITE, SENDFILE) => (first, Shape::InKernel),
        (Flow::READ, SENDFILE) | (Flow::WRITE, TEE) => (second, Shape::InKernel),
        (Flow::WRITE, SPLICE) => (third, Shape::InKernel),
        _ => return None,
    };
    Some((descriptor as u32, shape))
}

/// The path that a syscall acts on. For a rename, that is the new one.
#[inline(always)]
pub fn path_argument(
    number: u64,
    [first, second, third, fourth]: [u64; 4],
    memory: &impl UserMemory,
) -> Option<PathArgument> {
    const OPEN: u64 = 2;
    const CONNECT: u64 = 42;
    const EXECVE: u64 = 59;
    const TRUNCATE: u64 = 76;
    const RENAME: u64 = 82;
    const MKDIR: u64 = 83;
    const RMDIR: u64 = 84;
    const CREAT: u64 = 85;
    const LINK: u64 = 86;
    const UNLINK: u64 = 87;
    const SYMLINK: u64 = 88;
    const MKNOD: u64 = 133;
    const OPENAT: u64 = 257;
    const MKDIRAT: u64 = 258;
    const MKNODAT: u64 = 259;
    const UNLINKAT: u64 = 263;
    const RENAMEAT: u64 = 264;
    const LINKAT: u64 = 265;
    const SYMLINKAT: u64 = 266;
    const RENAMEAT2: u64 = 316;
    const EXECVEAT: u64 = 322;
    const OPENAT2: u64 = 437;
    const AF_UNIX: u16 = 1;
    let here = AT_FDCWD as u64;
    // A socket's path follows the two bytes of its family.
    let socket_path = || {
        let [family, _] = memory.two_words(second)?;
        (family as u16 == AF_UNIX).then_some(second.wrapping_add(2))
    };
    let (action, folder, address) = match number {
        OPEN => (opening(second), here, first),
        OPENAT => (opening(third), first, second),
        OPENAT2 => (opening(memory.two_words(third)?[0]), first, second),
        EXECVE => (FileAction::RUN, here, first),
        EXECVEAT => (FileAction::RUN, first, second),
        TRUNCATE => (FileAction::WRITE, here, first),
        CREAT | MKDIR | MKNOD => (FileAction::CREATE, here, first),
        MKDIRAT | MKNODAT => (FileAction::CREATE, first, second),
        LINK | SYMLINK => (FileAction::CREATE, here, second),
        SYMLINKAT => (FileAction::CREATE, second, third),
        LINKAT => (FileAction::CREATE, third, fourth),
        RENAME => (FileAction::MOVE, here, second),
        RENAMEAT | RENAMEAT2 => (FileAction::MOVE, third, fourth),
        UNLINK | RMDIR => (FileAction::REMOVE, here, first),
        UNLINKAT => (FileAction::REMOVE, first, second),
        BIND => (FileAction::CREATE, here, socket_path()?),
        CONNECT => (FileAction::CONNECT, here, socket_path()?),
        _ => return None,
    };
    Some(PathArgument {
        action,
        folder: folder as i32,
        address,
    })
}

#[inline(always)]
const fn opening(flags: u64) -> FileAction {
    const O_CREAT: u64 = 0o100;
    // O_WRONLY, O_RDWR and O_TRUNC.
    const CHANGING: u64 = 0o1 | 0o2 | 0o1000;
    if flags & O_CREAT != 0 {
        FileAction::CREATE
    } else if flags & CHANGING != 0 {
        FileAction::WRITE
    } else {
        FileAction::READ
    }
}
