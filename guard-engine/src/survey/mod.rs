//! The one pass over a text that marks the candidates of every decoder and detector of values.
//!
//! Each of them then visits only its own marks, so a text with none costs nothing more. This is what
//! makes a short string cheap: one block answers for all of them.

mod shapes;

use fearless_simd::{Simd, dispatch};

use crate::shortcuts;
use crate::simd::{BATCH_STRIDE, Batch, ByteSet, Marks, STRIDE, Shapes, WIDEST};
use shapes::{Changes, Everything, Outlines, Seeds};

/// Marks are kept for about this much of a text, which bounds their memory. In the rest, each
/// reader finds its own as it goes.
pub const MAX_BYTES: usize = 128 << 10;

/// A shorter word of [`PLAIN`] bytes holds no value, unless it is a phone number of seven digits.
pub const SHORT_BYTES: usize = 8;

/// Common bytes that start no escape.
static PLAIN: ByteSet = ByteSet::alphanumeric_and(b" _-./:");

/// A sequence that few texts have, and without which a search is needless.
#[derive(Clone, Copy)]
pub enum Needle {
    /// `[` and eight capitals.
    Placeholder,
    /// `",`, which stands between two strings of JSON that is itself inside a string.
    QuoteAndComma,
    /// `![`, or the first byte of a tag character.
    ImageOrTag,
}

/// A text, and the places in it that are worth a look.
pub struct Survey<'t> {
    pub text: &'t str,
    /// How far the marks have been found.
    end: usize,
    values: Marks<6>,
    changes: Marks<1>,
    seeds: Marks<3>,
    /// By [`Needle`]. It is not 0 if the text has it before `end`.
    needles: [u64; 3],
}

impl<'t> Survey<'t> {
    #[inline]
    pub fn of(text: &'t str) -> Self {
        let mut survey = Self {
            text,
            end: 0,
            values: Marks::default(),
            changes: Marks::default(),
            seeds: Marks::default(),
            needles: [0; 3],
        };
        match () {
            () if !shortcuts::are_taken() => {}
            // Most keys and many values are one short word.
            () if is_short_word(text.as_bytes()) => survey.end = text.len(),
            () => survey.read(),
        }
        survey
    }

    fn read(&mut self) {
        if self.text.len() > BATCH_STRIDE {
            dispatch!(*WIDEST, simd => self.read_batches(simd));
        }
        if self.end < MAX_BYTES {
            dispatch!(*WIDEST, simd => self.read_blocks(simd));
        }
    }

    #[inline(always)]
    fn read_batches<S: Simd>(&mut self, simd: S) {
        let mut batch = Batch::new();
        while self.end < MAX_BYTES
            && let Some(bytes) =
                (self.text.as_bytes().get(self.end..)).and_then(<[u8]>::first_chunk)
        {
            batch.read::<Everything, S>(simd, bytes);
            self.values
                .add_batch(self.end, &batch, Everything::OUTLINES);
            self.changes
                .add_batch(self.end, &batch, Everything::CHANGES);
            self.seeds.add_batch(self.end, &batch, Everything::SEEDS);
            for (index, needle) in self.needles.iter_mut().enumerate() {
                *needle |= batch.marked_blocks::<1>(Everything::NEEDLES + index);
            }
            self.end += BATCH_STRIDE;
        }
    }

    #[inline(always)]
    fn read_blocks<S: Simd>(&mut self, simd: S) {
        while self.end < self.text.len() {
            let masks = Everything::in_block(simd, self.text.as_bytes(), self.end);
            (self.values).add_block(self.end, shapes::part(masks, Everything::OUTLINES));
            (self.changes).add_block(self.end, shapes::part(masks, Everything::CHANGES));
            (self.seeds).add_block(self.end, shapes::part(masks, Everything::SEEDS));
            let found: [u64; 3] = shapes::part(masks, Everything::NEEDLES);
            (self.needles.iter_mut().zip(found)).for_each(|(needle, found)| *needle |= found);
            self.end += STRIDE;
        }
    }

    fn is_partial(&self) -> bool {
        self.end < self.text.len()
    }

    /// False only if the text does not have it.
    #[inline]
    pub fn may_have(&self, needle: Needle) -> bool {
        self.is_partial() || self.needles.get(needle as usize) != Some(&0)
    }

    #[inline]
    pub fn may_have_values(&self) -> bool {
        self.is_partial() || !self.values.is_empty()
    }

    #[inline]
    pub fn may_be_encoded(&self) -> bool {
        self.is_partial() || !self.changes.is_empty() || !self.seeds.is_empty()
    }

    /// Shows each place that has the outline of a token, an IBAN, a number, a key's armour, the word
    /// "password" or an address, and which of those.
    #[inline]
    pub fn values(&self, visit: impl FnMut(usize, [bool; 6])) {
        (self.values).visit_all::<Outlines, _>(self.text.as_bytes(), self.end, visit);
    }

    /// Whether the text from this offset on has the outline of a token, whatever comes before.
    pub fn has_token_from(&self, start: usize) -> bool {
        let text = self.text.as_bytes();
        let opening = text.get(start..).and_then(<[u8]>::first_chunk::<8>);
        opening.is_some_and(|bytes| bytes.iter().all(u8::is_ascii_graphic)) && {
            let [token, ..] = dispatch!(*WIDEST, simd => Outlines::in_block(simd, text, start));
            token & 1 == 1
        }
    }

    /// Shows each place where a row of characters may start that stand for others.
    #[inline]
    pub fn changes(&self, mut visit: impl FnMut(usize)) {
        (self.changes).visit_all::<Changes, _>(self.text.as_bytes(), self.end, |at, _| visit(at));
    }

    /// Shows each head of a long run, and each place that looks like text in base64 or in hex, and
    /// which of those.
    #[inline]
    pub fn seeds(&self, visit: impl FnMut(usize, [bool; 3])) {
        (self.seeds).visit_all::<Seeds, _>(self.text.as_bytes(), self.end, visit);
    }
}

#[inline]
fn is_short_word(text: &[u8]) -> bool {
    text.len() < SHORT_BYTES
        && text.iter().all(|&byte| PLAIN.has(byte))
        && (text.len() < SHORT_BYTES - 1 || !text.iter().all(u8::is_ascii_digit))
}
