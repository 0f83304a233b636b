//! The strict reader against serde_json.
//!
//! It differs on purpose in four ways, which [`oracle::valid_line`] and [`oracle::text`] spell out
//! with [`MAX_DEPTH`]: it skips a BOM, refuses a line break between tokens, limits nesting, and
//! decodes a lone surrogate as U+FFFD.

use std::collections::HashSet;

use guard_engine::internals::{Document, KeyStack, Kind, Str, Value};

use crate::input::dice;
use crate::lenient;
use crate::oracle::{self, Node};

const MAX_DEPTH: usize = 256;

pub fn check(input: &[u8]) {
    compare(input);
    // Few random inputs are JSON, and many are the inside of a string.
    compare(&[b"\"", input, b"\""].concat());
}

fn compare(line: &[u8]) {
    let expected = oracle::valid_line(line).filter(|json| oracle::depth(json) <= MAX_DEPTH);
    let expected = expected.map(Node::of);
    match (Document::parse(line), &expected) {
        (Ok(document), Some(node)) => same_value(document.root(), node),
        (Err(_), None) => {}
        (Ok(_), None) => panic!("accepted what serde_json refuses"),
        (Err(why), Some(_)) => panic!("refused what serde_json accepts: {why:?}"),
    }
    lenient::check(line, expected.as_ref());
}

fn same_value(value: Value<'_>, node: &Node<'_>) {
    assert!(std::ptr::eq(value.raw(), node.raw), "not {}", node.raw);
    let kind = match node.raw.as_bytes()[0] {
        b'{' => Kind::Object,
        b'[' => Kind::Array,
        b'"' => Kind::String,
        _ if node.raw.parse::<bool>().is_ok() => Kind::Boolean,
        _ if node.raw == "null" => Kind::Null,
        _ => Kind::Number,
    };
    assert_eq!(value.kind(), kind);
    assert_eq!(value.as_str().is_some(), kind == Kind::String);
    if let Some(string) = value.as_str() {
        same_string(string, value.line(), node.raw);
    }
    assert_eq!(value.elements().count(), node.elements.len());
    for (element, expected) in value.elements().zip(&node.elements) {
        same_value(element, expected);
    }
    same_members(value, node);
}

fn same_members(object: Value<'_>, node: &Node<'_>) {
    assert_eq!(object.members().count(), node.members.len());
    let mut stack = KeyStack::default();
    let mut names = HashSet::new();
    let mark = stack.open();
    for ((key, value), (token, expected)) in object.members().zip(&node.members) {
        same_string(key, object.line(), token);
        same_value(value, expected);
        stack.push(key, &key.decode());
        names.insert(oracle::text(token));
    }
    let is_distinct = names.len() == node.members.len();
    assert_eq!(stack.close(mark, object).is_ok(), is_distinct);

    let ids: Vec<_> = node.all("id").map(|id| id.raw).collect();
    match object.field("id") {
        Ok(found) => assert_eq!(Vec::from_iter(found.map(Value::raw)), ids),
        Err(_) => {
            let stem = |name: &String| name.split('\0').next().map(str::to_ascii_lowercase);
            let is_alias = |name: &String| name != "id" && stem(name).as_deref() == Some("id");
            assert!(ids.len() > 1 || names.iter().any(is_alias));
        }
    }
}

fn same_string(string: Str<'_>, line: &[u8], token: &str) {
    let text = oracle::text(token);
    assert_eq!(&line[string.span()], token.as_bytes());
    assert_eq!(string.decode(), text);
    assert_eq!(string.decode_in(&mut "left over".to_owned()), text);

    // A redaction cuts the token at these offsets, so each piece must stand alone.
    let mut dice = dice(token.as_bytes());
    let mut offsets = string.offsets();
    let mut start = 0;
    let mut encoded_start = offsets.locate(0);
    while start < text.len() {
        let end = text.ceil_char_boundary(dice.usize(start + 1..=text.len()));
        let encoded_end = offsets.locate(end);
        let piece = [b"\"", &line[encoded_start..encoded_end], b"\""].concat();
        let piece = oracle::valid(&piece).expect("no escape or character is cut");
        assert_eq!(oracle::text(piece), text[start..end]);
        (start, encoded_start) = (end, encoded_end);
    }
    assert_eq!(encoded_start, string.span().end - 1);
}
