//! The bytes waiting to be written in one direction.

use std::{collections::VecDeque, io};

use bytes::{Buf, Bytes};
use guard_engine::{Cleared, Side};
use serde::{Deserialize, Serialize};

use super::{Journal, endpoint::Sink, journal::OnWritten};

/// The bytes that wait to be written to one peer. It takes only [`Cleared`] ones.
#[derive(Default, Serialize, Deserialize)]
pub struct Outbox {
    queue: VecDeque<Bytes>,
    /// Totals since the session began.
    pushed: u64,
    written: u64,
    /// The total at which the first of the queue began.
    #[serde(default)]
    front_at: u64,
    /// Each goes into the journal once `written` reaches its total.
    #[serde(rename = "debts")]
    updates: VecDeque<(u64, OnWritten)>,
    /// The relay's own messages, kept back until they would not land inside another line.
    interjections: Vec<(Bytes, Vec<OnWritten>)>,
    interjected_bytes: usize,
    queue_ends_mid_line: bool,
}

impl Outbox {
    pub fn push(&mut self, bytes: Cleared) {
        self.append(bytes.into_bytes());
    }

    fn append(&mut self, bytes: Bytes) {
        let Some(&last) = bytes.last() else { return };
        self.queue_ends_mid_line = last != b'\n';
        self.pushed += bytes.len() as u64;
        self.queue.push_back(bytes);
    }

    /// Has `update` noted in the journal once all that is queued now has been written.
    pub fn attach(&mut self, update: OnWritten) {
        self.updates.push_back((self.pushed, update));
    }

    /// Ends a line that the reader has part of, so that no parser can accept it.
    pub fn invalidate_line(&mut self) {
        self.append(Bytes::from_static(b"\0\n"));
    }

    /// Ends a last line that had no terminator, if something has to follow it.
    pub fn end_line_for_interjections(&mut self) {
        if !self.interjections.is_empty() {
            self.end_line();
        }
    }

    pub fn end_line(&mut self) {
        if self.queue_ends_mid_line {
            self.append(Bytes::from_static(b"\n"));
        }
    }

    pub fn interject(&mut self, line: Cleared, updates: Vec<OnWritten>) {
        self.interjected_bytes += line.len();
        self.interjections.push((line.into_bytes(), updates));
    }

    /// Queues the interjections if this is a place for them.
    pub fn admit_interjections(&mut self) {
        if !self.queue_ends_mid_line {
            for (line, updates) in std::mem::take(&mut self.interjections) {
                self.append(line);
                updates.into_iter().for_each(|update| self.attach(update));
            }
        }
    }

    /// Writes until the sink is full or all is written.
    pub fn flush(
        &mut self,
        from: Side,
        sink: &mut Sink,
        mut journal: Option<&mut Journal>,
    ) -> io::Result<()> {
        loop {
            while let Some((_, update)) = self.updates.pop_front_if(|(at, _)| *at <= self.written) {
                journal
                    .iter_mut()
                    .for_each(|journal| journal.note_written(update));
            }
            let Some(front) = self.queue.front_mut() else {
                break;
            };
            let answered_by = |len: usize| {
                let end = self.written + len as u64;
                let due = self.updates.iter().take_while(move |(at, _)| *at <= end);
                due.filter_map(|(_, update)| update.answered())
            };
            let piece = match answered_by(front.len()).next() {
                Some(_) => Journal::first_piece(sink, front),
                None => front,
            };
            let offered = piece.len();
            let written = match &mut journal {
                Some(journal) => journal.write(from, sink, piece, answered_by(offered))?,
                None => sink.write(piece)?,
            };
            self.written += written as u64;
            front.advance(written);
            if written < offered {
                return Ok(());
            }
            if let Some(buffer) = self.queue.pop_front_if(|front| front.is_empty()) {
                let len = self.written - std::mem::replace(&mut self.front_at, self.written);
                crate::runtime::free(buffer, len as usize);
            }
        }
        if self.interjections.is_empty() {
            self.interjected_bytes = 0;
        }
        sink.stop_waiting();
        Ok(())
    }

    pub fn queued_bytes(&self) -> usize {
        (self.pushed - self.written) as usize
    }

    /// The size of the interjections since the outbox was last empty.
    pub fn interjected_bytes(&self) -> usize {
        self.interjected_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.interjections.is_empty()
    }
}
