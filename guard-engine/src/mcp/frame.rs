//! Cuts a byte stream into lines.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{PartialFrame, PartialFrameReader};
use crate::json::without_terminator;

/// The longest line that is inspected, terminator not counted: 64 MiB and room for an envelope.
pub const MAX_FRAME_BYTES: usize = (64 << 20) + (64 << 10);

/// A longer frame takes too long to judge on a thread that other sessions share.
pub const MAX_BRIEF_FRAME_BYTES: usize = 128 << 10;

/// One line of a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Frame {
    /// The line, with its LF or CRLF if it had one.
    Line(Bytes),
    /// A line over [`MAX_FRAME_BYTES`], whose bytes are gone.
    Oversize(Oversize),
}

/// What is kept of a line that was too long: enough to answer it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Oversize {
    len: usize,
    #[serde(rename = "salvage")]
    pub(crate) partial: Box<PartialFrame>,
}

impl Frame {
    pub fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Line(line) => Some(line),
            Self::Oversize(_) => None,
        }
    }

    /// How many bytes of the stream the frame took up.
    pub fn len(&self) -> usize {
        match self {
            Self::Line(line) => line.len(),
            Self::Oversize(oversize) => oversize.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn held_bytes(&self) -> usize {
        self.bytes().map_or(0, Bytes::len)
    }
}

/// The line that has not ended yet.
#[derive(Debug, Serialize, Deserialize)]
enum Unfinished {
    Keeping(#[serde(with = "crate::snapshot::blob")] Vec<u8>),
    Discarding {
        len: usize,
        #[serde(rename = "salvager")]
        reader: Box<PartialFrameReader>,
    },
}

impl Default for Unfinished {
    fn default() -> Self {
        Self::Keeping(Vec::new())
    }
}

impl Unfinished {
    fn extend(&mut self, bytes: &[u8]) {
        match self {
            Self::Keeping(kept) if fits(kept, bytes) => kept.extend_from_slice(bytes),
            Self::Keeping(_) => {
                self.discard();
                self.extend(bytes);
            }
            Self::Discarding { len, reader } => {
                *len = len.saturating_add(bytes.len());
                reader.feed(bytes);
            }
        }
    }

    fn discard(&mut self) {
        if let Self::Keeping(kept) = self {
            let len = kept.len();
            let mut reader = Box::<PartialFrameReader>::default();
            reader.feed(kept);
            *self = Self::Discarding { len, reader };
        }
    }

    fn into_frame(self) -> Option<Frame> {
        match self {
            Self::Keeping(kept) if !kept.is_empty() => Some(Frame::Line(kept.into())),
            Self::Discarding { len, reader } => Some(Frame::Oversize(Oversize {
                len,
                partial: Box::new(reader.finish()),
            })),
            Self::Keeping(_) => None,
        }
    }
}

/// Whether a line is still within the limit with more bytes, wherever the reads cut its CRLF.
fn fits(kept: &[u8], more: &[u8]) -> bool {
    match more {
        [] | [b'\n'] => true,
        _ => kept.len() + without_terminator(more).len() <= MAX_FRAME_BYTES,
    }
}

/// Frames one direction of a stream on the byte 0x0A. It holds no buffer between lines.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Framer {
    ready: VecDeque<Frame>,
    ready_bytes: usize,
    partial: Unfinished,
}

impl Framer {
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next bytes of the stream.
    pub fn push(&mut self, mut bytes: &[u8]) {
        while let Some(line_feed) = memchr::memchr(b'\n', bytes) {
            let (end_of_line, rest) = bytes.split_at(line_feed + 1);
            self.partial.extend(end_of_line);
            if let Some(frame) = mem::take(&mut self.partial).into_frame() {
                self.ready_bytes += frame.held_bytes();
                self.ready.push_back(frame);
            }
            bytes = rest;
        }
        self.partial.extend(bytes);
    }

    /// The next complete line.
    pub fn next_frame(&mut self) -> Option<Frame> {
        let frame = self.ready.pop_front()?;
        self.ready_bytes -= frame.held_bytes();
        if self.ready.is_empty() {
            // A burst must not leave its queue behind in an idle session.
            self.ready.shrink_to(4);
        }
        Some(frame)
    }

    /// At the end of the stream: any line not yet taken, and then the last one if it has no LF.
    pub fn finish(&mut self) -> Option<Frame> {
        self.next_frame()
            .or_else(|| mem::take(&mut self.partial).into_frame())
    }

    /// Whether the stream has stopped in the middle of a line.
    pub fn is_mid_frame(&self) -> bool {
        !matches!(&self.partial, Unfinished::Keeping(kept) if kept.is_empty())
    }

    /// The bytes held: complete lines not yet taken, and the unfinished one.
    pub fn buffered(&self) -> usize {
        match &self.partial {
            Unfinished::Keeping(kept) => self.ready_bytes + kept.len(),
            _ => self.ready_bytes,
        }
    }

    /// Treats the unfinished line as too long: its bytes are freed, and it can still be answered.
    pub fn discard_partial(&mut self) {
        if self.is_mid_frame() {
            self.partial.discard();
        }
    }

    /// Gives up the unfinished line. It is empty if the line was being discarded.
    pub fn take_partial(&mut self) -> Bytes {
        match mem::take(&mut self.partial) {
            Unfinished::Keeping(kept) => kept.into(),
            _ => Bytes::new(),
        }
    }
}
