//! The words of a tool's or an argument's name, without allocating.

use std::iter;

use smallvec::SmallVec;

/// No word that a rule knows is longer.
const MAX_WORD_BYTES: usize = 16;

/// A word as the laxest server reads it: in lower case, with the two letters that fold to ASCII.
pub struct Word(SmallVec<[u8; MAX_WORD_BYTES]>);

impl Word {
    fn new(word: &str) -> Self {
        let letters = word.chars().take(MAX_WORD_BYTES).map(|c| lax(c) as u8);
        Self(letters.collect())
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }

    /// What `meaning` makes of the word or, failing that, of its singular.
    pub fn look_up<T>(&self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let word = self.as_str();
        meaning(word).or_else(|| meaning(word.strip_suffix('s')?))
    }
}

pub fn lax(character: char) -> char {
    match character {
        '\u{212a}' => 'k',
        '\u{17f}' => 's',
        _ => character.to_ascii_lowercase(),
    }
}

/// A key as a parser that ignores case and stops at a NUL compares it.
pub fn lax_key(key: &str) -> impl Iterator<Item = char> {
    key.chars().take_while(|&c| c != '\0').map(lax)
}

fn runs(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    let name = name.split('\0').next().unwrap_or_default();
    let runs = name.split(|c| !lax(c).is_ascii_lowercase());
    runs.filter(|run| !run.is_empty())
}

/// The last run of letters, whatever its case: `paTh` is not two words.
pub fn last_run(name: &str) -> Option<Word> {
    runs(name).next_back().map(Word::new)
}

/// The words of a `snake_case`, `kebab-case` or `camelCase` name, from the last to the first.
pub fn backwards(name: &str) -> impl Iterator<Item = Word> {
    runs(name).rev().flat_map(|mut run| {
        iter::from_fn(move || {
            let is_hump = |pair: &[u8]| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']);
            let start = run.as_bytes().windows(2).rposition(is_hump);
            let (rest, word) = run.split_at_checked(start.map_or(0, |at| at + 1))?;
            run = rest;
            (!word.is_empty()).then(|| Word::new(word))
        })
    })
}
