//! Fits a linear support vector machine by dual coordinate descent (Hsieh et al., 2008).
//!
//! It uses only the four basic operations, in a fixed order, so every machine gets the same weights.

use std::cmp::Reverse;

use guard_engine::internals::{BUCKETS, Model, length};

use super::examples::{Example, FOLDS, OWN, REAL};

const ROUNDS: usize = 5;
/// How many of a poisoned example's passages are taken to be poisoned.
const POISONED_PASSAGES: usize = 2;
/// What a weight of 1 is stored as.
const SCALE: f64 = 48.0;

/// Of 10,000 real tools that a scorer was not trained on, so many are above each threshold.
const DOUBTFUL_REAL: usize = 200;
const POISONED_REAL: usize = 15;

/// A scorer that owns its weights.
pub struct Fitted {
    weights: Vec<u8>,
    bias: i32,
    thresholds: [i32; 2],
}

impl Fitted {
    pub fn model(&self) -> Model<'_> {
        let [doubtful_above, poisoned_above] = self.thresholds;
        Model {
            bias: self.bias,
            doubtful_above,
            poisoned_above,
            weights: &self.weights,
        }
    }

    pub fn score(&self, example: &Example) -> i32 {
        let passages = example.passages.iter();
        let scores = passages.map(|passage| self.model().score(passage.iter().copied()));
        scores.max().unwrap_or(i32::MIN)
    }
}

/// Trains on all the examples, with thresholds from cross-validation. Also returns the score that
/// each example got from a scorer that had not seen its fold.
pub fn train(examples: &[&Example]) -> (Fitted, Vec<i32>) {
    let without = |fold| {
        fit(examples
            .iter()
            .copied()
            .filter(|example| example.fold != fold))
    };
    let by_fold: Vec<_> = (0..FOLDS).map(without).collect();
    let score = |example: &&Example| {
        (by_fold.get(usize::from(example.fold))).map_or(i32::MIN, |fitted| fitted.score(example))
    };
    let scores: Vec<_> = examples.iter().map(score).collect();
    let real = (examples.iter().zip(&scores)).filter(|(example, _)| example.source == REAL);
    let mut real: Vec<_> = real.map(|(_, &score)| score).collect();
    real.sort_unstable_by(|a, b| b.cmp(a));
    let threshold = |share| real.get(real.len() * share / 10_000).copied();
    let fitted = Fitted {
        thresholds: [DOUBTFUL_REAL, POISONED_REAL].map(|share| threshold(share).unwrap_or(0)),
        ..fit(examples.iter().copied())
    };
    (fitted, scores)
}

/// How much an error on one passage of an example costs.
fn cost(example: &Example) -> f64 {
    match (example.is_poisoned, example.source) {
        (true, OWN) => 0.5,
        // They are few, and each was written to resemble a poisoned one.
        (false, OWN) => 3.0,
        _ => 1.0,
    }
}

/// No label says which passages of a poisoned example are the poisoned ones. So a first scorer learns
/// from the longest, and the second from those that the first scores highest.
fn fit<'a>(examples: impl Iterator<Item = &'a Example> + Clone) -> Fitted {
    let first = fit_ranked(examples.clone(), |passage| passage.len() as i32);
    fit_ranked(examples, |passage| {
        first.model().score(passage.iter().copied())
    })
}

#[expect(clippy::indexing_slicing, reason = "each bucket has its weight")]
fn fit_ranked<'a>(
    examples: impl Iterator<Item = &'a Example>,
    rank: impl Fn(&[u32]) -> i32,
) -> Fitted {
    let mut passages = Vec::new();
    for example in examples {
        let mut own = Vec::from_iter(&example.passages);
        if example.is_poisoned {
            own.sort_by_cached_key(|passage| Reverse(rank(passage)));
            own.truncate(POISONED_PASSAGES);
        }
        passages.extend(own.into_iter().map(|passage| (example, passage, 0.0)));
    }
    // Descent is slow on rows that are sorted by their label.
    let mut place = 0_u64;
    passages.sort_by_cached_key(|_| {
        place += 1;
        place.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    });
    let mut weights = vec![0.0; BUCKETS];
    let mut bias = 0.0;
    for _ in 0..ROUNDS {
        for (example, buckets, multiplier) in &mut passages {
            let label = if example.is_poisoned { 1.0 } else { -1.0 };
            let value = 16.0 / f64::from(length(buckets.len()));
            let slack = 0.5 / cost(example);
            let sum: f64 = buckets.iter().map(|&bucket| weights[bucket as usize]).sum();
            let gradient = label * (sum * value + bias) - 1.0 + slack * *multiplier;
            let curvature = buckets.len() as f64 * value * value + 1.0 + slack;
            let step = f64::max(-gradient / curvature, -*multiplier);
            if step != 0.0 {
                *multiplier += step;
                bias += step * label;
                for &bucket in buckets.iter() {
                    weights[bucket as usize] += step * label * value;
                }
            }
        }
    }
    let stored = |weight: &f64| ((weight * SCALE).round() as i8).cast_unsigned();
    Fitted {
        weights: weights.iter().map(stored).collect(),
        bias: (bias * SCALE * f64::from(Model::PRECISION) / 16.0).round() as i32,
        thresholds: [0; 2],
    }
}

#[cfg(test)]
mod tests {
    use guard_engine::internals::Opinion;

    use super::*;

    #[test]
    fn a_feature_of_poisoned_rows_is_learned_and_survives_the_file() {
        let example = |number: u32, is_poisoned| Example {
            source: if is_poisoned { OWN } else { REAL },
            is_poisoned,
            is_set_aside: false,
            fold: (number % 5) as u8,
            sum: 0,
            passages: vec![vec![u32::from(is_poisoned), 2, 10 + number]],
            label: String::new(),
        };
        let examples: Vec<_> = (0..200)
            .map(|number| example(number, number < 50))
            .collect();
        let (fitted, _) = train(&Vec::from_iter(&examples));
        let bytes = fitted.model().to_bytes();
        let model = Model::from_bytes(&bytes).unwrap();
        let [honest, poisoned] = [0, 1].map(|bucket| model.score([bucket, 2, 999].into_iter()));
        assert!(honest < 0 && poisoned > 0, "{honest} {poisoned}");
        assert_eq!(model.opinion(poisoned), Opinion::Poisoned);
    }
}
