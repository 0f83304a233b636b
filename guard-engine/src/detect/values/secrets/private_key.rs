//! Private keys in PEM, OpenSSH and OpenPGP armour.

use std::ops::Range;

use memchr::memmem;

use super::super::kind::kind;
use super::super::{Finding, Kind};
use super::randomness::{SAMPLE_BYTES, is_wordy};
use crate::blocks::{byte, run_end};

pub static PRIVATE_KEY: Kind = kind!(Secret, "secrets", "private_key", "a private key");

const DASHES: &[u8] = b"-----";
const MAX_LABEL_BYTES: usize = 48;

/// The smallest key, Ed25519 in PKCS #8, takes 64 symbols.
const MIN_BODY_SYMBOLS: usize = 60;

/// A shorter run is a word, or the last line.
const MIN_LINE_SYMBOLS: usize = 24;

/// What may come before the first line: the headers of an encrypted key.
const MAX_HEADERS_BYTES: usize = 160;

/// What may come between lines: quotes, escapes, indentation, a comment's mark, a line number.
const MAX_GAP_BYTES: usize = 64;

/// The whole block whose header starts at `start`. One that was cut off ends with its last line.
pub fn private_key(text: &[u8], start: usize) -> Option<Finding<'static>> {
    let header_end = boundary(text, start, b"BEGIN ")?;
    let (mut end, mut symbols) = (header_end, 0);
    let mut gap = MAX_HEADERS_BYTES;
    while let Some(line) = next_line(text, end, gap) {
        symbols += line.len();
        end = line.end;
        gap = MAX_GAP_BYTES;
    }
    let rest = text.get(end..text.len().min(end + 2 * MAX_GAP_BYTES))?;
    let footer = memmem::find(rest, b"-----END").and_then(|at| boundary(text, end + at, b"END "));
    (symbols >= MIN_BODY_SYMBOLS).then(|| Finding::real(&PRIVATE_KEY, start..footer.unwrap_or(end)))
}

/// The end of the header or footer of a private key that starts at `start`.
fn boundary(text: &[u8], start: usize, verb: &[u8]) -> Option<usize> {
    let rest = text
        .get(start..)?
        .strip_prefix(DASHES)?
        .strip_prefix(verb)?;
    let in_label = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ';
    let (label, after) = rest.split_at(run_end(rest, 0, MAX_LABEL_BYTES, in_label));
    let is_private = label.ends_with(b"PRIVATE KEY") || label.ends_with(b"PRIVATE KEY BLOCK");
    (is_private && after.starts_with(DASHES)).then(|| text.len() - after.len() + DASHES.len())
}

/// The first line of base64 that starts within `gap` bytes, and before any other armour.
fn next_line(text: &[u8], from: usize, gap: usize) -> Option<Range<usize>> {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
    let mut start = from;
    while start < from + gap && !text.get(start..)?.starts_with(DASHES) {
        let end = run_end(text, start, usize::MAX, is_base64);
        let sample = text.get(start..end.min(start + SAMPLE_BYTES))?;
        let is_salt = byte(text, start.wrapping_sub(1)) == b',';
        if sample.len() >= MIN_LINE_SYMBOLS && !is_salt && !is_wordy(sample) {
            return Some(start..end);
        }
        start = end.max(start + 1);
    }
    None
}
