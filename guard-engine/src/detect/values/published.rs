//! Contact details that are there for anyone to use: a business's in a listing, and an author's in
//! the credits of code.

use super::context::{Labels, words_backwards};
use super::word_list::WordList;
use crate::layout::line_before;
use crate::simd::{is_any, run_start};

/// How far the other fields of a listing can be from its phone number.
const REACH_BYTES: usize = 384;

/// Parts of keys that only a company or a place has.
const BUSINESS_KEYS: &[&str] = &[
    "opening_hours",
    "openingHours",
    "OpeningHours",
    "amenity",
    "industry",
];

/// Parts of keys that show a person, such as a sales lead, among those of a company.
const PERSON_KEYS: &[&str] = &["first", "First", "last", "Last", "mail", "title", "Title"];

/// What a line that anyone may call is called.
const DESKS: &WordList = &WordList::new("abuse helpdesk helpline hotline tollfree switchboard");

const CREDITS: &WordList =
    &WordList::new("author authors maintainer maintainers committer copyright authored");

/// Whether the phone number at `start` is a service desk's, or is in the listing of a business.
pub fn is_business_phone(text: &[u8], start: usize, labels: Labels<'_>) -> bool {
    let field = labels.site.filter(|_| start == 0);
    let (text, start) = field.map_or((text, start), |field| (field.text(), field.span().start));
    let label = line_before(text, start, 32)
        .rsplit(|&byte| byte == b',')
        .next();
    let after = text.get(start..text.len().min(start + REACH_BYTES));
    let after = after.unwrap_or_default();
    let end = start + memchr::memchr2(b'{', b'}', after).unwrap_or(after.len());
    let record = text.get(after_bracket(text, start, b"{}")..end);
    let record = record.unwrap_or_default();
    let has = |parts: &[&str]| {
        memchr::memchr_iter(b':', record).any(|colon| {
            let in_key = |byte: u8| byte.is_ascii_alphabetic() || is_any(byte, b"_\\\"'");
            let key = record.get(run_start(record, colon, 40, in_key)..colon);
            let key = str::from_utf8(key.unwrap_or_default()).unwrap_or_default();
            parts.iter().any(|part| key.contains(part))
        })
    };
    words_backwards(label.unwrap_or_default()).any(|word| DESKS.has(word))
        || has(BUSINESS_KEYS) && !has(PERSON_KEYS)
}

/// Whether the address at `start` credits someone: in a commit, a licence or a package's manifest.
pub fn is_credit(text: &[u8], start: usize) -> bool {
    let line = line_before(text, start, 96);
    let has_credit =
        || (line.split(|byte| !byte.is_ascii_alphabetic())).any(|word| CREDITS.has(word));
    let is_in_list = || {
        let before = text.get(..after_bracket(text, start, b"[]"));
        let before = before.unwrap_or_default();
        let key = before.strip_suffix(b"= [").map(<[u8]>::trim_ascii_end);
        key.is_some_and(|key| key.ends_with(b"authors") || key.ends_with(b"maintainers"))
    };
    let is_trailer = || memchr::memmem::find(line, b"Signed-off-by:").is_some();
    line.ends_with(b"<") && (has_credit() || is_trailer()) || is_in_list()
}

/// The offset after the last of these brackets before `at`, or else the start of its reach.
fn after_bracket(text: &[u8], at: usize, &[open, close]: &[u8; 2]) -> usize {
    let floor = at.saturating_sub(REACH_BYTES);
    let bracket = memchr::memrchr2(open, close, text.get(floor..at).unwrap_or_default());
    bracket.map_or(floor, |offset| floor + offset + 1)
}
