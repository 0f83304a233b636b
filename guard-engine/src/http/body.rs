//! Reads a body as the laxest peer would, and tells MCP from a port's other routes.

use std::io::Read;

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use crate::mcp::{Frame, MAX_FRAME_BYTES, Recognition, error, recognise, reply};

pub const SESSION_ID: &str = "mcp-session-id";

/// How much of a body [`may_be_json`] needs at most.
pub const SNIFF_BYTES: usize = 8192;

/// Why a body cannot be inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is larger than 64 MiB")]
    Oversize,
    #[error("its Content-Encoding is not gzip or deflate, or is damaged")]
    Encoding,
    #[error("its charset is not UTF-8")]
    Charset,
}

#[derive(PartialEq)]
enum Coding {
    Identity,
    Gzip,
    Deflate,
    Unknown,
}

/// Each value of a header that may be repeated or be a list, in lower case.
fn items(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Vec<String> {
    let values = headers.get_all(name).into_iter();
    let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase());
    let split =
        |value: String| Vec::from_iter(value.split([',', ';']).map(|item| item.trim().into()));
    values.flat_map(split).collect()
}

fn coding(headers: &HeaderMap) -> Coding {
    let mut codings = items(headers, CONTENT_ENCODING);
    codings.retain(|coding| !matches!(&**coding, "" | "identity"));
    match codings.as_slice() {
        [] => Coding::Identity,
        [one] if one == "gzip" || one == "x-gzip" => Coding::Gzip,
        [one] if one == "deflate" => Coding::Deflate,
        _ => Coding::Unknown,
    }
}

/// What could be inflated, up to `limit`, and whether the input was sound.
fn inflate(coding: &Coding, bytes: &[u8], limit: usize) -> (Vec<u8>, bool) {
    let reader: Box<dyn Read> = match coding {
        Coding::Gzip => Box::new(MultiGzDecoder::new(bytes)),
        _ => Box::new(ZlibDecoder::new(bytes)),
    };
    let mut plain = Vec::new();
    let is_sound = reader.take(limit as u64).read_to_end(&mut plain).is_ok();
    (plain, is_sound)
}

fn declared_charset(headers: &HeaderMap) -> Option<String> {
    let mut named = items(headers, CONTENT_TYPE).into_iter().filter_map(|item| {
        let value = item
            .strip_prefix("charset")?
            .trim_start()
            .strip_prefix('=')?;
        Some(value.trim_matches([' ', '\t', '"', '\'']).to_owned())
    });
    named.find(|charset| !matches!(&**charset, "utf-8" | "utf8"))
}

/// Whether some server could parse a body that starts so as JSON. `None` asks for more of it.
pub fn may_be_json(headers: &HeaderMap, start: &[u8], is_whole: bool) -> Option<bool> {
    let types = items(headers, CONTENT_TYPE);
    let says_json = types.is_empty() || types.iter().any(|item| item.contains("json"));
    match coding(headers) {
        Coding::Identity if says_json && declared_charset(headers).is_some() => Some(true),
        Coding::Identity => opens_json(start).or(is_whole.then_some(false)),
        // Many servers ignore the header, and parse the bytes as they come.
        _ if opens_json(start) == Some(true) => Some(true),
        Coding::Unknown if says_json => Some(true),
        Coding::Unknown => opens_json(start).or(is_whole.then_some(false)),
        // What does not inflate here may still do so in a laxer decoder.
        coding => opens_json(&inflate(&coding, start, SNIFF_BYTES).0)
            .or((is_whole || start.len() >= SNIFF_BYTES).then_some(true)),
    }
}

fn opens_json(text: &[u8]) -> Option<bool> {
    // White space, and what UTF-16, UTF-32 and a byte order mark put before the first character.
    let is_padding = |byte: &u8| b" \t\r\n\0\xEF\xBB\xBF\xFE\xFF".contains(byte);
    match text.iter().find(|byte| !is_padding(byte)) {
        Some(first) => Some(matches!(first, b'{' | b'[')),
        None => (text.len() >= SNIFF_BYTES).then_some(true),
    }
}

