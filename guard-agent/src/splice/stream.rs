//! Makes a pipe or socket pair that a server cannot tell from the one it had.

use std::os::fd::{BorrowedFd, OwnedFd};

use guard_common::Flow;
use rustix::{
    fs::{self, FileType, Gid, OFlags, Uid},
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
    pipe::{self, PipeFlags},
};

use super::{Error, Result};

pub struct Pair {
    /// For the server, in place of the original.
    pub near: OwnedFd,
    /// For the relay. It never blocks.
    pub far: OwnedFd,
}

/// The agent makes the pair itself, so the relay's end never comes from a process that it guards.
pub fn lookalike(original: BorrowedFd<'_>, flow: Flow) -> Result<Pair> {
    let status = fs::fstat(original)?;
    let (near, far) = match FileType::from_raw_mode(status.st_mode) {
        FileType::Fifo => like_pipe(original, flow)?,
        FileType::Socket => like_socket(original)?,
        _ => return Err(Error::UnsupportedStream),
    };
    // The owner decides whether the server can open /dev/stdin.
    fs::fchown(
        &near,
        Some(Uid::from_raw(status.st_uid)),
        Some(Gid::from_raw(status.st_gid)),
    )?;
    fs::fcntl_setfl(&near, fs::fcntl_getfl(original)? & OFlags::NONBLOCK)?;
    fs::fcntl_setfl(&far, OFlags::NONBLOCK)?;
    Ok(Pair { near, far })
}

fn like_pipe(original: BorrowedFd<'_>, flow: Flow) -> Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // Past the system's limit the pipe keeps its usual size, which only costs speed.
    let _ = pipe::fcntl_setpipe_size(&reader, pipe::fcntl_getpipe_size(original)?);
    Ok(if flow == Flow::READ {
        (reader, writer)
    } else {
        (writer, reader)
    })
}

fn like_socket(original: BorrowedFd<'_>) -> Result<(OwnedFd, OwnedFd)> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
    if sockopt::socket_domain(original)? != family || sockopt::socket_type(original)? != kind {
        return Err(Error::UnsupportedStream);
    }
    let (near, far) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
    for timeout in [sockopt::Timeout::Recv, sockopt::Timeout::Send] {
        sockopt::set_socket_timeout(&near, timeout, sockopt::socket_timeout(original, timeout)?)?;
    }
    Ok((near, far))
}
