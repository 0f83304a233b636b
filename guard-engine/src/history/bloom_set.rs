//! A set of hashes in bounded memory, which forgets nothing.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// 128 KiB. With 30,000 values in it, one look-up in 7,000 is wrongly a yes.
const BITS: usize = 1 << 20;

/// Up to this many bits are kept as a list. Most clients see few places.
const MAX_LISTED_BITS: usize = 1024;

/// A Bloom filter. It never forgets, so filling it can only make the rules stricter.
#[derive(Default)]
pub struct BloomSet {
    /// The bits that are set, in order, for as long as there are no words.
    listed: Vec<u32>,
    words: Vec<u64>,
}

fn bits_of(digest: u64) -> impl Iterator<Item = u32> {
    let first = digest >> 32;
    let step = digest & 0xffff_ffff | 1;
    (0..4).map(move |nth| ((first + nth * step) as usize % BITS) as u32)
}

fn set(words: &mut [u64], bit: u32) {
    if let Some(word) = words.get_mut(bit as usize / 64) {
        *word |= 1 << (bit % 64);
    }
}

impl BloomSet {
    pub fn insert(&mut self, digest: u64) {
        for bit in bits_of(digest) {
            if !self.words.is_empty() {
                set(&mut self.words, bit);
            } else if let Err(at) = self.listed.binary_search(&bit) {
                self.listed.insert(at, bit);
            }
        }
        if self.listed.len() >= MAX_LISTED_BITS {
            self.words = self.spread();
            self.listed = Vec::new();
        }
    }

    pub fn contains(&self, digest: u64) -> bool {
        bits_of(digest).all(|bit| match self.words.get(bit as usize / 64) {
            Some(word) => word >> (bit % 64) & 1 == 1,
            None => self.listed.binary_search(&bit).is_ok(),
        })
    }

    fn spread(&self) -> Vec<u64> {
        let mut words = vec![0; BITS / 64];
        self.listed.iter().for_each(|&bit| set(&mut words, bit));
        words
    }
}

/// It is always saved as words.
impl Serialize for BloomSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if self.listed.is_empty() {
            self.words.serialize(to)
        } else {
            self.spread().serialize(to)
        }
    }
}

impl<'de> Deserialize<'de> for BloomSet {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let words = Vec::<u64>::deserialize(from)?;
        let used = (0u32..).zip(&words).filter(|(_, word)| **word != 0);
        let bits = used.flat_map(|(at, word)| {
            (0..64)
                .filter(move |bit| word >> bit & 1 == 1)
                .map(move |bit| at * 64 + bit)
        });
        let listed = Vec::from_iter(bits.take(MAX_LISTED_BITS));
        Ok(if listed.len() < MAX_LISTED_BITS {
            Self {
                listed,
                words: Vec::new(),
            }
        } else {
            Self {
                listed: Vec::new(),
                words,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_keeps_its_values_and_its_saved_form_at_any_size() {
        let key = |n: u32| crate::snapshot::digest(&n.to_le_bytes());
        for count in [1, 200, 3000u32] {
            let mut filter = BloomSet::default();
            let mut words = vec![0; BITS / 64];
            for key in (0..count).map(key) {
                filter.insert(key);
                bits_of(key).for_each(|bit| set(&mut words, bit));
            }
            let saved = rmp_serde::to_vec(&filter).unwrap();
            assert_eq!(saved, rmp_serde::to_vec(&words).unwrap());
            for filter in [filter, rmp_serde::from_slice(&saved).unwrap()] {
                assert_eq!(filter.words.is_empty(), count < 1000);
                assert!((0..2 * count).all(|n| filter.contains(key(n)) == (n < count)));
            }
        }
    }
}
