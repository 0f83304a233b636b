//! Descriptors that the process was started with.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::errno::Errno;

/// Takes over a descriptor that came through exec. It fails for any other, and the second time.
pub fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: this request touches no memory, and fails if the number is not open.
    let flags = Errno::result(unsafe { libc::fcntl(number, libc::F_GETFD) })?;
    if number <= libc::STDERR_FILENO || flags & libc::FD_CLOEXEC != 0 {
        return Err(Errno::EBADF.into());
    }
    // SAFETY: all that the agent opens or takes over is marked close-on-exec, so this has no owner.
    let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
    rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
    Ok(descriptor)
}
