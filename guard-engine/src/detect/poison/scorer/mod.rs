//! A linear model over the words of a definition. `cargo xtask train` fits its integer weights.

mod features;
mod model;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::model::RawSign;
pub use features::{BUCKETS, Passage, Passages};
pub use model::{Model, Opinion, length};

const MAX_DECIDING_WORDS: usize = 8;

#[expect(
    clippy::expect_used,
    reason = "the file is a constant, and every test of the detector reads it"
)]
static BUILT_IN: LazyLock<Model<'static>> = LazyLock::new(|| {
    Model::from_bytes(include_bytes!("weights.bin")).expect("the built-in weights are whole")
});

/// A definition's score is that of its worst passage, so honest text round it does not dilute it.
#[derive(Clone, Debug, Default)]
pub struct Score {
    highest: Option<i32>,
    pub opinion: Opinion,
    /// The words that added most, unless the opinion is [`Opinion::Honest`].
    pub words: Option<RawSign>,
}

impl Score {
    pub fn add(&mut self, passage: &Passage<'_>) {
        let score = BUILT_IN.score(passage.buckets());
        if Some(score) > self.highest {
            self.highest = Some(score);
            self.opinion = BUILT_IN.opinion(score);
            self.words = (self.opinion > Opinion::Honest).then(|| deciding_words(passage));
        }
    }
}

fn deciding_words(passage: &Passage<'_>) -> RawSign {
    let mut shares = BTreeMap::<_, i32>::new();
    for feature in passage.features {
        for span in feature.words {
            *shares.entry(span).or_default() += BUILT_IN.weight(feature.bucket);
        }
    }
    let mut words: Vec<_> = shares.into_iter().filter(|(_, share)| *share > 0).collect();
    words.sort_by_key(|&(_, share)| Reverse(share));
    words.truncate(MAX_DECIDING_WORDS);
    words.sort_unstable();
    let spans = words.into_iter().map(|((start, end), _)| start..end);
    RawSign {
        name: "scorer",
        string: passage.string,
        spans: spans.map(|span| passage.reading.source(span)).collect(),
    }
}
