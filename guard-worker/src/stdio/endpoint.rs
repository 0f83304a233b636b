//! Non-blocking reads and writes that never change a descriptor's flags, which others may share.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    task::{Context, Poll},
};

use guard_host::sys::recorded_send::send_recorded;
use rustix::{
    fs,
    fs::FileType,
    net,
    net::{RecvFlags, SendFlags, Shutdown},
};

use crate::readiness::{Readable, Writable};

fn is_socket(descriptor: impl AsFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(descriptor)?.st_mode) == FileType::Socket)
}

/// The reading end of a pipe or a socket.
pub struct Source {
    descriptor: Readable,
    is_socket: bool,
}

impl Source {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let is_socket = is_socket(&descriptor)?;
        Ok(Self {
            descriptor: Readable::new(descriptor)?,
            is_socket,
        })
    }

    pub fn poll_ready(&self, context: &mut Context<'_>) -> Poll<()> {
        // An error shows in the read that follows.
        self.descriptor.poll(context).map(drop)
    }

    /// `Some(0)` at the end of the stream, which includes any error; `None` if it would block.
    pub fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        let capacity = buffer.len();
        let result = if self.is_socket {
            net::recv(&self.descriptor, buffer, RecvFlags::DONTWAIT).map(|(len, _)| len)
        } else {
            rustix::io::read(&self.descriptor, buffer)
        };
        let len = match result {
            Err(rustix::io::Errno::AGAIN) => None,
            other => Some(other.unwrap_or(0)),
        };
        if len != Some(capacity) {
            // A short read emptied it, so waiting for the next edge saves a syscall.
            self.descriptor.clear();
        }
        len
    }
}

/// The writing end of a pipe or a socket. Only an outbox writes to it.
pub struct Sink {
    descriptor: OwnedFd,
    is_socket: bool,
    /// Registered only while the sink is full: a socket would report every read by its peer.
    while_full: Option<Writable>,
}

impl Sink {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self {
            is_socket: is_socket(&descriptor)?,
            descriptor,
            while_full: None,
        })
    }

    /// How many bytes were taken; 0 if the sink is full. An error means that nobody is reading.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let result = if self.is_socket {
            net::send(
                &self.descriptor,
                bytes,
                SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
            )
        } else {
            rustix::io::write(&self.descriptor, bytes)
        };
        match result {
            Err(rustix::io::Errno::AGAIN) => Ok(0),
            other => Ok(other?),
        }
    }

    pub fn is_socket(&self) -> bool {
        self.is_socket
    }

    /// The same for a socket, with the kernel storing the count in `record` too.
    pub fn send_recorded(&self, bytes: &[u8], record: &mut [u8]) -> io::Result<usize> {
        match send_recorded(self.as_fd(), bytes, record) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            other => other,
        }
    }

    /// Ready when a write may get further than the last one did.
    pub fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let watcher = match &self.while_full {
            Some(watcher) => watcher,
            None => self
                .while_full
                .insert(Writable::new(self.descriptor.try_clone()?)?),
        };
        watcher.poll_event(context)
    }

    pub fn stop_waiting(&mut self) {
        self.while_full = None;
    }

    /// Completes when the reader has gone.
    pub fn abandoned(&self) -> impl Future<Output = io::Result<()>> + use<> {
        let watcher = self.descriptor.try_clone().and_then(Readable::new);
        async move { watcher?.hung_up().await }
    }

    /// Ends the stream even if the same socket is still open for the other direction.
    pub fn shut_down(&self) {
        if self.is_socket {
            // It fails only if the peer has gone, which serves as well.
            let _ = net::shutdown(&self.descriptor, Shutdown::Write);
        }
    }
}

impl AsFd for Sink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
