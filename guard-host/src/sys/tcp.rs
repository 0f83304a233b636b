//! Reads what a TCP socket has yet to deliver.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::errno::Errno;
use rustix::net::{self, RecvFlags};

const REPAIR_ON: i32 = 1;
/// With no window probe, which the peer would see.
const REPAIR_OFF: i32 = -1;
const NO_QUEUE: i32 = 0;
const SEND_QUEUE: i32 = 2;

/// The bytes that have been written and not acknowledged. Fails if there are more than `most`.
///
/// The socket is in repair mode meanwhile, so its owner must be held still.
pub fn peek_send_queue(socket: BorrowedFd<'_>, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; most + 1];
    set(socket, libc::TCP_REPAIR, REPAIR_ON)?;
    let peeked = set(socket, libc::TCP_REPAIR_QUEUE, SEND_QUEUE).and_then(|()| {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        Ok(net::recv(socket, &mut bytes, flags)?.0)
    });
    let deselected = set(socket, libc::TCP_REPAIR_QUEUE, NO_QUEUE);
    set(socket, libc::TCP_REPAIR, REPAIR_OFF).and(deselected)?;
    match peeked? {
        len if len > most => Err(io::ErrorKind::FileTooLarge.into()),
        len => {
            bytes.truncate(len);
            Ok(bytes)
        }
    }
}

fn set(socket: BorrowedFd<'_>, option: i32, value: i32) -> io::Result<()> {
    let (place, len) = ((&raw const value).cast(), size_of::<i32>() as _);
    // SAFETY: the kernel only reads `len` bytes, which `value` holds.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, option, place, len)
    })?;
    Ok(())
}
