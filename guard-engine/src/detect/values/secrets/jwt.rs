//! JSON Web Tokens.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use memchr::memmem;

use super::super::kind::kind;
use super::super::{Certainty, Finding, Kind};
use super::formats::Alphabet;
use crate::blocks::{byte, run_end};

pub static JWT: Kind = kind!(Secret, "secrets", "jwt", "a JSON Web Token");

/// `{"` in base64.
pub const PREFIX: &str = "eyJ";

/// A token with no signature proves nothing, and is no secret.
const MIN_SIGNATURE_BYTES: usize = 16;

/// Claims that only the samples of jwt.io and of the RFCs make.
const SAMPLE_CLAIMS: &[&[u8]] = &[
    br#""sub":"1234567890","name":"John Doe""#,
    b"example.com/is_root",
];

/// The token that starts at `start`, and the place to go on from.
pub fn read(text: &[u8], start: usize) -> (Option<Finding<'static>>, usize) {
    let part_end = |at| run_end(text, at, usize::MAX, |byte| Alphabet::UrlSafe.has(byte));
    let next_part = |end| (byte(text, end) == b'.').then(|| part_end(end + 1));
    if !text
        .get(start..)
        .is_some_and(|rest| rest.starts_with(PREFIX.as_bytes()))
    {
        return (None, start);
    }
    let header_end = part_end(start);
    let token = || {
        let claims_end = next_part(header_end)?;
        let mut end = next_part(claims_end)?;
        let header = decoded(text.get(start..header_end)?)?;
        // An encrypted token has five parts.
        if memmem::find(&header, br#""enc""#).is_some() {
            end = next_part(end).and_then(next_part).unwrap_or(end);
        }
        let claims = decoded(text.get(header_end + 1..claims_end)?).unwrap_or_default();
        let is_sample = (SAMPLE_CLAIMS.iter()).any(|claim| memmem::find(&claims, claim).is_some());
        let is_signed = end - claims_end > MIN_SIGNATURE_BYTES;
        (is_signed && memmem::find(&header, br#""alg""#).is_some()).then(|| Finding {
            certainty: Certainty::of(true, is_sample),
            ..Finding::real(&JWT, start..end)
        })
    };
    let token = token();
    let read = token.as_ref().map_or(header_end, |token| token.span.end);
    (token, read)
}

/// The first few kilobytes of a part.
fn decoded(part: &[u8]) -> Option<Vec<u8>> {
    let whole_groups = part.len().min(16 << 10) / 4 * 4;
    URL_SAFE_NO_PAD.decode(part.get(..whole_groups)?).ok()
}
