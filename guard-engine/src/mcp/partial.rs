//! Finds who is waiting on a line that cannot be inspected, so that nobody hangs.

use std::mem;

use serde::{Deserialize, Serialize};

use super::{Method, RawId};
use crate::json::lax_eq;
use crate::json::lenient::{Observer, Progress, Scanner, text_of};

/// The most messages that are answered from one line.
const MAX_MESSAGES: usize = 4096;

/// What could be read of one message in a line that is invalid or too long.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartialMessage {
    pub id: Option<RawId>,
    pub method: Option<Method>,
    /// It has a `jsonrpc` key.
    pub versioned: bool,
    /// It has a `result` or `error` key.
    pub answers: bool,
    /// Its result has `content`, as a tool's does.
    pub has_content: bool,
}

impl PartialMessage {
    /// Whether this was meant as a message. Answering a log line would end a request for nothing.
    pub fn is_message(&self) -> bool {
        match self.method {
            Some(method) => self.versioned || method != Method::Other,
            None => self.versioned || (self.answers && self.id.is_some()),
        }
    }
}

/// What could be read of a line that is invalid or too long: enough to answer it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartialFrame {
    pub is_batch: bool,
    /// It starts as an object or array does.
    pub is_json: bool,
    #[serde(rename = "remnants")]
    pub partial_messages: Vec<PartialMessage>,
}

impl PartialFrame {
    pub fn of(line: &[u8]) -> Self {
        let mut reader = PartialFrameReader::default();
        reader.feed(line);
        reader.finish()
    }
}

/// The method's label and the id of each request in a line, which may be cut short or invalid.
pub fn lost_requests(line: &[u8]) -> Vec<(&'static str, RawId)> {
    let partial_messages = PartialFrame::of(line).partial_messages.into_iter();
    let requests = partial_messages
        .filter_map(|partial_message| Some((partial_message.method?.label(), partial_message.id?)));
    requests.collect()
}

/// Builds a [`PartialFrame`] from a line piece by piece, in bounded memory.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartialFrameReader {
    scanner: Scanner,
    collector: Collector,
}

impl PartialFrameReader {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.scanner.feed(bytes, &mut self.collector);
    }

    pub fn finish(mut self) -> PartialFrame {
        // A line that was cut short may end in the middle of a message, on its id.
        self.feed(b" ");
        self.collector.end();
        PartialFrame {
            is_batch: self.scanner.is_batch(),
            is_json: !matches!(self.scanner.progress(), Progress::Blank | Progress::NotJson),
            partial_messages: self.collector.partial_messages,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Collector {
    current: PartialMessage,
    #[serde(rename = "remnants")]
    partial_messages: Vec<PartialMessage>,
}

impl Observer for Collector {
    fn key(&mut self, path: &[String]) {
        let partial_message = &mut self.current;
        match path {
            [key] if lax_eq(key, "jsonrpc") => partial_message.versioned = true,
            [key] if lax_eq(key, "method") => partial_message.method = Some(Method::Unknown),
            [key] if lax_eq(key, "result") || lax_eq(key, "error") => {
                partial_message.answers = true
            }
            [outer, key] if outer == "result" && key == "content" => {
                partial_message.has_content = true
            }
            _ => {}
        }
    }

    fn scalar(&mut self, path: &[String], token: &[u8]) {
        let partial_message = &mut self.current;
        match path {
            // The last exact `id` wins, as it does in most parsers.
            [key] if key == "id" || (partial_message.id.is_none() && lax_eq(key, "id")) => {
                partial_message.id = RawId::parse(token);
            }
            [key] if lax_eq(key, "method") => {
                let method = text_of(token).map(|name| Method::parse(&name));
                partial_message.method = method.or(partial_message.method);
            }
            _ => {}
        }
    }

    fn end(&mut self) {
        let partial_message = mem::take(&mut self.current);
        if partial_message.is_message() && self.partial_messages.len() < MAX_MESSAGES {
            self.partial_messages.push(partial_message);
        }
    }
}
