//! HTTP/1.1 framing and bodies. The input is a connection's requests, and then from the first line
//! that starts with `HTTP/` its responses. It is also read as an event stream.

use bytes::Bytes;
use guard_engine::Side;
use guard_engine::http::{
    Part, Reassembler, answer_to_removed_method, decode, frame_of, header_of, is_for_mcp,
    may_be_json, route, text_of,
};
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};

use crate::input::{dice, reads};
use crate::{events, oracle};

#[derive(Debug, Default, PartialEq)]
struct Message {
    /// The method and the target, or the status.
    start: String,
    headers: HeaderMap,
    body: Vec<u8>,
    is_complete: bool,
}

pub fn check(input: &[u8]) {
    let is_status_line =
        |&at: &usize| input[at..].starts_with(b"HTTP/") && (at == 0 || input[at - 1] == b'\n');
    let turn = (0..input.len()).find(is_status_line);
    let (requests, responses) = input.split_at(turn.unwrap_or(input.len()));
    let mut whole = Reassembler::default();
    let mut piecemeal = Reassembler::default();
    for (from, bytes) in [(Side::Client, requests), (Side::Server, responses)] {
        let read = reassemble(&mut whole, from, &[bytes]);
        assert_eq!(reassemble(&mut piecemeal, from, &reads(bytes)), read);
        for message in read.0.iter().filter(|message| message.is_complete) {
            check_length(from, message);
            check_body(&message.headers, &message.body.clone().into());
            let route = route(&message.start);
            assert!(
                !route
                    .split('/')
                    .any(|segment| matches!(segment, "." | ".."))
            );
            if !message.body.is_empty() {
                events::check(&message.body);
            }
        }
    }
    check_chunking(input);
    events::check(input);
    if let Ok(text) = str::from_utf8(input) {
        let header = header_of(text).expect("any text has a header");
        assert_eq!(text_of(&header).as_deref(), Some(text));
    }
}

/// The messages so far, and whether the bytes then stopped being HTTP.
fn reassemble(wire: &mut Reassembler, from: Side, reads: &[&[u8]]) -> (Vec<Message>, bool) {
    let mut messages: Vec<Message> = Vec::new();
    for read in reads {
        wire.push(from, read);
        while let Some(part) = wire.next_part(from).transpose() {
            let head = |start, headers| Message {
                start,
                headers,
                ..Message::default()
            };
            match (
                part,
                messages.last_mut().filter(|message| !message.is_complete),
            ) {
                (Err(_), _) => return (messages, true),
                (Ok(Part::Request(parts)), None) if from == Side::Client => {
                    messages.push(head(
                        format!("{} {}", parts.method, parts.uri),
                        parts.headers,
                    ));
                }
                (Ok(Part::Response(parts)), None) if from == Side::Server => {
                    messages.push(head(parts.status.as_str().into(), parts.headers));
                }
                (Ok(Part::Body(bytes)), Some(open)) => open.body.extend_from_slice(&bytes),
                (Ok(Part::End), Some(open)) => open.is_complete = true,
                (Ok(part), _) => panic!("{part:?} is out of place"),
            }
        }
    }
    (messages, false)
}

/// A message has one length, which every header that gives one agrees on.
fn check_length(from: Side, Message { headers, body, .. }: &Message) {
    // The answer to a HEAD, for one, has a length and no body.
    if from == Side::Server && body.is_empty() {
        return;
    }
    for length in headers.get_all(CONTENT_LENGTH) {
        assert!(length.as_bytes().iter().all(u8::is_ascii_digit));
        let length = length.to_str().ok().and_then(|digits| digits.parse().ok());
        assert_eq!(length, Some(body.len()));
        assert!(!headers.contains_key(TRANSFER_ENCODING));
    }
}

/// Any bytes come out of chunks as they went in, and leave the next request in its place.
fn check_chunking(body: &[u8]) {
    let mut wire = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(dice(body).usize(16..300)) {
        wire.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    wire.extend(b"0\r\n\r\nGET / HTTP/1.1\r\n\r\n");
    let (messages, failed) = reassemble(&mut Reassembler::default(), Side::Client, &[&wire]);
    let bodies: Vec<_> = messages
        .iter()
        .map(|message| message.body.as_slice())
        .collect();
    assert_eq!((bodies, failed), (vec![body, b""], false));
}

fn check_body(headers: &HeaderMap, body: &Bytes) {
    let sniffed = may_be_json(headers, body, true).expect("a whole body needs no more");
    let Ok(plain) = decode(headers, body) else {
        return;
    };
    let frame = frame_of(&plain);
    let line = frame.bytes().expect("a line");
    assert!(!line.contains(&b'\n') && !line.contains(&b'\r'));
    let json = oracle::valid(&plain);
    assert_eq!(oracle::valid(line).is_some(), json.is_some());
    let is_for_mcp = is_for_mcp(&frame);
    let Some(json) = json.filter(|json| json.trim_start().starts_with(['{', '['])) else {
        return;
    };
    let start = &body[..dice(body).usize(..=body.len())];
    let may_pass_unread = !sniffed || may_be_json(headers, start, false) == Some(false);
    assert!(!may_pass_unread, "JSON was taken for something else");
    if let Ok(message) = serde_json::from_str::<serde_json::Value>(json) {
        assert!(is_for_mcp || message["method"] != "tools/call");
    }
    let answer = answer_to_removed_method(headers, &plain);
    assert!(answer.is_none_or(|answer| oracle::valid(&answer).is_some()));
}
