//! Makes a pipe or socket pair that a server cannot tell from the one it had, and looks into one.

use std::os::fd::{BorrowedFd, OwnedFd};

use guard_common::Flow;
use rustix::{
    fs::{self, FileType, Gid, OFlags, Uid},
    net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt},
    pipe::{self, PipeFlags, SpliceFlags},
};

use super::{Error, Result};

/// What a pipe holds unless it has been enlarged.
const PEEK_BYTES: usize = 64 * 1024;

/// A new stream: `near` goes into the server, and `far` to the relay.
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

/// A copy of the first bytes that wait in a stream. They stay there.
pub fn peek(stream: BorrowedFd<'_>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; PEEK_BYTES];
    let peeked = if FileType::from_raw_mode(fs::fstat(stream)?.st_mode) == FileType::Fifo {
        let (copy, writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        pipe::tee(stream, &writer, PEEK_BYTES, SpliceFlags::NONBLOCK)
            .and_then(|_| rustix::io::read(&copy, &mut bytes))
    } else {
        net::recv(stream, &mut bytes, RecvFlags::PEEK | RecvFlags::DONTWAIT).map(|(len, _)| len)
    };
    bytes.truncate(match peeked {
        Err(rustix::io::Errno::AGAIN) => 0,
        other => other?,
    });
    Ok(bytes)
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
