//! The URL that a value is in.

use super::Site;
use crate::simd::{ByteSet, run_end, run_start};

const MAX_URL_BYTES: usize = 4096;

/// A backslash is in one where JSON inside a string escapes a slash or an ampersand.
static IN_URL: ByteSet = ByteSet::alphanumeric_and(b"-._~:/?#@!$&*+,;=%\\");

/// A URL or a part of one, cut at its question mark.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// Its scheme, host and path, as far as they are there.
    pub location: &'a [u8],
    parameters: &'a [u8],
}

impl<'a> Site<'a> {
    /// What comes before this place in its URL, or in any run of bytes that could be one.
    pub fn url_before(self) -> &'a [u8] {
        let reach = self.layout.reach(MAX_URL_BYTES);
        let start = run_start(self.text(), self.start, reach, |byte| IN_URL.has(byte));
        self.layout.spend(self.start - start);
        self.layout.slice(start..self.start)
    }

    /// The parameters that this value is among. Without a question mark there is no location.
    pub fn query(self) -> Query<'a> {
        let before = self.url_before();
        let reach = self.layout.reach(MAX_URL_BYTES);
        let end = run_end(self.text(), self.end, reach, |byte| IN_URL.has(byte));
        self.layout.spend(end - self.end);
        let mark = before.iter().position(|byte| b"?#".contains(byte));
        let (location, _) = before.split_at(mark.map_or(0, |at| at + 1));
        Query {
            location,
            parameters: (self.layout).slice(self.start - before.len() + location.len()..end),
        }
    }
}

impl<'a> Query<'a> {
    /// The value of a parameter, as it is written.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        // An ampersand can be written `&amp;` or `\u0026`.
        let mut pairs = self.parameters.split(|byte| b"&;\\=".contains(byte));
        pairs.find(|word| word.strip_prefix(b"u0026").unwrap_or(word) == name.as_bytes())?;
        pairs.next()
    }
}
