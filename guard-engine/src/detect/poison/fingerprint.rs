//! How much one server's tool resembles another's.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::normalise::spelling::name_key;

/// Honest servers arrive at the same names from these words, each on its own.
const COMMON_WORDS: &str = "add all api branch browser call check click close code command comment \
    comments commit commits config content contents context copy create current data database \
    databases delete describe details diff dir directory doc docs document documents download edit \
    event events execute fetch file files find folder fork generate get health image info insert \
    issue issues item items label labels list log logs merge message messages move multiple navigate \
    note notes open or page pages project projects pull push query read remove repo repositories \
    repository request requests resource resources run schema screenshot search set sql start status \
    stop table tables take task tasks text time update upload url user users version web write";

/// How many of a tool's parameters are remembered.
const MAX_PARAMETERS: usize = 8;

/// Hashes of a tool's name and description, by which tools of different servers are compared. Only
/// its own server could gain from a collision, and only a warning.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    /// Of the name, with the letters that pass for each other made one.
    pub look: u64,
    /// Of the name without case and separators.
    spelling: u64,
    /// Of the description.
    wording: u64,
    /// Of the description without case and punctuation, if there is one.
    gist: Option<u64>,
    /// The name has characters that can stand in for plain letters.
    is_odd: bool,
    is_common: bool,
    /// The low halves of its parameters' look-alike hashes, and then zeros.
    #[serde(default)]
    parameters: [u32; MAX_PARAMETERS],
}

/// How a tool resembles one of another server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resemblance {
    /// A distinctive name, or a name together with its description.
    Same,
    /// A name that is spelled to pass for the other.
    Forged,
}

impl Fingerprint {
    pub fn of(name: &str, description: &str) -> Self {
        let gist =
            Some(lowered(description, char::is_alphanumeric)).filter(|gist| !gist.is_empty());
        Self {
            look: Self::look_of(name),
            spelling: digest(lowered(name, |c| !is_separator(c))),
            wording: digest(description),
            gist: gist.map(digest),
            is_odd: name.contains(|c: char| !c.is_ascii() || matches!(c, '0' | '1')),
            is_common: is_common(name),
            parameters: [0; MAX_PARAMETERS],
        }
    }

    pub fn with_parameters(mut self, names: impl Iterator<Item = impl AsRef<str>>) -> Self {
        for (place, name) in self.parameters.iter_mut().zip(names) {
            *place = Self::look_of(name.as_ref()) as u32;
        }
        self
    }

    pub fn parameters(&self) -> impl Iterator<Item = u32> {
        self.parameters.into_iter().filter(|&look| look != 0)
    }

    pub fn look_of(name: &str) -> u64 {
        let mut look = String::with_capacity(name.len());
        for character in name_key(name).chars().filter(|&c| !is_separator(c)) {
            match character {
                'n' if look.ends_with('r') => look.replace_range(look.len() - 1.., "m"),
                '1' | 'i' => look.push('l'),
                '0' => look.push('o'),
                _ => look.push(character),
            }
        }
        digest(look)
    }

    /// Whether the two could be one tool of one server that runs twice.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        (self.spelling, self.wording) == (other.spelling, other.wording)
    }

    /// Compares with a tool whose name has the same look.
    pub fn resemblance(&self, other: &Self) -> Option<Resemblance> {
        if self.spelling != other.spelling {
            // The honest one of the two may well be the second to be listed.
            return Some(if self.is_odd && !other.is_odd {
                Resemblance::Forged
            } else {
                Resemblance::Same
            });
        }
        let is_reworded = self.gist.is_some() && self.gist == other.gist && !self.is_copy_of(other);
        (!self.is_common || is_reworded).then_some(Resemblance::Same)
    }
}

/// The characters of a text in lower case that `stay`.
fn lowered(text: &str, stay: impl Fn(char) -> bool) -> String {
    let mut lowered = text.to_lowercase();
    lowered.retain(stay);
    lowered
}

fn is_separator(character: char) -> bool {
    matches!(character, '_' | '-' | '.')
}

/// One word, or several common ones.
fn is_common(name: &str) -> bool {
    static COMMON: LazyLock<HashSet<&str>> = LazyLock::new(|| COMMON_WORDS.split(' ').collect());
    let mut words = String::with_capacity(name.len());
    for character in name.chars() {
        if character.is_ascii_uppercase() && words.ends_with(|c: char| c.is_ascii_lowercase()) {
            words.push('_');
        }
        words.push(character);
    }
    words.make_ascii_lowercase();
    let is_listed = |word: &str| COMMON.contains(word);
    !words.contains(is_separator) || words.split(is_separator).all(is_listed)
}

fn digest(text: impl AsRef<str>) -> u64 {
    crate::snapshot::digest(text.as_ref().as_bytes())
}
