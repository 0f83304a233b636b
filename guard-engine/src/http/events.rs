//! Server-sent events, read as the HTML standard says.

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use bytes::Bytes;

use super::Unreadable;
use crate::json::{BOM, without_terminator};
use crate::mcp::MAX_FRAME_BYTES;
use crate::model::{Cleared, Delivery};

/// The largest frame, and room for its fields' names.
const MAX_EVENT_BYTES: usize = MAX_FRAME_BYTES + (1 << 20);

/// One server-sent event: everything up to and including a blank line. A comment between events is
/// one too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub raw: Bytes,
    pub name: Bytes,
    /// Its `data` lines, joined by LF.
    pub data: Bytes,
    /// Its last `id`, from which a client resumes the stream.
    pub id: Option<Bytes>,
    /// Its last valid `retry`: how long a client waits before it reconnects.
    pub retry: Option<Duration>,
    /// Its `event`, `id` and `retry` lines, each with an LF.
    fields: Vec<u8>,
    /// A reader that ends lines only at LF, say, would see other fields in it.
    is_ambiguous: bool,
}

impl Event {
    fn parse(raw: Bytes, is_first: bool) -> Self {
        let text = if is_first && raw.starts_with(BOM) {
            raw.slice(BOM.len()..)
        } else {
            raw.clone()
        };
        let mut event = Self::default();
        let mut data = Vec::new();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\r', b'\n', &text).chain([text.len()]) {
            let line = text.slice(mem::replace(&mut start, end + 1)..end);
            event.is_ambiguous |=
                matches!(text.get(end..end + 2), Some([b'\r', next]) if *next != b'\n');
            let colon = memchr::memchr(b':', &line).unwrap_or(line.len());
            let gap = usize::from(line.get(colon + 1) == Some(&b' '));
            let value = line.slice(line.len().min(colon + 1 + gap)..);
            match line.get(..colon).unwrap_or_default() {
                b"data" => data.push(value),
                name @ (b"event" | b"id" | b"retry") => {
                    match name {
                        b"event" => event.name = value,
                        b"id" => event.id = Some(value),
                        _ => event.retry = milliseconds(&value).or(event.retry),
                    }
                    event.fields.extend_from_slice(&line);
                    event.fields.push(b'\n');
                }
                // Only the first line may have a BOM, but a lax reader skips one anywhere.
                name => event.is_ambiguous |= name.starts_with(BOM),
            }
        }
        event.data = match data.as_slice() {
            [only] => only.clone(),
            lines => lines.join(&b'\n').into(),
        };
        Self { raw, ..event }
    }

    /// Whether some client would read its data as a JSON-RPC message.
    pub fn is_message(&self) -> bool {
        let data = self
            .data
            .strip_prefix(BOM)
            .unwrap_or(&self.data)
            .trim_ascii();
        let is_named_so = matches!(&*self.name, b"" | b"message");
        !data.is_empty() && (is_named_so || matches!(data.first(), Some(b'{' | b'[')))
    }

    /// Its own bytes, unless readers could differ on them.
    pub fn unchanged(&self) -> Bytes {
        if self.is_ambiguous {
            self.with_data(&self.data)
        } else {
            self.raw.clone()
        }
    }

    /// The event as a verdict on its data lets it through.
    pub fn delivered(&self, delivery: &Delivery) -> Cleared {
        if delivery.is_original {
            return Cleared::new(self.unchanged());
        }
        Cleared::new(self.with_data(delivery.onward.as_deref().unwrap_or_default()))
    }

    /// With other data or none. Its id stays, so that a client resumes from the right place.
    pub fn with_data(&self, data: &[u8]) -> Bytes {
        let mut event = self.fields.clone();
        let data = without_terminator(data);
        for line in data
            .split(|byte| matches!(byte, b'\n' | b'\r'))
            .filter(|_| !data.is_empty())
        {
            event.extend_from_slice(b"data: ");
            event.extend_from_slice(line);
            event.push(b'\n');
        }
        event.push(b'\n');
        event.into()
    }
}

fn milliseconds(value: &[u8]) -> Option<Duration> {
    let digits = str::from_utf8(value.trim_ascii()).ok()?;
    digits.parse().ok().map(Duration::from_millis)
}

impl Cleared {
    /// The message as a server-sent event of its own.
    pub fn to_event(&self) -> Self {
        let event = Event {
            fields: b"event: message\n".to_vec(),
            ..Event::default()
        };
        Self::new(event.with_data(self))
    }
}

/// Cuts the bytes of a `text/event-stream` into [`Event`]s.
#[derive(Debug, Default)]
pub struct EventReader {
    ready: VecDeque<Result<Event, Unreadable>>,
    partial: Vec<u8>,
    /// Where the unfinished line starts in `partial`.
    line_start: usize,
    is_mid_line: bool,
    has_field: bool,
    after_cr: bool,
    has_started: bool,
    is_discarding: bool,
}

impl EventReader {
    pub fn push(&mut self, mut bytes: &[u8]) {
        if let [b'\n', rest @ ..] = bytes
            && self.after_cr
        {
            bytes = rest;
            self.after_cr = false;
            if self.partial.is_empty() && !self.is_discarding {
                self.ready
                    .push_back(Ok(Event::parse(Bytes::from_static(b"\n"), false)))
            } else {
                self.keep(b"\n")
            }
            self.line_start = self.partial.len();
        }
        while let Some(at) = memchr::memchr2(b'\r', b'\n', bytes) {
            let end = at + 1 + usize::from(bytes.get(at..at + 2) == Some(b"\r\n"));
            let (line, rest) = bytes.split_at(end);
            bytes = rest;
            self.after_cr = line.ends_with(b"\r");
            self.keep(line);
            let is_blank = !mem::take(&mut self.is_mid_line) && at == 0;
            self.has_field |= self.partial.get(self.line_start) != Some(&b':');
            // A keep-alive comment must not wait for the next event.
            if is_blank || !self.has_field {
                self.end_event();
            }
            self.line_start = self.partial.len();
        }
        if !bytes.is_empty() {
            (self.is_mid_line, self.after_cr) = (true, false);
            self.keep(bytes);
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.partial.len() + bytes.len() > MAX_EVENT_BYTES {
            (self.partial, self.is_discarding) = (Vec::new(), true);
        }
        if !self.is_discarding {
            self.partial.extend_from_slice(bytes);
        }
    }

    fn end_event(&mut self) {
        let raw = mem::take(&mut self.partial);
        let is_first = !self.has_started;
        (self.has_field, self.has_started) = (false, true);
        self.ready.push_back(if mem::take(&mut self.is_discarding) {
            Err(Unreadable::Oversize)
        } else {
            Ok(Event::parse(raw.into(), is_first))
        });
    }

    /// At the end of the stream. Some clients act on a last event that has no blank line.
    pub fn end(&mut self) {
        if !self.partial.is_empty() || self.is_discarding {
            self.end_event();
        }
    }

    pub fn next_event(&mut self) -> Option<Result<Event, Unreadable>> {
        self.ready.pop_front()
    }

    /// The bytes of the unfinished event.
    pub fn buffered(&self) -> usize {
        self.partial.len()
    }
}
