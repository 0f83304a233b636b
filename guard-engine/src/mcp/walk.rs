//! The one pass over a message's content: every string, key and number, in the order written.

use std::cell::LazyCell;
use std::iter;
use std::ops::Range;

use super::blob::{Blob, Charset};
use super::shape::{List, Region, Shape};
use crate::json::{Ambiguous, KeyStack, Kind, Str, Value};
use crate::layout::{Layout, Site};

/// One step of a path into JSON.
#[derive(Clone, Copy, Debug)]
pub enum Segment<'a> {
    Key(&'a str),
    Index(usize),
}

/// The way from the start of a region down to a value, linked through the walk's stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Path<'a>(Option<(Segment<'a>, &'a Path<'a>)>);

impl<'a> Path<'a> {
    fn join(&'a self, segment: Segment<'a>) -> Self {
        Self(Some((segment, self)))
    }

    /// The segments from the innermost outwards.
    pub fn upwards(self) -> impl Iterator<Item = Segment<'a>> {
        iter::successors(self.0, |(_, parent)| parent.0).map(|(segment, _)| segment)
    }
}

/// The token that a text was read from.
#[derive(Clone, Debug)]
pub enum Token<'a> {
    String(Str<'a>),
    Key(Str<'a>),
    Number(Range<usize>),
    /// The text is what this string holds in base64.
    Blob(Str<'a>, Charset),
}

/// One piece of content and its place.
pub struct Text<'a> {
    pub decoded: &'a str,
    pub token: Token<'a>,
    pub region: Region,
    /// The path of the value; for a key, that of its object.
    pub path: Path<'a>,
    layout: &'a Layout<'a>,
}

impl<'a> Text<'a> {
    /// Where its token starts in the line.
    pub fn offset(&self) -> usize {
        match &self.token {
            Token::String(string) | Token::Key(string) => string.span().start,
            // One further, so that it is not taken for a string whose text is the one read.
            Token::Blob(string, _) => string.span().start + 1,
            Token::Number(span) => span.start,
        }
    }

    /// Where a string or a number is in its message.
    #[inline]
    pub fn site(&self) -> Option<Site<'a>> {
        let span = match &self.token {
            Token::String(string) => string.span().start + 1..string.span().end - 1,
            Token::Number(span) => span.clone(),
            Token::Key(_) | Token::Blob(..) => return None,
        };
        Some(self.layout.site(span))
    }
}

