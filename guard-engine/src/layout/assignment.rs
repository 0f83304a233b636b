//! The name that stands before a value.

use super::Site;
use super::lines::past_escape;
use crate::simd::{ByteSet, byte, is_any, run_end, run_start};

const MAX_NAME_BYTES: usize = 64;
const MAX_GAP_BYTES: usize = 48;
const MAX_TAG_BYTES: usize = 256;

const ESCAPED_AMPERSAND: &[u8] = b"\\u0026";

static IN_NAME: ByteSet = ByteSet::alphanumeric_and(b"_-.");

/// What joins a name to its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `name = value`, and the like in other languages.
    Equals,
    Colon,
    /// `<name>value</name>`.
    Element,
    /// Only white space, so the name may be any word of a sentence.
    Space,
}

/// The name of a value.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    pub text: &'a [u8],
    pub start: usize,
    pub operator: Operator,
}

impl<'a> Site<'a> {
    /// Whether a name here is that of a parameter in a URL or a form.
    pub fn is_in_query(self, name: Name<'_>) -> bool {
        let before = self.layout.slice(0..name.start);
        let marks = [&b"?"[..], b"&", b"#", b"&amp;", ESCAPED_AMPERSAND];
        name.operator == Operator::Equals && marks.iter().any(|mark| before.ends_with(mark))
    }

    /// The name in a text that goes `name = "`, `"name": "`, `<name>` or `name ` up to here.
    pub fn name(self) -> Option<Name<'a>> {
        let name = name_before(self.text(), self.start)?;
        // In `const KEY: &str = "…"`, the type stands between.
        let is_type = matches!(name.text, b"str" | b"string" | b"String" | b"bytes");
        let declared = || {
            let start = run_start(self.text(), name.start, 1, |byte| byte == b'&');
            name_before(self.text(), start)
        };
        let declared = (is_type && name.operator == Operator::Equals).then(declared);
        declared.flatten().or(Some(name))
    }
}

pub(super) fn name_before(text: &[u8], value: usize) -> Option<Name<'_>> {
    let before = text.get(..value)?;
    let before = before.strip_suffix(b"<![CDATA[").unwrap_or(before);
    let mut opening = run_start(before, before.len(), 4, |byte| is_any(byte, b"\"'`\\"));
    let is_quoted = opening < before.len();
    if is_quoted && let Some([.., b' ' | b'=', b'b' | b'r' | b'u' | b'@']) = before.get(..opening) {
        opening -= 1;
    }
    let is_gap = |byte| is_any(byte, b" \t*");
    let mut operator_end = run_start(before, opening, MAX_GAP_BYTES, is_gap);
    if operator_end < opening && byte(before, operator_end.wrapping_sub(1)) == b'\n' {
        operator_end = continued_line_end(before, operator_end, is_quoted)?;
    }
    let (head, operator) = match before.get(..operator_end)? {
        [.., b':', b':'] => return None,
        [head @ .., b':' | b'=' | b'?', b'='] | [head @ .., b'=' | b'-', b'>'] => {
            (head, Operator::Equals)
        }
        // A default for a variable that is not set.
        [head @ .., b':', b'-'] | [head @ .., b'?', b'?'] => (head, Operator::Equals),
        [head @ .., b'|', b'|'] if is_quoted => (head, Operator::Equals),
        [head @ .., b'='] => (head, Operator::Equals),
        [head @ .., b':'] => (head, Operator::Colon),
        [head @ .., b'>'] => return element(head),
        head if operator_end < opening => (head, Operator::Space),
        _ => return None,
    };
    let gap = run_start(head, head.len(), MAX_GAP_BYTES, is_gap);
    let end = run_start(head, gap, 4, |byte| is_any(byte, b"\"'`\\]"));
    let word = run_start(head, end, MAX_NAME_BYTES, |byte| IN_NAME.has(byte));
    let mut start = past_escape(head, word);
    if head
        .get(start.wrapping_sub(1)..)
        .is_some_and(|rest| rest.starts_with(ESCAPED_AMPERSAND))
    {
        start += ESCAPED_AMPERSAND.len() - 1;
    }
    if operator != Operator::Equals {
        start = phrase_start(head, start, end);
    }
    let text = head.get(start..end).filter(|name| !name.is_empty())?;
    Some(Name {
        text,
        start,
        operator,
    })
}

/// Where the operator ends on the line above, if that line leaves its value to the next.
fn continued_line_end(text: &[u8], line: usize, is_quoted: bool) -> Option<usize> {
    let end = run_start(text, line, 8, |byte| byte.is_ascii_whitespace());
    match text.get(..end)? {
        [head @ .., b' ', b'|' | b'>', b'-'] | [head @ .., b' ', b'|' | b'>'] => {
            head.ends_with(b":").then_some(head.len())
        }
        [.., b':' | b'>'] => Some(end),
        [.., b'='] if is_quoted => Some(end),
        _ => None,
    }
}

/// Takes in up to two words before a plain one, as in `Next page token:`.
fn phrase_start(text: &[u8], mut start: usize, mut end: usize) -> usize {
    for _ in 0..2 {
        let word = text.get(start..end).unwrap_or_default();
        let is_plain = word.iter().all(u8::is_ascii_alphabetic) || matches!(word, [b'0'..=b'9']);
        if byte(text, start.wrapping_sub(1)) != b' ' || !is_plain {
            break;
        }
        end = start - 1;
        let earlier = run_start(text, end, 24, |byte| IN_NAME.has(byte));
        let earlier = past_escape(text, earlier);
        if earlier >= end || !byte(text, earlier).is_ascii_alphabetic() {
            break;
        }
        start = earlier;
    }
    start
}

/// The name of the XML element whose opening tag the text ends in: its tag, unless an attribute
/// or the cell before it names it.
fn element(text: &[u8]) -> Option<Name<'_>> {
    let open = run_start(text, text.len(), MAX_TAG_BYTES, |byte| !is_any(byte, b"<>"));
    let start = open
        .checked_sub(1)
        .filter(|&at| byte(text, at) == b'<' && byte(text, open).is_ascii_alphabetic())?;
    let word = |at| {
        let in_word = |byte| IN_NAME.has(byte) || is_any(byte, b":/");
        text.get(at..run_end(text, at, MAX_NAME_BYTES, in_word))
    };
    let attribute = [&b" name="[..], b" key="].into_iter().find_map(|key| {
        let quote = open + memchr::memmem::find(text.get(open..)?, key)? + key.len();
        word(run_end(text, quote, 4, |byte| is_any(byte, b"\"'\\")))
    });
    let cell_before = || {
        let before = text.get(..start)?.trim_ascii_end();
        let cell = before
            .strip_suffix(b"</td>")
            .or(before.strip_suffix(b"</th>"))?;
        cell.get(run_start(cell, cell.len(), MAX_NAME_BYTES, |byte| byte != b'>')..)
    };
    Some(Name {
        text: attribute.or_else(cell_before).or_else(|| word(open))?,
        start,
        operator: Operator::Element,
    })
}
