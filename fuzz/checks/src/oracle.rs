//! JSON as serde_json reads it, with nothing lost: numbers stay text, and repeated keys stay.

use std::fmt;

use bytes::Bytes;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

pub const BOM: &str = "\u{feff}";

/// A value as it was written, and its children.
pub struct Node<'a> {
    pub raw: &'a str,
    pub members: Vec<(&'a str, Node<'a>)>,
    pub elements: Vec<Node<'a>>,
}

impl<'a> Node<'a> {
    /// `raw` is one valid value.
    pub fn of(raw: &'a str) -> Self {
        let raw = raw.trim_ascii();
        let mut members = Vec::new();
        let mut elements = Vec::<&RawValue>::new();
        if raw.starts_with('{') {
            let read = serde_json::Deserializer::from_str(raw).deserialize_map(Members);
            members = read.expect("an object");
        } else if raw.starts_with('[') {
            elements = serde_json::from_str(raw).expect("an array");
        }
        let member =
            |(key, value): (&'a RawValue, &'a RawValue)| (key.get(), Self::of(value.get()));
        Self {
            raw,
            members: members.into_iter().map(member).collect(),
            elements: elements
                .iter()
                .map(|element| Self::of(element.get()))
                .collect(),
        }
    }

    /// Every member of that name, since parsers differ on which one counts.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Self> {
        let named = self
            .members
            .iter()
            .filter(move |member| text(member.0) == name);
        named.map(|(_, value)| value)
    }

    pub fn has(&self, name: &str, wanted: &str) -> bool {
        (self.all(name)).any(|member| member.raw.starts_with('"') && text(member.raw) == wanted)
    }

    /// The elements of a batch, or else the value itself.
    pub fn messages(&self) -> &[Self] {
        if self.raw.starts_with('[') {
            &self.elements
        } else {
            std::slice::from_ref(self)
        }
    }
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// The bytes, if they are one value by RFC 8259's grammar. When serde_json skips a value it limits
/// neither depth nor numbers, and accepts a lone surrogate.
pub fn valid(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?;
    serde_json::from_str::<IgnoredAny>(text).ok().map(|_| text)
}

/// Like [`valid`], for a line of a stream: it may have a BOM, and no line break but its last.
pub fn valid_line(line: &[u8]) -> Option<&str> {
    let line = line.strip_prefix(BOM.as_bytes()).unwrap_or(line);
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    valid(line).filter(|text| !text.contains(['\r', '\n']))
}

/// How deep valid JSON nests.
pub fn depth(json: &str) -> usize {
    let mut depth = 0;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// What a string token says, with U+FFFD for a lone surrogate.
pub fn text(token: &str) -> String {
    serde_json::from_str(token).unwrap_or_else(|_| {
        // As bytes, serde_json gives a surrogate the three that UTF-8 forbids.
        let mut bytes = Vec::from(serde_json::from_str::<Bytes>(token).expect("a string"));
        for at in 0..bytes.len() {
            if let [0xED, 0xA0..=0xBF, _, ..] = bytes[at..] {
                bytes[at..at + 3].copy_from_slice("\u{fffd}".as_bytes());
            }
        }
        String::from_utf8(bytes).expect("only surrogates are not UTF-8")
    })
}
