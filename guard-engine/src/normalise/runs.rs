//! Decodes the stretches of base64 and hex that hold text.
//!
//! A stretch is tried from the start of every long run, and from wherever twelve symbols have the
//! shape of encoded ASCII. So padding that is glued to it, of any length, does not hide it.

use fearless_simd::Simd;
use smallvec::SmallVec;

use super::Reading;
use super::window::{Coding, Window};
use crate::blocks::{Block, Shapes, all, any, bits, firsts, marks, run_end};

/// The shortest text worth showing: an SSN with no separators.
const MIN_TEXT_BYTES: usize = 9;

/// Shorter lines are a list of words, not one wrapped text.
const MIN_LINE_SYMBOLS: usize = 16;

/// The most indentation between two wrapped lines.
const MAX_INDENT_BYTES: usize = 32;

/// How many bytes are decoded between two checks for UTF-8.
const CHUNK_BYTES: usize = 240;

const NOT_A_SYMBOL: u8 = 0xff;

struct Alphabet {
    values: [u8; 256],
    bits: usize,
    /// How many symbols make a whole number of bytes.
    group: usize,
}

static BASE64: Alphabet = Alphabet::new(6, 4);
static HEX: Alphabet = Alphabet::new(4, 2);

impl Alphabet {
    #[expect(clippy::indexing_slicing, reason = "it is evaluated at compile time")]
    const fn new(bits: usize, group: usize) -> Self {
        let mut values = [NOT_A_SYMBOL; 256];
        let mut byte = 0;
        while byte < 128 {
            values[byte as usize] = match (bits, byte) {
                (4, b'0'..=b'9') => byte - b'0',
                (4, b'a'..=b'f' | b'A'..=b'F') => (byte | 0x20) - b'a' + 10,
                (6, b'A'..=b'Z') => byte - b'A',
                (6, b'a'..=b'z') => byte - b'a' + 26,
                (6, b'0'..=b'9') => byte - b'0' + 52,
                (6, b'+' | b'-') => 62,
                (6, b'/' | b'_') => 63,
                _ => NOT_A_SYMBOL,
            };
            byte += 1;
        }
        Self {
            values,
            bits,
            group,
        }
    }

    #[inline]
    fn value(&self, text: &[u8], at: usize) -> Option<u8> {
        let value = *self.values.get(usize::from(*text.get(at)?))?;
        (value != NOT_A_SYMBOL).then_some(value)
    }

    /// The bytes in a whole group.
    fn width(&self) -> usize {
        self.group * self.bits / 8
    }

    /// The bytes of the group at `start`, and how many of its symbols are there.
    #[inline]
    fn read(&self, text: &[u8], start: usize) -> (impl Iterator<Item = u8> + Clone, usize) {
        let (mut word, mut symbols) = (0u32, 0);
        while symbols < self.group
            && let Some(value) = self.value(text, start + symbols)
        {
            symbols += 1;
            word |= u32::from(value) << (32 - symbols * self.bits);
        }
        let bytes = word.to_be_bytes().into_iter();
        (bytes.take(symbols * self.bits / 8), symbols)
    }

    fn is_ascii_group(&self, text: &[u8], start: usize) -> bool {
        let (mut bytes, symbols) = self.read(text, start);
        symbols == self.group && bytes.all(is_ascii_text)
    }
}

fn is_text(byte: u8) -> bool {
    !byte.is_ascii_control() || matches!(byte, b'\t' | b'\n' | b'\r' | 0x1b)
}

fn is_ascii_text(byte: u8) -> bool {
    byte.is_ascii() && is_text(byte)
}

/// Shows each stretch of a reading that decodes to text.
pub fn decode(reading: &Reading<'_>, window: &mut Window<'_>) {
    let text = reading.text.as_bytes();
    if text.len() * 3 / 4 < MIN_TEXT_BYTES {
        return;
    }
    // How far each alphabet has been read.
    let mut done = [0, 0];
    for (at, [is_head, base64, hex]) in marks::<Seeds, 3>(text) {
        let is_head = is_head && BASE64.value(text, at.wrapping_sub(1)).is_none();
        let alphabets = [(&BASE64, base64), (&HEX, hex)];
        for ((alphabet, is_seed), done) in alphabets.into_iter().zip(&mut done) {
            if at >= *done && (is_seed || is_head) {
                let stretch = Stretch { text, alphabet };
                *done = stretch.show(at, *done, reading, window).unwrap_or(*done);
            }
        }
    }
}

/// The heads of long runs with a digit, which text outside ASCII makes, and for each alphabet
/// the places that have the shape of encoded ASCII.
struct Seeds;

