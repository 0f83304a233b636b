//! Base64 that the protocol carries: images, sounds and files.

use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, STANDARD};
use base64::{Engine, alphabet};

/// Clients ignore spare bits at the end, so the guard must too.
const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    NO_PAD.with_decode_allow_trailing_bits(true),
);

/// No image, sound or file worth skipping is shorter than this in base64.
const MIN_BASE64_BYTES: usize = 32;

/// How many symbols it takes to see that an image or a sound is no text.
const PROBE_SYMBOLS: usize = 64;

pub enum Blob {
    Text(String),
    Binary,
    /// It is not what its place promises, and is inspected like any other string.
    Other,
}

impl Blob {
    pub fn read(string: &str) -> Self {
        // Some writers wrap the lines. With no early exit this is vectorised.
        let fits =
            |b: u8| b.is_ascii_alphanumeric() | matches!(b, b'+' | b'/' | b'=' | b'\n' | b'\r');
        if !string.bytes().fold(true, |all, byte| all & fits(byte)) {
            return Self::Other;
        }
        let decode = |limit| {
            let symbols = string
                .bytes()
                .filter(|byte| !matches!(byte, b'=' | b'\n' | b'\r'));
            LENIENT.decode(symbols.take(limit).collect::<Vec<_>>()).ok()
        };
        // The probe can end inside a character.
        let is_cut_text = |bytes: &Vec<u8>| {
            str::from_utf8(bytes)
                .err()
                .is_none_or(|e| e.error_len().is_none())
        };
        let text = decode(PROBE_SYMBOLS)
            .filter(is_cut_text)
            .and_then(|_| decode(usize::MAX));
        match text.map(String::from_utf8) {
            Some(Ok(text)) => Self::Text(text),
            _ if string.len() >= MIN_BASE64_BYTES => Self::Binary,
            _ => Self::Other,
        }
    }

    /// The string that carries this text.
    pub fn encode(text: &str) -> String {
        STANDARD.encode(text)
    }
}
