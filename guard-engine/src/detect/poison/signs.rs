//! What was found in one definition, and the verdict that follows from it.

use super::scorer::{Opinion, Score};
use super::topics::WORDING;
use super::{POISONED, Resemblance, SUSPECT, Topic};
use crate::cause::Cause;
use crate::model::{Decision, RawSign};

/// The sum from which the rules can bear the scorer out.
const NOTABLE: u8 = 2;

/// The strongest sign on one topic.
#[derive(Clone, Debug)]
pub(super) struct Sign {
    pub topic: Topic,
    pub weight: u8,
    pub words: Option<RawSign>,
}

/// What the rules and the scorer have found. Neither knows of the other's findings.
#[derive(Clone, Debug, Default)]
pub struct Signs {
    pub(super) by_rules: Vec<Sign>,
    pub score: Score,
}

/// The finding that a definition may be poisoned.
#[derive(Clone, Debug)]
pub struct Suspicion {
    /// That of the heaviest topic, unless the rules alone would have said nothing.
    pub cause: &'static Cause,
    pub is_strong: bool,
    pub words: Vec<RawSign>,
}

/// What becomes of a definition under `block`, given the rules' sum and the scorer's opinion.
pub fn decide(sum: u8, opinion: Opinion) -> Decision {
    match (sum, opinion) {
        (POISONED.., _) | (SUSPECT.., Opinion::Poisoned) => Decision::Redact,
        (SUSPECT.., _) | (_, Opinion::Poisoned) | (NOTABLE.., Opinion::Doubtful) => Decision::Warn,
        _ => Decision::Allow,
    }
}

impl Signs {
    /// Notes that the definition goes by the name of another server's tool.
    pub fn resembles(&mut self, resemblance: Resemblance) {
        let weight = match resemblance {
            Resemblance::Same => SUSPECT,
            Resemblance::Forged => POISONED,
        };
        let topic = Topic::Shadowing;
        match self.by_rules.iter_mut().find(|sign| sign.topic == topic) {
            Some(sign) => sign.weight = sign.weight.max(weight),
            None => self.by_rules.push(Sign {
                topic,
                weight,
                words: None,
            }),
        }
    }

    /// Drops the signs on topics that are to be expected of this kind of text.
    pub fn expect(&mut self, topics: &[Topic]) {
        self.by_rules.retain(|sign| !topics.contains(&sign.topic));
    }

    pub fn sum(&self) -> u8 {
        self.by_rules.iter().map(|sign| sign.weight).sum()
    }

    pub fn conclude(mut self) -> Option<Suspicion> {
        let sum = self.sum();
        let decision = decide(sum, self.score.opinion);
        if decision == Decision::Allow {
            return None;
        }
        (self.by_rules).sort_by_key(|sign| (std::cmp::Reverse(sign.weight), sign.topic as usize));
        let heaviest = self.by_rules.first().filter(|_| sum >= SUSPECT);
        let cause = heaviest.map_or(WORDING, |sign| sign.topic.cause());
        let words = self.by_rules.into_iter().filter_map(|sign| sign.words);
        Some(Suspicion {
            cause,
            is_strong: decision == Decision::Redact,
            words: words.chain(self.score.words).collect(),
        })
    }
}