impl Shapes<3> for Seeds {
    #[inline(always)]
    fn of<S: Simd>(block: Block<S>) -> [u64; 3] {
        let symbols = bits(block.symbols());
        let long = all::<16>(symbols);
        let heads = firsts(symbols) & long & any::<16>(bits(block.digits()));
        // A clear top bit in each byte leaves the first two symbols of a group only some values.
        let early = block.within(b'a', b'f');
        let first = bits(early | block.within(b'I', b'Z'));
        let not_second = bits(early | block.within(b'I', b'P') | block.within(b'o', b'v'));
        let group = all::<4>(symbols) & first & !(not_second >> 1);
        let high = bits(block.within(b'2', b'7'));
        let hex = [2, 4, 8].iter().fold(high, |mask, by| mask & mask >> by);
        [heads, group & group >> 4 & group >> 8, hex & long]
    }
}

#[derive(Clone, Copy)]
struct Stretch<'a> {
    text: &'a [u8],
    alphabet: &'a Alphabet,
}

impl Stretch<'_> {
    /// Shows the text that is encoded round `seed`, if there is enough, and returns its end.
    fn show(
        self,
        seed: usize,
        floor: usize,
        reading: &Reading<'_>,
        window: &mut Window<'_>,
    ) -> Option<usize> {
        let Self { text, alphabet } = self;
        // Most seeds are words and hashes, which fail within a few groups.
        let groups = MIN_TEXT_BYTES / alphabet.width();
        let is_promising = (0..groups).all(|index| {
            let (mut bytes, symbols) = alphabet.read(text, seed + index * alphabet.group);
            symbols == alphabet.group && bytes.all(is_text)
        });
        if !is_promising {
            return None;
        }
        let mut start = seed;
        while start >= floor + alphabet.group
            && alphabet.is_ascii_group(text, start - alphabet.group)
        {
            start -= alphabet.group;
        }
        if let Some(earlier) = start.checked_sub(alphabet.group).filter(|&at| at >= floor) {
            self.push_tail_of(earlier, window);
        }
        let end = self.push_from(start, window);
        // An earlier reading has shown what the last decoder left unchanged.
        let is_new = reading.is_new(start..end);
        window.close(if is_new { MIN_TEXT_BYTES } else { usize::MAX });
        (end > seed + alphabet.group).then_some(end - alphabet.group)
    }

    /// After binary data, text can start in the middle of a group.
    fn push_tail_of(self, start: usize, window: &mut Window<'_>) {
        let (bytes, symbols) = self.alphabet.read(self.text, start);
        if symbols == self.alphabet.group && symbols > 2 {
            let blanked = bytes.map(|byte| if is_ascii_text(byte) { byte } else { b' ' });
            let blanked: SmallVec<[u8; 4]> = blanked.collect();
            let blanked = str::from_utf8(&blanked).unwrap_or_default();
            window.push(blanked, start..start + symbols, self.coding(0));
        }
    }

    /// Decodes for as long as there is text, and returns how far that is.
    fn push_from(self, start: usize, window: &mut Window<'_>) -> usize {
        let Self { text, alphabet } = self;
        let mut chunk = SmallVec::<[u8; 256]>::new();
        let (mut line, mut at) = (start, start);
        loop {
            let (from, carried) = (at, chunk.len());
            let mut goes_on = true;
            while goes_on && chunk.len() < CHUNK_BYTES && alphabet.value(text, at).is_some() {
                let (bytes, symbols) = alphabet.read(text, at);
                let whole = chunk.len() + alphabet.width();
                (bytes.take_while(|&byte| is_text(byte))).for_each(|byte| chunk.push(byte));
                goes_on = chunk.len() == whole;
                at += symbols;
            }
            let valid = chunk.utf8_chunks().next().map_or("", |part| part.valid());
            let valid_bytes = valid.len();
            window.push(valid, from..at, self.coding(carried));
            // What is left may be the start of a character.
            if !goes_on || chunk.len() - valid_bytes > 3 {
                let groups = valid_bytes.saturating_sub(carried) / alphabet.width() + 1;
                return at.min(from + groups * alphabet.group);
            }
            chunk.drain(..valid_bytes);
            if alphabet.value(text, at).is_none() {
                match self.next_line(at).filter(|_| at - line >= MIN_LINE_SYMBOLS) {
                    Some(next) => (line, at) = (next, next),
                    None => return at,
                }
            }
        }
    }

    /// Where a wrapped text goes on after a line that ends at `end`.
    fn next_line(self, end: usize) -> Option<usize> {
        let next = run_end(self.text, end, MAX_INDENT_BYTES, |b| {
            b.is_ascii_whitespace()
        });
        let (mut bytes, symbols) = self.alphabet.read(self.text, next);
        (next > end && symbols > 1 && bytes.all(is_text)).then_some(next)
    }

    fn coding(self, carried: usize) -> Coding {
        Coding::Decoded {
            from: self.alphabet.group as u8,
            to: self.alphabet.width() as u8,
            carried: carried as u8,
        }
    }
}
