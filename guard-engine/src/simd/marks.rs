//! Finds the places in a text at which shapes start. Such a place is a mark.

use std::array;
use std::marker::PhantomData;

use fearless_simd::{Simd, dispatch};
use smallvec::SmallVec;

use super::{Block, WIDEST, ones};
use crate::shortcuts;

/// How many bytes from a position on a shape may look at.
const REACH: usize = 16;

/// Blocks overlap, so that each position has its whole reach in one of them.
pub const STRIDE: usize = 64 - REACH;

/// The positions that are a block's own.
const OWN: u64 = (1 << STRIDE) - 1;

/// How many blocks go through each stage together.
const BATCH: usize = 16;
pub const BATCH_STRIDE: usize = BATCH * STRIDE;

/// What is looked for: `N` shapes, made of `C` classes of byte.
///
/// Both functions have to be inlined, to be compiled for each width of vector, and must not branch.
pub trait Shapes<const C: usize, const N: usize> {
    fn classes<S: Simd>(block: Block<S>) -> [u64; C];

    /// The positions at which each shape starts. It runs on several blocks at once, one to a lane.
    fn of(classes: [u64; C]) -> [u64; N];

    #[inline(always)]
    fn in_block<S: Simd>(simd: S, text: &[u8], start: usize) -> [u64; N] {
        Self::of(Self::classes(Block::at(simd, text, start)))
    }
}

/// Shows `visit` each offset at which any shape starts, in order, with the shapes that do.
#[inline]
pub fn marks<T: Shapes<C, N>, const C: usize, const N: usize>(
    text: &[u8],
    visit: impl FnMut(usize, [bool; N]),
) {
    marks_from::<T, C, N>(text, 0, visit);
}

#[inline]
fn marks_from<T: Shapes<C, N>, const C: usize, const N: usize>(
    text: &[u8],
    mut start: usize,
    mut visit: impl FnMut(usize, [bool; N]),
) {
    if !shortcuts::are_taken() {
        for at in start..text.len() {
            let before = at.min(REACH);
            let masks = dispatch!(*WIDEST, simd => T::in_block(simd, text, at - before));
            visit_block(at, masks.map(|mask| mask >> before & 1), &mut visit);
        }
        return;
    }
    let mut room = None;
    while let Some(bytes) = text.get(start..).and_then(<[u8]>::first_chunk) {
        let batch = room.get_or_insert_with(Batch::new);
        let blocks = dispatch!(*WIDEST, simd => {
            batch.read::<T, _>(simd, bytes);
            batch.marked_blocks::<N>(0)
        });
        for block in ones(blocks) {
            visit_block(start + block * STRIDE, batch.masks(0, block), &mut visit);
        }
        start += BATCH_STRIDE;
    }
    while start < text.len() {
        let masks = dispatch!(*WIDEST, simd => T::in_block(simd, text, start));
        visit_block(start, masks, &mut visit);
        start += STRIDE;
    }
}

#[inline(always)]
fn visit_block<const N: usize>(
    start: usize,
    masks: [u64; N],
    visit: &mut impl FnMut(usize, [bool; N]),
) {
    for bit in ones(marked(masks)) {
        visit(start + bit, masks.map(|mask| mask >> bit & 1 == 1));
    }
}

/// Marks that are kept for later: the start and the masks of each block that has any.
#[derive(Default)]
pub struct Marks<const N: usize>(SmallVec<[(usize, [u64; N]); 1]>);

impl<const N: usize> Marks<N> {
    #[inline(always)]
    pub fn add_block(&mut self, start: usize, masks: [u64; N]) {
        if marked(masks) != 0 {
            self.0.push((start, masks));
        }
    }

