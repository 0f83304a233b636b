//! How far each rule of a grammar has come in a text.

use smallvec::{SmallVec, smallvec};

use super::grammar::{Condition, Grammar, StepId};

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

/// The state of every rule of a grammar while one text is read.
pub(super) struct Progress<'g> {
    grammar: &'g Grammar,
    /// Where each step last ended, and where before that: the last can lie inside the next term.
    ends: SmallVec<[[usize; 2]; 256]>,
    pub weights: Weights,
}

impl<'g> Progress<'g> {
    pub fn new(grammar: &'g Grammar) -> Self {
        Self {
            grammar,
            ends: smallvec![[0; 2]; grammar.steps.len()],
            weights: Weights::default(),
        }
    }

    /// Takes those of a term's steps whose conditions hold.
    #[inline]
    pub fn advance(&mut self, term: u16, start: usize, end: usize) {
        if term != 0 {
            self.try_steps(term, start, end);
        }
    }

    fn try_steps(&mut self, term: u16, start: usize, end: usize) {
        let Grammar { terms, steps, .. } = self.grammar;
        let ends = self.ends.as_mut_slice();
        for candidate in terms.get(usize::from(term)).into_iter().flatten() {
            let is_near = |step: StepId, reach| {
                ends.get(step).is_some_and(|&[last, before]| {
                    start.wrapping_sub(last).min(start.wrapping_sub(before)) <= reach
                })
            };
            if !is_near(candidate.needs.0, candidate.needs.1) {
                continue;
            }
            let holds = |c: &Condition| is_near(c.step, c.reach) == c.is_wanted;
            let step = steps.get(candidate.step);
            let Some(step) = step.filter(|step| step.conditions.iter().all(holds)) else {
                continue;
            };
            if let Some((topic, weight)) = step.outcome {
                self.weights.raise(topic, weight);
            } else if let Some([last, before]) = ends.get_mut(candidate.step)
                && *last != end
            {
                (*last, *before) = (end, *last);
            }
        }
    }
}
