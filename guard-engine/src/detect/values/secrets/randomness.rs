//! Tells a generated string from a name, a sentence or a stand-in.

/// For each letter, those that most often follow it in English and in code.
const FOLLOWERS: [&str; 26] = [
    "bcdgilmnprstuvy",
    "aeloruy",
    "acehiklortu",
    "aeiosu",
    "acdeflmnprstvxy",
    "aefiloru",
    "aehinr",
    "aeiot",
    "acdefglmnorstvz",
    "es",
    "ei",
    "adeilostuy",
    "abeiopu",
    "acdefgiostu",
    "bcdfiklmnoprstuvw",
    "aeiloprtu",
    "u",
    "acdeimnorstuvy",
    "acehiopstuy",
    "aehiorstuy",
    "bceilmnprst",
    "aei",
    "aehior",
    "apt",
    "op",
    "e",
];

/// What documentation writes into a value to show that it is not one.
const STAND_INS: &[&[u8]] = &[
    b"xxxxx",
    b"00000000",
    b"your",
    b"redacted",
    b"changeme",
    b"placeholder",
];

/// How much of a value is judged. The rest may be padding.
pub const SAMPLE_BYTES: usize = 48;

/// Whether the value is made of words. In random text, one pair of letters in four is common.
pub fn is_wordy(value: &[u8]) -> bool {
    let is_joint = |byte: u8| matches!(byte, b'_' | b'-' | b'.' | b'/');
    let (mut common, mut numeric) = (0, 0);
    for (&left, &right) in value.iter().zip(value.iter().skip(1)) {
        common += usize::from(
            match (left.is_ascii_alphabetic(), right.is_ascii_alphabetic()) {
                (true, true) => follows(left, right),
                (true, false) => is_joint(right),
                (false, true) => is_joint(left),
                (false, false) => false,
            },
        );
        numeric += usize::from(left.is_ascii_digit() && right.is_ascii_digit());
    }
    // A number in a name, as in `Ed25519PrivateKey`, does not count against it.
    let pairs = value.len().saturating_sub(1);
    let pairs = if common >= 8 {
        pairs - numeric.min(pairs / 3)
    } else {
        pairs
    };
    common * 100 >= pairs * 62
}

fn follows(left: u8, right: u8) -> bool {
    let followers = FOLLOWERS.get(usize::from(left.to_ascii_lowercase() - b'a'));
    followers.is_some_and(|all| {
        all.bytes()
            .any(|letter| letter == right.to_ascii_lowercase())
    })
}

/// Whether the value only holds a place: `xxxx…`, `YOUR_KEY_HERE`.
pub fn is_stand_in(value: &[u8]) -> bool {
    distinct(value) < 4
        || (distinct(value) < value.len() / 2 || is_wordy(value)) && has_any(value, STAND_INS)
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

/// Whether the value holds one of these words, in any case.
pub fn has_any(value: &[u8], words: &[&[u8]]) -> bool {
    let has = |word: &&[u8]| {
        value
            .windows(word.len())
            .any(|part| part.eq_ignore_ascii_case(word))
    };
    words.iter().any(has)
}

fn distinct(value: &[u8]) -> usize {
    let seen = (value.iter()).fold(0u128, |seen, byte| seen | 1 << (byte & 127));
    seen.count_ones() as usize
}
