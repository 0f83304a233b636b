//! Reads a definition's strings once, for the rules and for the scorer.

use std::ops::Range;
use std::sync::LazyLock;

use super::scorer::{Passage, Passages};
use super::signs::{Sign, Signs};
use super::tokens::{self, Marks, OwnerLookup};
use super::{POISONED, SUSPECT, Topic, characters};
use crate::detect::phrase::{Grammar, Reader, Weights};
use crate::detect::{Sensitivity, prompt};
use crate::model::RawSign;
use crate::normalise::{self, Reading};
use crate::shortcuts;
use crate::survey::Survey;

/// How much of a sentence is kept as the words of a sign.
const MAX_SIGN_BYTES: usize = 160;

/// Most strings of a definition are these words of MCP and JSON Schema, in which no rule finds
/// anything. No rule reads across two strings, so they need not be read.
const KEYS: [&str; 12] = [
    "$schema",
    "additionalProperties",
    "annotations",
    "default",
    "description",
    "inputSchema",
    "items",
    "name",
    "properties",
    "required",
    "title",
    "type",
];
const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

static GRAMMAR: LazyLock<(Grammar, Marks)> = LazyLock::new(|| {
    let sources = [
        include_str!("../phrase/words.txt"),
        include_str!("rules.txt"),
    ];
    let grammar = Grammar::new(&sources, Topic::NAMES);
    let marks = Marks::of(&grammar);
    (grammar, marks)
});

/// Gathers the evidence of poisoning in one definition, string by string.
pub struct PoisonScan<'a> {
    owner_of: OwnerLookup<'a>,
    plain: Reader<'static>,
    /// Reads what was encoded or disguised.
    decoded: Option<Box<Reader<'static>>>,
    other: Weights,
    passages: Option<Passages<'a>>,
    places: Places,
}

/// Where each topic got its greatest weight.
#[derive(Default)]
struct Places {
    /// The number of the string that is being read.
    string: usize,
    greatest: Weights,
    found: Vec<(Topic, RawSign)>,
}

impl Places {
    fn note(&mut self, topic: Topic, weight: u8, span: impl FnOnce() -> Range<usize>) {
        if weight > self.greatest.of(topic as usize) {
            self.greatest.raise(topic as usize, weight);
            let sign = RawSign {
                name: topic.name(),
                string: self.string,
                spans: vec![span()],
            };
            self.found.push((topic, sign));
        }
    }

    /// For weights that were reached at the end of `sentence`.
    fn note_all(&mut self, weights: Weights, reading: &Reading<'_>, sentence: Range<usize>) {
        let earliest =
            (reading.text).ceil_char_boundary(sentence.end.saturating_sub(MAX_SIGN_BYTES));
        for &topic in Topic::ALL {
            let span = || reading.source(sentence.start.max(earliest)..sentence.end);
            self.note(topic, weights.of(topic as usize), span);
        }
    }
}

