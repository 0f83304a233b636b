//! What each syscall does with descriptors and paths.

use crate::{
    FileAction, Flow, PathArgument, Shape, Syscall, UserMemory,
    cpu::{number::*, older_path_argument},
};

pub const AT_FDCWD: i32 = -100;

/// Whether the syscall can move bytes through a pipe or socket. Runs on every syscall of the host.
#[inline(always)]
pub const fn moves_bytes(number: u64) -> bool {
    matches!(
        number,
        READ | WRITE
            | READV
            | WRITEV
            | PREADV2
            | PWRITEV2
            | SENDFILE
            | SPLICE
            | TEE
            | VMSPLICE
            | SENDTO
            | RECVFROM
            | SENDMSG
            | RECVMSG
            | SENDMMSG
            | RECVMMSG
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
    const AF_UNIX: u16 = 1;
    let here = AT_FDCWD as u64;
    // A socket's path follows the two bytes of its family.
    let socket_path = || {
        let [family, _] = memory.two_words(second)?;
        (family as u16 == AF_UNIX).then_some(second.wrapping_add(2))
    };
    let (action, folder, address) = match number {
        OPENAT => (FileAction::of_open(third), first, second),
        OPENAT2 => (
            FileAction::of_open(memory.two_words(third)?[0]),
            first,
            second,
        ),
        EXECVE => (FileAction::RUN, here, first),
        EXECVEAT => (FileAction::RUN, first, second),
        TRUNCATE => (FileAction::WRITE, here, first),
        MKDIRAT | MKNODAT => (FileAction::CREATE, first, second),
        SYMLINKAT => (FileAction::CREATE, second, third),
        LINKAT => (FileAction::CREATE, third, fourth),
        RENAMEAT | RENAMEAT2 => (FileAction::MOVE, third, fourth),
        UNLINKAT => (FileAction::REMOVE, first, second),
        BIND => (FileAction::CREATE, here, socket_path()?),
        CONNECT => (FileAction::CONNECT, here, socket_path()?),
        _ => {
            let (action, address) = older_path_argument(number, first, second)?;
            (action, here, address)
        }
    };
    Some(PathArgument {
        action,
        folder: folder as i32,
        address,
    })
}
