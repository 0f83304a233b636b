//! One direction of a relayed session.

use std::{
    cell::RefCell,
    io,
    os::fd::OwnedFd,
    task::{Context, Poll},
};

use guard_engine::{Cleared, Mode, Side, Unjudged};

use super::{
    Journal,
    endpoint::{Sink, Source},
    journal::Field,
    outbox::Outbox,
};
use crate::{
    quota::BufferBudget,
    session::{Inspection, Judged, SniffingFramer},
};

pub const READ_BYTES: usize = 256 * 1024;
const MIN_READ_BYTES: usize = 1024;

thread_local! {
    /// For sessions with no journal to read into.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

/// Reads from one side, and queues bytes for the other.
pub struct Direction {
    /// Absent after the end of the input.
    pub source: Option<Source>,
    pub sink: Sink,
    pub framer: SniffingFramer,
    /// A frame whose verdict waits for an answer. Nothing behind it is judged meanwhile.
    pub parked: Option<Inspection>,
    pub outbox: Outbox,
    pub budget: BufferBudget,
}

impl Direction {
    pub fn new(
        [source, sink]: [OwnedFd; 2],
        framer: SniffingFramer,
        budget: BufferBudget,
    ) -> io::Result<Self> {
        Ok(Self {
            source: Some(Source::new(source)?),
            sink: Sink::new(sink)?,
            framer,
            parked: None,
            outbox: Outbox::default(),
            budget,
        })
    }

    /// Reads once, and says how many bytes came. Under observation they go straight on.
    pub fn read(&mut self, from: Side, journal: Option<&mut Journal>, observing: bool) -> usize {
        let read = |direction: &Self, room: &mut [u8]| {
            // With no room at all, a read would look like the end of the input.
            let len = direction.budget.room().max(MIN_READ_BYTES).min(room.len());
            direction.source.as_ref()?.read(room.get_mut(..len)?)
        };
        let Some(journal) = journal else {
            return READ_BUFFER.with_borrow_mut(|buffer| {
                let len = read(self, buffer);
                self.take_read(len.and_then(|len| buffer.get(..len)), observing)
            });
        };
        if observing {
            journal.set(from, Field::Passing, true);
        }
        let bytes = journal.spool(from, |room| read(self, room));
        self.take_read(bytes, observing)
    }

    fn take_read(&mut self, bytes: Option<&[u8]>, observing: bool) -> usize {
        match bytes {
            None => {}
            Some([]) => {
                self.source = None;
                self.framer.end();
            }
            Some(bytes) => self.accept(bytes, observing),
        }
        self.update_budget();
        bytes.map_or(0, <[u8]>::len)
    }

    pub fn accept(&mut self, bytes: &[u8], observing: bool) {
        if observing {
            self.release(Unjudged::Observed);
            self.outbox
                .push(Cleared::unjudged(bytes.to_vec(), Unjudged::Observed));
            self.framer.push_released(bytes);
        } else {
            self.framer.push(bytes);
        }
    }

    /// Passes on the unfinished line, which is still judged once it ends.
    pub fn release(&mut self, why: Unjudged) {
        self.outbox
            .push(Cleared::unjudged(self.framer.release(), why));
    }

    /// Queues what the verdict lets through of a frame, apart from what has gone on already.
    pub fn forward(&mut self, judged: &Judged) {
        let Judged {
            delivery, released, ..
        } = judged;
        match &delivery.onward {
            _ if judged.mode == Mode::Observe => {}
            Some(line) if delivery.is_original => self.outbox.push(line.skip(*released)),
            replacement => {
                if *released > 0 {
                    self.outbox.invalidate_line();
                }
                if let Some(line) = replacement {
                    self.outbox.push(line.clone());
                }
            }
        }
    }

    /// Whether the direction has room for more of its own input.
    pub fn can_read(&self) -> bool {
        let own_backlog = self
            .outbox
            .queued_bytes()
            .saturating_sub(self.outbox.interjected_bytes());
        self.source.is_some() && self.parked.is_none() && own_backlog == 0
    }

    /// Brings the user's share up to date with what the direction holds.
    pub fn update_budget(&mut self) {
        let parked = self.parked.as_ref().map_or(0, |parked| parked.frame.len());
        let outgoing = (self.outbox.queued_bytes()).max(self.outbox.interjected_bytes());
        self.budget
            .update(self.framer.unjudged() + parked, outgoing);
    }

    /// Frees the frame that has stalled. False if it is beyond taking back.
    pub fn discard(&mut self) -> bool {
        self.can_read() && self.framer.unjudged() > 0 && self.framer.discard()
    }

    /// Whether all that is left to judge is a line whose bytes are not kept.
    pub fn is_discarding(&self) -> bool {
        self.parked.is_none() && self.framer.unjudged() == 0 && self.framer.is_mid_frame()
    }

    pub fn poll_input(&mut self, context: &mut Context<'_>) -> bool {
        self.source
            .as_ref()
            .is_some_and(|source| source.poll_ready(context).is_ready())
            && self.budget.poll_room(context).is_ready()
    }

    pub fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.outbox.queued_bytes() == 0 {
            return Poll::Pending;
        }
        self.sink.poll_room(context)
    }

    /// Whether everything that has been read has been judged and written.
    pub fn is_drained(&self) -> bool {
        self.parked.is_none()
            && self.framer.unjudged() == 0
            && !self.framer.is_mid_frame()
            && self.outbox.is_empty()
    }
}
