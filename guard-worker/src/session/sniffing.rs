//! Splits one direction of a stream into frames to judge and bytes that are not known to be MCP.
//!
//! A stream that is not MCP must be neither changed nor stalled, and one that was joined late may
//! start in the middle of a frame. So until a line proves the stream to be MCP, the framer holds
//! only what could still become such a line.

use bytes::{Bytes, BytesMut};
use guard_engine::{
    Frame, Framer, MAX_FRAME_BYTES, Recognition, is_json_message, recognise, recognise_answer,
    recognise_strictly,
};
use guard_host::messages::Presumption;
use serde::{Deserialize, Serialize};

/// The line that ends the opening of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expect {
    Nothing,
    /// An MCP request.
    Request,
    /// One that no other protocol has.
    OwnRequest,
    /// What only a server writes.
    Answer,
    /// Any JSON-RPC message.
    Message,
    /// Any JSON-RPC message, or else whatever follows the first line end.
    MessageOrSecondLine,
    AnyLine,
}

impl Expect {
    /// A ping proves a stream to be MCP only if its reader is known to be a server.
    pub fn first_request(presumption: Presumption) -> Self {
        if presumption == Presumption::Known {
            Self::Request
        } else {
            Self::OwnRequest
        }
    }
}

/// The next part of a stream.
pub enum Piece {
    /// Bytes to pass on as they are.
    Foreign(Bytes),
    /// A frame, of which the first `released` bytes have been passed on already.
    Frame { frame: Frame, released: usize },
}

/// Cuts a stream into frames, from the first line that proves it to be MCP.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SniffingFramer {
    opening: Option<Opening>,
    framer: Framer,
    released: usize,
    ended: bool,
}

/// The state of the search for that first line.
#[derive(Serialize, Deserialize)]
struct Opening {
    expect: Expect,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end, and how much was last classified.
    searched: usize,
    classified: usize,
    in_foreign_line: bool,
    foreign_lines: usize,
    foreign_bytes: usize,
}

impl SniffingFramer {
    /// A stream that is MCP from its first byte.
    pub fn strict() -> Self {
        Self::default()
    }

    pub fn expecting(expect: Expect) -> Self {
        let opening = Opening {
            expect,
            buffer: BytesMut::new(),
            searched: 0,
            classified: 0,
            in_foreign_line: false,
            foreign_lines: 0,
            foreign_bytes: 0,
        };
        Self {
            opening: Some(opening),
            ..Self::default()
        }
    }

    /// What the first read of a stream says about it.
    pub fn classify(first_read: &[u8]) -> Recognition {
        let mut framer = Self::expecting(Expect::OwnRequest);
        framer.push(first_read);
        while let Some(Piece::Foreign(_)) = framer.next_piece() {}
        match &framer.opening {
            None => Recognition::Mcp,
            Some(opening) if opening.buffer.is_empty() => Recognition::Other,
            Some(_) => Recognition::Undecided,
        }
    }

    pub fn expect(&mut self, expect: Expect) {
        if let Some(opening) = &mut self.opening {
            opening.expect = expect;
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        match &mut self.opening {
            Some(opening) => opening.buffer.extend_from_slice(bytes),
            None => self.framer.push(bytes),
        }
    }

    /// Takes bytes that the caller passes on itself, having called [`Self::release`] first.
    pub fn push_released(&mut self, bytes: &[u8]) {
        self.released += bytes.len();
        self.push(bytes);
    }

    /// Marks the end of the stream, so that a last line with no terminator comes out too.
    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn next_piece(&mut self) -> Option<Piece> {
        if let Some(opening) = &mut self.opening {
            if let Some(bytes) = opening.next_foreign(self.ended)? {
                let released = self.take_released(bytes.len());
                return Some(Piece::Foreign(bytes.slice(released..)));
            }
            self.framer.push(&opening.buffer);
            self.opening = None;
        }
        let frame = self
            .framer
            .next_frame()
            .or_else(|| self.ended.then(|| self.framer.finish())?)?;
        Some(Piece::Frame {
            released: self.take_released(frame.len()),
            frame,
        })
    }

    fn take_released(&mut self, len: usize) -> usize {
        let taken = self.released.min(len);
        self.released -= taken;
        taken
    }

    /// Makes the next [`Self::next_piece`] classify an unfinished line, however little it has grown.
    pub fn look_again(&mut self) {
        if let Some(opening) = &mut self.opening {
            opening.classified = 0;
        }
    }

    /// The part of the unfinished line that has not been passed on. The line is still judged.
    pub fn release(&mut self) -> Bytes {
        if !self.is_holding() {
            return Bytes::new();
        }
        let line = match &self.opening {
            Some(opening) => Bytes::copy_from_slice(&opening.buffer),
            None => {
                let line = self.framer.take_partial();
                self.framer.push(&line);
                line
            }
        };
        let unsent = line.slice(self.released.min(line.len())..);
        self.released += unsent.len();
        unsent
    }

    /// How many of the last bytes pushed have yet to come out. A line that is too long has none.
    pub fn unjudged(&self) -> usize {
        let buffered = self.opening.as_ref().map(|opening| opening.buffer.len());
        buffered.unwrap_or(self.framer.buffered())
    }

    /// Frees the unfinished frame, which will come out as too long. False before the first frame.
    pub fn discard(&mut self) -> bool {
        self.framer.discard_partial();
        self.opening.is_none()
    }

    pub fn is_holding(&self) -> bool {
        self.unjudged() > self.released
    }

    pub fn is_mid_frame(&self) -> bool {
        self.is_holding() || self.framer.is_mid_frame()
    }

    pub fn is_recognised(&self) -> bool {
        self.opening.is_none()
    }

    /// Whether so much else has passed that the stream can be taken for something other than MCP.
    pub fn seems_foreign(&self) -> bool {
        const MAX_FOREIGN_LINES: usize = 16;
        self.opening.as_ref().is_some_and(|opening| {
            opening.foreign_lines >= MAX_FOREIGN_LINES || opening.foreign_bytes > MAX_FRAME_BYTES
        })
    }
}

impl Opening {
    /// `None` asks for more input. `Some(None)` says that the buffer now starts with MCP.
    fn next_foreign(&mut self, ended: bool) -> Option<Option<Bytes>> {
        let unsearched = self.buffer.get(self.searched..).unwrap_or_default();
        let line_end = memchr::memchr(b'\n', unsearched).map(|at| self.searched + at + 1);
        let len = line_end.unwrap_or(self.buffer.len());
        if len == 0 {
            return None;
        }
        let complete = line_end.is_some() || ended || len > MAX_FRAME_BYTES;
        if !self.in_foreign_line {
            match self.classify(len, complete) {
                Recognition::Mcp => return Some(None),
                Recognition::Undecided if !complete => {
                    self.searched = len;
                    return None;
                }
                _ => {}
            }
        }
        (self.searched, self.classified) = (0, 0);
        self.in_foreign_line = line_end.is_none();
        self.foreign_lines += usize::from(line_end.is_some());
        self.foreign_bytes += len;
        Some(Some(self.buffer.split_to(len).freeze()))
    }

