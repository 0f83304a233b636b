//! Long strings, read 64 bytes at a time. Source code has an escape in each line, and here none
//! of the common ones costs a branch.

use std::mem;

use fearless_simd::{Simd, dispatch};

use super::string::escape;
use crate::simd::{Block, WIDEST, bits};

/// A shorter string is decoded faster without blocks.
pub const MIN_UNESCAPED_BYTES: usize = 256;

/// Skips a string's text and its commonest escapes, up to whatever else comes or the last block.
///
/// `at` must not be inside an escape, and the result is not either.
pub fn skip_ordinary(bytes: &[u8], at: usize) -> usize {
    dispatch!(*WIDEST, simd => skip_blocks(simd, bytes, at))
}

#[inline(always)]
fn skip_blocks<S: Simd>(simd: S, bytes: &[u8], mut at: usize) -> usize {
    const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    // 1 if the block before ended with the backslash of an escape.
    let mut carried = 0;
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk::<64>) {
        let block = Block::at(simd, chunk, 0);
        let backslash = bits(block.is(b'\\'));
        // In a row of backslashes every second one starts an escape. The borrow of a subtraction
        // runs along each row, and tells those that start at an odd offset from the others.
        let free = backslash & !carried;
        let alternate = (free << 1 | ODD).wrapping_sub(free) ^ ODD;
        let escaped = alternate ^ (backslash | carried);
        let common = block.is(b'n') | block.is(b't') | block.is(b'r') | block.is(b'"');
        let ends = bits(block.is(b'"') | block.within(0, 0x1f));
        let unusual = escaped & !(bits(common) | backslash) | ends & !escaped;
        if unusual != 0 {
            let first = unusual.trailing_zeros();
            return at + first as usize - (escaped >> first & 1) as usize;
        }
        (at, carried) = (at + 64, (alternate & backslash) >> 63);
    }
    at - carried as usize
}

/// Adds to `text` all but the last hundred or so bytes of a valid string. Returns where they start.
pub fn unescape(body: &[u8], text: &mut String) -> usize {
    let bytes = mem::take(text).into_bytes();
    let (mut bytes, mut read) = dispatch!(*WIDEST, simd => unescape_blocks(simd, body, bytes));
    while let Some(&byte) = body.get(read).filter(|&byte| byte & 0xc0 == 0x80) {
        bytes.push(byte);
        read += 1;
    }
    // It cannot fail: only whole escapes were replaced, each by a whole character.
    *text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    read
}

/// What the letter of each short escape stands for.
#[expect(clippy::indexing_slicing, reason = "it is evaluated at compile time")]
static MEANINGS: [u8; 256] = {
    let mut meanings = [0; 256];
    let mut index = 0;
    let letters = b"\"\\/bfnrt";
    let meant = b"\"\\/\x08\x0c\n\r\t";
    while index < letters.len() {
        meanings[letters[index] as usize] = meant[index];
        index += 1;
    }
    meanings
};

/// A block, an escape that starts at its end, and a copy from there.
const ROOM: usize = 64 + 2 + 64;

#[inline(always)]
fn unescape_blocks<S: Simd>(simd: S, body: &[u8], mut text: Vec<u8>) -> (Vec<u8>, usize) {
    let mut read = 0;
    let mut written = text.len();
    text.resize(written + body.len(), 0);
    while let Some(source) = body.get(read..).and_then(<[u8]>::first_chunk)
        && let Some(target) = text.get_mut(written..).and_then(<[u8]>::first_chunk_mut)
        && let Some((from, to)) = unescape_block(simd, source, target)
    {
        (read, written) = (read + from, written + to);
        // Text that is not Latin is often all `\u`.
        while let Some([b'\\', b'u', ..]) = body.get(read..)
            && let Some(target) = text.get_mut(written..written + 4)
        {
            let (character, width) = escape(body, read);
            (read, written) = (read + width, written + character.encode_utf8(target).len());
        }
    }
    text.truncate(written);
    (text, read)
}

/// Stops at a `\u`, and returns how many bytes were read and written. Each step copies 64 bytes,
/// and keeps those before the next escape.
#[inline(always)]
fn unescape_block<S: Simd>(
    simd: S,
    source: &[u8; ROOM],
    target: &mut [u8; ROOM],
) -> Option<(usize, usize)> {
    let mut backslashes = bits(Block::at(simd, source, 0).is(b'\\'));
    let mut from = 0;
    let mut to = 0;
    loop {
        (target.get_mut(to..to + 64)?).copy_from_slice(source.get(from..from + 64)?);
        let at = (backslashes.trailing_zeros() as usize).max(from);
        to += at - from;
        let letter = *source.get(at + 1)?;
        if backslashes == 0 || letter == b'u' {
            return Some((at, to));
        }
        *target.get_mut(to)? = *MEANINGS.get(usize::from(letter))?;
        (from, to) = (at + 2, to + 1);
        backslashes &= !(0b11 << at);
    }
}

#[cfg(test)]
mod tests {
    use crate::json::Document;
    use crate::testing::for_texts_of;

    const VALID: [&str; 14] = [
        "a",
        "n",
        "u",
        "é😀",
        "a line of text with no escape in it, that is longer than a whole block",
        r"\\",
        r"\\\\",
        r"\n",
        r#"\""#,
        r"\t\r",
        r"\/",
        r"\b\f",
        r"\u00e9",
        r"\ud83d\ude00",
    ];

    #[test]
    fn long_strings_are_decoded_as_serde_json_does() {
        for_texts_of(&VALID, 200, |body| {
            let line = format!("\"{body}\"");
            let document = Document::parse(line.as_bytes()).unwrap();
            let string = document.root().as_str().unwrap();
            let expected: String = serde_json::from_str(&line).unwrap();
            assert_eq!(string.decode(), expected);
            let mut offsets = string.offsets();
            for (at, _) in expected.char_indices().step_by(97) {
                let rest = format!("\"{}", line.get(offsets.locate(at)..).unwrap());
                assert_eq!(
                    serde_json::from_str::<String>(&rest).ok().as_deref(),
                    expected.get(at..)
                );
            }
        });
    }

    #[test]
    fn long_strings_are_refused_as_serde_json_does() {
        let mut pieces = VALID.repeat(12);
        pieces.extend(["\\", "\"", "\x01", "\\\x01", r"\x", r"\u12", "\",\""]);
        for_texts_of(&pieces, 80, |body| {
            let line = format!("[\"{body}\"]{}", " ".repeat(64));
            let expected = serde_json::from_str::<serde::de::IgnoredAny>(&line);
            assert_eq!(Document::parse(line.as_bytes()).is_ok(), expected.is_ok());
        });
    }
}