/// Receives the content of a message from [`walk`].
pub trait Visitor {
    fn text(&mut self, text: &Text<'_>);
    /// Whether an entry stays in its list. One that goes is not walked.
    fn keeps(&mut self, list: List, entry: Value<'_>) -> bool;
    /// Judges what would be an entry, but stands where it cannot be taken out.
    fn admit(&mut self, list: List, entry: Value<'_>);
    /// Judges a tool's `structuredContent` as a whole.
    fn admit_structured(&mut self, content: Value<'_>);
    /// The bytes that go with an entry: itself and one comma.
    fn remove(&mut self, span: Range<usize>);
}

/// Shows a message to a visitor. It fails on a repeated key in the protocol or in arguments.
pub fn walk(message: Value<'_>, visitor: &mut impl Visitor) -> Result<(), Ambiguous> {
    let mut walk = Walk {
        visitor,
        layout: &Layout::new(message.line()),
        scratch: String::new(),
        keys: KeyStack::default(),
    };
    walk.value(message, Shape::Message, &Path::default())
        .map(drop)
}

/// Each method returns the offset after its value.
struct Walk<'v, V> {
    visitor: &'v mut V,
    layout: &'v Layout<'v>,
    scratch: String,
    keys: KeyStack,
}

impl<V: Visitor> Walk<'_, V> {
    fn value(&mut self, value: Value<'_>, shape: Shape, path: &Path) -> Result<usize, Ambiguous> {
        let (decoded, token, end) = match (value.kind(), value.as_str()) {
            (Kind::Object, _) => return self.object(value, shape, path),
            (Kind::Array, _) => return self.array(value, shape, path),
            (_, Some(string)) => {
                let end = string.span().end;
                if shape == Shape::Opaque {
                    return Ok(end);
                }
                let decoded = string.decode_in(&mut self.scratch);
                match (shape == Shape::Base64).then(|| Blob::read(decoded)) {
                    None | Some(Blob::Other) => (decoded, Token::String(string), end),
                    Some(Blob::Binary) => return Ok(end),
                    Some(Blob::Text(text, charset)) => {
                        self.scratch = text;
                        (self.scratch.as_str(), Token::Blob(string, charset), end)
                    }
                }
            }
            (Kind::Number, _) if !matches!(shape, Shape::Opaque | Shape::Quantity) => {
                let digits = value.raw();
                let end = value.start() + digits.len();
                (digits, Token::Number(value.start()..end), end)
            }
            _ => return Ok(value.end()),
        };
        self.visitor.text(&Text {
            decoded,
            token,
            region: shape.region(),
            path: *path,
            layout: self.layout,
        });
        Ok(end)
    }

    fn object(&mut self, object: Value<'_>, shape: Shape, path: &Path) -> Result<usize, Ambiguous> {
        let is_media = LazyCell::new(|| {
            let kind = object.hint("type").and_then(Value::as_str);
            kind.is_some_and(|kind| matches!(&*kind.decode(), "image" | "audio"))
        });
        let mark = self.keys.open();
        let mut at = object.start() + 1;
        while let Some((key, value)) = object.member_after(at) {
            let name = key.decode();
            if shape.needs_distinct_keys() {
                self.keys.push(key, &name);
            }
            self.visitor.text(&Text {
                decoded: &name,
                token: Token::Key(key),
                region: shape.region(),
                path: *path,
                layout: self.layout,
            });
            let is_alone = shape == Shape::Result && value.kind() == Kind::Object;
            let is_answer = || name == "content" && object.hint("action").is_some();
            let inner = match shape.member(&name) {
                Shape::Media if *is_media => Shape::Base64,
                // The keys of a filled-in form are the server's own.
                Shape::Block if is_alone && is_answer() => Shape::Content(Region::Other),
                inner => inner,
            };
            match inner.list() {
                Some(list @ (List::Skills | List::Blocks)) if is_alone => {
                    self.visitor.admit(list, value);
                }
                _ if inner != shape && inner.region() == Region::Structured => {
                    self.visitor.admit_structured(value);
                }
                _ => {}
            }
            // Paths in these regions start at their root, as the tool's schemas do.
            let is_root = inner != shape
                && matches!(inner, Shape::Content(Region::Argument | Region::Structured));
            let path = if is_root {
                Path::default()
            } else {
                path.join(Segment::Key(&name))
            };
            at = self.value(value, inner, &path)?;
        }
        self.keys.close(mark, object)?;
        Ok(object.next_token(at) + 1)
    }

    fn array(&mut self, array: Value<'_>, shape: Shape, path: &Path) -> Result<usize, Ambiguous> {
        let shape = match shape {
            // Only a scalar is exempt.
            Shape::Opaque | Shape::Quantity | Shape::Base64 => Shape::Content(Region::Other),
            Shape::OpaqueList => Shape::Opaque,
            _ => shape,
        };
        let mut at = array.start() + 1;
        let mut kept = 0;
        while let Some(element) = array.element_after(at) {
            if let Some(list) = shape.list()
                && !self.visitor.keeps(list, element)
            {
                let end = element.end();
                self.visitor.remove(match kept {
                    0 => element.start()..array.next_token(end),
                    _ => at..end,
                });
                at = end;
            } else {
                at = self.value(element, shape, &path.join(Segment::Index(kept)))?;
                kept += 1;
            }
        }
        Ok(array.next_token(at) + 1)
    }
}
