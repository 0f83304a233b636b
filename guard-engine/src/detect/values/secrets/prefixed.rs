//! Finds the formats that start with a prefix.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Anchored, Input, MatchKind, StartKind};

use super::formats::{Alphabet, FORMATS, Form};
use super::heads::HEADS;
use super::jwt;
use super::randomness::{SAMPLE_BYTES, is_example, is_phrase, is_sequence, is_stand_in};
use crate::detect::values::context::{is_padding, starts_with_filler};
use crate::detect::values::{Certainty, Finding, Kind};
use crate::layout::past_escape;
use crate::simd::{byte, run_end, run_start};

/// No format is shorter, with its prefix.
const MIN_TOKEN_BYTES: usize = 20;

struct Prefix {
    text: &'static str,
    kind: &'static Kind,
    form: &'static Form,
}

struct Prefixes {
    /// Its patterns are those of `all`, and then those for JWTs.
    automaton: AhoCorasick,
    all: Vec<Prefix>,
}

static PREFIXES: LazyLock<Option<Prefixes>> = LazyLock::new(|| {
    let mut all = Vec::new();
    for format in FORMATS {
        for form in format.forms {
            let kind = &format.kind;
            all.extend((form.prefixes.split(' ')).map(|text| Prefix { text, kind, form }));
        }
    }
    let automaton = AhoCorasick::builder()
        .ascii_case_insensitive(true)
        .match_kind(MatchKind::LeftmostLongest)
        .start_kind(StartKind::Anchored)
        .kind(Some(AhoCorasickKind::DFA))
        .build(all.iter().map(|prefix| prefix.text).chain(jwt::PREFIXES))
        .ok()?;
    Some(Prefixes { automaton, all })
});

