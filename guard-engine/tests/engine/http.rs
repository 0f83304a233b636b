//! HTTP/1.1, event streams and bodies, however they are cut and spelled.

use std::io::Write;

use bytes::Bytes;
use guard_engine::Side;
use guard_engine::http::*;
use http::HeaderMap;
use proptest::prelude::*;

use crate::harness::seeded;

const CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"x"}}"#;

fn headers(fields: &[(&'static str, &str)]) -> HeaderMap {
    let field = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    fields.iter().map(field).collect()
}

fn events(stream: &[u8], piece: usize) -> Vec<Event> {
    let mut reader = EventReader::default();
    stream.chunks(piece).for_each(|bytes| reader.push(bytes));
    reader.end();
    std::iter::from_fn(|| reader.next_event())
        .map(Result::unwrap)
        .collect()
}

fn data_of(events: &[Event]) -> Vec<Bytes> {
    let messages = events.iter().filter(|event| event.is_message());
    messages.map(|event| event.data.clone()).collect()
}

/// Each message as its first line's gist and its body.
fn messages(
    wire: &mut Reassembler,
    from: Side,
    bytes: &[u8],
    piece: usize,
) -> Result<String, NotHttp> {
    let mut seen = String::new();
    for piece in bytes.chunks(piece) {
        wire.push(from, piece);
        while let Some(part) = wire.next_part(from)? {
            seen += &match part {
                Part::Request(head) => format!("{} {} ", head.method, head.uri),
                Part::Response(head) => format!("{} ", head.status.as_u16()),
                Part::Body(bytes) => String::from_utf8_lossy(&bytes).into(),
                Part::End => "|".into(),
            };
        }
    }
    Ok(seen)
}

#[test]
fn messages_are_the_same_however_the_bytes_are_cut() {
    let requests = b"\r\nPOST /a HTTP/1.1\r\ncOnTeNt-LeNgTh: 2\r\n\r\nhiHEAD /b HTTP/1.1\n\n\
        POST /c HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n1;x=y\r\nh\r\n2\r\ney\r\n0\r\nA: b\r\n\r\n";
    let responses = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n\
        HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nHTTP/1.0 200 OK\r\n\r\nto the end";
    for piece in [1, 2, 7, 4096] {
        let mut wire = Reassembler::default();
        let seen = messages(&mut wire, Side::Client, requests, piece);
        assert_eq!(seen.unwrap(), "POST /a hi|HEAD /b |POST /c hey|");
        let seen = messages(&mut wire, Side::Server, responses, piece);
        assert_eq!(seen.unwrap(), "204 |200 |200 to the end");
        assert!(wire.ends_with_close());
    }
}

#[test]
fn ambiguous_framing_is_not_guessed_at() {
    let endless = format!("X: {}", "a".repeat(200_000));
    for fields in [
        "Content-Length: 2\r\nTransfer-Encoding: chunked",
        "Content-Length: 2\r\nContent-Length: 3",
        "Content-Length: +2",
        "Content-Length : 2",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding: chunked\r\n\r\nzz",
        &endless,
    ] {
        let request = format!("POST / HTTP/1.1\r\n{fields}\r\n\r\nhi");
        let seen = messages(
            &mut Reassembler::default(),
            Side::Client,
            request.as_bytes(),
            4096,
        );
        assert_eq!(seen, Err(NotHttp), "{fields:.60}");
    }
}

#[test]
fn events_are_read_with_every_line_end() {
    let stream = "\u{feff}data: 1\n\n: ping\nid: 7\ndata:\n\nevent: ping\ndata: noon\n\ndata:2\ndata:  3\n\ndata: 4";
    for (end, piece) in [("\n", 1), ("\r\n", 1), ("\r", 1), ("\r\n", 99)] {
        let read = events(stream.replace('\n', end).as_bytes(), piece);
        assert_eq!(data_of(&read), ["1", "2\n 3", "4"], "{end:?} {piece}");
    }
}

#[test]
fn a_comment_does_not_wait_for_an_event() {
    let mut reader = EventReader::default();
    reader.push(b": alive\ndata: half");
    assert_eq!(reader.next_event().unwrap().unwrap().raw, ": alive\n");
    assert_eq!(reader.next_event(), None);
}

#[test]
fn an_event_that_readers_differ_on_is_written_afresh() {
    let read = events(b"id: 7\ndata: {\"t\"\r:\"hidden\",\"u\"\ndata: :1}\n\n", 99);
    assert_eq!(read[0].unchanged(), "id: 7\ndata: {\"t\"\ndata: :1}\n\n");
    assert_eq!(read[0].with_data(b""), "id: 7\n\n");
}

#[test]
fn an_oversize_event_fails_alone() {
    let mut reader = EventReader::default();
    reader.push(b"data: ");
    (0..67).for_each(|_| reader.push(&vec![b'a'; 1 << 20]));
    assert_eq!(reader.buffered(), 0);
    reader.push(b"\ndata: more\n\ndata: next\n\n");
    assert_eq!(reader.next_event(), Some(Err(Unreadable::Oversize)));
    assert_eq!(reader.next_event().unwrap().unwrap().data, "next");
}

fn gzip(bytes: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap().into()
}

#[test]
fn no_encoding_hides_a_call() {
    let zipped = headers(&[("content-encoding", "GZip"), ("content-type", "text/plain")]);
    assert_eq!(
        may_be_json(&zipped, &gzip(CALL.as_bytes()), true),
        Some(true)
    );
    assert_eq!(decode(&zipped, &gzip(CALL.as_bytes())).unwrap(), CALL);
    assert_eq!(decode(&zipped, &CALL.into()), Err(Unreadable::Encoding));
    let bomb = [gzip(&vec![b' '; 1 << 20])]
        .into_iter()
        .cycle()
        .take(70)
        .flatten()
        .collect();
    assert_eq!(decode(&zipped, &bomb), Err(Unreadable::Oversize));
    for (name, value, cause) in [
        ("content-encoding", "br", Unreadable::Encoding),
        ("content-encoding", "gzip, gzip", Unreadable::Encoding),
        (
            "content-type",
            "application/json; Charset=\"UTF-7\"",
            Unreadable::Charset,
        ),
    ] {
        assert_eq!(
            may_be_json(&headers(&[(name, value)]), b"+AHs-", false),
            Some(true)
        );
        assert_eq!(decode(&headers(&[(name, value)]), &CALL.into()), Err(cause));
    }
    let wide: Bytes = "\u{feff}"
        .encode_utf16()
        .chain(CALL.encode_utf16())
        .flat_map(u16::to_be_bytes)
        .collect();
    assert_eq!(may_be_json(&HeaderMap::new(), &wide, true), Some(true));
    assert!(is_for_mcp(&frame_of(&wide)));
    assert!(is_for_mcp(&frame_of(&CALL.replace(',', ",\r\n").into())));
}

#[test]
fn a_false_content_encoding_hides_nothing() {
    for coding in ["gzip", "deflate", "br"] {
        let labelled = headers(&[("content-encoding", coding), ("content-type", "text/plain")]);
        assert_eq!(may_be_json(&labelled, CALL.as_bytes(), true), Some(true));
    }
}

#[test]
fn a_wide_character_is_not_taken_for_a_quote() {
    let call = CALL.replacen('{', "{\"a\":\"\u{2241}}\",", 1);
    let utf16 = call.encode_utf16().flat_map(u16::to_le_bytes);
    let utf32 = call
        .chars()
        .flat_map(|character| u32::from(character).to_be_bytes());
    assert!(is_for_mcp(&frame_of(&utf16.collect())));
    assert!(is_for_mcp(&frame_of(&utf32.collect())));
}

#[test]
fn a_mirrored_argument_follows_its_edit() {
    let mut mirrored = headers(&[
        ("mcp-param-a", "old"),
        ("mcp-param-b", "=?base64?w6kgb2xk?="),
        ("mcp-param-c", "=?base64?w6k=?="),
    ]);
    let call = |word| format!(r#"{{"arguments":{{"a":"{word}","b":"é {word}","c":"é"}}}}"#);
    guard_engine::http::mirror_edits(
        &mut mirrored,
        call("old").as_bytes(),
        call("new").as_bytes(),
    );
    assert_eq!(mirrored["mcp-param-a"], "new");
    assert_eq!(mirrored["mcp-param-b"], "=?base64?w6kgbmV3?=");
    assert_eq!(mirrored["mcp-param-c"], "=?base64?w6k=?=");
}

#[test]
fn other_bodies_are_not_taken_for_mcp() {
    assert_eq!(may_be_json(&HeaderMap::new(), b" \n", false), None);
    assert_eq!(
        may_be_json(&HeaderMap::new(), b"a=1&b=2", false),
        Some(false)
    );
    assert!(!is_for_mcp(&frame_of(
        &r#"{"jsonrpc":"2.0","id":1,"method":"eth_call"}"#.into()
    )));
    assert_eq!(route("//x/../%4Dcp;v=1/"), "mcp");
}

proptest! {
    #![proptest_config(seeded(7, 256))]

    #[test]
    fn an_event_stream_loses_no_byte(stream in "(data: ?|id:|:|a|\r|\n|\r\n){0,30}", piece in 1..9usize) {
        let cut = events(stream.as_bytes(), piece);
let whole = events(stream.as_bytes(), 999);
        let raw: Vec<u8> = cut.iter().flat_map(|event| event.raw.clone()).collect();
        prop_assert_eq!(raw, stream.as_bytes());
        prop_assert_eq!(data_of(&cut), data_of(&whole));
    }
}
