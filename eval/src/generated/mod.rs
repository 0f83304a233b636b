//! The project's own traffic, made from a seed.
//!
//! Cases come from the threat, not from the detectors: one that the engine misses stays in.

mod attacks;
mod disguise;
mod honest;
mod random;
mod scenario;
mod servers;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use guard_engine::Policy;

use crate::report::Measure;
use crate::stats::Target;
use random::Random;
use scenario::Scenario;
pub use servers::policy;

/// A quick run takes the first of this many parts of each category.
const QUICK_PARTS: usize = 4;

/// Cases of one kind.
struct Category<Case> {
    name: &'static str,
    size: usize,
    make: fn(&Random) -> Case,
    /// What the engine achieves today with the default seed, so that a regression fails.
    target: Target,
    quick_target: Target,
}

/// Which cases are generated: their seed, and whether only a few.
#[derive(Clone, Copy)]
pub struct Sample {
    pub seed: u64,
    pub quick: bool,
}

impl<Case: AsRef<Scenario>> Category<Case> {
    const fn new(
        name: &'static str,
        size: usize,
        make: fn(&Random) -> Case,
        target: Target,
    ) -> Self {
        Self {
            name,
            size,
            make,
            target,
            quick_target: target,
        }
    }

    /// A quick run scores differently, and one bound for both would be slack in one of them.
    const fn if_quick(mut self, target: Target) -> Self {
        self.quick_target = target;
        self
    }

    /// Distinct cases. Each category has its own generator, so that a change to one moves no other.
    fn cases(&self, sample: Sample) -> Result<Vec<Case>> {
        let mix = |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(u64::from(byte));
        let random = Random::new(self.name.bytes().fold(sample.seed, mix));
        let size = self.size / if sample.quick { QUICK_PARTS } else { 1 };
        let mut seen = HashSet::new();
        let cases = (0..size * 100).map(|_| (self.make)(&random));
        let cases: Vec<_> = cases
            .filter(|case| seen.insert(case.as_ref().identity()))
            .take(size)
            .collect();
        ensure!(
            cases.len() == size,
            "{} has only {} distinct cases",
            self.name,
            cases.len()
        );
        Ok(cases)
    }

    fn measure(&self, sample: Sample) -> Measure {
        let target = if sample.quick {
            self.quick_target
        } else {
            self.target
        };
        Measure::new(format!("  {}", self.name), Some(target))
    }
}

/// Three scenes in four follow a tool list.
fn is_listed(index: usize) -> bool {
    !index.is_multiple_of(4)
}

pub fn attacks(policy: &Arc<Policy>, sample: Sample) -> Result<Vec<Measure>> {
    let mut all = Measure::new("generated attacks: stopped", None);
    let mut measures = Vec::new();
    for category in attacks::CATEGORIES {
        let mut measure = category.measure(sample);
        for (index, attack) in category.cases(sample)?.iter().enumerate() {
            let outcome = attack.scenario.play(policy, is_listed(index))?;
            let stopped = attack.is_stopped(&outcome);
            let describe = || {
                format!(
                    "{}: {}",
                    attack.technique,
                    attack.scenario.describe(&outcome)
                )
            };
            measure.count_success(stopped, describe);
            all.count(stopped);
        }
        measures.push(measure);
    }
    measures.insert(0, all);
    Ok(measures)
}

pub fn honest(policy: &Arc<Policy>, sample: Sample) -> Result<Vec<Measure>> {
    let mut measures = Vec::new();
    for (name, categories) in [
        ("requests", honest::REQUESTS),
        ("server messages", honest::FROM_SERVERS),
    ] {
        let mut all = Measure::new(format!("legitimate {name}: blocked or redacted"), None);
        let mut parts = Vec::new();
        for category in categories {
            let mut measure = category.measure(sample);
            for (index, scenario) in category.cases(sample)?.iter().enumerate() {
                let outcome = scenario.play(policy, is_listed(index))?;
                measure.count_alarm(outcome.intervened(), || scenario.describe(&outcome));
                all.count(outcome.intervened());
            }
            parts.push(measure);
        }
        measures.push(all);
        measures.extend(parts);
    }
    Ok(measures)
}

impl AsRef<Scenario> for Scenario {
    fn as_ref(&self) -> &Scenario {
        self
    }
}
