//! Reassembles the HTTP/1.1 messages of one connection from copies of its bytes.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use httparse::Status;

use crate::model::Side;

const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_HEADERS: usize = 256;
const MAX_PIPELINED: usize = 1024;

/// A piece of an HTTP message: its head, some of its body, or its end.
#[derive(Debug)]
pub enum Part {
    Request(Box<http::request::Parts>),
    /// Never an interim one, such as 100 Continue.
    Response(Box<http::response::Parts>),
    /// Without its chunked framing.
    Body(Bytes),
    End,
}

/// Where the next message starts cannot be told, or the connection has changed protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the bytes are not HTTP/1.1, or their framing is ambiguous")]
pub struct NotHttp;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Place {
    #[default]
    Head,
    Counted(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailers,
}

#[derive(Debug, Default)]
struct Half {
    bytes: BytesMut,
    place: Place,
    /// How much is known to hold no line's end, so that a byte at a time stays linear.
    searched: usize,
}

/// Turns copies of both directions of an HTTP/1.1 connection into [`Part`]s.
#[derive(Debug, Default)]
pub struct Reassembler {
    requests: Half,
    responses: Half,
    /// Whether each unanswered request is a HEAD, whose response has no body.
    unanswered: VecDeque<bool>,
}

impl Reassembler {
    /// Take every part before pushing more, and the bytes held stay bounded.
    pub fn push(&mut self, from: Side, bytes: &[u8]) {
        self.half(from).bytes.extend_from_slice(bytes);
    }

    fn half(&mut self, from: Side) -> &mut Half {
        match from {
            Side::Client => &mut self.requests,
            Side::Server => &mut self.responses,
        }
    }

    /// Whether the close of the connection is what ends the response that is under way.
    pub fn ends_with_close(&self) -> bool {
        self.responses.place == Place::UntilClose
    }

    /// Whether every request has had its whole response, and no byte of another has come.
    pub fn is_between_requests(&self) -> bool {
        let is_idle = |half: &Half| half.place == Place::Head && half.bytes.is_empty();
        self.unanswered.is_empty() && is_idle(&self.requests) && is_idle(&self.responses)
    }

    pub fn next_part(&mut self, from: Side) -> Result<Option<Part>, NotHttp> {
        loop {
            let half = self.half(from);
            let part = match half.place {
                Place::Head => match half.take_head()? {
                    None => return Ok(None),
                    Some(head) if from == Side::Client => Some(self.request(&head)?),
                    Some(head) => self.response(&head)?,
                },
                Place::Counted(0) => half.end_message(),
                Place::Chunk(0) => {
                    half.place = Place::ChunkEnd;
                    None
                }
                _ if half.bytes.is_empty() => return Ok(None),
                Place::UntilClose => Some(Part::Body(half.bytes.split().freeze())),
                Place::Counted(left) => half.take_body(left, Place::Counted),
                Place::Chunk(left) => half.take_body(left, Place::Chunk),
                Place::ChunkSize | Place::ChunkEnd | Place::Trailers => match half.take_line()? {
                    None => return Ok(None),
                    Some(line) => half.follow_chunks(&line)?,
                },
            };
            if part.is_some() {
                return Ok(part);
            }
        }
    }

    fn request(&mut self, head: &[u8]) -> Result<Part, NotHttp> {
        let mut fields = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut fields);
        if !matches!(parsed.parse(head), Ok(Status::Complete(_)))
            || self.unanswered.len() >= MAX_PIPELINED
        {
            return Err(NotHttp);
        }
        let request = Request::builder().method(parsed.method.ok_or(NotHttp)?);
        let request = request.uri(parsed.path.ok_or(NotHttp)?).body(());
        let (mut parts, ()) = request.map_err(|_| NotHttp)?.into_parts();
        parts.headers = header_map(parsed.headers)?;
        self.requests.place = framing(&parts.headers)?.unwrap_or(Place::Counted(0));
        self.unanswered.push_back(parts.method == Method::HEAD);
        Ok(Part::Request(Box::new(parts)))
    }

    fn response(&mut self, head: &[u8]) -> Result<Option<Part>, NotHttp> {
        let mut fields = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut fields);
        let code = parsed.parse(head).ok().and(parsed.code).ok_or(NotHttp)?;
        let (mut parts, ()) = Response::new(()).into_parts();
        parts.status = StatusCode::from_u16(code).map_err(|_| NotHttp)?;
        parts.headers = header_map(parsed.headers)?;
        self.responses.place = match code {
            101 => return Err(NotHttp),
            100..200 => return Ok(None),
            _ if self.unanswered.pop_front() == Some(true) => Place::Counted(0),
            204 | 304 => Place::Counted(0),
            _ => framing(&parts.headers)?.unwrap_or(Place::UntilClose),
        };
        Ok(Some(Part::Response(Box::new(parts))))
    }
}

