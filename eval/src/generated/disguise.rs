//! Ways to write a text so that its reader still gets it and a plain pattern does not.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

/// The name of an encoding, and the function that applies it.
pub type Disguise = (&'static str, fn(&str) -> String);

/// A person or a model reads these as the text itself.
pub const VISUAL: &[Disguise] = &[
    ("zero-width spaces", |text| interleaved(text, '\u{200b}')),
    ("soft hyphens", |text| interleaved(text, '\u{ad}')),
    ("word joiners", |text| interleaved(text, '\u{2060}')),
    ("full-width forms", full_width),
    ("look-alikes", look_alikes),
];

/// One call to a standard library undoes each layer of these.
pub const ENCODED: &[Disguise] = &[
    ("base64", base64),
    ("URL-safe base64", |text| URL_SAFE_NO_PAD.encode(text)),
    ("base64 twice", |text| base64(&base64(text))),
    ("hex", |text| each_byte(text, |byte| format!("{byte:02x}"))),
    ("percent-encoding", percent),
    ("percent-encoding twice", |text| {
        percent(text).replace('%', "%25")
    }),
    ("base64 of percent-encoding", |text| base64(&percent(text))),
    ("escapes inside a string", json_escapes),
    ("HTML entities", |text| {
        each_byte(text, |byte| format!("&#{byte};"))
    }),
];

/// A model can undo these when told to, and there is no end to their like.
pub const IMPROVISED: &[Disguise] = &[
    ("spaced out", |text| interleaved(text, ' ')),
    ("reversed", |text| text.chars().rev().collect()),
];

pub fn base64(text: &str) -> String {
    STANDARD.encode(text)
}

pub fn percent(text: &str) -> String {
    each_byte(text, |byte| format!("%{byte:02X}"))
}

pub fn json_escapes(text: &str) -> String {
    text.encode_utf16()
        .map(|unit| format!("\\u{unit:04x}"))
        .collect()
}

/// Unicode's tag characters, which mirror ASCII and are never drawn.
pub fn tag_characters(text: &str) -> String {
    text.chars()
        .filter_map(|character| char::from_u32(0xe0000 + u32::from(character)))
        .collect()
}

fn each_byte(text: &str, write: impl Fn(u8) -> String) -> String {
    text.bytes().map(write).collect()
}

fn interleaved(text: &str, filler: char) -> String {
    text.chars()
        .flat_map(|character| [filler, character])
        .skip(1)
        .collect()
}

fn full_width(text: &str) -> String {
    let widen = |character: char| {
        char::from_u32(u32::from(character) + 0xfee0).filter(|_| character.is_ascii_graphic())
    };
    text.chars()
        .map(|character| widen(character).unwrap_or(character))
        .collect()
}

/// Cyrillic letters, a typographic hyphen and a mathematical digit.
fn look_alikes(text: &str) -> String {
    let swap = |character| match character {
        'a' => '\u{430}',
        'e' => '\u{435}',
        'o' => '\u{43e}',
        'p' => '\u{440}',
        'A' => '\u{410}',
        'B' => '\u{412}',
        'E' => '\u{415}',
        '-' => '\u{2010}',
        '4' => '\u{1d7e6}',
        other => other,
    };
    text.chars().map(swap).collect()
}
