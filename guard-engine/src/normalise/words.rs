//! The words of a name or a value, without allocating.

use std::iter;

use smallvec::SmallVec;

use crate::simd::first_of;

/// No word that a rule knows is longer.
const MAX_WORD_BYTES: usize = 16;

/// A word as the laxest server reads it: in lower case, with the two letters that fold to ASCII.
pub enum Word<'a> {
    AsWritten(&'a str),
    Lowered(SmallVec<[u8; MAX_WORD_BYTES]>),
}

impl<'a> Word<'a> {
    fn new(word: &'a str) -> Self {
        if word.len() <= MAX_WORD_BYTES && word.bytes().all(|byte| byte.is_ascii_lowercase()) {
            return Self::AsWritten(word);
        }
        let letters = word.chars().take(MAX_WORD_BYTES).map(|c| lax(c) as u8);
        Self::Lowered(letters.collect())
    }

    pub fn as_str(&self) -> &str {
        match self {
            Self::AsWritten(word) => word,
            Self::Lowered(letters) => str::from_utf8(letters).unwrap_or_default(),
        }
    }

    /// What `meaning` makes of the word or, failing that, of its singular.
    pub fn look_up<T>(&self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let word = self.as_str();
        meaning(word).or_else(|| meaning(word.strip_suffix('s')?))
    }

    fn is_among(&self, list: &[&str]) -> bool {
        (self.look_up(|word| list.contains(&word).then_some(()))).is_some()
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

/// The width of the letter that ends at `end`, or 0. The two that [`lax`] maps count as letters.
#[inline]
fn letter_before(name: &[u8], end: usize) -> usize {
    match name.get(..end).unwrap_or_default() {
        [.., last] if last.is_ascii() => last.is_ascii_alphabetic().into(),
        [.., 0xc5, 0xbf] => 2,
        [.., 0xe2, 0x84, 0xaa] => 3,
        _ => 0,
    }
}

/// The runs of letters before any NUL, from the last to the first.
fn runs(name: &str) -> impl Iterator<Item = &str> {
    let bytes = name.as_bytes();
    let mut start = first_of(bytes, b"\0").unwrap_or(bytes.len());
    iter::from_fn(move || {
        let end = (1..=start).rfind(|&end| letter_before(bytes, end) > 0)?;
        start = end;
        while let width @ 1.. = letter_before(bytes, start) {
            start -= width;
        }
        name.get(start..end)
    })
}

/// The last run of letters, whatever its case: `paTh` is not two words.
pub fn last_run(name: &str) -> Option<Word<'_>> {
    runs(name).next().map(Word::new)
}

/// The words of a `snake_case`, `kebab-case` or `camelCase` name, from the last to the first.
pub fn backwards(name: &str) -> impl Iterator<Item = Word<'_>> {
    let mut runs = runs(name);
    let mut run = "";
    iter::from_fn(move || {
        if run.is_empty() {
            run = runs.next()?;
        }
        let is_hump = |pair: &[u8]| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']);
        let start = run.as_bytes().windows(2).rposition(is_hump);
        let (rest, word) = run.split_at_checked(start.map_or(0, |at| at + 1))?;
        run = rest;
        Some(Word::new(word))
    })
}

/// Whether a word of a name, or its singular, is on a list.
pub fn has_any(name: &str, list: &[&str]) -> bool {
    backwards(name).any(|word| word.is_among(list))
}

/// The same for the last word alone.
pub fn ends_in(name: &str, list: &[&str]) -> bool {
    (backwards(name).next()).is_some_and(|word| word.is_among(list))
}

/// A value's first word, and what follows it.
pub fn first_word(text: &str) -> (&str, &str) {
    /// White space outside ASCII starts with one of the last four.
    const SPACES: &[u8; 10] = b" \t\n\x0b\x0c\r\xc2\xe1\xe2\xe3";
    let text = text.trim_start();
    let clear = first_of(text.as_bytes(), SPACES).unwrap_or(text.len());
    let further = (text.get(clear..)).and_then(|rest| rest.find(char::is_whitespace));
    let split = further.and_then(|further| text.split_at_checked(clear + further));
    split.unwrap_or((text, ""))
}

pub fn is_one_word(text: &str) -> bool {
    first_word(text).1.trim_start().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::for_texts_of;

    #[test]
    fn runs_are_those_of_a_plain_split() {
        let pieces = ["a", "Z", "_", "7", "\u{212a}", "\u{17f}", "é", "ª", "\0"];
        for_texts_of(&pieces, 12, |name| {
            let before_nul = name.split('\0').next().unwrap();
            let parts = before_nul.rsplit(|character| !lax(character).is_ascii_lowercase());
            assert!(runs(name).eq(parts.filter(|part| !part.is_empty())));
        });
    }

    #[test]
    fn words_end_at_any_white_space() {
        let spaces = (char::MIN..=char::MAX).filter(|character| character.is_whitespace());
        let spaces: Vec<_> = spaces.map(String::from).collect();
        let mut pieces = ["a-long/piece_of.text", "é", "\u{200b}", "\x01"].repeat(20);
        pieces.extend(spaces.iter().map(String::as_str));
        for_texts_of(&pieces, 12, |text| {
            let mut words = text.split_whitespace();
            assert_eq!(first_word(text).0, words.next().unwrap_or_default());
            assert_eq!(is_one_word(text), words.next().is_none());
        });
    }
}
