//! Server-sent events, against a plain reading of the HTML standard.

use std::iter;

use guard_engine::http::{Event, EventReader};
use guard_engine::{Cleared, Unjudged};

use crate::input::reads;
use crate::oracle::BOM;

/// An event's name and data.
type Dispatched = (Vec<u8>, Vec<u8>);

pub fn check(stream: &[u8]) {
    let expected = standard(stream);
    for reads in [vec![stream], reads(stream)] {
        let events = read(&reads);
        let raw: Vec<_> = events.iter().map(|event| &*event.raw).collect();
        assert_eq!(raw.concat(), stream);
        let with_data = events.iter().filter(|event| !event.data.is_empty());
        let seen = with_data.map(|event| (event.name.to_vec(), event.data.to_vec()));
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        events.iter().for_each(check_forwarding);
    }
    // Whatever the guard puts in an event stays in that one event.
    let own = Cleared::unjudged(stream.to_vec(), Unjudged::OwnMessage);
    let own = standard(&own.to_event());
    assert!(own.len() <= 1 && own.iter().all(|(name, _)| name == b"message"));
}

/// A client finds the data that was judged and no other, even if it ends lines only at LF.
fn check_forwarding(event: &Event) {
    let data = |events: Vec<Dispatched>| {
        let trimmed = events.iter().map(|(_, data)| data.trim_ascii().to_vec());
        trimmed.filter(|data| !data.is_empty()).collect::<Vec<_>>()
    };
    let judged = data(vec![(Vec::new(), event.data.to_vec())]);
    let onward = event.unchanged();
    assert_eq!(data(standard(&onward)), judged);
    assert_eq!(data(dispatch(&onward)), judged);
    let replaced = (event.name.to_vec(), b"{}".to_vec());
    assert_eq!(standard(&event.with_data(b"{}\n")), [replaced]);
    assert_eq!(standard(&event.with_data(b"")), []);
}

fn read(reads: &[&[u8]]) -> Vec<Event> {
    let mut reader = EventReader::default();
    reads.iter().for_each(|read| reader.push(read));
    reader.end();
    assert_eq!(reader.buffered(), 0);
    let events = iter::from_fn(|| reader.next_event());
    events.map(|event| event.expect("a small event")).collect()
}

fn standard(stream: &[u8]) -> Vec<Dispatched> {
    let mut with_line_feeds = Vec::new();
    for (at, &byte) in stream.iter().enumerate() {
        match byte {
            b'\r' if stream.get(at + 1) == Some(&b'\n') => {}
            b'\r' => with_line_feeds.push(b'\n'),
            _ => with_line_feeds.push(byte),
        }
    }
    dispatch(&with_line_feeds)
}

/// The events that have data, in lines that end in LF or CRLF. A last one needs no blank line.
fn dispatch(stream: &[u8]) -> Vec<Dispatched> {
    let stream = stream.strip_prefix(BOM.as_bytes()).unwrap_or(stream);
    let mut events = Vec::new();
    let mut name = &b""[..];
    let mut data = Vec::new();
    for line in stream.split(|byte| *byte == b'\n').chain([&b""[..]]) {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let mut parts = line.splitn(2, |byte| *byte == b':');
        let field = parts.next();
        let value = parts.next().unwrap_or_default();
        let value = value.strip_prefix(b" ").unwrap_or(value);
        match field.unwrap_or_default() {
            b"event" => name = value,
            b"data" => data.push(value),
            _ if line.is_empty() => {
                events.push((name.to_vec(), data.join(&b'\n')));
                (name, data) = (b"", Vec::new());
            }
            _ => {}
        }
    }
    events.retain(|(_, data)| !data.is_empty());
    events
}
