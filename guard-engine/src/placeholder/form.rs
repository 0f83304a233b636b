//! How a placeholder is written: `[REDACTED:<type>:<tag>]`.
//!
//! A tag is eight symbols of a keyed hash of the user and the value, and two that check those
//! eight. The check needs no key, so any guard can tell a placeholder that stands for a value
//! from one that a document made up, even after it has forgotten the value.

use std::fmt;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use siphasher::sip::SipHasher24;

use crate::detect::values::{CustomType, Kind, PLACEHOLDER_OPENING};
use crate::simd::{byte, run_end};
use crate::survey::{Needle, Survey};

/// Without the symbols that are easily taken for each other.
const ALPHABET: &[u8; 32] = b"23456789abcdefghijkmnpqrstuvwxyz";
const HASH_SYMBOLS: usize = 8;
const CHECK_SYMBOLS: usize = 2;

const FINGERPRINT_PREFIX: &str = "fp-";
const FINGERPRINT_SYMBOLS: usize = 12;

/// Of a made-up or miscopied tag.
const MAX_TAG_BYTES: usize = 32;

/// The secret that keeps a tag from telling anything about its value. The default is for tests.
#[derive(Clone, Copy, Default)]
pub struct TagKey(pub [u8; 16]);

impl fmt::Debug for TagKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("TagKey").finish_non_exhaustive()
    }
}

impl TagKey {
    /// A name for a value that is the same for every user, so that one exception serves them all.
    pub(crate) fn fingerprint(&self, value: &str) -> String {
        let nobody = Tagger {
            key: self,
            user: "",
        };
        let digest = nobody.digest(u64::MAX, [value]);
        let hash = symbols(digest, FINGERPRINT_SYMBOLS);
        FINGERPRINT_PREFIX.chars().chain(hash).collect()
    }
}

/// Whether a text has the form of [`TagKey::fingerprint`].
pub fn is_fingerprint(text: &str) -> bool {
    text.strip_prefix(FINGERPRINT_PREFIX).is_some_and(|hash| {
        hash.len() == FINGERPRINT_SYMBOLS && hash.bytes().all(|byte| ALPHABET.contains(&byte))
    })
}

/// Makes one user's placeholders.
#[derive(Clone, Copy)]
pub struct Tagger<'a> {
    pub key: &'a TagKey,
    pub user: &'a str,
}

impl Tagger<'_> {
    /// The placeholder for a value. It needs no escaping in JSON.
    pub fn placeholder(self, kind: &Kind, value: &str) -> String {
        with_tag(kind, &self.tag(value)).concat()
    }

    pub fn tag(self, value: &str) -> String {
        let mut tag = String::with_capacity(HASH_SYMBOLS + CHECK_SYMBOLS);
        tag.extend(symbols(self.digest(0, [value]), HASH_SYMBOLS));
        tag.extend(check_of(tag.as_bytes()));
        tag
    }

    /// A hash of the user and these texts that nobody can make without the key. Each `scope` has
    /// hashes of its own.
    pub fn digest<'t>(self, scope: u64, texts: impl IntoIterator<Item = &'t str>) -> u64 {
        let mut hasher = SipHasher24::new_with_key(&self.key.0);
        hasher.write(&scope.to_le_bytes());
        hasher.write(self.user.as_bytes());
        for text in texts {
            // No UTF-8 has this byte.
            hasher.write(&[0xff]);
            hasher.write(text.as_bytes());
        }
        hasher.finish()
    }
}

/// The pieces of a placeholder.
pub fn with_tag<'a>(kind: &'a Kind, tag: &'a str) -> [&'a str; 5] {
    [PLACEHOLDER_OPENING, &kind.name, ":", tag, "]"]
}

fn symbols(bits: u64, count: usize) -> impl Iterator<Item = char> {
    (0..count).map(move |index| byte(ALPHABET, (bits >> (5 * index)) as usize % 32).into())
}

fn check_of(hash: &[u8]) -> impl Iterator<Item = char> + use<> {
    symbols(crate::snapshot::digest(hash), CHECK_SYMBOLS)
}

/// Something in a text that has a placeholder's form, with or without a tag.
#[derive(Clone, Debug)]
pub struct Placeholder<'t> {
    pub text: &'t str,
    pub span: Range<usize>,
    /// The type of the value.
    pub name: &'t str,
    /// Empty if it has none.
    pub tag: &'t str,
}

impl Placeholder<'_> {
    /// Whether a guard made it, so that it stands for a value.
    pub fn is_genuine(&self) -> bool {
        let parts = self.tag.split_at_checked(HASH_SYMBOLS);
        parts.is_some_and(|(hash, check)| check.chars().eq(check_of(hash.as_bytes())))
    }
}

/// The placeholders of a text, in order.
pub fn find(text: &str) -> impl Iterator<Item = Placeholder<'_>> {
    static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(PLACEHOLDER_OPENING));
    let bytes = text.as_bytes();
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    FINDER.find_iter(bytes).filter_map(move |start| {
        let name_start = start + PLACEHOLDER_OPENING.len();
        let name_end = run_end(bytes, name_start, CustomType::MAX_NAME_BYTES, in_name);
        let tag_start = name_end + usize::from(byte(bytes, name_end) == b':');
        let end = run_end(bytes, tag_start, MAX_TAG_BYTES, in_name);
        (byte(bytes, end) == b']').then_some(Placeholder {
            text: text.get(start..=end)?,
            span: start..end + 1,
            name: text.get(name_start..name_end)?,
            tag: text.get(tag_start..end)?,
        })
    })
}

/// Whether a text has anything in a placeholder's form.
#[inline]
pub fn is_in(text: &str) -> bool {
    text.len() > PLACEHOLDER_OPENING.len() && find(text).next().is_some()
}

/// The same for a text that has been surveyed.
#[inline]
pub fn is_in_survey(survey: &Survey<'_>) -> bool {
    survey.may_have(Needle::Placeholder) && is_in(survey.text)
}

/// Shows `read` the text as the detectors are to read it, with every offset unchanged. As it is
/// written, a placeholder looks like a name and its value: `password:` and a tag.
#[inline]
pub fn with_masked(survey: &Survey<'_>, read: impl FnOnce(&Survey<'_>)) {
    let text = (survey.may_have(Needle::Placeholder))
        .then(|| masked(survey.text))
        .flatten();
    let masked = text.as_deref().map(Survey::of);
    read(masked.as_ref().unwrap_or(survey));
}

/// `None` if no placeholder has a tag.
fn masked(text: &str) -> Option<String> {
    let mut masked: Option<String> = None;
    for found in find(text).filter(|found| !found.tag.is_empty()) {
        let colon = found.span.end - found.tag.len() - 2;
        // What only looks like one could hide a value, and keeps all but its colon.
        let (span, mask) = if found.is_genuine() {
            (
                found.span,
                format!("${{{}}}", "X".repeat(found.text.len() - 3)),
            )
        } else {
            (colon..colon + 1, "]".into())
        };
        (masked.get_or_insert_with(|| text.into())).replace_range(span, &mask);
    }
    masked
}
