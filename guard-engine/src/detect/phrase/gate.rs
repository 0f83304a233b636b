//! Finds the few places in a text that are worth reading word by word.
//!
//! The SIMD searchers of `aho-corasick` take at most 64 literals and no mixed case. This takes
//! hundreds: it hashes five bytes at every second offset, and looks the hash up in a bit set.

use std::collections::BTreeSet;
use std::mem;
use std::ops::Range;

use super::trie::{Node, Trie};

/// A cue starts with two runs of five bytes, and one of them lies at an even offset.
const HEAD_BYTES: usize = 6;

const HASH_BITS: u32 = 18;

/// What is put between letters or words to keep them from being found.
const SPACERS: [&str; 7] = [" ", ".", "-", "_", "*", "\n", "  "];

/// How many letters before and after a cue can belong to its phrase. Padding does not count.
const LETTERS_BEFORE: usize = 90;
const LETTERS_AFTER: usize = 130;

pub struct Gate {
    heads: Box<[u64; 1 << (HASH_BITS - 6)]>,
    /// In lower case, and with one space for any spacers.
    cues: Trie<bool>,
}

impl Gate {
    /// Takes cues of six bytes or more, separated by commas or lines. `#` starts a comment line.
    pub fn new(source: &str) -> Self {
        let lines = source.lines().filter(|line| !line.starts_with('#'));
        let cues = lines.flat_map(|line| line.split(',')).map(str::trim);
        let mut cues: Vec<_> = cues.flat_map(spellings).collect();
        cues.retain(|cue| !cue.is_empty());
        let mut heads = Box::new([0; _]);
        for cue in &cues {
            debug_assert!(cue.len() >= HEAD_BYTES, "the cue `{cue}` is too short");
            for head in cue.as_bytes().windows(HEAD_BYTES - 1).take(2) {
                let (word, bit) = slot(padded(head));
                if let Some(word) = heads.get_mut(word) {
                    *word |= 1 << bit;
                }
            }
        }
        let keys = cues.iter().map(|cue| collapsed(cue.as_bytes()).collect());
        let keys: BTreeSet<Vec<u8>> = keys.collect();
        let mut cues = Trie::with_capacity(keys.iter().map(Vec::len).sum());
        for key in &keys {
            if let Some(is_cue) = cues.entry(key) {
                *is_cue = true;
            }
        }
        Self { heads, cues }
    }

    /// Hands on the text round each cue, in order and without overlap.
    pub fn passages(&self, text: &str, mut each: impl FnMut(Range<usize>)) {
        let bytes = text.as_bytes();
        let (mut from, mut read) = (0, 0);
        while let Some(cue) = self.next_cue(bytes, from) {
            let before = bytes.get(read..cue).unwrap_or_default();
            let start = read + before.len() - extent(before.iter().rev(), LETTERS_BEFORE);
            let further = |at: usize, letters| {
                at + extent(bytes.get(at..).unwrap_or_default().iter(), letters)
            };
            // Where cues crowd, reading on is cheaper than finding each.
            from = match cue < read {
                true => further(read, 4 * LETTERS_AFTER),
                false => cue + 2,
            };
            read = text.ceil_char_boundary(further(from, LETTERS_AFTER));
            each(text.floor_char_boundary(start)..read);
        }
    }

    fn next_cue(&self, text: &[u8], from: usize) -> Option<usize> {
        let is_known = |bytes: u64| {
            let (word, bit) = slot(bytes);
            self.heads
                .get(word)
                .is_some_and(|word| word >> bit & 1 != 0)
        };
        let is_cue = |at: usize| self.starts_with_cue(text.get(at..).unwrap_or_default());
        let mut at = from;
        loop {
            // One load serves two offsets.
            while let Some(&bytes) = text.get(at..)?.first_chunk()
                && !is_known(u64::from_le_bytes(bytes))
                && !is_known(u64::from_le_bytes(bytes) >> 16)
            {
                at += 4;
            }
            for _ in 0..2 {
                let head = text.get(at..at + HEAD_BYTES - 1)?;
                if is_known(padded(head)) && (is_cue(at) || is_cue(at.wrapping_sub(1))) {
                    return Some(at);
                }
                at += 2;
            }
        }
    }

    fn starts_with_cue(&self, text: &[u8]) -> bool {
        let mut node = Node::ROOT;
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

#[inline]
fn is_spacer(byte: u8) -> bool {
    matches!(byte, 0..=b' ' | b'*' | b','..=b'/' | b'_' | b'~')
}

fn collapsed(text: &[u8]) -> impl Iterator<Item = u8> {
    let mut was_spacer = false;
    text.iter().filter_map(move |&byte| {
        let follows_spacer = mem::replace(&mut was_spacer, is_spacer(byte));
        match was_spacer {
            true => (!follows_spacer).then_some(b' '),
            false => Some(byte.to_ascii_lowercase()),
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

#[inline]
fn padded(head: &[u8]) -> u64 {
    (head.iter().rev()).fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The word and bit for the five lowest bytes, whatever their case. The rest overflow.
#[inline]
fn slot(bytes: u64) -> (usize, u64) {
    let hash = (bytes | 0x20_2020_2020).wrapping_mul(0x9e_3779_b97f << 24) >> (64 - HASH_BITS);
    (hash as usize >> 6, hash & 63)
}
