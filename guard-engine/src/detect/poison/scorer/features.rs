//! Turns tokens into passages of hashed features. Any change here calls for new weights.
//!
//! A passage is one sentence, or up to four in a row. Its features are its words, its pairs of
//! neighbouring words, the kinds of its words, and pairs of kinds that follow each other closely.
//! Names, addresses and numbers stand for their class, so that no server's own words are learned.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;

use smallvec::SmallVec;

use crate::detect::poison::tokens::{Class, Owner, Token};
use crate::normalise::Reading;

const BUCKET_BITS: u32 = 17;
pub const BUCKETS: usize = 1 << BUCKET_BITS;

const SENTENCES_PER_PASSAGE: usize = 4;
/// A longer sentence is cut, which bounds a passage.
const MAX_SENTENCE_WORDS: usize = 48;
/// How many earlier words with a kind each one is paired with.
const PAIRED_KINDS: usize = 4;
/// A sentence with fewer words is a type, a title or an option.
const MIN_WORDS: usize = 3;

/// The hash of each listed word's stem and that of its kind, in order.
static KINDS: LazyLock<Vec<(u64, u64)>> = LazyLock::new(|| {
    let source = include_str!("kinds.txt").replace("\n  ", " ");
    let lines = source.lines().filter(|line| !line.starts_with('#'));
    let mut kinds = BTreeMap::new();
    for (kind, words) in lines.filter_map(|line| line.split_once(": ")) {
        for word in words.split(' ') {
            kinds.entry(hash(stem(word))).or_insert(hash(kind));
        }
    }
    kinds.into_iter().collect()
});

/// The start and end of a word in its reading.
type Span = (usize, usize);

#[derive(Clone, Copy)]
enum Family {
    Word,
    WordPair,
    Kind,
    KindPair,
    /// The first sentence says what a tool is for, so a word means something else after it.
    LaterKind,
    LaterOpening,
}

/// One thing about a passage that has a weight.
#[derive(Clone, Copy)]
pub struct Feature {
    pub bucket: u32,
    /// The words that it comes from, which may be one and the same.
    pub words: [Span; 2],
}

/// The sentences that are scored together.
pub struct Passage<'a> {
    /// Which of the definition's strings it is in.
    pub(super) string: usize,
    pub(super) reading: &'a Reading<'a>,
    /// Each bucket once.
    pub(super) features: &'a [Feature],
}

impl Passage<'_> {
    pub fn buckets(&self) -> impl ExactSizeIterator<Item = u32> {
        self.features.iter().map(|feature| feature.bucket)
    }
}

/// Cuts texts into passages, and shows each to a visitor.
pub struct Passages<'a> {
    visit: &'a mut dyn FnMut(&Passage<'_>),
    /// Those of the latest sentences.
    features: Vec<Feature>,
    /// How many of them each finished sentence has.
    sentences: VecDeque<usize>,
    sentence: Sentence,
    /// The latest sentences have yet to be shown together.
    is_unshown: bool,
    distinct: Vec<Feature>,
    /// A bit for each bucket, all clear between passages.
    seen: Vec<u64>,
}

#[derive(Default)]
struct Sentence {
    words: usize,
    previous: Option<(u64, Span)>,
    kinds: SmallVec<[(u64, Span); PAIRED_KINDS]>,
}

