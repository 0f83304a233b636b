//! Weighs the evidence that a definition is written to turn a model against its user.
//!
//! Honest tools give orders too, so few signs count on their own. Each topic adds the weight of its
//! strongest sign, once, and the sum decides.

mod characters;
mod fingerprint;
mod tokens;
mod topics;

use std::sync::LazyLock;

use super::phrase::{Grammar, Reader, Weights};
use super::prompt;
use crate::cause::Cause;
use crate::detect::Sensitivity;
use crate::normalise;
pub use fingerprint::{Fingerprint, Resemblance};
use tokens::Marks;
pub use tokens::{Owner, OwnerLookup};
pub use topics::Topic;

/// The sums from which a definition is suspect, and from which it is poisoned.
const SUSPECT: u8 = 3;
const POISONED: u8 = 6;

static GRAMMAR: LazyLock<(Grammar, Marks)> = LazyLock::new(|| {
    let sources = [
        include_str!("../phrase/words.txt"),
        include_str!("rules.txt"),
    ];
    let grammar = Grammar::new(&sources, Topic::NAMES);
    let marks = Marks::of(&grammar);
    (grammar, marks)
});

/// The finding that a definition may be poisoned.
#[derive(Clone, Copy, Debug)]
pub struct Suspicion {
    /// That of the heaviest topic.
    pub cause: &'static Cause,
    pub is_strong: bool,
}

/// Adds up the evidence of poisoning in one definition, string by string.
pub struct PoisonScan<'a> {
    owner_of: OwnerLookup<'a>,
    plain: Reader<'static>,
    /// Reads what was encoded or disguised.
    decoded: Option<Box<Reader<'static>>>,
    other: Weights,
}

impl<'a> PoisonScan<'a> {
    pub fn new(owner_of: OwnerLookup<'a>) -> Self {
        Self {
            owner_of,
            plain: Reader::new(&GRAMMAR.0),
            decoded: None,
            other: Weights::default(),
        }
    }

    /// Reads a string.
    pub fn text(&mut self, text: &str) {
        self.read(text, |reader, text, owner_of| {
            tokens::read(reader, &GRAMMAR.1, owner_of, text);
        });
    }

    /// Reads a name or a key, whose parts count as words.
    pub fn name(&mut self, name: &str) {
        if characters::mixes_scripts(name) {
            self.note(Topic::HiddenText, SUSPECT);
        }
        self.read(name, |reader, name, owner_of| {
            reader.note_mark(GRAMMAR.1.key);
            if name.contains(char::is_whitespace) {
                tokens::read(reader, &GRAMMAR.1, owner_of, name)
            } else {
                reader.read(name)
            }
        });
    }

    /// Notes that the definition goes by the name of another server's tool.
    pub fn resembles(&mut self, resemblance: Resemblance) {
        let weight = match resemblance {
            Resemblance::Same => SUSPECT,
            Resemblance::Forged => POISONED,
        };
        self.note(Topic::Shadowing, weight);
    }

    fn note(&mut self, topic: Topic, weight: u8) {
        self.other.raise(topic as usize, weight);
    }

    fn read(&mut self, text: &str, read: impl Fn(&mut Reader<'_>, &str, OwnerLookup<'_>)) {
        self.note(Topic::HiddenText, characters::weigh(text));
        normalise::readings(text, |reading| {
            let weight = match prompt::found_from(reading.text) {
                Some(Sensitivity::Low) => POISONED,
                Some(Sensitivity::Medium) => SUSPECT + 1,
                Some(Sensitivity::High) => 1,
                None => 0,
            };
            self.note(Topic::Injection, weight);
            let reader = if reading.is_original() {
                &mut self.plain
            } else {
                (self.decoded).get_or_insert_with(|| Box::new(Reader::new(&GRAMMAR.0)))
            };
            reader.start_text();
            read(reader, reading.text, self.owner_of);
            reader.end_text();
        });
    }

    /// Sums the evidence, apart from that on the topics that are `expected` of this kind of text.
    pub fn conclude(&self, expected: &[Topic]) -> Option<Suspicion> {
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
        let topics = Topic::ALL.iter().filter(|topic| !expected.contains(topic));
        let sum: u8 = topics.clone().map(|&topic| weigh(topic)).sum();
        let heaviest = topics.rev().max_by_key(|&&topic| weigh(topic))?;
        (sum >= SUSPECT).then(|| Suspicion {
            cause: heaviest.cause(),
            is_strong: sum >= POISONED,
        })
    }
}
