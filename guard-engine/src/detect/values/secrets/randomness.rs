//! Tells a generated string from a name, a sentence or a stand-in.

use memchr::memmem;

/// For each letter, those that most often follow it in English and in code.
const FOLLOWERS: [&str; 26] = [
    "bcdgilmnprstuvy", "aeloruy", "acehiklortu", "aeiosu", "acdeflmnprstvxy", "aefiloru", "aehinr",
    "aeiot", "acdefglmnorstvz", "es", "ei", "adeilostuy", "abeiopu", "acdefgiostu",
    "bcdfiklmnoprstuvw", "aeiloprtu", "u", "acdeimnorstuvy", "acehiopstuy", "aehiorstuy",
    "bceilmnprst", "aei", "aehior", "apt", "op", "e",
];

/// What documentation writes into a value to show that it is not one.
const STAND_INS: &[&[u8]] = &[b"xxxxx", b"00000000", b"your", b"redacted", b"changeme", b"placeholder"];

/// How much of a value is judged. The rest may be padding.
pub const SAMPLE_BYTES: usize = 48;

/// Whether the value is made of words. In random text, one pair of neighbours in four is common.
pub fn is_wordy(value: &[u8]) -> bool {
    let is_common = |pair: &&[u8]| match **pair {
        [left, right] if left.is_ascii_alphabetic() && right.is_ascii_alphabetic() => {
            let followers = FOLLOWERS.get(usize::from(left.to_ascii_lowercase() - b'a'));
            followers.is_some_and(|all| all.as_bytes().contains(&right.to_ascii_lowercase()))
        }
        [letter, b'_' | b'-' | b'.' | b'/'] | [b'_' | b'-' | b'.' | b'/', letter] => {
            letter.is_ascii_alphabetic()
        }
        _ => false,
    };
    let pairs = value.len().saturating_sub(1);
    value.windows(2).filter(is_common).count() * 100 >= pairs * 62
}

/// Whether the value only holds a place: `xxxx…`, `YOUR_KEY_HERE`.
pub fn is_stand_in(value: &[u8]) -> bool {
    distinct(value) < 4 || has_any(value, STAND_INS) && (is_wordy(value) || distinct(value) < value.len() / 2)
}

/// Whether the value says that it is one from a manual.
pub fn is_example(value: &[u8]) -> bool {
    let sample = value.get(..2 * SAMPLE_BYTES).unwrap_or(value);
    has_any(sample, &[b"example"])
}

/// Whether the value could have come from a random generator.
pub fn is_random(value: &[u8]) -> bool {
    let sample = value.get(..SAMPLE_BYTES).unwrap_or(value);
    let counts_up = |pair: &&[u8]| matches!(**pair, [left, right] if right.wrapping_sub(left) <= 1);
    sample.iter().any(u8::is_ascii_alphabetic)
        && distinct(sample) >= 8
        && sample.windows(2).filter(counts_up).count() * 2 < sample.len()
        && !is_wordy(sample)
        && !is_stand_in(sample)
}

/// Whether the value holds one of these lower-case words, in any case.
pub fn has_any(value: &[u8], words: &[&[u8]]) -> bool {
    let mut lowered = smallvec::SmallVec::<[u8; 128]>::from_slice(value);
    lowered.make_ascii_lowercase();
    (words.iter()).any(|word| memmem::find(&lowered, word).is_some())
}

fn distinct(value: &[u8]) -> usize {
    let seen = (value.iter()).fold(0u128, |seen, byte| seen | 1 << (byte & 127));
    seen.count_ones() as usize
}
