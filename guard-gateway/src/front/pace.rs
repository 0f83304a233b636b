//! Notices a caller that is too slow to send a head, to send the next one, or to read.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Instant,
};

use guard_engine::GatewayLimits;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Stream;

/// What a connection is doing. Reading a request's head and idling say since when.
#[derive(Clone, Copy)]
pub enum Phase {
    Head(Instant),
    Request,
    Idle(Instant),
}

/// When a connection last made progress, for its timeouts.
pub struct Pace {
    pub phase: Cell<Phase>,
    has_spoken: Cell<bool>,
    blocked_since: Cell<Option<Instant>>,
}

/// Which kind of timeout a connection has passed.
pub enum Overdue {
    /// Nothing was under way, so nothing is refused.
    Idle,
    Slow,
}

impl Pace {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            phase: Cell::new(Phase::Head(Instant::now())),
            has_spoken: Cell::new(false),
            blocked_since: Cell::new(None),
        })
    }

    pub fn overdue(&self, limits: &GatewayLimits) -> Option<Overdue> {
        match (self.phase.get(), self.blocked_since.get()) {
            (_, Some(since)) => (since.elapsed() > limits.idle_time).then_some(Overdue::Slow),
            (Phase::Head(since), _) if since.elapsed() > limits.header_time => {
                Some(if self.has_spoken.get() {
                    Overdue::Slow
                } else {
                    Overdue::Idle
                })
            }
            (Phase::Idle(since), _) if since.elapsed() > limits.idle_time => Some(Overdue::Idle),
            _ => None,
        }
    }

    fn note_write<T>(&self, result: Poll<T>) -> Poll<T> {
        let since = || self.blocked_since.get().unwrap_or_else(Instant::now);
        self.blocked_since.set(result.is_pending().then(since));
        if let Phase::Idle(_) = self.phase.get() {
            self.phase.set(Phase::Idle(Instant::now()));
        }
        result
    }
}

/// A stream that keeps a [`Pace`] up to date.
pub struct Paced(pub Box<dyn Stream>, pub Rc<Pace>);

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = Pin::new(&mut self.0).poll_read(context, buffer);
        if buffer.filled().len() > before {
            self.1.has_spoken.set(true);
            if let Phase::Idle(_) = self.1.phase.get() {
                self.1.phase.set(Phase::Head(Instant::now()));
            }
        }
        result
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.0).poll_write_vectored(context, pieces);
        self.1.note_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
