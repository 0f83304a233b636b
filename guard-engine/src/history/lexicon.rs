//! Tells whether a word of a folded text is a known one, mostly with one load.

use crate::normalise::lowered::word_at;

const SLOTS: usize = 1 << 13;

/// Words in lower case, each with its meaning.
pub struct Lexicon<T> {
    /// By a word's opening: its place among the entries, from 1, or else in the next free slot.
    slots: Box<[u16; SLOTS]>,
    entries: Vec<(u64, &'static [u8], T)>,
}

/// The letters from `start` on, up to eight, and the slot that they lead to.
#[inline(always)]
fn opening(text: &[u8], start: usize) -> (u64, usize) {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let rest = text.get(start..).unwrap_or_default();
    let bytes = match rest.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => (rest.iter().rev()).fold(0, |bytes, &byte| bytes << 8 | u64::from(byte)),
    };
    let from = |least: u8| (bytes & (ONES * 0x7f)) + ONES * u64::from(0x80 - least);
    let others = (!from(b'a') | from(b'z' + 1) | bytes) >> 7 & ONES;
    let letters = bytes & others.wrapping_sub(1) & !others;
    let hash = letters.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (letters, (hash >> (u64::BITS - SLOTS.ilog2())) as usize)
}

impl<T> Lexicon<T> {
    /// For far fewer words than there are slots.
    pub fn new(words: impl IntoIterator<Item = (&'static [u8], T)>) -> Self {
        let mut slots = Box::new([0; SLOTS]);
        let mut entries = Vec::new();
        for (word, meaning) in words {
            let (letters, first) = opening(word, 0);
            entries.push((letters, word, meaning));
            let (before, after) = slots.split_at_mut(first);
            if let Some(free) = after.iter_mut().chain(before).find(|slot| **slot == 0) {
                *free = entries.len() as u16;
            }
        }
        Self { slots, entries }
    }

    /// False for nearly every word that it does not have.
    #[inline(always)]
    pub fn may_have(&self, text: &[u8], start: usize) -> bool {
        self.slots.get(opening(text, start).1) != Some(&0)
    }

    /// The meaning and the length of the word that starts at `start`.
    pub fn at(&self, text: &[u8], start: usize) -> Option<(&T, usize)> {
        let (letters, mut slot) = opening(text, start);
        loop {
            let place = usize::from(*self.slots.get(slot % SLOTS)?).checked_sub(1)?;
            let (known, word, meaning) = self.entries.get(place)?;
            if *known == letters && (word.len() < 8 || word_at(text, start) == *word) {
                return Some((meaning, word.len()));
            }
            slot += 1;
        }
    }
}
