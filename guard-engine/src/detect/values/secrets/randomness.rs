//! Tells a generated string from a name, a sentence or a stand-in.

use crate::simd::{byte, is_any};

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

/// What manuals and tests build their passwords from.
const STOCK_WORDS: &str = "pass pwd secret token test example sample dummy fake mock demo foobar \
    strong secure change wrong invalid hunter qwerty letmein sesame troub horse welcome user admin login 123";

/// How the values start that Stripe's and GitHub's manuals and RFC 6749 print, and the fixed keys of
/// Azure's emulators.
const PUBLISHED: &[&[u8]] = &[
    b"4eC39HqLyjWD",
    b"BQokikJOvBiI",
    b"16C7e42F292c",
    b"2YotnFZFEjr1",
    b"tGzv3JOkF0XG",
    b"czZCaGRSa3F0",
    b"Eby8vdM02xNO",
    b"C2y6yDjf5/R+",
];

/// A random value has at least this many different bytes.
pub const MIN_RANDOM_BYTES: usize = 7;

/// How much of a value is judged. The rest may be padding.
pub const SAMPLE_BYTES: usize = 48;

pub fn sample(value: &[u8]) -> &[u8] {
    value.get(..SAMPLE_BYTES).unwrap_or(value)
}

const fn is_joint(byte: u8) -> bool {
    matches!(byte, b'_' | b'-' | b'.' | b'/')
}

/// The classes of byte: one for each letter, and these.
const JOINT: u8 = 26;
const DIGIT: u8 = 27;
const OTHER: u8 = 28;

/// For each byte, its class and a bit for each class that commonly follows it.
#[expect(clippy::indexing_slicing, reason = "it is evaluated at compile time")]
static PAIRS: [(u8, u32); 256] = {
    let mut pairs = [(OTHER, 0); 256];
    let mut byte = 0;
    while byte < 128u8 {
        pairs[byte as usize] = match byte.to_ascii_lowercase() {
            letter @ b'a'..=b'z' => {
                let mut followers = FOLLOWERS[(letter - b'a') as usize].as_bytes();
                let mut bits = 1 << JOINT;
                while let [next, rest @ ..] = followers {
                    (bits, followers) = (bits | 1 << (*next - b'a'), rest);
                }
                (letter - b'a', bits)
            }
            b'0'..=b'9' => (DIGIT, 0),
            _ if is_joint(byte) => (JOINT, (1 << JOINT) - 1),
            _ => (OTHER, 0),
        };
        byte += 1;
    }
    pairs
};

/// How many in a hundred of a value's pairs of characters are common. In random text, 25 are.
fn common_pairs(value: &[u8]) -> usize {
    let (mut common, mut numeric) = (0, 0);
    let (mut left, mut followers) = (OTHER, 0);
    for &(right, next) in value
        .iter()
        .filter_map(|&byte| PAIRS.get(usize::from(byte)))
    {
        common += (followers >> right & 1) as usize;
        numeric += usize::from((left == DIGIT) & (right == DIGIT));
        (left, followers) = (right, next);
    }
    // A number in a name, as in `Ed25519PrivateKey`, does not count against it.
    let pairs = value.len().saturating_sub(1);
    let pairs = if common >= 8 {
        pairs - numeric.min(pairs / 3)
    } else {
        pairs
    };
    (common * 100).checked_div(pairs).unwrap_or(100)
}

/// How much of a value is words, when it is cut as a name in code would be.
struct Words {
    count: usize,
    /// Of a hundred letters.
    share: usize,
}

