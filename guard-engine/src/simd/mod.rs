//! Classifies text 64 bytes at a time, into masks with a bit for each byte.
//!
//! A shape such as "twelve symbols in a row" is then a few shifts, so most text is passed without
//! a branch that depends on it.

mod marks;

use std::array;
use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, i8x64, mask8x64, u8x64};

pub use marks::{BATCH_STRIDE, Batch, Cursor, Marks, STRIDE, Shapes, marks};

/// The widest vectors that this processor has.
pub static WIDEST: LazyLock<Level> = LazyLock::new(Level::new);

/// 64 bytes of a text. The last block is filled up with line ends.
#[derive(Clone, Copy)]
pub struct Block<S: Simd>(i8x64<S>);

impl<S: Simd> Block<S> {
    #[inline(always)]
    pub fn at(simd: S, text: &[u8], start: usize) -> Self {
        let rest = text.get(start..).unwrap_or_default();
        match rest.first_chunk::<64>() {
            Some(bytes) => Self(u8x64::from_slice(simd, bytes).bitcast()),
            None => Self(u8x64::from_slice(simd, &filled_up(rest)).bitcast()),
        }
    }

    #[inline(always)]
    pub fn bytes(self) -> u8x64<S> {
        self.0.bitcast()
    }

    #[inline(always)]
    pub fn is(self, byte: u8) -> mask8x64<S> {
        self.0.simd_eq(byte as i8)
    }

    #[inline(always)]
    pub fn within(self, first: u8, last: u8) -> mask8x64<S> {
        // x86 only compares signed bytes, so the range is moved to start at the least of them.
        let moved = self.0 + 0x80u8.wrapping_sub(first) as i8;
        moved.simd_lt((0x81 + (last - first)) as i8)
    }

    #[inline(always)]
    pub fn outside_ascii(self) -> mask8x64<S> {
        self.0.simd_lt(0)
    }

    /// With capitals lowered. Only letters may be tested for afterwards.
    #[inline(always)]
    pub fn lowered(self) -> Self {
        Self(self.0 | 0x20)
    }

    #[inline(always)]
    pub fn letters(self) -> mask8x64<S> {
        self.lowered().within(b'a', b'z')
    }

    #[inline(always)]
    pub fn digits(self) -> mask8x64<S> {
        self.within(b'0', b'9')
    }

    /// The characters of both base64 alphabets, of which most tokens are made too.
    #[inline(always)]
    pub fn symbols(self) -> mask8x64<S> {
        self.letters() | self.within(b'/', b'9') | self.is(b'+') | self.is(b'-') | self.is(b'_')
    }
}

#[cold]
fn filled_up(rest: &[u8]) -> [u8; 64] {
    let mut bytes = [b'\n'; 64];
    if let Some(start) = bytes.get_mut(..rest.len()) {
        start.copy_from_slice(rest);
    }
    bytes
}

#[inline(always)]
pub fn bits<S: Simd>(mask: mask8x64<S>) -> u64 {
    mask.to_bitmask()
}

/// The positions of the bits that are set, lowest first.
#[inline(always)]
pub fn ones(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lowest)
    })
}

/// The offset of the first byte that is one of a few.
#[inline]
pub fn first_of<const N: usize>(text: &[u8], wanted: &[u8; N]) -> Option<usize> {
    let passed = match text.len() {
        ..64 => 0,
        _ => dispatch!(*WIDEST, simd => bytes_without(simd, text, wanted)),
    };
    let mut rest = text.get(passed..)?.iter();
    Some(passed + rest.position(|&byte| is_any(byte, wanted))?)
}

/// The length of the whole blocks at the start that have none of these bytes.
#[inline(always)]
fn bytes_without<S: Simd, const N: usize>(simd: S, text: &[u8], wanted: &[u8; N]) -> usize {
    let mut passed = 0;
    for bytes in text.as_chunks::<64>().0 {
        let block = Block::at(simd, bytes, 0);
        let mut found = mask8x64::splat(simd, false);
        for &byte in wanted {
            found |= block.is(byte);
        }
        if bits(found) != 0 {
            break;
        }
        passed += 64;
    }
    passed
}

/// Whether a byte is one of a few, with no branch.
#[inline(always)]
pub fn is_any<const N: usize>(byte: u8, of: &[u8; N]) -> bool {
    of.iter().fold(false, |any, &other| any | (other == byte))
}

/// A set of bytes, for loops that would otherwise branch on each range.
pub struct ByteSet([bool; 256]);

impl ByteSet {
    #[expect(clippy::indexing_slicing, reason = "it is evaluated at compile time")]
    pub const fn alphanumeric_and(others: &[u8]) -> Self {
        let mut set = [false; 256];
        let mut index = 0;
        while index < set.len() {
            set[index] |= (index as u8).is_ascii_alphanumeric();
            if index < others.len() {
                set[others[index] as usize] = true;
            }
            index += 1;
        }
        Self(set)
    }

    #[expect(clippy::indexing_slicing, reason = "it is evaluated at compile time")]
    pub const fn controls_but(others: &[u8]) -> Self {
        let mut set = [false; 256];
        let mut index = 0;
        while index < set.len() {
            set[index] = (index as u8).is_ascii_control();
            index += 1;
        }
        index = 0;
        while index < others.len() {
            set[others[index] as usize] = false;
            index += 1;
        }
        Self(set)
    }

    pub fn of(has: impl Fn(u8) -> bool) -> Self {
        Self(array::from_fn(|byte| has(byte as u8)))
    }

    #[inline]
    pub fn has(&self, byte: u8) -> bool {
        self.0.get(usize::from(byte)) == Some(&true)
    }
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