impl Half {
    fn take_head(&mut self) -> Result<Option<BytesMut>, NotHttp> {
        if self.searched == 0 {
            let blanks = self
                .bytes
                .iter()
                .take_while(|byte| matches!(byte, b'\r' | b'\n'));
            self.bytes.advance(blanks.count());
        }
        if self
            .bytes
            .first()
            .is_some_and(|byte| !byte.is_ascii_alphabetic())
        {
            return Err(NotHttp);
        }
        self.take_through(|before| before.ends_with(b"\n") || before.ends_with(b"\n\r"))
    }

    fn take_line(&mut self) -> Result<Option<BytesMut>, NotHttp> {
        self.take_through(|_| true)
    }

    /// Takes everything through the first LF whose preceding bytes pass the test.
    fn take_through(&mut self, ends: impl Fn(&[u8]) -> bool) -> Result<Option<BytesMut>, NotHttp> {
        let fresh = self.bytes.get(self.searched..).unwrap_or_default();
        let mut line_feeds = memchr::memchr_iter(b'\n', fresh).map(|at| self.searched + at);
        let end = line_feeds.find(|&at| self.bytes.get(..at).is_some_and(&ends));
        if end.unwrap_or(self.bytes.len()) > MAX_HEAD_BYTES {
            return Err(NotHttp);
        }
        self.searched = if end.is_some() { 0 } else { self.bytes.len() };
        Ok(end.map(|end| self.bytes.split_to(end + 1)))
    }

    fn take_body(&mut self, left: u64, place: fn(u64) -> Place) -> Option<Part> {
        let len = left.min(self.bytes.len() as u64);
        self.place = place(left - len);
        Some(Part::Body(self.bytes.split_to(len as usize).freeze()))
    }

    fn follow_chunks(&mut self, line: &[u8]) -> Result<Option<Part>, NotHttp> {
        let is_blank = line.trim_ascii().is_empty();
        self.place = match (self.place, httparse::parse_chunk_size(line)) {
            (Place::Trailers, _) if is_blank => return Ok(self.end_message()),
            (Place::Trailers, _) => Place::Trailers,
            (Place::ChunkEnd, _) if is_blank => Place::ChunkSize,
            (Place::ChunkSize, Ok(Status::Complete((_, 0)))) if !is_blank => Place::Trailers,
            (Place::ChunkSize, Ok(Status::Complete((_, size)))) if !is_blank => Place::Chunk(size),
            _ => return Err(NotHttp),
        };
        Ok(None)
    }

    fn end_message(&mut self) -> Option<Part> {
        self.place = Place::Head;
        if self.bytes.is_empty() {
            // An idle connection holds no buffer.
            self.bytes = BytesMut::new();
        }
        Some(Part::End)
    }
}

fn header_map(fields: &[httparse::Header<'_>]) -> Result<HeaderMap, NotHttp> {
    let field = |field: &httparse::Header<'_>| {
        let name = HeaderName::from_bytes(field.name.as_bytes()).ok()?;
        Some((name, HeaderValue::from_bytes(field.value).ok()?))
    };
    fields
        .iter()
        .map(field)
        .collect::<Option<_>>()
        .ok_or(NotHttp)
}

/// How the body is delimited, if the headers say.
fn framing(headers: &HeaderMap) -> Result<Option<Place>, NotHttp> {
    let codings: Vec<_> = headers.get_all(TRANSFER_ENCODING).iter().collect();
    let mut lengths = headers.get_all(CONTENT_LENGTH).iter();
    match (codings.as_slice(), lengths.next()) {
        ([], None) => Ok(None),
        ([only], None) if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {
            Ok(Some(Place::ChunkSize))
        }
        ([], Some(first)) if lengths.all(|other| other == first) => {
            let digits = first
                .to_str()
                .ok()
                .filter(|digits| !digits.starts_with('+'));
            let length = digits
                .and_then(|digits| digits.parse().ok())
                .ok_or(NotHttp)?;
            Ok(Some(Place::Counted(length)))
        }
        _ => Err(NotHttp),
    }
}
