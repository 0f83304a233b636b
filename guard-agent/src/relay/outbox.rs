//! The bytes waiting to be written in one direction.

use std::{collections::VecDeque, io};

use bytes::{Buf, Bytes};

use super::endpoint::Sink;

pub struct Outbox {
    pub sink: Sink,
    queue: VecDeque<Bytes>,
    queued_bytes: usize,
    /// The relay's own messages, kept back until they would not land inside another line.
    interjections: Vec<Bytes>,
    interjected_bytes: usize,
    queue_ends_mid_line: bool,
    written_mid_line: bool,
}

impl Outbox {
    pub fn new(sink: Sink) -> Self {
        Self {
            sink,
            queue: VecDeque::new(),
            queued_bytes: 0,
            interjections: Vec::new(),
            interjected_bytes: 0,
            queue_ends_mid_line: false,
            written_mid_line: false,
        }
    }

    pub fn push(&mut self, bytes: Bytes) {
        let Some(&last) = bytes.last() else { return };
        self.queue_ends_mid_line = last != b'\n';
        self.queued_bytes += bytes.len();
        self.queue.push_back(bytes);
    }

    /// Ends a line that the reader has part of, so that no parser can accept it.
    pub fn spoil_line(&mut self) {
        self.push(Bytes::from_static(b"\0\n"));
    }

    /// Ends a last line that had no terminator, if something has to follow it.
    pub fn end_line_for_interjections(&mut self) {
        if !self.interjections.is_empty() {
            self.end_line();
        }
    }

    pub fn end_line(&mut self) {
        if self.queue_ends_mid_line {
            self.push(Bytes::from_static(b"\n"));
        }
    }

    pub fn interject(&mut self, line: Bytes) {
        self.interjected_bytes += line.len();
        self.interjections.push(line);
    }

    /// Queues the interjections if this is a place for them.
    pub fn admit_interjections(&mut self) {
        if !self.queue_ends_mid_line {
            for line in std::mem::take(&mut self.interjections) {
                self.push(line);
            }
        }
    }

    /// Writes until the sink is full or all is written.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(front) = self.queue.front_mut() {
            let written = self.sink.write(front)?;
            if let Some(&last) = written.checked_sub(1).and_then(|index| front.get(index)) {
                self.written_mid_line = last != b'\n';
            }
            self.queued_bytes -= written;
            if written < front.len() {
                front.advance(written);
                return Ok(());
            }
            self.queue.pop_front();
        }
        if self.interjections.is_empty() {
            self.interjected_bytes = 0;
        }
        self.sink.stop_waiting();
        Ok(())
    }

    /// Whether a flush could leave the reader with part of a line. A small write is all or nothing.
    pub fn may_stop_mid_line(&self) -> bool {
        self.queue
            .iter()
            .any(|bytes| bytes.len() > libc::PIPE_BUF || !bytes.ends_with(b"\n"))
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The size of the interjections since the outbox was last empty.
    pub fn interjected_bytes(&self) -> usize {
        self.interjected_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.interjections.is_empty()
    }

    pub fn is_written_mid_line(&self) -> bool {
        self.written_mid_line
    }
}