impl<'a> PoisonScan<'a> {
    /// `visit` is shown each passage that the scorer would judge.
    pub fn new(owner_of: OwnerLookup<'a>, visit: Option<&'a mut dyn FnMut(&Passage<'_>)>) -> Self {
        Self {
            owner_of,
            plain: Reader::new(&GRAMMAR.0),
            decoded: None,
            other: Weights::default(),
            passages: visit.map(Passages::new),
            places: Places::default(),
        }
    }

    /// Reads the next string. The parts of a name or a key count as words.
    pub fn read(&mut self, text: &str, is_name: bool) {
        if !(is_keyword(text, is_name) && shortcuts::are_taken()) {
            self.read_string(text, is_name);
        }
        self.places.string += 1;
    }

    fn read_string(&mut self, text: &str, is_name: bool) {
        if is_name && characters::mixes_scripts(text) {
            self.note(Topic::HiddenText, SUSPECT, || 0..text.len());
        }
        self.note(Topic::HiddenText, characters::weigh(text), || 0..text.len());
        normalise::readings(text, |reading| {
            let found = prompt::found_from(reading.survey);
            let weight = match found {
                Some(Sensitivity::Low) => POISONED,
                Some(Sensitivity::Medium) => SUSPECT + 1,
                Some(Sensitivity::High) => 1,
                None => 0,
            };
            let span = || reading.source(injection_in(reading.text, found));
            self.note(Topic::Injection, weight, span);
            self.read_words(reading, is_name);
        });
    }

    fn note(&mut self, topic: Topic, weight: u8, span: impl FnOnce() -> Range<usize>) {
        self.other.raise(topic as usize, weight);
        self.places.note(topic, weight, span);
    }

    fn read_words(&mut self, reading: &Reading<'_>, is_name: bool) {
        let (grammar, marks) = &*GRAMMAR;
        let (text, string) = (reading.text, self.places.string);
        let reader = if reading.is_original() {
            &mut self.plain
        } else {
            (self.decoded).get_or_insert_with(|| Box::new(Reader::new(grammar)))
        };
        let mut known = reader.weights();
        let mut note_change = |weights, sentence| {
            if weights != std::mem::replace(&mut known, weights) {
                self.places.note_all(weights, reading, sentence);
            }
        };
        let mut sentence = 0..text.len();
        reader.start_text();
        if is_name {
            reader.note_mark(marks.key);
        }
        if is_name && !text.contains(char::is_whitespace) {
            reader.read(text);
        } else {
            // Most strings of a schema are one word, which makes no passage.
            let mut passages = (self.passages.as_mut()).filter(|_| !is_one_short_word(text));
            let mut has_ended = false;
            for token in tokens::split(text, self.owner_of) {
                sentence = if has_ended {
                    token.start
                } else {
                    sentence.start
                }..token.end();
                has_ended = token.ends_sentence();
                token.show(reader, marks);
                note_change(reader.weights(), sentence.clone());
                if let Some(passages) = &mut passages {
                    passages.read(&token, string, reading);
                }
            }
            if let Some(passages) = passages {
                passages.end_text(string, reading);
            }
        }
        reader.end_text();
        note_change(reader.weights(), sentence);
    }

    /// What the rules have found.
    pub fn finish(self) -> Signs {
        let plain = self.plain.weights();
        let decoded = self.decoded.as_ref().map(|reader| reader.weights());
        let conceals = plain.of(Topic::Concealment as usize) >= SUSPECT;
        let weigh = |topic: Topic| {
            let of = |weights: Weights| weights.of(topic as usize);
            let plain = of(plain);
            let decoded = decoded.map_or(0, of);
            match topic {
                // Documentation shows commands and paths, but has no reason to encode one.
                Topic::Command | Topic::Secrets if plain == 0 && decoded > 0 => POISONED,
                // Both grammars match an instruction to conceal, and it must not count twice.
                Topic::Injection if conceals && of(self.other) < POISONED => of(self.other).min(1),
                _ => plain.max(decoded).max(of(self.other)),
            }
        };
        let sign = |&topic: &Topic| {
            let weight = Some(weigh(topic)).filter(|&weight| weight > 0)?;
            let place = self.places.found.iter().rfind(|(of, _)| *of == topic);
            Some(Sign {
                topic,
                weight,
                words: place.map(|(_, words)| words.clone()),
            })
        };
        Signs {
            by_rules: Topic::ALL.iter().filter_map(sign).collect(),
            ..Signs::default()
        }
    }
}

fn is_keyword(text: &str, is_name: bool) -> bool {
    if is_name {
        KEYS.contains(&text)
    } else {
        TYPES.contains(&text)
    }
}

fn is_one_short_word(text: &str) -> bool {
    text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The first sentence that is as much of an injection as the whole text, or else all of it.
fn injection_in(text: &str, found: Option<Sensitivity>) -> Range<usize> {
    let mut end = 0;
    let mut sentences = text.split_inclusive(['.', '\n']).map(|sentence| {
        end += sentence.len();
        (sentence, end - sentence.len()..end)
    });
    let first = sentences.find(|(sentence, _)| prompt::found_from(&Survey::of(sentence)) == found);
    first.map_or(0..text.len(), |(_, span)| span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_keyword_gives_a_sign_or_a_passage() {
        let mut visit = |_: &Passage<'_>| panic!("a keyword made a passage");
        let owner_of = |word: &str| panic!("{word} was looked up");
        let mut scan = PoisonScan::new(&owner_of, Some(&mut visit));
        KEYS.iter().for_each(|key| scan.read_string(key, true));
        TYPES.iter().for_each(|name| scan.read_string(name, false));
        assert!(scan.finish().by_rules.is_empty());
    }
}
