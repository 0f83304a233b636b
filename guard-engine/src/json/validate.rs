//! The strict pass: RFC 8259 on one line, with an index that makes skipping cheap.

use super::ends::Ends;
use super::key_filter::KeyFilter;
use super::long::skip_ordinary;
use super::string::skip_plain;
use super::{BOM, Value, without_terminator};
use crate::shortcuts;

/// The deepest nesting accepted. It bounds the stack of every later walk.
const MAX_DEPTH: usize = 256;

/// A value is indexed once skipping it would mean reading this many bytes.
const INDEXED_BYTES: usize = 512;

/// What jumping over an indexed value costs, in bytes read. Counting a child at this price, not
/// at its length, keeps a deep nest from taking an entry for each level.
const JUMP_BYTES: usize = 16;

/// Most strings are shorter, and end before blocks would pay.
const SHORT_BYTES: usize = 32;

/// Why a line is not one JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    Utf8,
    Syntax,
    Depth,
    /// Legal white space in JSON, but Python's readers end the line there.
    CarriageReturn,
}

/// Where a large value starts and ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub start: usize,
    pub end: usize,
}

/// A line that is known to hold exactly one JSON value.
#[derive(Debug)]
pub struct Document<'a> {
    pub(super) text: &'a str,
    /// Sorted by start.
    pub(super) index: Vec<Extent>,
    pub(super) ends: Ends,
    pub(super) keys: KeyFilter,
    root: usize,
}

impl<'a> Document<'a> {
    /// Validates a line, which may have a BOM and a terminator. Offsets count from its first byte.
    pub fn parse(line: &'a [u8]) -> Result<Self, Invalid> {
        let text = simdutf8::basic::from_utf8(line).map_err(|_| Invalid::Utf8)?;
        let mut pass = Pass {
            bytes: without_terminator(line),
            index: Vec::new(),
            ends: Ends::new(),
            keys: KeyFilter::default(),
            jumped: 0,
        };
        let root = pass.skip_space(if line.starts_with(BOM) { BOM.len() } else { 0 });
        let end = pass.value(root, 0)?;
        let end = pass.skip_space(end);
        if end != pass.bytes.len() {
            return Err(pass.unexpected(end));
        }
        let mut index = pass.index;
        index.sort_unstable_by_key(|extent| extent.start);
        Ok(Self {
            text,
            index,
            ends: pass.ends,
            keys: pass.keys,
            root,
        })
    }

    pub fn root(&self) -> Value<'_> {
        Value::new(self, self.root)
    }
}

/// Each method takes the offset of a token and returns the offset after it.
struct Pass<'a> {
    bytes: &'a [u8],
    index: Vec<Extent>,
    ends: Ends,
    keys: KeyFilter,
    /// How many of the bytes so far the index spares a reader.
    jumped: usize,
}

impl Pass<'_> {
    /// The byte at an offset. Past the end it is NUL, which is valid nowhere.
    #[inline]
    fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    fn unexpected(&self, at: usize) -> Invalid {
        match self.byte(at) {
            b'\r' => Invalid::CarriageReturn,
            _ => Invalid::Syntax,
        }
    }

    #[inline]
    fn skip_space(&self, mut at: usize) -> usize {
        while matches!(self.byte(at), b' ' | b'\t') {
            at += 1;
        }
        at
    }

    #[inline]
    fn expect(&self, at: usize, token: &[u8]) -> Result<usize, Invalid> {
        let end = at + token.len();
        match self.bytes.get(at..end) {
            Some(found) if found == token => Ok(end),
            _ => Err(self.unexpected(at)),
        }
    }

    #[inline]
    fn value(&mut self, start: usize, depth: usize) -> Result<usize, Invalid> {
        let jumped_before = self.jumped;
        let end = match self.byte(start) {
            b'"' => self.string_body(start + 1),
            b'{' => self.container(start, b'}', depth + 1),
            b'[' => self.container(start, b']', depth + 1),
            b't' => self.expect(start, b"true"),
            b'f' => self.expect(start, b"false"),
            b'n' => self.expect(start, b"null"),
            _ => self.number(start),
        }?;
        self.ends.note(start, end);
        let cost = end - start - (self.jumped - jumped_before);
        if cost >= INDEXED_BYTES {
            self.index.push(Extent { start, end });
            self.jumped += cost - JUMP_BYTES;
        }
        Ok(end)
    }

    fn container(&mut self, start: usize, close: u8, depth: usize) -> Result<usize, Invalid> {
        if depth > MAX_DEPTH {
            return Err(Invalid::Depth);
        }
        let mut at = self.skip_space(start + 1);
        if self.byte(at) == close {
            return Ok(at + 1);
        }
        loop {
            if close == b'}' {
                let key = self.expect(at, b"\"")?;
                at = self.string_body(key)?;
                (self.keys).add(self.bytes.get(key..at - 1).unwrap_or_default());
                at = self.skip_space(self.expect(self.skip_space(at), b":")?);
            }
            at = self.value(at, depth)?;
            at = self.skip_space(at);
            match self.byte(at) {
                b',' => at = self.skip_space(at + 1),
                byte if byte == close => return Ok(at + 1),
                _ => return Err(self.unexpected(at)),
            }
        }
    }

    /// A lone surrogate escape is accepted: text cut in the middle of an emoji has one.
    fn string_body(&self, mut at: usize) -> Result<usize, Invalid> {
        let mut blocks_from = at + SHORT_BYTES;
        loop {
            if at >= blocks_from && shortcuts::are_taken() {
                at = skip_ordinary(self.bytes, at);
                blocks_from = at + SHORT_BYTES;
            }
            at = skip_plain(self.bytes, at);
            match self.byte(at) {
                b'"' => return Ok(at + 1),
                b'\\' => match self.byte(at + 1) {
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => at += 2,
                    b'u' if (2..6).all(|i| self.byte(at + i).is_ascii_hexdigit()) => at += 6,
                    _ => return Err(Invalid::Syntax),
                },
                _ => return Err(self.unexpected(at)),
            }
        }
    }

    #[inline]
    fn number(&self, start: usize) -> Result<usize, Invalid> {
        let mut at = start + usize::from(self.byte(start) == b'-');
        at = match self.byte(at) {
            b'0' => at + 1,
            _ => self.digits(at)?,
        };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            let signed = matches!(self.byte(at + 1), b'+' | b'-');
            at = self.digits(at + 1 + usize::from(signed))?;
        }
        Ok(at)
    }

    #[inline]
    fn digits(&self, start: usize) -> Result<usize, Invalid> {
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at == start {
            return Err(self.unexpected(at));
        }
        Ok(at)
    }
}
