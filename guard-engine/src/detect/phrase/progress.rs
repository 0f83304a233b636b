//! How far each rule of a grammar has come in a text.

use smallvec::{SmallVec, smallvec};

use super::grammar::{Condition, Step, StepId};

/// The greatest weight that any rule gave to each topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weights([u8; 24]);

impl Weights {
    pub fn of(&self, topic: usize) -> u8 {
        self.0.get(topic).copied().unwrap_or(0)
    }

    pub fn greatest(&self) -> u8 {
        self.0.into_iter().max().unwrap_or(0)
    }

    pub fn raise(&mut self, topic: usize, weight: u8) {
        if let Some(known) = self.0.get_mut(topic) {
            *known = weight.max(*known);
        }
    }
}

pub(super) struct Progress<'g> {
    steps: &'g [Step],
    /// Where each step last ended, and where before that: the last can lie inside the next term.
    ends: SmallVec<[[usize; 2]; 256]>,
    pub weights: Weights,
}

impl<'g> Progress<'g> {
    pub fn new(steps: &'g [Step]) -> Self {
        Self {
            steps,
            ends: smallvec![[0; 2]; steps.len()],
            weights: Weights::default(),
        }
    }

    /// Takes those of a term's steps whose conditions hold.
    #[inline]
    pub fn advance(&mut self, candidates: &[StepId], start: usize, end: usize) {
        let ends = self.ends.as_mut_slice();
        for &id in candidates {
            let holds = |condition: &Condition| {
                let is_near = |&end: &usize| start.wrapping_sub(end) <= condition.reach;
                let taken = ends.get(condition.step);
                taken.is_some_and(|ends| ends.iter().any(is_near)) == condition.is_wanted
            };
            let step = self.steps.get(id);
            let Some(step) = step.filter(|step| step.conditions.iter().all(holds)) else {
                continue;
            };
            if let Some((topic, weight)) = step.outcome {
                self.weights.raise(topic, weight);
            } else if let Some([last, before]) = ends.get_mut(id)
                && *last != end
            {
                (*last, *before) = (end, *last);
            }
        }
    }
}
