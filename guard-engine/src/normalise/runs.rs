//! Decodes the stretches of base64 and hex that hold text.
//!
//! A stretch is tried from the start of every long run, and from wherever twelve symbols have the
//! shape of encoded ASCII. So padding that is glued to it, of any length, does not hide it.

use smallvec::SmallVec;

use super::Reading;
use super::window::{Coding, Window};
use crate::simd::{ByteSet, run_end};

/// The shortest text worth showing: an SSN with no separators.
const MIN_TEXT_BYTES: usize = 9;

/// Shorter lines are a list of words, not one wrapped text.
const MIN_LINE_SYMBOLS: usize = 16;

/// The most indentation between two wrapped lines.
const MAX_INDENT_BYTES: usize = 32;

/// How many bytes are decoded between two checks for UTF-8.
const CHUNK_BYTES: usize = 240;

const NOT_A_SYMBOL: u8 = 0xff;

/// A symbol has `BITS` bits, and a `GROUP` of them makes a whole number of bytes.
struct Alphabet<const BITS: usize, const GROUP: usize>([u8; 256]);

static BASE64: Alphabet<6, 4> = Alphabet::new();
static HEX: Alphabet<4, 2> = Alphabet::new();

impl<const BITS: usize, const GROUP: usize> Alphabet<BITS, GROUP> {
    #[expect(clippy::indexing_slicing, reason = "it is evaluated at compile time")]
    const fn new() -> Self {
        let mut values = [NOT_A_SYMBOL; 256];
        let mut byte = 0;
        while byte < 128 {
            values[byte as usize] = match (BITS, byte) {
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
        Self(values)
    }

    #[inline]
    fn value(&self, text: &[u8], at: usize) -> Option<u8> {
        let value = *self.0.get(usize::from(*text.get(at)?))?;
        (value != NOT_A_SYMBOL).then_some(value)
    }

    /// The bytes in a whole group.
    fn width(&self) -> usize {
        GROUP * BITS / 8
    }

    /// The bytes of the group at `start`, and how many of its symbols are there.
    #[inline]
    fn read(&self, text: &[u8], start: usize) -> (impl Iterator<Item = u8> + Clone, usize) {
        let mut word = 0u32;
        let mut symbols = 0;
        while symbols < GROUP
            && let Some(value) = self.value(text, start + symbols)
        {
            symbols += 1;
            word |= u32::from(value) << (32 - symbols * BITS);
        }
        let bytes = word.to_be_bytes().into_iter();
        (bytes.take(symbols * BITS / 8), symbols)
    }

    /// Decodes the whole groups of text at the start of `symbols` that fit. Returns how many.
    #[inline]
    fn read_text(&self, symbols: &[u8], bytes: &mut [u8]) -> usize {
        let groups = symbols.as_chunks::<GROUP>().0.iter();
        let mut count = 0;
        for (group, place) in groups.zip(bytes.chunks_exact_mut(self.width())) {
            let mut word = 0u32;
            let mut is_valid = true;
            for at in 0..GROUP {
                let value = self.value(group, at);
                is_valid &= value.is_some();
                word = word << BITS | u32::from(value.unwrap_or(0));
            }
            let decoded = (word << (32 - BITS * GROUP)).to_be_bytes();
            for (place, byte) in place.iter_mut().zip(decoded) {
                is_valid &= is_text(byte);
                *place = byte;
            }
            if !is_valid {
                break;
            }
            count += 1;
        }
        count
    }

    fn is_ascii_group(&self, text: &[u8], start: usize) -> bool {
        let (mut bytes, symbols) = self.read(text, start);
        symbols == GROUP && bytes.all(is_ascii_text)
    }
}

#[inline]
fn is_text(byte: u8) -> bool {
    static CONTROLS: ByteSet = ByteSet::controls_but(b"\t\n\r\x1b");
    !CONTROLS.has(byte)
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
    let mut base64_done = 0;
    let mut hex_done = 0;
    let base64 = Stretch::new(text, &BASE64);
    let hex = Stretch::new(text, &HEX);
    reading.survey.seeds(|at, [is_head, is_base64, is_hex]| {
        let is_head = is_head && BASE64.value(text, at.wrapping_sub(1)).is_none();
        if at >= base64_done && (is_base64 || is_head) {
            base64_done = (base64.show(at, base64_done, reading, window)).unwrap_or(base64_done);
        }
        if at >= hex_done && (is_hex || is_head) {
            hex_done = hex.show(at, hex_done, reading, window).unwrap_or(hex_done);
        }
    });
}

#[derive(Clone, Copy)]
struct Stretch<'a, const BITS: usize, const GROUP: usize> {
    text: &'a [u8],
    alphabet: &'a Alphabet<BITS, GROUP>,
}

impl<'a, const BITS: usize, const GROUP: usize> Stretch<'a, BITS, GROUP> {
    fn new(text: &'a [u8], alphabet: &'a Alphabet<BITS, GROUP>) -> Self {
        Self { text, alphabet }
    }

