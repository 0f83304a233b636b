//! A cursor on one value of a validated line.

use std::iter;

use super::string::{SHORT_BYTES, skip_plain, string_end};
use super::{Document, Str};
use crate::shortcuts;
use crate::simd::run_end;

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Object,
    Array,
    String,
    Number,
    Boolean,
    Null,
}

/// One value of a [`Document`]. It is a position, and nothing is parsed until it is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a> {
    document: &'a Document<'a>,
    start: usize,
}

/// Whether a byte goes on a number or a literal.
#[inline]
fn is_bare(byte: u8) -> bool {
    !matches!(byte, b',' | b'}' | b']' | 0..=b' ')
}

impl<'a> Value<'a> {
    pub(super) fn new(document: &'a Document<'a>, start: usize) -> Self {
        Self { document, start }
    }

    /// The whole line that this value is part of.
    #[inline]
    pub fn line(self) -> &'a [u8] {
        self.document.text.as_bytes()
    }

    /// False only if no object in the line has a key that could be taken for this name.
    #[inline(always)]
    pub(super) fn line_may_have(self, name: &str) -> bool {
        self.document.keys.may_have(name) || !shortcuts::are_taken()
    }

    /// The outermost value of the line.
    pub fn root(self) -> Self {
        self.document.root()
    }

    #[inline]
    fn byte(self, at: usize) -> u8 {
        self.line().get(at).copied().unwrap_or(0)
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.byte(self.start) {
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'"' => Kind::String,
            b't' | b'f' => Kind::Boolean,
            b'n' => Kind::Null,
            _ => Kind::Number,
        }
    }

    #[inline]
    pub fn start(self) -> usize {
        self.start
    }

    /// The offset after the value. The index keeps this to a few hundred bytes of reading.
    #[inline]
    pub fn end(self) -> usize {
        (self.document.ends.noted(self.start)).unwrap_or_else(|| self.find_end())
    }

    #[inline]
    fn find_end(self) -> usize {
        let near = (self.line().get(..self.start + SHORT_BYTES)).unwrap_or(self.line());
        let end = match self.kind() {
            Kind::Object | Kind::Array => None,
            Kind::String => {
                let stop = skip_plain(near, self.start + 1);
                (self.byte(stop) == b'"').then_some(stop + 1)
            }
            _ => Some(run_end(near, self.start, SHORT_BYTES, is_bare))
                .filter(|&end| end < near.len()),
        };
        end.unwrap_or_else(|| self.document.ends.recall_or(self.start, || self.skip()))
    }

    #[inline(never)]
    fn skip(self) -> usize {
        let index = self.document.index.as_slice();
        let indexed_from = |at| index.get(index.partition_point(|extent| extent.start < at));
        let mut next = indexed_from(self.start);
        let mut at = self.start;
        let mut depth = 0usize;
        loop {
            if let Some(extent) = next.filter(|extent| extent.start == at) {
                at = extent.end;
                next = indexed_from(at);
            } else {
                match self.byte(at) {
                    b'"' => at = string_end(self.line(), at),
                    b'{' | b'[' => (at, depth) = (at + 1, depth + 1),
                    b'}' | b']' => (at, depth) = (at + 1, depth.saturating_sub(1)),
                    0 => return at,
                    _ if depth == 0 => return self.bare_end(),
                    _ => at += 1,
                }
            }
            if depth == 0 {
                return at;
            }
        }
    }

    /// The end of a number or literal.
    #[inline]
    fn bare_end(self) -> usize {
        let mut at = self.start;
        while is_bare(self.byte(at)) {
            at += 1;
        }
        at
    }

    /// The value as it was written.
    #[inline]
    pub fn raw(self) -> &'a str {
        let span = self.start..self.end();
        self.document.text.get(span).unwrap_or_default()
    }

    #[inline(always)]
    pub fn as_str(self) -> Option<Str<'a>> {
        (self.kind() == Kind::String)
            .then(|| Str::at(self.document.text, self.start, || self.end()))
    }

    /// The key whose opening quote is at `start`, in the same line.
    #[inline(always)]
    pub(super) fn key_at(self, start: usize) -> Str<'a> {
        Str::at(self.document.text, start, || string_end(self.line(), start))
    }

    /// The start of the next token, past any separator.
    #[inline]
    pub fn next_token(self, mut at: usize) -> usize {
        while matches!(self.byte(at), b' ' | b'\t' | b',' | b':') {
            at += 1;
        }
        at
    }

    /// The member of this object that follows `after`: the brace, or the end of a member.
    ///
    /// A recursive walk already knows where each child ended, so it steps with this and
    /// [`Self::element_after`] and reads no byte twice.
    #[inline(always)]
    pub fn member_after(self, after: usize) -> Option<(Str<'a>, Self)> {
        let start = self.next_token(after);
        if self.byte(start) != b'"' {
            return None;
        }
        let key = self.key_at(start);
        let value = Self::new(self.document, self.next_token(key.span().end));
        Some((key, value))
    }

    /// The element of this array that follows `after`: the bracket, or the end of an element.
    #[inline]
    pub fn element_after(self, after: usize) -> Option<Self> {
        let start = self.next_token(after);
        (!matches!(self.byte(start), b']' | 0)).then(|| Self::new(self.document, start))
    }

    /// The members in order, duplicates included; none unless this is an object.
    pub fn members(self) -> impl Iterator<Item = (Str<'a>, Self)> {
        iter::successors(self.first_member(), move |(_, value)| {
            self.member_after(value.end())
        })
    }

    #[inline(always)]
    pub(super) fn first_member(self) -> Option<(Str<'a>, Self)> {
        if self.kind() == Kind::Object {
            self.member_after(self.start + 1)
        } else {
            None
        }
    }

    /// The elements in order; none unless this is an array.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let first = (self.kind() == Kind::Array).then(|| self.element_after(self.start + 1));
        iter::successors(first.flatten(), move |value| {
            self.element_after(value.end())
        })
    }
}
