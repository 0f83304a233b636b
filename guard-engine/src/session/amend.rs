//! Reads a frame again once the rules have judged it, to add to it.

use crate::json::{Document, Kind, Value, array, edited, quoted, without_terminator};
use crate::mcp::{Frame, MAX_BATCH, MAX_FRAME_BYTES};
use crate::model::{Forward, Verdict};

/// What the other side is to receive.
pub fn passed_on(frame: &Frame, verdict: &Verdict) -> Option<Frame> {
    match &verdict.forward {
        Forward::Original => Some(frame.clone()),
        Forward::Replaced(line) => Some(Frame::Line(line.clone())),
        Forward::Nothing => None,
    }
}

/// A frame that is valid JSON. Any other is for the rules to refuse.
pub fn parse(frame: &Frame) -> Option<Document<'_>> {
    let line = frame
        .bytes()
        .filter(|line| without_terminator(line).len() <= MAX_FRAME_BYTES)?;
    let document = Document::parse(line).ok()?;
    let fits = document.root().elements().nth(MAX_BATCH).is_none();
    fits.then_some(document)
}

/// A frame's messages, and whether they are a batch.
pub fn messages_of<'a>(document: &'a Document<'_>) -> (Vec<Value<'a>>, bool) {
    let root = document.root();
    match root.kind() {
        Kind::Array => (root.elements().collect(), true),
        _ => (vec![root], false),
    }
}

/// A reply with words of the guard's own at its end. `None` unless it is a failure.
pub fn with_words(reply: Value<'_>, words: &str) -> Option<String> {
    let has_failed = |result: &Value<'_>| {
        result
            .hint("isError")
            .is_some_and(|flag| flag.raw() == "true")
    };
    let part = reply
        .hint("error")
        .or(reply.hint("result").filter(has_failed))?;
    let amended = edited(part, |key, value| match (key, value.as_str()) {
        ("message", Some(message)) => Some(quoted(&format!("{} {words}", message.decode()))),
        ("content", None) if value.kind() == Kind::Array => {
            let added = format!(r#"{{"type":"text","text":{}}}"#, quoted(words));
            Some(array(value.elements().map(Value::raw).chain([&*added])))
        }
        _ => Some(value.raw().into()),
    });
    Some(edited(reply, |_, value| {
        Some(if value.start() == part.start() {
            amended.clone()
        } else {
            value.raw().into()
        })
    }))
}
