//! Passes over nearly all of a text that holds no cue, with no branch that depends on it.
//!
//! The four bytes at every second offset are hashed with vectors, and looked up in a table that
//! says where in a cue they could lie. A place is worth a look if its neighbours agree.

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, u8x64, u16x32};

use crate::simd::{Block, WIDEST, bits};

const GRAM_BYTES: usize = 4;

/// For a cue with one, two or three grams, the bit of each.
const GRAM_BITS: [&[u8]; 3] = [&[1], &[2, 4], &[8, 16, 32]];

/// How much of a cue counts.
pub const FILTERED_BYTES: usize = GRAM_BYTES + 2 * (GRAM_BITS.len() - 1);

/// What every spacer is read as, and some other punctuation too.
const SPACER: u8 = b'/';

/// The hash leaves 14 bits, so that the table stays in the first cache.
const SHIFT: u32 = 2;
/// Any odd ones find every cue. They differ in what else they let through, which a test bounds.
const FACTORS: [u16; 2] = [0x8299, 0x3c5f];

/// How many blocks of 64 bytes go through each stage together.
const BATCH: usize = 16;

/// A table of the four-byte sequences that cues start with. The table has room for any 16 bits,
/// which spares each look-up a check.
pub struct GramFilter(Vec<u8>);

/// A byte as the gram filter sees it.
pub fn blurred(byte: u8) -> u8 {
    match byte.max(SPACER) | 0x20 {
        0x7e | 0x7f => SPACER,
        lowered => lowered,
    }
}

impl GramFilter {
    pub fn new() -> Self {
        Self(vec![0; 1 << 16])
    }

    /// Lets through every text that starts with these blurred bytes, of which there are at least four.
    pub fn admit(&mut self, start: &[u8]) {
        let grams = start.array_windows::<GRAM_BYTES>().step_by(2);
        let bits = GRAM_BITS.iter().rfind(|bits| bits.len() <= grams.len());
        for (&[a, b, c, d], bit) in grams.zip(bits.copied().unwrap_or_default()) {
            let [first, second] = [[a, b], [c, d]].map(u16::from_ne_bytes);
            let hash =
                (first.wrapping_mul(FACTORS[0])).wrapping_add(second.wrapping_mul(FACTORS[1]));
            if let Some(flags) = self.0.get_mut(usize::from(hash >> SHIFT)) {
                *flags |= bit;
            }
        }
    }

    /// The first of `from`, `from + 2` and so on that is let through and that `is_cue` confirms.
    pub fn find(&self, text: &[u8], from: usize, is_cue: impl Fn(usize) -> bool) -> Option<usize> {
        dispatch!(*WIDEST, simd => self.find_with(simd, text, from, is_cue))
    }

    #[inline(always)]
    fn find_with<S: Simd>(
        &self,
        simd: S,
        text: &[u8],
        mut from: usize,
        is_cue: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let table = self.0.first_chunk::<{ 1 << 16 }>()?;
        let mut hashes = [[0; 32]; BATCH];
        let mut flags = [0; 32 * BATCH + 64 + 2];
        while from < text.len() {
            let blocks = (text.len() - from).div_ceil(64).min(BATCH);
            for (index, hashes) in hashes.iter_mut().take(blocks).enumerate() {
                let at = from + 64 * index;
                let hash =
                    pairs(simd, text, at) * FACTORS[0] + pairs(simd, text, at + 2) * FACTORS[1];
                (hash >> SHIFT).store_slice(hashes);
            }
            let rows = flags.as_chunks_mut::<32>().0.iter_mut();
            for (flags, hashes) in rows.zip(&hashes).take(blocks) {
                for (flags, hash) in flags.iter_mut().zip(hashes) {
                    *flags = *table.get(usize::from(*hash))?;
                }
            }
            // The last two grams of a full batch lack their followers, and start the next.
            let grams = (32 * blocks).min(32 * BATCH - 2);
            for first in (0..grams).step_by(64) {
                let mut passed = agreeing(simd, flags.get(first..)?.first_chunk()?);
                while passed != 0 {
                    let gram = first + passed.trailing_zeros() as usize;
                    if gram < grams && is_cue(from + 2 * gram) {
                        return Some(from + 2 * gram);
                    }
                    passed &= passed - 1;
                }
            }
            from += 2 * grams;
        }
        None
    }
}

/// The blurred bytes from an offset on, two to a lane.
#[inline(always)]
fn pairs<S: Simd>(simd: S, text: &[u8], at: usize) -> u16x32<S> {
    let lowered = Block::at(simd, text, at).bytes().max(SPACER) | 0x20;
    let is_spacer = (lowered | 1).simd_eq(0x7f);
    (is_spacer.select(u8x64::splat(simd, SPACER), lowered)).bitcast()
}

/// The grams that start a row which could be one cue's.
#[inline(always)]
fn agreeing<S: Simd>(simd: S, flags: &[u8; 66]) -> u64 {
    let [first, second, third] = [
        Block::at(simd, flags, 0).bytes(),
        Block::at(simd, flags, 1).bytes(),
        Block::at(simd, flags, 2).bytes(),
    ];
    let row = first & (1 | 2 | 8) | second & (4 | 16) | third & 32;
    bits((row & 1).simd_eq(1) | (row & 6).simd_eq(6) | (row & 56).simd_eq(56))
}
