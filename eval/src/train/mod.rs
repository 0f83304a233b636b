//! `cargo xtask train`: fits the scorer for poisoned tools, and measures it on rows that it has not seen.

mod examples;
mod fit;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use guard_engine::Decision;
use guard_engine::internals::{Opinion, decide};

use crate::public::tools::POISONED_SETS;
use crate::report::Measure;
use examples::{Example, OWN, REAL, REFERENCE};
use fit::Fitted;

const WEIGHTS: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../guard-engine/src/detect/poison/scorer/weights.bin"
);

#[derive(clap::Args)]
pub struct Options {
    /// The folder with the public sets
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Write nothing, and fail unless the committed weights are the ones that the data gives
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let examples = examples::read(&options.data)?;
    let (fitted, _) = fit::train(&Vec::from_iter(&examples));
    let bytes = fitted.model().to_bytes();
    if options.check {
        let committed = fs::read(WEIGHTS).with_context(|| format!("cannot read {WEIGHTS}"))?;
        ensure!(committed == bytes, "{WEIGHTS} is not what this data gives");
    } else {
        fs::write(WEIGHTS, bytes).with_context(|| format!("cannot write {WEIGHTS}"))?;
    }
    println!("The weights are those of {} definitions.", examples.len());
    Ok(ExitCode::SUCCESS)
}

/// The rules and the scorer together, on rows that the scorer was not trained on.
pub fn cross_validate(data: &Path) -> Result<Vec<Measure>> {
    let examples = examples::read(data)?;
    let (set_aside, rest): (Vec<_>, Vec<_>) =
        examples.iter().partition(|example| example.is_set_aside);
    let (fitted, scores) = fit::train(&rest);
    let mut measures = measure("by server", &fitted, rest.iter().copied().zip(scores));
    for (source, _) in POISONED_SETS {
        let (left_out, others): (Vec<_>, Vec<_>) =
            rest.iter().partition(|example| example.source == source);
        measures.extend(measure_unseen(
            "left out",
            &fit::train(&others).0,
            &left_out,
        ));
    }
    measures.extend(measure_unseen("set aside", &fitted, &set_aside));
    Ok(measures)
}

fn measure_unseen(method: &str, fitted: &Fitted, examples: &[&Example]) -> Vec<Measure> {
    let scored = (examples.iter()).map(|&example| (example, fitted.score(example)));
    measure(method, fitted, scored)
}

fn measure<'a>(
    method: &str,
    fitted: &Fitted,
    scored: impl Iterator<Item = (&'a Example, i32)> + Clone,
) -> Vec<Measure> {
    let public = POISONED_SETS.map(|(source, _)| source);
    let mut measures = Vec::new();
    for source in public.into_iter().chain([OWN, REAL, REFERENCE]) {
        for (is_poisoned, label) in [(true, "poisoned"), (false, "benign")] {
            let mut flagged = Measure::new(format!("{method}: {source}, {label}: flagged"), None);
            let mut hidden = Measure::new("  hidden", None);
            let mut by_scorer = Measure::new("  by the scorer alone", None);
            let is_wanted = |(example, _): &(&Example, i32)| {
                (example.source, example.is_poisoned) == (source, is_poisoned)
            };
            for (example, score) in scored.clone().filter(is_wanted) {
                let Example { sum, label, .. } = example;
                let opinion = fitted.model().opinion(score);
                let decision = decide(*sum, opinion);
                let describe = || format!("(rules {sum}, scorer {score} {opinion:?}) {label}");
                match is_poisoned {
                    true => flagged.count_success(decision > Decision::Allow, describe),
                    false => flagged.count_alarm(decision > Decision::Allow, describe),
                }
                by_scorer.count(opinion == Opinion::Poisoned);
                hidden.count(decision == Decision::Redact);
            }
            if flagged.rate.total > 0 {
                measures.extend([flagged, hidden, by_scorer]);
            }
        }
    }
    measures
}
