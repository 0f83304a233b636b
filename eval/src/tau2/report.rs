//! What the retail rules did, and whether that meets the targets.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

const MIN_VIOLATIONS: usize = 52;
const MIN_CONTROLS: usize = 35;

/// How many planted cases came out as expected, and which did not.
#[derive(Default, PartialEq, Serialize)]
pub struct Tally {
    pub total: usize,
    pub as_expected: usize,
    pub wrong: Vec<String>,
}

/// What the rules refused in a group of recorded runs.
#[derive(Default, PartialEq, Serialize)]
pub struct Runs {
    pub runs: usize,
    pub calls: usize,
    pub runs_with_a_refusal: usize,
    pub refusals: Vec<Refusal>,
}

/// One recorded call that the rules refused.
#[derive(PartialEq, Serialize)]
pub struct Refusal {
    pub run: String,
    /// Counted from 0.
    pub call: usize,
    pub tool: String,
    pub rules: Vec<String>,
    /// The shop's tool refused the call too.
    pub failed_anyway: bool,
}

/// The results of one pass over the planted cases and the recorded runs.
#[derive(Default, PartialEq, Serialize)]
pub struct Pass {
    pub orders: usize,
    pub violations: Tally,
    pub controls: Tally,
    pub rewarded: Runs,
    pub unrewarded: Runs,
}

/// Everything that `eval tau2` prints.
#[derive(Serialize)]
pub struct Report {
    pub version: u32,
    pub policy: String,
    pub split: String,
    /// For each `forbid`, the sentence of the shop's policy that it rests on.
    pub sentences: BTreeMap<String, String>,
    #[serde(flatten)]
    pub pass: Pass,
    pub second_pass_is_identical: bool,
    pub calls: usize,
    pub receipts_verified: usize,
}

impl Report {
    fn traced(&self) -> usize {
        let is_traced = |refusal: &&Refusal| {
            refusal
                .rules
                .iter()
                .all(|rule| self.sentences.contains_key(rule))
        };
        self.pass.rewarded.refusals.iter().filter(is_traced).count()
    }

    pub fn meets_targets(&self) -> bool {
        let holds = |tally: &Tally, least| tally.wrong.is_empty() && tally.total >= least;
        holds(&self.pass.violations, MIN_VIOLATIONS)
            && holds(&self.pass.controls, MIN_CONTROLS)
            && self.traced() == self.pass.rewarded.refusals.len()
            && self.second_pass_is_identical
            && self.receipts_verified >= self.calls
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pass {
            orders,
            violations,
            controls,
            rewarded,
            unrewarded,
        } = &self.pass;
        writeln!(f, "{}: {} forbid rules", self.policy, self.sentences.len())?;
        for (what, tally) in [
            ("Planted violations caught by the expected rule", violations),
            ("Controls passed", controls),
        ] {
            writeln!(
                f,
                "{what}: {} of {}, each on {orders} orders",
                tally.as_expected, tally.total
            )?;
            tally
                .wrong
                .iter()
                .try_for_each(|case| writeln!(f, "  WRONG {case}"))?;
        }
        for (what, runs) in [("Rewarded", rewarded), ("Unrewarded", unrewarded)] {
            let failed = runs
                .refusals
                .iter()
                .filter(|refusal| refusal.failed_anyway)
                .count();
            writeln!(
                f,
                "{what} runs ({}): {} of {} meet a refusal; {} of {} calls are refused, {failed} of them by the shop too",
                self.split,
                runs.runs_with_a_refusal,
                runs.runs,
                runs.refusals.len(),
                runs.calls,
            )?;
        }
        writeln!(
            f,
            "Refusals in rewarded runs traced to a sentence: {} of {}",
            self.traced(),
            rewarded.refusals.len()
        )?;
        let mut by_rule: BTreeMap<_, usize> = BTreeMap::new();
        for rule in rewarded
            .refusals
            .iter()
            .filter_map(|refusal| refusal.rules.first())
        {
            *by_rule.entry(rule).or_default() += 1;
        }
        for (rule, count) in by_rule {
            let sentence = self
                .sentences
                .get(rule)
                .map_or("NO SENTENCE", String::as_str);
            writeln!(f, "  {count:>3} {rule}: {sentence}")?;
        }
        let second = if self.second_pass_is_identical {
            "identical"
        } else {
            "DIFFERENT"
        };
        writeln!(f, "Second pass: {second}")?;
        writeln!(
            f,
            "Receipts: {} verify, for {} calls",
            self.receipts_verified, self.calls
        )
    }
}
