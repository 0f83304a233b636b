//! A send whose result the kernel itself records, so that it outlasts a kill of the sender.

use std::{
    io,
    mem::{offset_of, size_of},
    os::fd::{AsRawFd, BorrowedFd},
};

/// The size of a send record, and where in it the number of bytes sent appears, as a `u32`.
pub const SEND_RECORD_BYTES: usize = size_of::<libc::mmsghdr>();
pub const SENT_COUNT_AT: usize = offset_of!(libc::mmsghdr, msg_len);

/// Sends without blocking. The caller zeroes `record` first.
pub fn send_recorded(socket: BorrowedFd<'_>, bytes: &[u8], record: &mut [u8]) -> io::Result<usize> {
    let header = record.as_mut_ptr().cast::<libc::mmsghdr>();
    if record.len() != SEND_RECORD_BYTES || !header.is_aligned() || record.iter().any(|it| *it != 0)
    {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut piece = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    // SAFETY: the size and alignment were checked, zeros are a valid header, and the borrow is exclusive.
    let header = unsafe { &mut *record.as_mut_ptr().cast::<libc::mmsghdr>() };
    (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (&raw mut piece, 1);
    let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: the header's only pointer is to `piece`, which outlives the call, and whose bytes are only read.
    nix::Error::result(unsafe { libc::sendmmsg(socket.as_raw_fd(), header, 1, flags as _) })?;
    Ok(header.msg_len as usize)
}
