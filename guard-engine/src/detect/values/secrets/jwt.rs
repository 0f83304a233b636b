//! JSON Web Tokens.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use memchr::memmem;

use super::formats::Alphabet;
use crate::detect::values::kind::kind;
use crate::detect::values::{Certainty, Finding, Kind};
use crate::simd::{byte, run_end};

pub static JWT: Kind = kind!(Secret, "secrets", "jwt", "a JSON Web Token");

/// In base64, a brace and then a quote, a space, a line end or a tab.
pub const PREFIXES: [&str; 5] = ["eyJ", "eyA", "ewo", "ew0", "ewk"];

/// A token with no signature proves nothing, and is no secret.
const MIN_SIGNATURE_BYTES: usize = 16;

/// Claims that only the samples of jwt.io, of the RFCs and of Supabase's local stack make.
const SAMPLE_CLAIMS: &[&str] = &[
    r#""sub":"1234567890""#,
    "example.com/is_root",
    r#""iss":"supabase-demo""#,
];

/// The claim of the key that a Supabase project gives to every browser.
const PUBLIC_CLAIMS: &[&str] = &[r#""role":"anon""#];

/// Claims that no cursor or link makes.
const ACCESS_CLAIMS: &[&str] = &[
    r#""service_role""#,
    r#""scp":"#,
    r#""azp":"#,
    "kubernetes.io",
];

/// The token that starts at `start`, and the place to go on from.
pub fn read(text: &[u8], start: usize) -> (Option<Finding<'static>>, usize) {
    let part_end = |at| run_end(text, at, usize::MAX, |byte| Alphabet::UrlSafe.has(byte));
    let next_part = |end| (byte(text, end) == b'.').then(|| part_end(end + 1));
    let rest = text.get(start..).unwrap_or_default();
    if !PREFIXES
        .iter()
        .any(|prefix| rest.starts_with(prefix.as_bytes()))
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
        let claims = text.get(header_end + 1..claims_end)?;
        let is_signed = end - claims_end > MIN_SIGNATURE_BYTES;
        (is_signed && memmem::find(&header, br#""alg""#).is_some()).then(|| Finding {
            certainty: if makes_any(claims, PUBLIC_CLAIMS) {
                Certainty::Exempt
            } else {
                Certainty::of(true, makes_any(claims, SAMPLE_CLAIMS))
            },
            ..Finding::real(&JWT, start..end)
        })
    };
    let token = token();
    let read = token.as_ref().map_or(header_end, |token| token.span.end);
    (token, read)
}

/// Whether a token is plainly for access, whatever it is called.
pub fn grants_access(token: &[u8]) -> bool {
    let claims = token.split(|&byte| byte == b'.').nth(1);
    claims.is_some_and(|claims| makes_any(claims, ACCESS_CLAIMS))
}

fn makes_any(part: &[u8], claims: &[&str]) -> bool {
    let mut json = decoded(part).unwrap_or_default();
    json.retain(|byte| !byte.is_ascii_whitespace());
    (claims.iter()).any(|claim| memmem::find(&json, claim.as_bytes()).is_some())
}

/// The first few kilobytes of a part.
fn decoded(part: &[u8]) -> Option<Vec<u8>> {
    let start = part.get(..16 << 10).unwrap_or(part);
    let whole_groups = || {
        URL_SAFE_NO_PAD
            .decode(start.get(..start.len() / 4 * 4)?)
            .ok()
    };
    URL_SAFE_NO_PAD.decode(start).ok().or_else(whole_groups)
}
