//! Has a TCP socket drop the data that arrives, which its peer then sends again.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use bytemuck::Pod;
use nix::errno::Errno;

const SO_GET_FILTER: i32 = libc::SO_ATTACH_FILTER;
const SO_MEMINFO: i32 = 55;
const SK_MEMINFO_DROPS: usize = 8;

/// A `sock_filter`, on a little-endian CPU.
const fn step(code: u32, skip_if_false: u8, operand: u32) -> u64 {
    code as u64 | (skip_if_false as u64) << 24 | (operand as u64) << 32
}

/// It sees each segment from its TCP header on, and passes those that are no longer than that.
const PROGRAM: [u64; 8] = {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_JGT, BPF_JMP, BPF_LD, BPF_LEN, BPF_MISC, BPF_RET,
        BPF_RSH, BPF_X,
    };
    const DATA_OFFSET: u32 = 12;
    [
        step(BPF_LD | BPF_B | BPF_ABS, 0, DATA_OFFSET),
        step(BPF_ALU | BPF_AND, 0, 0xF0),
        step(BPF_ALU | BPF_RSH, 0, 2),
        // From the accumulator to X.
        step(BPF_MISC, 0, 0),
        step(BPF_LD | BPF_LEN, 0, 0),
        step(BPF_JMP | BPF_JGT | BPF_X, 1, 0),
        step(BPF_RET, 0, 0),
        step(BPF_RET, 0, u32::MAX),
    ]
};

/// Fails if the socket has a filter of its owner's.
pub fn drop_data(socket: BorrowedFd<'_>) -> io::Result<()> {
    if filter_of(socket)? != [0; PROGRAM.len()] {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    let mut steps = PROGRAM;
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr().cast(),
    };
    set(socket, libc::SO_ATTACH_FILTER, &program)
}

/// Undoes [`drop_data`], and leaves any other filter alone.
pub fn accept_data(socket: BorrowedFd<'_>) {
    if filter_of(socket).is_ok_and(|it| it == PROGRAM) {
        // It fails only if the socket's owner has locked or removed the filter since.
        let _ = set(socket, libc::SO_DETACH_FILTER, &0_i32);
    }
}

/// How many segments the socket has ever dropped.
pub fn drops(socket: BorrowedFd<'_>) -> io::Result<u32> {
    let figures: [u32; SK_MEMINFO_DROPS + 1] = get(socket, SO_MEMINFO, 1)?;
    Ok(figures[SK_MEMINFO_DROPS])
}

/// Zeros if there is none, and an error if it is longer than ours.
fn filter_of(socket: BorrowedFd<'_>) -> io::Result<[u64; PROGRAM.len()]> {
    get(socket, SO_GET_FILTER, size_of::<u64>())
}

/// `unit` is the size of what the option counts its length in.
fn get<T: Pod>(socket: BorrowedFd<'_>, option: i32, unit: usize) -> io::Result<T> {
    let (mut value, mut len) = (T::zeroed(), (size_of::<T>() / unit) as libc::socklen_t);
    let (socket, place) = (socket.as_raw_fd(), (&raw mut value).cast());
    // SAFETY: the kernel writes at most `len` units, which `value` holds, and any bytes are a `T`.
    Errno::result(unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, option, place, &raw mut len)
    })?;
    Ok(value)
}

fn set<T>(socket: BorrowedFd<'_>, option: i32, value: &T) -> io::Result<()> {
    let (place, len) = (
        std::ptr::from_ref(value).cast(),
        size_of::<T>() as libc::socklen_t,
    );
    // SAFETY: the kernel only reads, and answers a bad address with EFAULT.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, place, len)
    })?;
    Ok(())
}