    fn classify(&mut self, len: usize, complete: bool) -> Recognition {
        let line = self.buffer.get(..len).unwrap_or_default();
        let mut search = |recognise: fn(&[u8]) -> Recognition| {
            // Looking only when the line has doubled keeps the work linear.
            if !complete && len < 2 * self.classified {
                return Recognition::Undecided;
            }
            self.classified = len;
            recognise(line)
        };
        match self.expect {
            Expect::Nothing => Recognition::Other,
            Expect::AnyLine => Recognition::Mcp,
            Expect::MessageOrSecondLine if self.foreign_lines > 0 => Recognition::Mcp,
            Expect::Request => search(recognise),
            Expect::OwnRequest => search(recognise_strictly),
            Expect::Answer => search(recognise_answer),
            _ if complete && is_json_message(line) => Recognition::Mcp,
            _ => match line.trim_ascii_start().first() {
                None | Some(b'{' | b'[') => Recognition::Undecided,
                Some(_) => Recognition::Other,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const CALL: &str = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{}}\n";
    const OTHER_RPC: &str = "{\"method\":\"thread/start\",\"id\":1}\n";

    /// The bytes passed on unjudged, and each frame with the part of it that was released.
    fn split_up<'a>(
        mut framer: SniffingFramer,
        chunks: impl Iterator<Item = &'a [u8]>,
        release: bool,
    ) -> (Vec<u8>, Vec<(Bytes, usize)>) {
        let mut passed = Vec::new();
        let mut frames = Vec::new();
        for chunk in chunks.map(Some).chain([None]) {
            match chunk {
                Some(chunk) => framer.push(chunk),
                None => framer.end(),
            }
            while let Some(piece) = framer.next_piece() {
                match piece {
                    Piece::Foreign(bytes) => passed.extend(bytes),
                    Piece::Frame { frame, released } => {
                        frames.push((frame.bytes().unwrap().clone(), released));
                    }
                }
            }
            if release {
                passed.extend(framer.release());
            }
        }
        (passed, frames)
    }

    #[test]
    fn a_first_read_is_classified_by_all_of_its_lines() {
        assert_eq!(
            SniffingFramer::classify(format!("noise\n{CALL}").as_bytes()),
            Recognition::Mcp
        );
        assert_eq!(
            SniffingFramer::classify(OTHER_RPC.as_bytes()),
            Recognition::Other
        );
        assert_eq!(
            SniffingFramer::classify(format!("{OTHER_RPC}{{").as_bytes()),
            Recognition::Undecided
        );
    }

    #[test]
    fn the_tail_of_an_earlier_frame_passes_and_the_next_line_is_a_frame() {
        let input = b"{\"nested\":1}]}}\nbanner\n";
        let framer = SniffingFramer::expecting(Expect::MessageOrSecondLine);
        let (passed, frames) = split_up(framer, input.chunks(5), false);
        assert_eq!(passed, b"{\"nested\":1}]}}\n");
        assert_eq!(frames, [(Bytes::from("banner\n"), 0)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn any_chunking_passes_the_same_bytes_and_frames_the_rest(
            noise in "([a-z {}\\[\\]\",:]{0,20}\n){0,4}",
            size in 1_usize..40,
        ) {
            let input = format!("{noise}{OTHER_RPC}{CALL}banner\nlast");
            let framer = SniffingFramer::expecting(Expect::Request);
            let (passed, frames) = split_up(framer, input.as_bytes().chunks(size), false);
            prop_assert_eq!(passed, format!("{noise}{OTHER_RPC}").into_bytes());
            prop_assert_eq!(frames, [CALL, "banner\n", "last"].map(|line| (Bytes::from(line), 0)));
        }

        #[test]
        fn released_bytes_are_never_passed_twice(size in 1_usize..80) {
            let input = format!("{OTHER_RPC}{CALL}");
            let framer = SniffingFramer::expecting(Expect::Request);
            let (mut passed, frames) = split_up(framer, input.as_bytes().chunks(size), true);
            let [(frame, released)] = frames.as_slice() else { panic!("{frames:?}") };
            prop_assert_eq!(frame, CALL);
            passed.extend(frame.slice(released..));
            prop_assert_eq!(passed, input.into_bytes());
        }
    }
}
