//! Finds the few places in a text that are worth reading word by word.
//!
//! The SIMD searchers of `aho-corasick` take at most 64 literals and no mixed case. This takes
//! hundreds: it hashes five bytes at every second offset, and looks the hash up in a bit set. In a
//! long text, a [`GramFilter`] spares it most offsets.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::ops::Range;

use super::gram_filter::{FILTERED_BYTES, GramFilter, blurred};
use super::trie::Trie;
use crate::shortcuts;

/// A cue starts with two runs of five bytes, and one of them lies at an even offset.
const HEAD_BYTES: usize = 6;

const HASH_BITS: u32 = 18;

/// What is put between letters or words to keep them from being found.
const SPACERS: [&str; 7] = [" ", ".", "-", "_", "*", "\n", "  "];

/// How many letters before and after a cue can belong to its phrase. Padding does not count.
const LETTERS_BEFORE: usize = 90;
const LETTERS_AFTER: usize = 130;

/// A shorter text is hashed in less time than the gram filter takes to start.
const MIN_FILTERED_BYTES: usize = 128;

/// Finds the passages of a text that hold a cue: a literal without which no rule can match.
pub struct Prefilter {
    gram_filter: GramFilter,
    heads: Box<[u64; 1 << (HASH_BITS - 6)]>,
    /// In lower case, and with one space for any spacers.
    cues: Trie<bool>,
}

impl Prefilter {
    /// Takes cues of six bytes or more, separated by commas or lines. `#` starts a comment line.
    #[expect(
        clippy::expect_used,
        reason = "the source is a constant, and every test of its detector compiles it"
    )]
    pub fn new(source: &str) -> Self {
        let lines = source.lines().filter(|line| !line.starts_with('#'));
        let cues = lines.flat_map(|line| line.split(',')).map(str::trim);
        let mut cues: Vec<_> = cues.flat_map(spellings).collect();
        cues.retain(|cue| !cue.is_empty());
        let mut heads = Box::new([0; _]);
        let mut blurred_heads = HashSet::new();
        for cue in &cues {
            debug_assert!(cue.len() >= HEAD_BYTES, "the cue `{cue}` is too short");
            for head in cue.as_bytes().windows(HEAD_BYTES - 1).take(2) {
                blurred_heads.insert(padded(head.iter().copied().map(blurred)));
                let (word, bit) = slot(padded(head.iter().copied()));
                if let Some(word) = heads.get_mut(word) {
                    *word |= 1 << bit;
                }
            }
        }
        let keys = cues.iter().map(|cue| collapsed(cue.as_bytes()).collect());
        let keys: BTreeMap<Vec<u8>, bool> = keys.map(|key| (key, true)).collect();
        let mut gram_filter = GramFilter::new();
        for key in keys.keys() {
            beginnings(key, &mut Vec::new(), &mut |beginning| {
                for start in [beginning, beginning.get(1..).unwrap_or_default()] {
                    let head = start.iter().copied().take(HEAD_BYTES - 1);
                    if blurred_heads.contains(&padded(head)) {
                        gram_filter.admit(start);
                    }
                }
            });
        }
        Self {
            gram_filter,
            heads,
            cues: Trie::of(&keys).expect("the built-in cues fit a trie"),
        }
    }

    /// Hands on the text round each cue, in order and without overlap.
    pub fn passages(&self, text: &str, mut each: impl FnMut(Range<usize>)) {
        let bytes = text.as_bytes();
        let mut from = 0;
        let mut read = 0;
        while let Some(cue) = self.next_cue(bytes, from) {
            let before = bytes.get(read..cue).unwrap_or_default();
            let start = read + before.len() - extent(before.iter().rev(), LETTERS_BEFORE);
            let further = |at: usize, letters| {
                at + extent(bytes.get(at..).unwrap_or_default().iter(), letters)
            };
            // Where cues crowd, reading on is cheaper than finding each.
            from = if cue < read {
                further(read, 4 * LETTERS_AFTER)
            } else {
                cue + 2
            };
            read = text.ceil_char_boundary(further(from, LETTERS_AFTER));
            each(text.floor_char_boundary(start)..read);
        }
    }

    fn next_cue(&self, text: &[u8], from: usize) -> Option<usize> {
        let is_at_cue = |at| self.is_at_cue(text, at);
        if text.len() < from + MIN_FILTERED_BYTES || !shortcuts::are_taken() {
            (from..text.len()).step_by(2).find(|&at| is_at_cue(at))
        } else {
            self.gram_filter.find(text, from, is_at_cue)
        }
    }

    /// Whether a cue starts at this offset or the one before.
    #[inline(always)]
    fn is_at_cue(&self, text: &[u8], at: usize) -> bool {
        let rest = |at: usize| text.get(at..).unwrap_or_default();
        let Some(&[a, b, c, d, e]) = rest(at).first_chunk() else {
            return false;
        };
        let (word, bit) = slot(u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]));
        (self.heads.get(word)).is_some_and(|word| word >> bit & 1 != 0)
            && (self.starts_with_cue(rest(at)) || self.starts_with_cue(rest(at.wrapping_sub(1))))
    }

    fn starts_with_cue(&self, text: &[u8]) -> bool {
        let mut node = self.cues.root();
        // No cue starts with a spacer, and a run of them must not be read from each of its bytes.
        if text.first().is_none_or(|&first| is_spacer(first)) {
            return false;
        }
        for byte in collapsed(text) {
            match self.cues.child(node, byte) {
                Some((_, true)) => return true,
                Some((child, false)) => node = child,
                None => break,
            }
        }
        false
    }
}