pub fn is_encoded(headers: &HeaderMap) -> bool {
    coding(headers) != Coding::Identity
}

/// The body without its Content-Encoding.
pub fn decode(headers: &HeaderMap, body: &Bytes) -> Result<Bytes, Unreadable> {
    let plain = match coding(headers) {
        Coding::Identity => body.clone(),
        Coding::Unknown => return Err(Unreadable::Encoding),
        coding => match inflate(&coding, body, MAX_FRAME_BYTES + 1) {
            (plain, true) => plain.into(),
            (_, false) => return Err(Unreadable::Encoding),
        },
    };
    // ASCII and Latin-1 spell ASCII as UTF-8 does.
    let reads_alike = |charset: &str| {
        matches!(charset, "us-ascii" | "ascii" | "iso-8859-1" | "latin1") && plain.is_ascii()
    };
    match declared_charset(headers) {
        _ if plain.len() > MAX_FRAME_BYTES => Err(Unreadable::Oversize),
        Some(charset) if !reads_alike(&charset) => Err(Unreadable::Charset),
        _ => Ok(plain),
    }
}

/// A message as one line.
///
/// A tab is valid JSON exactly where a line break is, so nothing becomes valid or invalid.
pub fn frame_of(message: &Bytes) -> Frame {
    if memchr::memchr2(b'\n', b'\r', message).is_none() {
        return Frame::Line(message.clone());
    }
    let flatten = |&byte: &u8| {
        if matches!(byte, b'\n' | b'\r') {
            b'\t'
        } else {
            byte
        }
    };
    Frame::Line(message.iter().map(flatten).collect())
}

/// Whether any server could take a client's body for an MCP request, whatever its route.
pub fn is_for_mcp(frame: &Frame) -> bool {
    let Some(line) = frame.bytes() else {
        return true;
    };
    let is_request = |line: &[u8]| recognise(line) == Recognition::Mcp;
    // Python's `json.loads` detects UTF-16 and UTF-32 by itself, in either byte order.
    let layouts = [(2, 0), (2, 1), (4, 0), (4, 3)];
    is_request(line)
        || (memchr::memchr(0, line).is_some()
            && (layouts.into_iter()).any(|(width, low)| is_request(&narrowed(line, width, low))))
}

/// The ASCII characters of a text in wide units, whose least significant byte is at `low`.
fn narrowed(text: &[u8], width: usize, low: usize) -> Vec<u8> {
    let ascii = |unit: &[u8]| {
        let is_narrow = unit.iter().filter(|byte| **byte != 0).count() == 1;
        (unit.get(low).copied()).filter(|byte| is_narrow && matches!(byte, 1..=0x7F))
    };
    text.chunks_exact(width).filter_map(ascii).collect()
}

pub fn has_mcp_header(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().starts_with("mcp-"))
}

/// As loosely as the official clients test it.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    items(headers, CONTENT_TYPE)
        .iter()
        .any(|item| item.contains("text/event-stream"))
}

/// One spelling for the paths that a lax router takes for the same.
pub fn route(path: &str) -> String {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let mut segments = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.to_lowercase()),
        }
    }
    segments.join("/")
}

/// The error that the stateless revisions prescribe for a method that they no longer have.
///
/// It goes before any other refusal, since it is how a client learns to use the method that
/// replaced it.
pub fn answer_to_removed_method(headers: &HeaderMap, message: &[u8]) -> Option<Bytes> {
    #[derive(serde::Deserialize)]
    struct Request {
        id: serde_json::Value,
        method: String,
    }
    const REMOVED: [&str; 4] = [
        "ping",
        "logging/setLevel",
        "resources/subscribe",
        "resources/unsubscribe",
    ];
    let revision = headers.get("mcp-protocol-version")?.to_str().ok()?;
    if revision < "2026-07-28" || message.len() > SNIFF_BYTES {
        return None;
    }
    let Request { id, method } = serde_json::from_slice(message).ok()?;
    if !REMOVED.contains(&&*method) {
        return None;
    }
    let error = error::object(error::METHOD_NOT_FOUND, "Method not found");
    Some(reply::error(id.to_string(), &error).into())
}
