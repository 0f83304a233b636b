//! Finds the few places in a text that are worth reading word by word.
//!
//! The SIMD searchers of `aho-corasick` take at most 64 literals and no mixed case. This takes
//! hundreds: it hashes four bytes at every second offset, and looks the hash up in a bit set.

use std::ops::Range;

/// A cue starts with two runs of four bytes, and one of them lies at an even offset.
const HEAD_BYTES: usize = 5;

const HASH_BITS: u32 = 17;

/// What is put between letters to keep a word from being found.
const SPACERS: [&str; 6] = [" ", ".", "-", "_", "*", "\n"];

/// How many letters before and after a cue can belong to its phrase. Padding does not count.
const LETTERS_BEFORE: usize = 90;
const LETTERS_AFTER: usize = 130;

pub struct Gate {
    hashes: Box<[u64; 1 << (HASH_BITS - 6)]>,
    /// Sorted by their bytes.
    heads: Vec<Head>,
    cues: Vec<Vec<u8>>,
}

/// Four bytes from the start of a cue.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    bytes: u32,
    offset: usize,
    cue: usize,
}

impl Gate {
    /// Takes cues of five bytes or more, separated by commas or lines. `#` starts a comment line,
    /// and past the fifth byte a space stands for any separators.
    pub fn new(source: &str) -> Self {
        let lines = source.lines().filter(|line| !line.starts_with('#'));
        let cues = lines.flat_map(|line| line.split(',')).map(str::trim);
        let mut cues: Vec<_> = cues.flat_map(spellings).map(String::into_bytes).collect();
        cues.retain(|cue| cue.len() >= HEAD_BYTES);
        cues.sort();
        cues.dedup();
        let mut hashes = Box::new([0; _]);
        let mut heads = Vec::new();
        for (cue, text) in cues.iter().enumerate() {
            for (offset, &bytes) in text.array_windows().take(2).enumerate() {
                let bytes = without_case(bytes);
                let (word, bit) = slot(bytes);
                if let Some(word) = hashes.get_mut(word) {
                    *word |= bit;
                }
                heads.push(Head { bytes, offset, cue });
            }
        }
        heads.sort();
        Self {
            hashes,
            heads,
            cues,
        }
    }

    /// Hands on the text round each cue, in order and without overlap.
    pub fn passages(&self, text: &str, mut each: impl FnMut(Range<usize>)) {
        let bytes = text.as_bytes();
        let (mut from, mut read) = (0, 0);
        while let Some(cue) = self.next_cue(bytes, from) {
            let before = bytes.get(read..cue).unwrap_or_default();
            let start = read + before.len() - extent(before.iter().rev(), LETTERS_BEFORE);
            let after = bytes.get(cue..).unwrap_or_default();
            // Cues within the first stretch need no search, since the second covers their phrases.
            from = cue + extent(after.iter(), LETTERS_AFTER / 4).max(2);
            let rest = bytes.get(from..).unwrap_or_default();
            let end = text.ceil_char_boundary(from + extent(rest.iter(), LETTERS_AFTER));
            each(text.floor_char_boundary(start)..end.max(read));
            read = end.max(read);
        }
    }

    fn next_cue(&self, text: &[u8], from: usize) -> Option<usize> {
        let is_known = |bytes: [u8; 4]| {
            let (word, bit) = slot(without_case(bytes));
            self.hashes.get(word).is_some_and(|word| word & bit != 0)
        };
        let mut at = from;
        loop {
            // One branch for four look-ups.
            while let Some(&[a, b, c, d, e, f, g, h, i, j]) = text.get(at..)?.first_chunk()
                && !(is_known([a, b, c, d])
                    | is_known([c, d, e, f])
                    | is_known([e, f, g, h])
                    | is_known([g, h, i, j]))
            {
                at += 8;
            }
            for _ in 0..4 {
                let bytes = *text.get(at..)?.first_chunk()?;
                if is_known(bytes) && self.has_cue_at(text, at, without_case(bytes)) {
                    return Some(at);
                }
                at += 2;
            }
        }
    }

    fn has_cue_at(&self, text: &[u8], at: usize, bytes: u32) -> bool {
        let first = self.heads.partition_point(|head| head.bytes < bytes);
        let heads = self.heads.get(first..).unwrap_or_default().iter();
        heads.take_while(|head| head.bytes == bytes).any(|head| {
            let rest = at.checked_sub(head.offset).and_then(|at| text.get(at..));
            (rest.zip(self.cues.get(head.cue))).is_some_and(|(rest, cue)| starts_with(rest, cue))
        })
    }
}

fn spellings(cue: &str) -> Vec<String> {
    let mut spellings = vec![cue.to_owned()];
    if !cue.is_ascii() {
        let mut letters = cue.chars();
        let initial = letters.next().into_iter().flat_map(char::to_uppercase);
        spellings.extend([initial.chain(letters).collect(), cue.to_uppercase()]);
    } else if cue.bytes().all(|byte| byte.is_ascii_lowercase()) {
        let letters: Vec<_> = cue.matches(|_| true).take(HEAD_BYTES).collect();
        spellings.extend(SPACERS.map(|spacer| letters.join(spacer)));
    }
    spellings
}

fn starts_with(mut text: &[u8], cue: &[u8]) -> bool {
    cue.iter().all(|wanted| {
        let is_separator = |byte: &&u8| byte.is_ascii() && !byte.is_ascii_alphanumeric();
        let taken = match wanted {
            b' ' => text.iter().take_while(is_separator).count(),
            _ => usize::from(text.first().is_some_and(|b| b.eq_ignore_ascii_case(wanted))),
        };
        text = text.get(taken..).unwrap_or_default();
        taken > 0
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
fn without_case(bytes: [u8; 4]) -> u32 {
    u32::from_le_bytes(bytes) | 0x2020_2020
}

#[inline]
fn slot(bytes: u32) -> (usize, u64) {
    let hash = bytes.wrapping_mul(0x9e37_79b1) >> (32 - HASH_BITS);
    (hash as usize >> 6, 1 << (hash & 63))
}