    /// Shows the text that is encoded round `seed`, if there is enough, and returns its end.
    #[inline(never)]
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
        let room = &mut [0; MIN_TEXT_BYTES];
        if alphabet.read_text(text.get(seed..)?, room) < groups {
            return None;
        }
        let mut start = seed;
        while start >= floor + GROUP && alphabet.is_ascii_group(text, start - GROUP) {
            start -= GROUP;
        }
        if let Some(earlier) = start.checked_sub(GROUP).filter(|&at| at >= floor) {
            self.push_tail_of(earlier, window);
        }
        let end = self.push_from(start, window);
        // An earlier reading has shown what the last decoder left unchanged.
        let is_new = reading.is_new(start..end);
        window.close(if is_new { MIN_TEXT_BYTES } else { usize::MAX });
        (end > seed + GROUP).then_some(end - GROUP)
    }

    /// After binary data, text can start in the middle of a group.
    fn push_tail_of(self, start: usize, window: &mut Window<'_>) {
        let (bytes, symbols) = self.alphabet.read(self.text, start);
        if symbols == GROUP && symbols > 2 {
            let blanked = bytes.map(|byte| if is_ascii_text(byte) { byte } else { b' ' });
            let blanked: SmallVec<[u8; 4]> = blanked.collect();
            window.push(&blanked, start..start + symbols, self.coding(0));
        }
    }

    /// Decodes for as long as there is text, and returns how far that is.
    fn push_from(self, start: usize, window: &mut Window<'_>) -> usize {
        let Self { text, alphabet } = self;
        let mut room = [0; CHUNK_BYTES + 2];
        let mut carried = 0;
        let mut line = start;
        let mut at = start;
        loop {
            let from = at;
            let width = alphabet.width();
            let free = room
                .get_mut(carried..CHUNK_BYTES + width - 1)
                .unwrap_or_default();
            let groups = alphabet.read_text(text.get(at..).unwrap_or_default(), free);
            let mut length = carried + groups * width;
            at += groups * GROUP;
            let goes_on = length >= CHUNK_BYTES || alphabet.value(text, at).is_none();
            if !goes_on {
                let (bytes, symbols) = alphabet.read(text, at);
                let bytes = bytes.take_while(|&byte| is_text(byte));
                for (byte, place) in bytes.zip(room.iter_mut().skip(length)) {
                    (*place, length) = (byte, length + 1);
                }
                at += symbols;
            }
            let chunk = room.get(..length).unwrap_or_default();
            let valid = if chunk.is_ascii() {
                chunk
            } else {
                (chunk.utf8_chunks().next()).map_or(&[][..], |chunk| chunk.valid().as_bytes())
            };
            let valid_bytes = valid.len();
            window.push(valid, from..at, self.coding(carried));
            // What is left may be the start of a character.
            if !goes_on || length - valid_bytes > 3 {
                let groups = valid_bytes.saturating_sub(carried) / alphabet.width() + 1;
                return at.min(from + groups * GROUP);
            }
            room.copy_within(valid_bytes..length, 0);
            carried = length - valid_bytes;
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
            from: GROUP as u8,
            to: self.alphabet.width() as u8,
            carried: carried as u8,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::for_texts_of;

    fn assert_same<const BITS: usize, const GROUP: usize>(of: &Alphabet<BITS, GROUP>, text: &[u8]) {
        let groups = (0..).map(|index| of.read(text, index * GROUP));
        let whole =
            groups.take_while(|(bytes, symbols)| *symbols == GROUP && bytes.clone().all(is_text));
        let expected: Vec<_> = whole.flat_map(|(bytes, _)| bytes).collect();
        let mut room = vec![0; text.len()];
        let length = of.read_text(text, &mut room) * of.width();
        assert_eq!(room[..length], expected);
    }

    #[test]
    fn whole_groups_are_read_as_single_ones_are() {
        let pieces = [
            "aGVs", "bG8K", "w6k_", "4142", "6f0A", "7f", "00", "AAAA", "=", "a",
        ];
        for_texts_of(&pieces, 12, |text| {
            assert_same(&BASE64, text.as_bytes());
            assert_same(&HEX, text.as_bytes());
        });
    }
}