/// Reports the credentials that start in a word.
pub fn find(text: &[u8], word: Range<usize>, report: &mut dyn FnMut(Finding<'static>)) {
    // No prefix can be spelled in a hash's digits. With no early exit this is vectorised.
    let in_hash = |byte: &u8| byte.is_ascii_digit() | matches!(byte, b'a'..=b'f');
    let bytes = text.get(word.clone()).unwrap_or_default();
    if bytes.len() < MIN_TOKEN_BYTES || bytes.iter().fold(true, |all, byte| all & in_hash(byte)) {
        return;
    }
    // One prefix starts with the colon before its word.
    let mut at = word.start.saturating_sub(1);
    while let Some(ahead) = text.get(at..word.end).and_then(|rest| HEADS.find(rest))
        && let Some(prefixes) = PREFIXES.as_ref()
    {
        at += ahead;
        let input = Input::new(text).span(at..word.end).anchored(Anchored::Yes);
        let Some(found) = prefixes.automaton.find(input) else {
            at += 1;
            continue;
        };
        let (finding, read) = match prefixes.all.get(found.pattern().as_usize()) {
            Some(prefix) => prefix.read(text, found.range()),
            None => jwt::read(text, found.start()),
        };
        at = read.max(found.start() + 1);
        finding.into_iter().for_each(&mut *report);
    }
}

impl Prefix {
    /// The credential that starts here, and the place to go on from.
    fn read(&self, text: &[u8], prefix: Range<usize>) -> (Option<Finding<'static>>, usize) {
        let finding = || {
            let start = self.start(text, prefix.clone())?;
            let end = self.end(text, prefix.end)?;
            let body = text.get(prefix.end..end)?;

            Some(Finding {
                certainty: Certainty::of(true, is_example(body) || is_sequence(body)),
                ..Finding::real(self.kind, start..end)
            })
        };
        let finding = finding();
        let read = finding
            .as_ref()
            .map_or(prefix.start, |found| found.span.end);
        (finding, read)
    }

    /// Where the body that starts at `body` ends, if it is one.
    fn end(&self, text: &[u8], body: usize) -> Option<usize> {
        let (min, max) = self.form.length.clone().into_inner();
        let reach = |from, limit| run_end(text, from, limit, |byte| self.form.alphabet.has(byte));
        let shortest = Some(reach(body, min)).filter(|&end| end == body + min)?;
        // Padding may follow the shortest body, so a stand-in is told by that alone.
        if is_stand_in(text.get(body..shortest)?)
            || !self.is_generated(text.get(body..reach(body, SAMPLE_BYTES))?)
        {
            return None;
        }
        let longest = reach(shortest, max - min);
        let filler = (shortest..=longest).find(|&at| is_filler(text.iter().skip(at)));
        let end = match filler {
            Some(filler) => filler,
            // What is left of a longer body would be a part of the secret.
            None if self.is_telling() => reach(longest, usize::MAX),
            None if byte(text, longest).is_ascii_alphanumeric() => return None,
            None => longest,
        };
        Some(run_start(text, end, 1, |byte| byte == b'.'))
    }

    fn is_generated(&self, sample: &[u8]) -> bool {
        let digits = sample.iter().filter(|byte| byte.is_ascii_digit()).count();
        match self.form.alphabet {
            Alphabet::Capitals if digits > 0 => digits < sample.len(),
            Alphabet::Hex => true,
            // No word starts with `AKIA`, but some do with `ASIA`.
            _ => self.text == "AKIA" || !is_phrase(sample) || is_example(sample),
        }
    }

    /// Whether the prefix is too odd to turn up in a name or in random text.
    fn is_telling(&self) -> bool {
        let has_separator = self.text.contains(['_', '-', '.']);
        has_separator && self.text.len() >= 4 && self.form.alphabet != Alphabet::Hex
    }

    /// Where the credential starts, if what comes before its prefix allows one.
    fn start(&self, text: &[u8], prefix: Range<usize>) -> Option<usize> {
        let is_exact = text.get(prefix.clone())? == self.text.as_bytes();
        // A value can be put back from its capitals with some guesses.
        if !is_exact && !self.is_telling() {
            return None;
        }
        let before = text.get(..prefix.start)?;
        if self.text.starts_with([':', '.']) {
            // The part in front names the account: a bot's number, or a token's id.
            let fits = |byte: u8| {
                byte.is_ascii_digit() || (self.is_telling() && byte.is_ascii_alphabetic())
            };
            let start = past_escape(text, run_start(text, prefix.start, 16, fits));
            return (prefix.start >= start + 8).then_some(start);
        }
        let outwards = before.iter().rev();
        let is_apart = match before {
            [.., b'\\', b'n' | b'r' | b't'] => true,
            // Inside base64, these two are symbols like any other.
            [.., b'+' | b'/'] if !self.text.contains(['_', '-', '.']) => {
                let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/".contains(&byte);
                prefix.start - run_start(text, prefix.start, 24, is_base64) < 24
            }
            [.., last] if last.is_ascii_alphanumeric() => {
                is_filler(outwards.clone())
                    || is_exact && is_after_number(before)
                    || (self.is_telling()
                        && (is_exact && self.form.alphabet == Alphabet::Alphanumeric
                            || is_padding(outwards.copied())))
            }
            _ => true,
        };
        is_apart.then_some(prefix.start)
    }
}

/// Whether a text ends in a word that is a number, such as a line's or an account's.
fn is_after_number(before: &[u8]) -> bool {
    const MAX_DIGITS: usize = 20;
    let start = run_start(before, before.len(), MAX_DIGITS, |byte| {
        byte.is_ascii_digit()
    });
    // Inside base64, a digit is a symbol like any other.
    let outside = byte(before, start.wrapping_sub(1));
    start < before.len() && !outside.is_ascii_alphanumeric() && !b"+/".contains(&outside)
}

/// In base64, a row of `A` is a row of zeros.
fn is_filler<'a>(outwards: impl Iterator<Item = &'a u8> + Clone) -> bool {
    starts_with_filler(outwards.clone()) && outwards.take(1).ne(b"A")
}