impl Words {
    fn of(value: &[u8]) -> Self {
        let continues = |left: &u8, right: &u8| {
            left.is_ascii_alphabetic()
                && (right.is_ascii_lowercase()
                    || left.is_ascii_uppercase() && right.is_ascii_uppercase())
        };
        let mut count = 0;
        let mut in_words = 0;
        let mut letters = 0;
        for part in value.chunk_by(continues) {
            let capitals = part
                .iter()
                .take_while(|byte| byte.is_ascii_uppercase())
                .count();
            // In `HTTPServer`, the last capital starts the word.
            let word = match part.get(capitals.wrapping_sub(1)..) {
                Some(word) if capitals < part.len() => word,
                _ => part,
            };
            let has_vowel = || word.iter().any(|letter| is_any(letter | 0x20, b"aeiouy"));
            let is_word = word.len() >= 3 && has_vowel() && common_pairs(word) >= 50;
            count += usize::from(is_word);
            in_words += if is_word { word.len() } else { 0 };
            letters += part
                .iter()
                .filter(|byte| byte.is_ascii_alphabetic())
                .count();
        }
        let share = (in_words * 100).checked_div(letters).unwrap_or(0);
        Self { count, share }
    }
}

/// How often a value changes between digits, capitals and small letters as no name would.
fn scrambles(value: &[u8]) -> usize {
    // With no branch, since the bytes of a random value would each be guessed wrong.
    let is_scramble = |[first, second, third]: &[u8; 3]| {
        let is_hump = first.is_ascii_uppercase() & third.is_ascii_lowercase()
            | first.is_ascii_lowercase() & !third.is_ascii_lowercase();
        second.is_ascii_digit() & third.is_ascii_alphabetic()
            | second.is_ascii_uppercase() & is_hump
    };
    (value
        .array_windows()
        .map(|bytes| usize::from(is_scramble(bytes))))
    .sum()
}

/// Whether the value is made of words.
pub fn is_wordy(value: &[u8]) -> bool {
    common_pairs(value) >= 62 && (scrambles(value) < 2 || Words::of(value).share >= 60)
}

/// Whether it is so plainly words that no prefix makes it a credential.
pub fn is_phrase(value: &[u8]) -> bool {
    let value = sample(value);
    common_pairs(value) >= 70
        && Words::of(value).share >= 70
        && scrambles(value) * 12 <= value.len()
}

/// Whether it could be a variable or a field: `argon2_hash`, `cfg.db2Pw`.
pub fn is_identifier(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
    if !value.iter().all(is_plain) || scrambles(value) > 0 {
        return false;
    }
    let words = Words::of(value);
    words.share >= 30 && (words.count >= 2 || value.iter().any(|&byte| is_joint(byte)))
}

/// Whether the value only holds a place: `xxxx…`, `YOUR_KEY_HERE`.
pub fn is_stand_in(value: &[u8]) -> bool {
    let value = sample(value);
    distinct(value) < 4
        || (distinct(value) < value.len() / 2 || is_wordy(value)) && has_any(value, STAND_INS)
}

/// Whether the value says that it is one from a manual, or is known to be.
pub fn is_example(value: &[u8]) -> bool {
    let sample = value.get(..2 * SAMPLE_BYTES).unwrap_or(value);
    has_any(sample, &[b"example"])
        || PUBLISHED
            .iter()
            .any(|published| value.starts_with(published))
}

/// Whether most of the value counts up or repeats itself: `1234567890abcdef`, `a1b2c3d4`, `abc1abc1`.
pub fn is_sequence(value: &[u8]) -> bool {
    let value = sample(value);
    let holds = |distance: usize, step: u8| {
        let pairs = value.iter().zip(value.iter().skip(distance));
        let fits = |&(left, right): &(&u8, &u8)| (right | 0x20).wrapping_sub(left | 0x20) == step;
        pairs.filter(fits).count() * 100 >= (value.len() - distance).max(8) * 60
    };
    let mut periods = 1..=(value.len() / 2).min(16);
    value.len() >= 8 && (holds(1, 1) || holds(2, 1) || periods.any(|period| holds(period, 0)))
}

