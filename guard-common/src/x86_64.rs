//! Syscall numbers and saved-register offsets of x86-64, the one CPU that is supported.

use crate::{Flow, Shape, Syscall, UserMemory};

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