    /// Adds those of a batch at `start`, which has the shapes in its rows from `first` on.
    #[inline(always)]
    pub fn add_batch<const C: usize, const M: usize>(
        &mut self,
        start: usize,
        batch: &Batch<C, M>,
        first: usize,
    ) {
        for block in ones(batch.marked_blocks::<N>(first)) {
            (self.0).push((start + block * STRIDE, batch.masks(first, block)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Shows `visit` these marks, which are of the text before `end`, and then those of the rest.
    #[inline]
    pub fn visit_all<T: Shapes<C, N>, const C: usize>(
        &self,
        text: &[u8],
        end: usize,
        mut visit: impl FnMut(usize, [bool; N]),
    ) {
        for &(start, masks) in &self.0 {
            visit_block(start, masks, &mut visit);
        }
        if end < text.len() {
            marks_from::<T, C, N>(text, end, visit);
        }
    }
}

/// The positions that are this block's own, and at which a shape starts.
#[inline(always)]
fn marked<const N: usize>(masks: [u64; N]) -> u64 {
    masks.iter().fold(0, |all, mask| all | mask) & OWN
}

/// Finds marks that are near, and keeps the block that it read last for the next question.
pub struct Cursor<'t, T, const C: usize, const N: usize> {
    text: &'t [u8],
    start: usize,
    masks: [u64; N],
    shapes: PhantomData<T>,
}

impl<'t, T: Shapes<C, N>, const C: usize, const N: usize> Cursor<'t, T, C, N> {
    pub fn new(text: &'t [u8]) -> Self {
        Self {
            text,
            // No offset is near this.
            start: usize::MAX / 2,
            masks: [0; N],
            shapes: PhantomData,
        }
    }

    /// The first offset from `from` on at which a shape starts. The shape must not look back.
    #[inline]
    pub fn next(&mut self, shape: usize, mut from: usize) -> Option<usize> {
        while from < self.text.len() {
            if from.wrapping_sub(self.start) >= STRIDE || !shortcuts::are_taken() {
                self.start = from;
                self.masks = dispatch!(*WIDEST, simd => T::in_block(simd, self.text, from));
            }
            let ahead = (self.masks.get(shape)? & OWN) >> (from - self.start);
            if ahead != 0 {
                return Some(from + ahead.trailing_zeros() as usize);
            }
            from = self.start + STRIDE;
        }
        None
    }
}

/// The masks of several blocks. Its rows are by class or shape, and have a mask for each block.
pub struct Batch<const C: usize, const N: usize> {
    classes: [[u64; BATCH]; C],
    shapes: [[u64; BATCH]; N],
}

#[expect(
    clippy::indexing_slicing,
    reason = "every index counts up to a constant length"
)]
impl<const C: usize, const N: usize> Batch<C, N> {
    pub fn new() -> Self {
        Self {
            classes: [[0; BATCH]; C],
            shapes: [[0; BATCH]; N],
        }
    }

    /// Two loops, so that the second is vectorised.
    #[inline(always)]
    pub fn read<T: Shapes<C, N>, S: Simd>(&mut self, simd: S, bytes: &[u8; BATCH_STRIDE + REACH]) {
        for block in 0..BATCH {
            let masks = T::classes(Block::at(simd, bytes, block * STRIDE));
            for (row, mask) in self.classes.iter_mut().zip(masks) {
                row[block] = mask;
            }
        }
        let this = std::hint::black_box(self);
        for block in 0..BATCH {
            let masks = T::of(array::from_fn(|class| this.classes[class][block]));
            for (row, mask) in this.shapes.iter_mut().zip(masks) {
                row[block] = mask;
            }
        }
        std::hint::black_box(this);
    }

    /// A bit for each block that has a mark of the `M` shapes from `first` on.
    #[inline(always)]
    pub fn marked_blocks<const M: usize>(&self, first: usize) -> u64 {
        (0..BATCH).fold(0, |all, block| {
            all | u64::from(marked(self.masks::<M>(first, block)) != 0) << block
        })
    }

    #[inline(always)]
    fn masks<const M: usize>(&self, first: usize, block: usize) -> [u64; M] {
        array::from_fn(|shape| self.shapes[(first + shape) % N][block % BATCH])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{all, bits, byte, first_of};
    use crate::testing::for_texts_of;

    /// A run of digits that is as long as the reach, and an `@` before a letter.
    struct Samples;

    impl Shapes<3, 2> for Samples {
        fn classes<S: Simd>(block: Block<S>) -> [u64; 3] {
            [block.digits(), block.is(b'@'), block.letters()].map(bits)
        }

        fn of([digit, sign, letter]: [u64; 3]) -> [u64; 2] {
            [all::<16>(digit), sign & letter >> 1]
        }
    }

    #[test]
    fn marks_are_those_of_a_plain_search_in_and_across_batches() {
        let pieces = ["1234567", "@", "x", "é", "  ", "0", &"-".repeat(70)];
        for_texts_of(&pieces, 400, |text| {
            let text = text.as_bytes();
            let shapes = |at: usize| {
                let is_run = (at..at + 16).all(|at| byte(text, at).is_ascii_digit());
                let is_sign = text[at] == b'@' && byte(text, at + 1).is_ascii_alphabetic();
                (is_run || is_sign).then_some((at, [is_run, is_sign]))
            };
            let mut found = Vec::new();
            marks::<Samples, _, _>(text, |at, shapes| found.push((at, shapes)));
            assert_eq!(found, Vec::from_iter((0..text.len()).filter_map(shapes)));
            let first_sign = text.iter().position(|&byte| byte == b'@');
            assert_eq!(first_of(text, b"?@"), first_sign);
        });
    }
}
