//! Rules out the stretches of a text that cannot hold a value, so that a search reads little.

use std::collections::VecDeque;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::normalise::lowered::MAX_VALUE_BYTES;

const STRETCH_BYTES: usize = 32 << 10;

/// A shorter text is searched about as fast as it is ruled out.
const MIN_TEXT_BYTES: usize = 4 << 10;

/// Sketching costs about this many searches, so text that soon goes again is never sketched.
const SEARCHES_BEFORE_SKETCH: u8 = 16;

const GRAM_BYTES: usize = 4;
const WORDS: usize = (1 << u16::BITS) / 64;

/// Small bit sets that rule out stretches of a text for a search. The text may grow at its end and
/// be cut at its start.
#[derive(Default)]
pub struct Sketches {
    /// How much has been cut. Stretches keep their places, which count from the original start.
    cut: usize,
    stretches: VecDeque<Sketch>,
}

/// A bit for each run of four bytes in the values that could start in one stretch.
#[derive(Default)]
struct Sketch {
    searches: u8,
    bits: Option<Box<[u64; WORDS]>>,
    /// The place of the first run that it lacks.
    end: usize,
}

fn bit_of(gram: &[u8; GRAM_BYTES]) -> (usize, u64) {
    let bit = u32::from_le_bytes(*gram).wrapping_mul(0x9e37_79b1) >> u16::BITS;
    (bit as usize / 64, 1 << (bit % 64))
}

impl Sketches {
    pub fn note_cut(&mut self, bytes: usize) {
        let gone = (self.cut % STRETCH_BYTES + bytes) / STRETCH_BYTES;
        self.stretches.drain(..gone.min(self.stretches.len()));
        self.cut += bytes;
    }

    /// The spans of `text` in which `value` may start, in order.
    pub fn starts(&mut self, text: &[u8], value: &[u8]) -> SmallVec<[Range<usize>; 4]> {
        if text.len() < MIN_TEXT_BYTES || value.len() < GRAM_BYTES {
            return smallvec![0..text.len(); 1];
        }
        let cut = self.cut;
        let lost = self.cut % STRETCH_BYTES;
        let count = (lost + text.len()).div_ceil(STRETCH_BYTES);
        self.stretches.resize_with(count, Sketch::default);
        let value = value.get(..MAX_VALUE_BYTES).unwrap_or(value);
        let mut spans = SmallVec::<[Range<usize>; 4]>::new();
        for (index, sketch) in self.stretches.iter_mut().enumerate() {
            let start = (index * STRETCH_BYTES).saturating_sub(lost);
            let end = text.len().min((index + 1) * STRETCH_BYTES - lost);
            if sketch.may_hold(text, cut, start..end, value) {
                match spans.last_mut().filter(|last| last.end == start) {
                    Some(last) => last.end = end,
                    None => spans.push(start..end),
                }
            }
        }
        spans
    }
}

impl Sketch {
    fn may_hold(&mut self, text: &[u8], cut: usize, stretch: Range<usize>, value: &[u8]) -> bool {
        if self.searches < SEARCHES_BEFORE_SKETCH {
            self.searches += 1;
            return true;
        }
        let bits = self.bits.get_or_insert_with(|| Box::new([0; WORDS]));
        let from = stretch.start.max(self.end.saturating_sub(cut));
        let lacking = text.get(from..text.len().min(stretch.end + MAX_VALUE_BYTES));
        let grams = lacking.unwrap_or_default().array_windows();
        self.end = cut + from + grams.len();
        for (word, mask) in grams.map(bit_of) {
            if let Some(word) = bits.get_mut(word) {
                *word |= mask;
            }
        }
        // Paths and URLs differ most at their ends.
        let mut wanted = value.array_windows().rev().map(bit_of);
        wanted.all(|(word, mask)| bits.get(word).is_some_and(|word| word & mask != 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_ruled_out_as_the_text_grows_and_is_cut() {
        let mut sketches = Sketches::default();
        let mut text = Vec::new();
        let mut serial = 0u32;
        let mut searched = 0;
        let mut held = 0;
        for round in 0..60 {
            for _ in 0..(round % 7) * 400 + 1 {
                serial += 1;
                text.extend(format!("{:08x} ", serial.wrapping_mul(0x2545_f491)).bytes());
            }
            if text.len() > 5 * STRETCH_BYTES {
                sketches.note_cut(text.drain(..text.len() / 4).len());
            }
            let seams = (1..6).map(|nth| nth * STRETCH_BYTES - sketches.cut % STRETCH_BYTES);
            let places = seams.flat_map(|seam| [seam - 1, seam, seam.saturating_sub(40)]);
            for at in Vec::from_iter(places.chain([0, text.len() - 9])) {
                for value in [9, 300].iter().filter_map(|len| text.get(at..at + len)) {
                    let spans = sketches.starts(&text, value);
                    assert!(spans.iter().any(|span| span.contains(&at)), "{round} {at}");
                    searched += spans.iter().map(Range::len).sum::<usize>();
                    held += text.len();
                }
            }
        }
        assert!(searched < held / 2, "{searched} of {held}");
    }
}
