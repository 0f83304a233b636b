//! Classifies text 64 bytes at a time, into masks with a bit for each byte.
//!
//! A shape such as "twelve symbols in a row" is then a few shifts, so most text is passed without
//! a branch that depends on it.

use std::iter;

use wide::bytemuck::cast;
use wide::i8x16;

/// How many bytes from a position on a shape may look at.
const REACH: usize = 16;

/// Blocks overlap, so that each position has its whole reach in one of them.
const STRIDE: usize = 64 - REACH;

/// Sixteen bytes. A test gives all ones in each lane that passes.
#[derive(Clone, Copy)]
pub struct Lanes(i8x16);

impl Lanes {
    #[inline(always)]
    pub fn is(self, byte: u8) -> i8x16 {
        self.0.simd_eq(i8x16::splat(byte as i8))
    }

    #[inline(always)]
    pub fn within(self, first: u8, last: u8) -> i8x16 {
        // SSE2 only compares signed bytes, so the range is moved to start at the least of them.
        let moved = self.0 + i8x16::splat(0x80u8.wrapping_sub(first) as i8);
        moved.simd_lt(i8x16::splat((0x81 + (last - first)) as i8))
    }

    /// With capitals lowered. Only letters may be tested for afterwards.
    #[inline(always)]
    pub fn lowered(self) -> Self {
        Self(self.0 | i8x16::splat(0x20))
    }

    #[inline(always)]
    pub fn letter(self) -> i8x16 {
        self.lowered().within(b'a', b'z')
    }

    #[inline(always)]
    pub fn digit(self) -> i8x16 {
        self.within(b'0', b'9')
    }

    /// As [`is_symbol`].
    #[inline(always)]
    pub fn symbol(self) -> i8x16 {
        self.letter() | self.within(b'/', b'9') | self.is(b'+') | self.is(b'-') | self.is(b'_')
    }
}

/// Whether a byte is in either base64 alphabet, of which most tokens are made too.
#[inline]
pub fn is_symbol(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'-' | b'_')
}

pub struct Block {
    /// Its offset in the text.
    pub start: usize,
    lanes: [i8x16; 4],
}

impl Block {
    #[inline(always)]
    pub fn mask(&self, test: impl Fn(Lanes) -> i8x16) -> u64 {
        let bits = |lanes: i8x16| u64::from(test(Lanes(lanes)).to_bitmask() as u16);
        let [a, b, c, d] = self.lanes;
        bits(a) | bits(b) << 16 | bits(c) << 32 | bits(d) << 48
    }

    /// The set bits of a mask that are this block's to report, as offsets from its start.
    #[inline(always)]
    pub fn marks(&self, mask: u64) -> impl Iterator<Item = usize> {
        let mut left = mask & ((1 << STRIDE) - 1);
        iter::from_fn(move || {
            let bit = (left != 0).then(|| left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(bit)
        })
    }
}

/// The blocks of a text. The last is filled up with line ends.
#[inline(always)]
pub fn blocks(text: &[u8]) -> impl Iterator<Item = Block> {
    (0..text.len()).step_by(STRIDE).map(|start| {
        let rest = text.get(start..).unwrap_or_default();
        let bytes = rest.first_chunk::<64>().copied().unwrap_or_else(|| {
            let mut padded = [b'\n'; 64];
            if let Some(front) = padded.get_mut(..rest.len()) {
                front.copy_from_slice(rest);
            }
            padded
        });
        let lanes = cast(bytes);
        Block { start, lanes }
    })
}

/// The positions from which `N` bits in a row are set. `N` is a power of two, at most the reach.
#[inline(always)]
pub fn all<const N: u32>(mask: u64) -> u64 {
    (0..N.ilog2()).fold(mask, |mask, step| mask & mask >> (1 << step))
}

/// The positions from which any of `N` bits is set.
#[inline(always)]
pub fn any<const N: u32>(mask: u64) -> u64 {
    (0..N.ilog2()).fold(mask, |mask, step| mask | mask >> (1 << step))
}

/// The first bit of each run. A run that began in an earlier block is marked again.
#[inline(always)]
pub fn firsts(mask: u64) -> u64 {
    mask & !(mask << 1)
}

/// The byte at an offset, or NUL outside the text. An offset that wrapped below 0 is outside.
#[inline]
pub fn byte(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

/// Where the bytes from `at` on stop fitting, at most `limit` bytes later.
#[inline]
pub fn run_end(text: &[u8], at: usize, limit: usize, fits: impl Fn(u8) -> bool) -> usize {
    let rest = text.get(at..).unwrap_or_default().iter().take(limit);
    at + rest.take_while(|&&byte| fits(byte)).count()
}

/// Where the bytes before `at` start fitting, at most `limit` bytes earlier.
#[inline]
pub fn run_start(text: &[u8], at: usize, limit: usize, fits: impl Fn(u8) -> bool) -> usize {
    let before = text.get(..at).unwrap_or_default().iter().rev().take(limit);
    at - before.take_while(|&&byte| fits(byte)).count()
}