/// Whether a short value is built on a word such as `secret`, also as in `S3cr3t`.
pub fn is_stock(value: &[u8]) -> bool {
    let spells = |part: &[u8], word: &[u8]| {
        let reads_as = |(&byte, &letter): (&u8, &u8)| match byte {
            _ if byte.to_ascii_lowercase() == letter => true,
            b'0' => letter == b'o',
            b'1' | b'!' => matches!(letter, b'i' | b'l'),
            b'3' => letter == b'e',
            b'4' | b'@' => letter == b'a',
            b'5' | b'$' => letter == b's',
            _ => false,
        };
        // Random letters spell a short word now and then, but seldom in the case of one.
        let has = |from, case: fn(&u8) -> bool| part.iter().skip(from).any(case);
        part.iter().zip(word).all(reads_as)
            && !(has(1, u8::is_ascii_uppercase) && has(0, u8::is_ascii_lowercase))
    };
    let has_word =
        |word: &str| (value.windows(word.len())).any(|part| spells(part, word.as_bytes()));
    let is_generated = |run: &[u8]| {
        run.len() >= 16 && scrambles(run) >= 3 && !is_sequence(run) && Words::of(run).share < 50
    };
    value.len() < 32
        && STOCK_WORDS.split(' ').any(has_word)
        && !value
            .split(|byte| !byte.is_ascii_alphanumeric())
            .any(is_generated)
}

/// Whether the value could have come from a random generator.
pub fn is_random(value: &[u8]) -> bool {
    let value = sample(value);
    if !value.iter().any(u8::is_ascii_alphabetic)
        || distinct(value) < MIN_RANDOM_BYTES
        || is_wordy(value)
    {
        return false;
    }
    let words = Words::of(value);
    let is_plain = |&byte: &u8| byte.is_ascii_alphanumeric() || is_joint(byte);
    let is_name =
        words.count >= 2 && words.share >= 75 && scrambles(value) < 2 && value.iter().all(is_plain);
    let is_one_run = value.len() >= 16 && value.iter().all(u8::is_ascii_alphabetic);
    let is_mixed = value.iter().any(u8::is_ascii_digit)
        || words.share < 60 && (scrambles(value) > 0 || oddities(value) > 1 || is_one_run);
    is_mixed && !is_name && !is_sequence(value) && !is_stand_in(value)
}

/// Whether it is capitalised words and a number, joined by hyphens: `Copper-Meadow-41`. Password
/// managers make these, and no language names a variable so.
pub fn is_passphrase(value: &[u8]) -> bool {
    let is_word = |part: &&[u8]| matches!(part, [b'A'..=b'Z', b'a'..=b'z', _, ..]);
    (value.iter()).all(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'!'))
        && value.iter().any(u8::is_ascii_digit)
        && value.split(|&byte| byte == b'-').filter(is_word).count() >= 2
        && !is_stand_in(value)
}

/// Whether it is so far from words that nothing else about its form should excuse it.
pub fn is_scrambled(value: &[u8]) -> bool {
    let value = sample(value);
    oddities(value) >= 2 && Words::of(value).share < 50
}

/// Its scrambles, the punctuation that no name has, and the capitals in its words after the first.
pub fn oddities(value: &[u8]) -> usize {
    let marks = value
        .iter()
        .filter(|&&byte| is_any(byte, b"!#%^~@*+"))
        .count();
    let humps = value
        .array_windows()
        .filter(|pair| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']))
        .count();
    scrambles(value) + marks + humps.saturating_sub(1)
}

/// Whether the value holds one of these words, in any case. Each has two bytes or more.
#[inline]
pub fn has_any(value: &[u8], words: &[&[u8]]) -> bool {
    // For each second byte, the first ones that it can follow. Five bits of a byte count.
    let mut openings = [0u32; 32];
    for word in words {
        debug_assert!(word.len() >= 2);
        if let Some(firsts) = openings.get_mut(usize::from(byte(word, 1) & 31)) {
            *firsts |= 1 << (byte(word, 0) & 31);
        }
    }
    let could_open = |&[first, second]: &[u8; 2]| {
        (openings.get(usize::from(second & 31))).is_some_and(|all| all >> (first & 31) & 1 == 1)
    };
    let is_at = |at: usize, word: &[u8]| {
        (value.get(at..at + word.len())).is_some_and(|part| part.eq_ignore_ascii_case(word))
    };
    (value.array_windows().enumerate())
        .any(|(at, pair)| could_open(pair) && words.iter().any(|word| is_at(at, word)))
}

fn distinct(value: &[u8]) -> usize {
    let seen = (value.iter()).fold(0u128, |seen, byte| seen | 1 << (byte & 127));
    seen.count_ones() as usize
}
