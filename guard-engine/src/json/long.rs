//! Long strings, read 64 bytes at a time. Source code has an escape in each line, and here none
//! of the common ones costs a branch.

use std::mem;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, mask8x64, u8x64};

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

/// Where the escapes of one block are.
struct Escapes {
    starts: u64,
    /// The byte after each start.
    letters: u64,
}

impl Escapes {
    /// `carried` is 1 if the block before ended with the start of an escape.
    #[inline(always)]
    fn of(backslash: u64, carried: u64) -> Self {
        const ODD: u64 = 0xaaaa_aaaa_aaaa_aaaa;
        // In a row of backslashes every second one starts an escape. The borrow of a subtraction
        // runs along each row, and tells those that start at an odd offset from the others.
        let free = backslash & !carried;
        let alternate = (free << 1 | ODD).wrapping_sub(free) ^ ODD;
        Self {
            starts: alternate & backslash,
            letters: alternate ^ (backslash | carried),
        }
    }
}

#[inline(always)]
fn skip_blocks<S: Simd>(simd: S, bytes: &[u8], mut at: usize) -> usize {
    let mut carried = 0;
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk::<64>) {
        let block = Block::at(simd, chunk, 0);
        let backslash = bits(block.is(b'\\'));
        let Escapes { starts, letters } = Escapes::of(backslash, carried);
        let common = block.is(b'n') | block.is(b't') | block.is(b'r') | block.is(b'"');
        let ends = bits(block.is(b'"') | block.within(0, 0x1f));
        let unusual = letters & !(bits(common) | backslash) | ends & !letters;
        if unusual != 0 {
            let first = unusual.trailing_zeros();
            return at + first as usize - (letters >> first & 1) as usize;
        }
        (at, carried) = (at + 64, starts >> 63);
    }
    at - carried as usize
}

/// Adds to `text` all but the last block of a valid string. Returns where they start.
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

#[inline(always)]
fn unescape_blocks<S: Simd>(simd: S, body: &[u8], mut text: Vec<u8>) -> (Vec<u8>, usize) {
    let mut read = 0;
    let mut written = text.len();
    let mut carried = 0;
    text.resize(written + body.len(), 0);
    while let Some(source) = body.get(read..).and_then(<[u8]>::first_chunk::<64>)
        && let Some(target) = text.get_mut(written..written + 64)
    {
        let block = Block::at(simd, source, 0);
        let Escapes { starts, letters } = Escapes::of(bits(block.is(b'\\')), carried);
        let is_letter = mask8x64::from_bitmask(simd, letters);
        let mut meant = block.bytes();
        for (letter, control) in [(b'n', b'\n'), (b't', b'\t'), (b'r', b'\r')] {
            meant = (is_letter & block.is(letter)).select(u8x64::splat(simd, control), meant);
        }
        (meant.compress(mask8x64::from_bitmask(simd, !starts))).store_slice(target);
        let rare = letters & bits(block.is(b'u') | block.is(b'b') | block.is(b'f'));
        if rare == 0 {
            written += starts.count_zeros() as usize;
            (read, carried) = (read + 64, starts >> 63);
            continue;
        }
        written += (!starts & !rare & (rare - 1)).count_ones() as usize;
        (read, carried) = (read + rare.trailing_zeros() as usize - 1, 0);
        // Text that is not Latin is often all `\u`.
        while let Some([b'\\', b'u' | b'b' | b'f', ..]) = body.get(read..)
            && let Some(target) = text.get_mut(written..written + 4)
        {
            let (character, width) = escape(body, read);
            (read, written) = (read + width, written + character.encode_utf8(target).len());
        }
    }
    text.truncate(written);
    (text, read - carried as usize)
}

#[cfg(test)]
mod tests {
    use fearless_simd::Level;

    use super::*;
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
    fn every_width_of_vector_decodes_alike() {
        let narrower = [
            Some(Level::baseline()),
            #[cfg(target_arch = "x86_64")]
            WIDEST.as_sse4_2().map(Level::Sse4_2),
            #[cfg(target_arch = "x86_64")]
            WIDEST.as_avx2().map(Level::Avx2),
        ];
        for_texts_of(&VALID, 100, |body| {
            let decoded = |level| dispatch!(level, simd => unescape_blocks(simd, body.as_bytes(), Vec::new()));
            let expected = decoded(*WIDEST);
            assert!(
                narrower
                    .iter()
                    .flatten()
                    .all(|&level| decoded(level) == expected)
            );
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