fn spellings(cue: &str) -> Vec<String> {
    let mut spellings = vec![cue.to_owned()];
    if !cue.is_ascii() {
        let mut letters = cue.chars();
        let initial = letters.next().into_iter().flat_map(char::to_uppercase);
        spellings.extend([initial.chain(letters).collect(), cue.to_uppercase()]);
        return spellings;
    }
    spellings.extend(SPACERS.map(|spacer| cue.replace(' ', spacer)));
    let letters: Vec<_> = cue.matches(|c: char| c.is_ascii_alphabetic()).collect();
    if letters.len() >= HEAD_BYTES {
        spellings.extend(SPACERS.map(|spacer| letters.join(spacer)));
    }
    spellings.dedup();
    spellings
}

/// Hands on each way that a cue can begin in a text, blurred: a space stands for any row of spacers.
fn beginnings(cue: &[u8], written: &mut Vec<u8>, each: &mut dyn FnMut(&[u8])) {
    // The gram filter may meet a cue at its second byte.
    let Some((&next, rest)) = cue
        .split_first()
        .filter(|_| written.len() <= FILTERED_BYTES)
    else {
        return each(written);
    };
    written.push(blurred(next));
    beginnings(rest, written, each);
    if next == b' ' && !rest.is_empty() {
        beginnings(cue, written, each);
    }
    written.pop();
}

#[inline]
fn is_spacer(byte: u8) -> bool {
    matches!(byte, 0..=b' ' | b'*' | b','..=b'/' | b'_' | b'~')
}

fn collapsed(text: &[u8]) -> impl Iterator<Item = u8> {
    let mut was_spacer = false;
    text.iter().filter_map(move |&byte| {
        let follows_spacer = mem::replace(&mut was_spacer, is_spacer(byte));
        if was_spacer {
            (!follows_spacer).then_some(b' ')
        } else {
            Some(byte.to_ascii_lowercase())
        }
    })
}

/// How many bytes it takes to pass so many letters. Outside ASCII, a character counts as a letter.
fn extent<'a>(bytes: impl Iterator<Item = &'a u8>, letters: usize) -> usize {
    let mut seen = 0;
    let is_short = |byte: &&u8| {
        seen += usize::from(byte.is_ascii_alphanumeric() | (**byte >= 0xc0));
        seen <= letters
    };
    bytes.take_while(is_short).count()
}

fn padded(head: impl DoubleEndedIterator<Item = u8>) -> u64 {
    head.rfold(0, |word, byte| word << 8 | u64::from(byte))
}

/// The word and bit for the five lowest bytes, whatever their case. The rest overflow.
#[inline]
fn slot(bytes: u64) -> (usize, u64) {
    let hash = (bytes | 0x20_2020_2020).wrapping_mul(0x9e_3779_b97f << 24) >> (64 - HASH_BITS);
    (hash as usize >> 6, hash & 63)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::for_texts_of;

    const CUES: &str = include_str!("../prompt/cues.txt");

    fn assert_filter_loses_none(prefilter: &Prefilter, text: &str) -> usize {
        let is_at_cue = |at| prefilter.is_at_cue(text.as_bytes(), at);
        let mut found = 0;
        for first in [0, 1] {
            let sieved = |from| prefilter.gram_filter.find(text.as_bytes(), from, is_at_cue);
            let sieved = std::iter::successors(sieved(first), |at| sieved(at + 2));
            let all: Vec<_> = (first..text.len())
                .step_by(2)
                .filter(|&at| is_at_cue(at))
                .collect();
            assert_eq!(sieved.collect::<Vec<_>>(), all, "{text:?}");
            found += all.len();
        }
        found
    }

    #[test]
    fn the_gram_filter_lets_every_spelling_through_wherever_it_lies() {
        let prefilter = Prefilter::new(CUES);
        let lines = CUES.lines().filter(|line| !line.starts_with('#'));
        let cues = lines.flat_map(|line| line.split(',')).map(str::trim);
        let cues = cues.filter(|cue| !cue.is_empty()).flat_map(spellings);
        for (index, cue) in cues.enumerate() {
            // The ends of a block and of a batch are both passed.
            let before = "x".repeat([50, 1000][index % 2] + index % 31);
            for text in [
                format!("{before}{cue}"),
                format!("{before}{}.", cue.to_ascii_uppercase()),
            ] {
                assert!(assert_filter_loses_none(&prefilter, &text) >= 2, "{cue}");
            }
        }
    }

    #[test]
    fn the_gram_filter_lets_little_of_indented_code_through() {
        let code = "        if count > 0 {\n            total += count;\n        }\n".repeat(100);
        let passed = std::cell::Cell::new(0);
        (Prefilter::new(CUES).gram_filter).find(code.as_bytes(), 0, |_| {
            passed.update(|count| count + 1);
            false
        });
        assert!(passed.get() < code.len() / 200, "{passed:?}");
    }

    #[test]
    fn the_gram_filter_loses_no_cue_among_other_text() {
        let prefilter = Prefilter::new(CUES);
        let pieces = [
            " ", "  ", "\n", "_", "~", "*-", "\t", "x", "é", "ignore", "ignore ", "ALL", "system",
            ":", "your ", "rules", "r e v e", "a", "l", "忽略", "an ll", "m", "the ai", "<|eot",
            "claude",
        ];
        for_texts_of(&pieces, 600, |text| {
            assert_filter_loses_none(&prefilter, text);
        });
    }
}
