//! Decodes the stretches of base64 and hex that hold text.
//!
//! A stretch is tried from the start of every long run, and from wherever twelve symbols have the
//! shape of encoded ASCII. So padding that is glued to it, of any length, does not hide it.

use std::ops::Range;

use super::Reading;
use super::window::{Coding, Window};

/// The shortest text worth showing: an SSN with no separators.
const MIN_TEXT_BYTES: usize = 9;

/// The symbols that the shortest text takes in base64, and in hex.
const BASE64_SYMBOLS: usize = 12;
const HEX_SYMBOLS: usize = 18;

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
}

/// Shows each stretch of a reading that decodes to text.
pub fn decode(reading: &Reading<'_>, window: &mut Window<'_>) {
    let text = reading.text.as_bytes();
    let mut at = 0;
    while let Some(run) = next_run(text, at) {
        at = run.end;
        if !reading.is_new(run.clone()) {
            continue;
        }
        for alphabet in [&BASE64, &HEX] {
            let mut start = run.start;
            while start + BASE64_SYMBOLS <= run.end {
                let is_seed = start == run.start || is_seed(text, start, alphabet);
                let end = is_seed.then(|| stretch(text, start, alphabet, window));
                start = end.flatten().unwrap_or(start + 1);
            }
            at = at.max(start);
        }
    }
}

fn next_run(text: &[u8], mut at: usize) -> Option<Range<usize>> {
    let is_symbol = |at: &usize| BASE64.value(text, *at).is_some();
    while at + BASE64_SYMBOLS <= text.len() {
        match (at..at + BASE64_SYMBOLS).rfind(|at| !is_symbol(at)) {
            Some(gap) => at = gap + 1,
            None => return Some(at..at + (at..).take_while(is_symbol).count()),
        }
    }
    None
}

fn is_seed(text: &[u8], start: usize, alphabet: &Alphabet) -> bool {
    let symbols = if alphabet.bits == 4 {
        HEX_SYMBOLS
    } else {
        BASE64_SYMBOLS
    };
    (start..start + symbols).step_by(alphabet.group).all(|at| {
        let (bytes, length) = group(text, at, alphabet);
        length == alphabet.group
            && (bytes.iter().take(length * alphabet.bits / 8)).all(|&b| b.is_ascii() && is_text(b))
    })
}

fn is_text(byte: u8) -> bool {
    !byte.is_ascii_control() || matches!(byte, b'\t' | b'\n' | b'\r')
}

/// The bytes of one group, and how many of its symbols are there.
#[inline]
fn group(text: &[u8], start: usize, alphabet: &Alphabet) -> ([u8; 4], usize) {
    let (mut word, mut length) = (0u32, 0);
    while length < alphabet.group
        && let Some(value) = alphabet.value(text, start + length)
    {
        length += 1;
        word |= u32::from(value) << (32 - length * alphabet.bits);
    }
    (word.to_be_bytes(), length)
}

/// Shows the text that is encoded from `start` on, if there is enough, and returns its end.
fn stretch(
    text: &[u8],
    start: usize,
    alphabet: &Alphabet,
    window: &mut Window<'_>,
) -> Option<usize> {
    let coding = Coding::Decoded {
        from: alphabet.group as u8,
        to: (alphabet.group * alphabet.bits / 8) as u8,
    };
    let mut pending = smallvec::SmallVec::<[u8; 16]>::new();
    let (mut from, mut at) = (start, start);
    loop {
        let (bytes, length) = group(text, at, alphabet);
        at += length;
        pending.extend(bytes.into_iter().take(length * alphabet.bits / 8));
        let readable = pending.iter().take_while(|&&byte| is_text(byte)).count();
        let chunk = pending
            .get(..readable)
            .and_then(|bytes| bytes.utf8_chunks().next());
        let valid = chunk.map_or("", |chunk| chunk.valid());
        let is_whole = valid.len() == pending.len();
        if !is_whole
            && length == alphabet.group
            && pending.len() - valid.len() < 4
            && pending.len() < 64
        {
            continue;
        }
        window.push(valid, from..at, coding);
        if !is_whole || length < alphabet.group {
            break;
        }
        pending.clear();
        at += match text.get(at..) {
            Some([b'\r', b'\n', ..]) => 2,
            Some([b'\n', ..]) => 1,
            _ => 0,
        };
        from = at;
    }
    window.close(MIN_TEXT_BYTES).then_some(at)
}
