//! The headers that repeat a request's method, name and arguments, and must follow an edit to them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue};
use serde_json::Value;

const PREFIX: &str = "mcp-param-";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// Gives each header the edited value of the argument that it mirrored.
///
/// A server rejects a header that differs from the body, and the old one would leak what was cut.
pub fn mirror_edits(headers: &mut HeaderMap, original: &[u8], edited: &[u8]) {
    let names = headers
        .keys()
        .filter(|name| name.as_str().starts_with(PREFIX));
    let names: Vec<_> = names.cloned().collect();
    if (names.is_empty() && !headers.contains_key(METHOD))
        || original.trim_ascii() == edited.trim_ascii()
    {
        return;
    }
    let parse = |message| serde_json::from_slice::<Value>(message).ok();
    let messages = parse(original).zip(parse(edited));
    // Compression turns a wrapped call into the real one, or into a request for the list.
    for (header, pointer) in [(METHOD, "/method"), (NAME, "/params/name")] {
        let Some((old, new)) = messages.as_ref().filter(|_| headers.contains_key(header)) else {
            continue;
        };
        match new.pointer(pointer) {
            value if value == old.pointer(pointer) => None,
            value => match value.and_then(|value| header_of(value.as_str()?)) {
                Some(value) => headers.insert(header, value),
                None => headers.remove(header),
            },
        };
    }
    for name in names {
        let sent = headers.get(&name).and_then(text_of);
        let value = sent.zip(messages.as_ref()).and_then(|(sent, (old, new))| {
            header_of(replacement(&sent, old, new).unwrap_or(&sent))
        });
        match value {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        };
    }
}

/// What has become of the member of `old` that held `text`, if it has changed.
fn replacement<'a>(text: &str, old: &Value, new: &'a Value) -> Option<&'a str> {
    match old {
        Value::Object(members) => {
            (members.iter()).find_map(|(key, old)| replacement(text, old, new.get(key)?))
        }
        Value::String(old) if old == text => new.as_str().filter(|new| *new != text),
        Value::Number(old) if old.to_string() == text => new.as_str(),
        _ => None,
    }
}

fn unwrapped(text: &str) -> Option<&str> {
    text.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

/// What a mirroring header says.
pub fn text_of(header: &HeaderValue) -> Option<String> {
    let text = header.to_str().ok()?;
    match unwrapped(text) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}

/// The header that mirrors a text, in base64 if it could not stand there as it is.
pub fn header_of(text: &str) -> Option<HeaderValue> {
    let is_printable = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable && text.trim() == text && unwrapped(text).is_none() {
        text.parse().ok()
    } else {
        ([WRAPPER.0, &STANDARD.encode(text), WRAPPER.1]
            .concat()
            .parse())
        .ok()
    }
}
