//! One direction of a relayed session.

use std::{
    cell::RefCell,
    io,
    os::fd::OwnedFd,
    task::{Context, Poll},
};

use guard_engine::{Facts, Forward, Frame, Question};

use super::{
    endpoint::{Sink, Source},
    journal::Progress,
    outbox::Outbox,
};
use crate::session::Sieve;

const READ_BYTES: usize = 256 * 1024;

thread_local! {
    /// Shared by all sessions, so that an idle one holds no buffer.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

/// A frame whose verdict waits for facts. Nothing behind it is judged meanwhile.
pub struct Parked {
    pub frame: Frame,
    pub released: usize,
    pub facts: Facts,
    /// The last one has been asked.
    pub questions: Vec<Question>,
}

pub struct Lane {
    /// Absent after the end of the input.
    pub source: Option<Source>,
    pub sieve: Sieve,
    pub parked: Option<Parked>,
    pub outbox: Outbox,
}

impl Lane {
    pub fn new([source, sink]: [OwnedFd; 2], sieve: Sieve) -> io::Result<Self> {
        let (source, outbox) = (Some(Source::new(source)?), Outbox::new(Sink::new(sink)?));
        Ok(Self {
            source,
            sieve,
            parked: None,
            outbox,
        })
    }

    /// Reads once, and says how many bytes came. Under observation they go straight on.
    pub fn read(&mut self, observing: bool) -> usize {
        READ_BUFFER.with_borrow_mut(|buffer| {
            match self.source.as_ref().and_then(|source| source.read(buffer)) {
                None => 0,
                Some(0) => {
                    self.source = None;
                    self.sieve.end();
                    0
                }
                Some(len) => {
                    self.accept(buffer.get(..len).unwrap_or_default(), observing);
                    len
                }
            }
        })
    }

    pub fn accept(&mut self, bytes: &[u8], observing: bool) {
        if observing {
            self.release();
            self.outbox.push(bytes.to_vec().into());
            self.sieve.push_released(bytes);
        } else {
            self.sieve.push(bytes);
        }
    }

    pub fn release(&mut self) {
        self.outbox.push(self.sieve.release());
    }

    /// Queues what the verdict lets through of a frame whose first `released` bytes have gone.
    pub fn forward(&mut self, frame: &Frame, released: usize, forward: Forward) {
        match (forward, frame.bytes()) {
            _ if released == frame.len() => {}
            (Forward::Original, Some(bytes)) => self.outbox.push(bytes.slice(released..)),
            (forward, _) => {
                if released > 0 {
                    self.outbox.spoil_line();
                }
                if let Forward::Replaced(bytes) = forward {
                    self.outbox.push(bytes);
                }
            }
        }
    }

    /// Whether the lane has room for more of its own input.
    pub fn can_read(&self) -> bool {
        let own_backlog = self
            .outbox
            .queued_bytes()
            .saturating_sub(self.outbox.interjected_bytes());
        self.source.is_some() && self.parked.is_none() && own_backlog == 0
    }

    pub fn poll_input(&self, context: &mut Context<'_>) -> bool {
        self.source
            .as_ref()
            .is_some_and(|source| source.poll_ready(context).is_ready())
    }

    pub fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.outbox.queued_bytes() == 0 {
            return Poll::Pending;
        }
        self.outbox.sink.poll_room(context)
    }

    /// Whether everything that has been read has been written.
    pub fn is_settled(&self) -> bool {
        self.parked.is_none() && !self.sieve.is_holding() && self.outbox.is_empty()
    }

    pub fn progress(&self) -> Progress {
        if self.outbox.is_written_mid_line() {
            Progress::Writing
        } else if self.is_settled() && !self.sieve.is_mid_frame() {
            Progress::Idle
        } else {
            Progress::Holding
        }
    }
}
