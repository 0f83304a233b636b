//! Writes an answer so that the next worker can tell whether it went out.
//!
//! A kill takes effect as a syscall returns, before the worker can note its result. So the kernel
//! has to leave the evidence: `sendmmsg` stores its count in the journal, and a write to a pipe goes
//! by way of a staging pipe, which the supervisor finds empty or not.

use std::{io, os::fd::OwnedFd};

use guard_engine::Side;
use guard_host::sys::recorded_send::{SEND_RECORD_BYTES, SENT_COUNT_AT};
use libc::PIPE_BUF;
use rustix::{
    io::Errno,
    pipe::{SpliceFlags, splice},
};

use super::{Field, Journal};
use crate::stdio::endpoint::Sink;

/// Without this much of its end, no line is valid.
const MIN_ENDING_BYTES: usize = 64;

/// A pipe that an answer passes through on its way to another pipe. If the worker dies and the
/// supervisor finds it empty, the answer went out.
pub struct StagingPipe {
    reader: OwnedFd,
    writer: OwnedFd,
    worker: u32,
    /// The last workers that died with nothing in their staging pipe.
    emptied_by: Vec<u32>,
}

/// How the last worker's last write in one direction ended.
pub struct LastWrite {
    /// The ticket of the answers that it completed.
    pub delivered: Option<u32>,
    /// What ends the line that the reader may have part of, and leaves it invalid.
    pub ending: &'static [u8],
}

impl StagingPipe {
    pub fn new([reader, writer]: [OwnedFd; 2], emptied_by: Vec<u32>) -> Self {
        Self {
            reader,
            writer,
            worker: std::process::id(),
            emptied_by,
        }
    }
}

impl Journal {
    /// The start of `line` that the next write can take, if its end is to be recorded.
    pub fn first_piece<'a>(sink: &Sink, line: &'a [u8]) -> &'a [u8] {
        if sink.is_socket() || line.len() <= PIPE_BUF {
            return line;
        }
        let ending = (line.len() % PIPE_BUF).max(MIN_ENDING_BYTES);
        line.get(..line.len() - ending).unwrap_or(line)
    }

    /// Like [`Sink::write`]. If all is taken, the requests with the keys in `answered` are answered.
    pub fn write(
        &mut self,
        from: Side,
        sink: &mut Sink,
        bytes: &[u8],
        answered: impl Iterator<Item = u64>,
    ) -> io::Result<usize> {
        self.set(from, Field::Needed, 0_u32);
        let was_mid_line = self.is(from, Field::MidLine);
        // A small write is all or nothing.
        if bytes.len() > PIPE_BUF || !bytes.ends_with(b"\n") {
            self.set(from, Field::MidLine, true);
        }
        let mut answered = answered.peekable();
        let written = match answered.peek() {
            None => sink.write(bytes)?,
            Some(_) => {
                self.arm(from, bytes.len(), answered);
                if sink.is_socket() {
                    sink.send_recorded(
                        bytes,
                        self.bytes(Field::SendRecord.at(from), SEND_RECORD_BYTES),
                    )?
                } else {
                    self.write_staged(from, sink, bytes)?
                }
            }
        };
        let last = written.checked_sub(1).and_then(|index| bytes.get(index));
        self.set(
            from,
            Field::MidLine,
            last.map_or(was_mid_line, |last| *last != b'\n'),
        );
        Ok(written)
    }

    pub fn last_write(&mut self, from: Side) -> LastWrite {
        let needed = self.get(from, Field::Needed);
        let staged_by = self.get(from, Field::StagedBy);
        let sent = self.word(Field::SendRecord.at(from) + SENT_COUNT_AT);
        let is_whole =
            needed > 0 && (sent == needed || self.staging_pipe.emptied_by.contains(&staged_by));
        LastWrite {
            delivered: is_whole.then(|| self.get(from, Field::Ticket)),
            ending: match needed.saturating_sub(sent) as usize {
                _ if is_whole || !self.is(from, Field::MidLine) => b"",
                1..MIN_ENDING_BYTES => b"\0\n",
                // If the line is whole after all, this is only a blank one.
                _ => b"\n",
            },
        }
    }

    fn arm(&mut self, from: Side, len: usize, answered: impl Iterator<Item = u64>) {
        let ticket = self.get(from, Field::Ticket).checked_add(1).unwrap_or(1);
        self.put(Field::SendRecord.at(from), &[0; SEND_RECORD_BYTES]);
        self.set(from, Field::StagedBy, 0_u32);
        self.set(from, Field::Ticket, ticket);
        answered.for_each(|key| self.set_ticket(key, ticket));
        self.set(from, Field::Needed, len as u32);
    }

    /// The bytes are one buffer of the staging pipe, so they move whole or not at all.
    fn write_staged(&mut self, from: Side, sink: &Sink, bytes: &[u8]) -> io::Result<usize> {
        let staged = rustix::io::write(&self.staging_pipe.writer, bytes)?;
        let worker = self.staging_pipe.worker;
        self.set(from, Field::StagedBy, worker);
        let moved = splice(
            &self.staging_pipe.reader,
            None,
            sink,
            None,
            staged,
            SpliceFlags::NONBLOCK,
        );
        // From here the staging pipe is free for other sessions, and says nothing about this one.
        self.set_word(
            Field::SendRecord.at(from) + SENT_COUNT_AT,
            moved.unwrap_or(0) as u32,
        );
        self.set(from, Field::StagedBy, 0_u32);
        if moved != Ok(staged) {
            rustix::io::read(&self.staging_pipe.reader, &mut [0; PIPE_BUF])?;
        }
        match moved {
            Err(Errno::AGAIN) => Ok(0),
            other => Ok(other?),
        }
    }
}
