//! Waits for any descriptor to become ready, without changing its flags.
//!
//! tokio's pipe ends take any descriptor that epoll does, and need no `unsafe` as `AsyncFd` does.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    task::{Context, Poll, ready},
};

use tokio::{io::Interest, net::unix::pipe};

/// A descriptor that counts as readable from each event until [`Self::clear`].
pub struct Readable(pipe::Receiver);

impl Readable {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        pipe::Receiver::from_owned_fd_unchecked(descriptor).map(Self)
    }

    pub async fn wait(&self) -> io::Result<()> {
        self.0.readable().await
    }

    pub fn poll(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_read_ready(context)
    }

    /// To be called before the descriptor is emptied, or right after with no wait in between.
    pub fn clear(&self) {
        let _ = self.0.try_io(would_block);
    }

    /// Completes when the other end has gone.
    pub async fn hung_up(&self) -> io::Result<()> {
        loop {
            let ready = self.0.ready(Interest::READABLE | Interest::ERROR).await?;
            if ready.is_error() || ready.is_read_closed() {
                return Ok(());
            }
            self.clear();
        }
    }
}

impl AsFd for Readable {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that is watched for room to write.
pub struct Writable(pipe::Sender);

impl Writable {
    pub fn new(descriptor: OwnedFd) -> io::Result<Self> {
        pipe::Sender::from_owned_fd_unchecked(descriptor).map(Self)
    }

    /// Ready once for each event.
    pub fn poll_event(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.0.poll_write_ready(context))?;
        let _ = self.0.try_io(would_block);
        Poll::Ready(Ok(()))
    }
}

fn would_block() -> io::Result<()> {
    Err(io::ErrorKind::WouldBlock.into())
}
