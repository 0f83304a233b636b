//! The socket between the supervisor and the worker: length-prefixed messages with descriptors.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Serialize, de::DeserializeOwned};

const MAX_DESCRIPTORS: usize = 9;

/// A message that two of the agent's processes exchange.
pub trait Message: Serialize + DeserializeOwned {
    const MAX_BYTES: usize;
}

pub fn send(
    mut socket: &UnixStream,
    message: &impl Message,
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let len = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes.splice(..4, len.to_ne_bytes());
    let sent = send_with(socket.as_fd(), &bytes, descriptors)?;
    socket.write_all(bytes.get(sent..).unwrap_or_default())
}

/// One `sendmsg`. It says how many bytes went.
pub fn send_with(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let send = || {
        net::sendmsg(
            socket,
            &[IoSlice::new(bytes)],
            &mut control,
            SendFlags::NOSIGNAL,
        )
    };
    Ok(rustix::io::retry_on_intr(send)?)
}

/// One `recvmsg`. It says how many bytes came.
pub fn receive_with(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let receive = || net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, flags);
    let received = rustix::io::retry_on_intr(receive)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok((received.bytes, descriptors))
}

/// The next message, or `None` once the other process has gone.
pub fn receive<M: Message>(mut socket: &UnixStream) -> io::Result<Option<(M, Vec<OwnedFd>)>> {
    let mut prefix = [0; 4];
    let (received, descriptors) = receive_with(socket.as_fd(), &mut prefix)?;
    if received == 0 {
        return Ok(None);
    }
    socket.read_exact(prefix.get_mut(received..).unwrap_or_default())?;
    let len = u32::from_ne_bytes(prefix) as usize;
    if len > M::MAX_BYTES {
        return Err(io::Error::other(format!(
            "a message of {len} bytes is past the limit"
        )));
    }
    let mut body = vec![0; len];
    socket.read_exact(&mut body)?;
    Ok(Some((
        postcard::from_bytes(&body).map_err(io::Error::other)?,
        descriptors,
    )))
}
