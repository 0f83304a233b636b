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

/// What a string in a place for base64 holds.
pub enum Blob {
    Text(String, Charset),
    Binary,
    /// It is not what its place promises, and is inspected like any other string.
    Other,
}

/// How a blob's text is written, so that it can be written the same way again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    /// Any other with ASCII as its lower half. Each byte is read as one character, which loses none.
    Latin1,
    Utf16Le,
    Utf16Be,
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
        let charset = decode(PROBE_SYMBOLS).and_then(|start| Charset::of(&start));
        match charset.and_then(|charset| charset.decode(decode(usize::MAX)?)) {
            Some((text, charset)) => Self::Text(text, charset),
            None if string.len() >= MIN_BASE64_BYTES => Self::Binary,
            None => Self::Other,
        }
    }

    /// The string that carries this text.
    pub fn encode(text: &str, charset: Charset) -> String {
        let units = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        STANDARD.encode::<Vec<u8>>(match charset {
            Charset::Utf8 => return STANDARD.encode(text),
            Charset::Latin1 => (text
                .chars()
                .map(|character| character.try_into().unwrap_or(b'?')))
            .collect(),
            Charset::Utf16Le => units(u16::to_le_bytes),
            Charset::Utf16Be => units(u16::to_be_bytes),
        })
    }
}

impl Charset {
    /// What a blob's first bytes suggest, if they could be text at all.
    fn of(start: &[u8]) -> Option<Self> {
        let pairs = start.as_chunks::<2>().0;
        let is_mostly = |fits: fn(&&[u8; 2]) -> bool| {
            !pairs.is_empty() && pairs.iter().filter(fits).count() * 2 > pairs.len()
        };
        // The probe can end inside a character.
        let is_utf8 = (str::from_utf8(start).err()).is_none_or(|error| error.error_len().is_none());
        match start {
            [0xff, 0xfe, ..] => Some(Self::Utf16Le),
            [0xfe, 0xff, ..] => Some(Self::Utf16Be),
            _ if is_mostly(|pair| matches!(pair, [b' '..=b'~', 0])) => Some(Self::Utf16Le),
            _ if is_mostly(|pair| matches!(pair, [0, b' '..=b'~'])) => Some(Self::Utf16Be),
            _ if is_utf8 => Some(Self::Utf8),
            _ => is_text(&latin1(start)).then_some(Self::Latin1),
        }
    }

    /// The text, and the charset that it turned out to have.
    fn decode(self, bytes: Vec<u8>) -> Option<(String, Self)> {
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16_lossy(&units)
        };
        let (text, charset) = match self {
            Self::Utf16Le => (utf16(u16::from_le_bytes), self),
            Self::Utf16Be => (utf16(u16::from_be_bytes), self),
            Self::Utf8 | Self::Latin1 => match String::from_utf8(bytes) {
                Ok(text) => return Some((text, Self::Utf8)),
                Err(error) => (latin1(error.as_bytes()), Self::Latin1),
            },
        };
        is_text(&text).then_some((text, charset))
    }
}

fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// Any bytes can be read as Latin-1. In compressed data one in nine is a control character.
fn is_text(text: &str) -> bool {
    let is_odd = |byte: &u8| byte.is_ascii_control() && !b"\t\n\r\x0c\x1b".contains(byte);
    text.bytes().filter(is_odd).count() <= 1 + text.len() / 100
}