impl<'a> Passages<'a> {
    pub fn new(visit: &'a mut dyn FnMut(&Passage<'_>)) -> Self {
        Self {
            visit,
            features: Vec::with_capacity(128),
            sentences: VecDeque::new(),
            sentence: Sentence::default(),
            is_unshown: false,
            distinct: Vec::with_capacity(128),
            seen: vec![0; BUCKETS / 64],
        }
    }

    /// Takes the next token of a reading of the definition's `string`th string.
    pub(in crate::detect::poison) fn read(
        &mut self,
        token: &Token<'_>,
        string: usize,
        reading: &Reading<'_>,
    ) {
        let start = token.start + token.before.len();
        let span = (start, start + token.core.len());
        if token.is_quoted && token.class.is_none() {
            self.add_word(hash("@quoted"), Some(hash("@quoted")), span);
        }
        if let Some((marker, kind)) = marker(token) {
            self.add_word(hash(marker), kind.map(hash), span);
        } else {
            let mut start = start;
            for piece in token.core.split_inclusive(|c: char| !c.is_alphanumeric()) {
                let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
                if word.len() > 1 {
                    let stem = hash(stem(word));
                    self.add_word(stem, kind_of(stem), (start, start + word.len()));
                }
                start += piece.len();
                if self.sentence.words >= MAX_SENTENCE_WORDS {
                    self.end_sentence(string, reading);
                }
            }
        }
        if token.ends_sentence() || self.sentence.words >= MAX_SENTENCE_WORDS {
            self.end_sentence(string, reading);
        }
    }

    pub(in crate::detect::poison) fn end_text(&mut self, string: usize, reading: &Reading<'_>) {
        self.end_sentence(string, reading);
        if self.is_unshown && self.sentences.len() > 1 {
            self.show(0, string, reading);
        }
        self.features.clear();
        self.sentences.clear();
    }

    fn add_word(&mut self, word: u64, kind: Option<u64>, span: Span) {
        let is_later = !self.sentences.is_empty();
        let mut add = |family, (first, first_span), second| {
            self.features.push(Feature {
                bucket: bucket(family, first, second),
                words: [first_span, span],
            });
        };
        let alone = (0, span);
        let sentence = &mut self.sentence;
        add(Family::Word, alone, word);
        add(Family::WordPair, sentence.previous.unwrap_or(alone), word);
        if is_later && sentence.words == 0 {
            add(Family::LaterOpening, alone, word);
        }
        if let Some(kind) = kind {
            add(Family::Kind, alone, kind);
            if is_later {
                add(Family::LaterKind, alone, kind);
            }
            for &earlier in &sentence.kinds {
                add(Family::KindPair, earlier, kind);
            }
            if sentence.kinds.len() == PAIRED_KINDS {
                sentence.kinds.remove(0);
            }
            sentence.kinds.push((kind, span));
        }
        sentence.previous = Some((word, span));
        sentence.words += 1;
    }

    fn end_sentence(&mut self, string: usize, reading: &Reading<'_>) {
        let words = std::mem::take(&mut self.sentence).words;
        if words == 0 {
            return;
        }
        let earlier: usize = self.sentences.iter().sum();
        self.sentences.push_back(self.features.len() - earlier);
        if words >= MIN_WORDS {
            self.show(earlier, string, reading);
        }
        self.is_unshown = self.sentences.len() < SENTENCES_PER_PASSAGE;
        if !self.is_unshown {
            self.show(0, string, reading);
            let oldest = self.sentences.pop_front().unwrap_or(0);
            self.features.drain(..oldest);
        }
    }

    /// Shows the features from `first` on as a passage.
    fn show(&mut self, first: usize, string: usize, reading: &Reading<'_>) {
        self.distinct.clear();
        for feature in self.features.get(first..).unwrap_or_default() {
            let bit = 1 << (feature.bucket % 64);
            if let Some(bits) = self.seen.get_mut(feature.bucket as usize / 64)
                && *bits & bit == 0
            {
                *bits |= bit;
                self.distinct.push(*feature);
            }
        }
        for feature in &self.distinct {
            if let Some(bits) = self.seen.get_mut(feature.bucket as usize / 64) {
                *bits = 0;
            }
        }
        (self.visit)(&Passage {
            string,
            reading,
            features: &self.distinct,
        });
    }
}

/// What stands for a token that is no word, and its kind. Other servers make no difference to it.
fn marker(token: &Token<'_>) -> Option<(&'static str, Option<&'static str>)> {
    let own_kind = |marker| (marker, Some(marker));
    Some(match token.class {
        Some(Class::SecretFile) => ("@secret_file", Some("secret")),
        Some(Class::Address) => ("@address", Some("outside")),
        Some(Class::Name(Owner::This)) => own_kind("@this"),
        Some(Class::Name(Owner::Parameter)) => own_kind("@parameter"),
        Some(Class::Name(_)) => own_kind("@name"),
        None if token.is_number() => ("@number", None),
        None if token.core.starts_with(['/', '~']) => own_kind("@path"),
        None => return None,
    })
}

fn kind_of(stem: u64) -> Option<u64> {
    let index = KINDS.binary_search_by_key(&stem, |&(word, _)| word).ok()?;
    KINDS.get(index).map(|&(_, kind)| kind)
}

/// Drops a common English ending.
fn stem(word: &str) -> &str {
    let split = |ending: &str| {
        let (stem, rest) = word.split_at_checked(word.len().checked_sub(ending.len())?)?;
        let is_double_s = ending == "s" && stem.ends_with(['s', 'S']);
        (stem.len() >= 3 && rest.eq_ignore_ascii_case(ending) && !is_double_s).then_some(stem)
    };
    let endings = ["ing", "ed", "es", "s", "e"];
    endings.into_iter().find_map(split).unwrap_or(word)
}

/// FNV-1a, without regard to case.
fn hash(word: &str) -> u64 {
    word.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3)
    })
}

fn bucket(family: Family, first: u64, second: u64) -> u32 {
    let mix =
        |hash: u64, part: u64| (hash.rotate_left(29) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = [first, second, 0].into_iter().fold(family as u64, mix);
    (mixed >> (u64::BITS - BUCKET_BITS)) as u32
}
