//! The buffer that a decoder fills, and the map from it back to the source.

use std::borrow::Cow;
use std::ops::Range;

/// A window is shown once it is this long, which bounds memory.
const MAX_BYTES: usize = 128 << 10;

/// What a full window hands on to the next, so that a value on the seam is seen whole.
const OVERLAP_BYTES: usize = 16 << 10;

/// How a piece of a window relates to its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Copied,
    /// Every `to` bytes stand for `from` bytes of the source.
    Decoded {
        from: u8,
        to: u8,
        /// The bytes in front that finish a character from the piece before.
        carried: u8,
    },
    Dropped,
}

#[derive(Clone, Debug)]
struct Piece {
    /// Its place in all that has been written since the window opened.
    span: Range<usize>,
    source: Range<usize>,
    coding: Coding,
}

impl Piece {
    /// The source of the unit that holds the byte at this offset.
    fn unit(&self, at: usize) -> Range<usize> {
        let [from, to, carried] = match self.coding {
            Coding::Decoded { from, to, carried } => [from, to.max(1), carried].map(usize::from),
            Coding::Copied | Coding::Dropped => [1, 1, 0],
        };
        let start = self.source.start + at.saturating_sub(self.span.start + carried) / to * from;
        start.min(self.source.end)..(start + from).min(self.source.end)
    }
}

/// Maps offsets in a decoded window back to the text that it came from.
#[derive(Debug, Default)]
pub struct Map {
    pieces: Vec<Piece>,
    /// How much was written before the text that is now in the window.
    passed: usize,
}

impl Map {
    pub fn source(&self, span: Range<usize>) -> Range<usize> {
        let unit = |at: usize| {
            let at = self.passed + at;
            let index = self.pieces.partition_point(|piece| piece.span.end <= at);
            let piece = self.pieces.get(index).or(self.pieces.last());
            piece.map_or(0..0, |piece| piece.unit(at))
        };
        let start = unit(span.start).start;
        if span.is_empty() {
            start..start
        } else {
            start..unit(span.end - 1).end
        }
    }

    /// Whether anything in a span, or at its edge, differs from the source.
    pub fn is_decoded(&self, span: Range<usize>) -> bool {
        let start = self.passed + span.start;
        let end = self.passed + span.end;
        let first = self.pieces.partition_point(|piece| piece.span.end < start);
        (self.pieces.iter().skip(first))
            .take_while(|piece| piece.span.start <= end)
            .any(|piece| piece.coding != Coding::Copied)
    }
}

/// A decoder's output buffer. Its text is shown to the detectors whenever it is full or closed.
pub struct Window<'a> {
    /// Whole characters. To check that once is cheaper than to have each piece be a `str`.
    text: Vec<u8>,
    map: Map,
    show: &'a mut dyn FnMut(&str, &Map),
}

impl<'a> Window<'a> {
    pub fn new(show: &'a mut dyn FnMut(&str, &Map)) -> Self {
        Self {
            text: Vec::new(),
            map: Map::default(),
            show,
        }
    }

    /// Adds the UTF-8 that a span of the source stands for.
    #[inline(always)]
    pub fn push(&mut self, text: &[u8], source: Range<usize>, coding: Coding) {
        if self.text.len() >= MAX_BYTES {
            self.slide();
        }
        let start = self.map.passed + self.text.len();
        match *text {
            // A call to copy it would cost more than its decoding did.
            [] => {}
            [byte] => self.text.push(byte),
            [first, second] => self.text.extend_from_slice(&[first, second]),
            _ => self.text.extend_from_slice(text),
        }
        let span = start..start + text.len();
        match self.map.pieces.last_mut() {
            Some(last) if last.coding == coding && last.source.end == source.start => {
                (last.span.end, last.source.end) = (span.end, source.end);
            }
            _ => self.map.pieces.push(Piece {
                span,
                source,
                coding,
            }),
        }
    }

    #[cold]
    fn slide(&mut self) {
        let text = as_text(&self.text);
        (self.show)(&text, &self.map);
        let cut = text.floor_char_boundary(self.text.len() - OVERLAP_BYTES);
        self.text.drain(..cut);
        self.map.passed += cut;
        let passed = self.map.passed;
        self.map.pieces.retain(|piece| piece.span.end >= passed);
    }

    /// Shows what was written if there are at least `min_bytes`, and starts afresh.
    pub fn close(&mut self, min_bytes: usize) {
        if self.text.len() >= min_bytes {
            (self.show)(&as_text(&self.text), &self.map);
        }
        self.text.clear();
        self.map.pieces.clear();
        self.map.passed = 0;
    }
}

fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
