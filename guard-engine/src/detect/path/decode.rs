//! A path or URL with every layer of encoding removed.
//!
//! The shared readings show windows of a text. A path is judged by all of its components at once,
//! so it is decoded whole.

use std::borrow::Cow;

use crate::normalise::fold;

pub fn decoded(text: &str) -> Cow<'_, str> {
    let folded = folded(text);
    if folded.contains('%') {
        self::folded(&unescaped(&folded)).into_owned().into()
    } else {
        folded
    }
}

/// Folding drops control characters, and a NUL decides where a path ends.
fn folded(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    // Windows maps these to a slash and a backslash when it narrows a name.
    let text = text
        .replace(['\u{2215}', '\u{2044}'], "/")
        .replace('\u{2216}', "\\");
    let parts: Vec<_> = text.split('\0').map(fold).collect();
    parts.join("\0").into()
}

/// Reduces the end of the output after each byte, so that any depth takes one pass.
fn unescaped(text: &str) -> String {
    let mut bytes = Vec::with_capacity(text.len());
    for byte in text.bytes() {
        bytes.push(byte);
        while reduce(&mut bytes).is_some() {}
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn reduce(bytes: &mut Vec<u8>) -> Option<()> {
    let hex = |digits: &[u8]| {
        (digits.iter()).try_fold(0, |sum, &digit| {
            Some(sum << 4 | char::from(digit).to_digit(16)?)
        })
    };
    let (length, byte) = match **bytes {
        [.., b'%', high, low] => (3, hex(&[high, low])? as u8),
        [.., b'%', b'u' | b'U', a, b, c, d] => {
            let character = char::from_u32(hex(&[a, b, c, d])?)?;
            bytes.truncate(bytes.len() - 6);
            bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
            return Some(());
        }
        // Overlong UTF-8. The decoders that accept it do not check the last byte's top bits either.
        [.., lead @ (0xc0 | 0xc1), last] if last != b'%' && !last.is_ascii_hexdigit() => {
            (2, (lead & 1) << 6 | last & 0x3f)
        }
        [.., 0xf0, 0x80, 0x80, last @ 0x80..=0xbf] => (4, last & 0x3f),
        [.., 0xe0, middle @ (0x80 | 0x81), last @ 0x80..=0xbf] => {
            (3, (middle & 1) << 6 | last & 0x3f)
        }
        _ => return None,
    };
    bytes.truncate(bytes.len() - length);
    bytes.push(byte);
    Some(())
}
