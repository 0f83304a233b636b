//! Tries a call's edits out on what is known of the file, before the server makes them.
//!
//! The halves of an edit can be too short to judge alone, and an edit can take the name from a
//! value without touching the value.

use std::sync::Arc;

use super::exposure::Occurrences;
use super::lines::Lines;
use super::{BY_PATTERN, CUTS_VALUE, EXPOSED, GUESSING, Refusal, pattern};
use crate::detect::values::Labels;
use crate::placeholder::{Edited, Filled, Source};
use crate::rules::Inspector;

/// How much text the edits of one call may be tried on, all told.
pub const BUDGET_BYTES: usize = 256 << 20;

/// Each refusal of an edit that cuts into a value confirms a guess at a part of it.
const MAX_CUTS: usize = 4;

/// One replacement, with placeholders in its halves.
#[derive(Clone)]
pub struct Edit {
    pub old: String,
    pub new: String,
    pub everywhere: bool,
    pub is_dry_run: bool,
}

/// One way in which the server may take a call's edits of one file.
#[derive(PartialEq)]
pub struct Interpretation {
    /// The source's id.
    pub id: u64,
    /// The names of the halves.
    pub keys: [String; 2],
    pub is_regex: bool,
    /// Its halves are the ones that get their values back, from this source.
    pub is_restored: bool,
}

/// The edits of one reading, in the order that the server applies them.
pub struct Simulation {
    pub reading: Interpretation,
    pub source: Arc<Source>,
    pub edits: Vec<Edit>,
}

/// Once a few edits have cut into a value, refuses every edit that could, so that verdicts cannot
/// be used to guess it.
pub fn refuse_guess<'s>(
    edit: &Edit,
    is_regex: bool,
    mut sources: impl Iterator<Item = &'s Source> + Clone,
) -> Result<(), Refusal> {
    let is_whole_lines = !is_regex && edit.old.starts_with('\n') && edit.old.ends_with('\n');
    if is_whole_lines || sources.clone().map(Source::cuts).sum::<usize>() < MAX_CUTS {
        return Ok(());
    }
    Err(Refusal {
        cause: GUESSING,
        is_secret: sources.any(Source::has_credential),
    })
}

/// Returns the text that the edits leave, with placeholders, if they all apply to one that is known.
pub fn simulate(
    inspector: Inspector<'_>,
    simulation: &Simulation,
    lines: &mut Lines,
    budget: &mut usize,
) -> Result<Option<String>, Refusal> {
    let reading = &simulation.reading;
    let source = &*simulation.source;
    let edits = &simulation.edits;
    let fill = |text: &str| Filled::new(text, source).ok_or_else(Refusal::too_large);
    let occurrences = |filled: &Filled<'_>| Occurrences::of(inspector, filled, Labels::default());
    let halves = edits.iter().map(|edit| {
        let [key, _] = &reading.keys;
        let regex = (reading.is_regex).then(|| pattern::compile(&edit.old, key, budget));
        if matches!(regex, Some(None)) && pattern::has_reference(&edit.new) {
            return Err(Refusal::of(BY_PATTERN));
        }
        Ok((
            fill(&edit.old)?,
            fill(&edit.new)?,
            edit.everywhere,
            regex.flatten(),
        ))
    });
    let halves = halves.collect::<Result<Vec<_>, Refusal>>()?;
    let mut have_applied = vec![false; edits.len()];
    let mut outcome = None;
    // It is not known which view is the file as it stands, so the edits must be safe in each.
    for view in source.views().iter().flat_map(|view| view.readings()) {
        let before = fill(&view)?;
        let mut after = before.clone();
        let mut applied = 0;
        for ((old, new, everywhere, regex), has_applied) in halves.iter().zip(&mut have_applied) {
            let cost = after.text.len() + old.text.len();
            *budget = budget.checked_sub(cost).ok_or_else(Refusal::too_large)?;
            let edited = match regex {
                Some(regex) => pattern::apply(&mut after, regex, &new.text, budget),
                None => after.edit(&old.text, new, *everywhere),
            };
            match edited {
                Edited::Done => (*has_applied, applied) = (true, applied + 1),
                Edited::NoMatch => {}
                Edited::CutsValue if !after.values.is_empty() => {
                    source.count_cut();
                    let cause = regex.as_ref().map_or(CUTS_VALUE, |_| BY_PATTERN);
                    Refusal::over(&after.values, cause)?;
                }
                _ => return Err(Refusal::too_large()),
            }
        }
        if applied > 0 {
            occurrences(&after).check(&after, || vec![occurrences(&before)])?;
            lines.check(inspector, &after, (reading.id, source))?;
        }
        if applied == edits.len() && outcome.is_none() {
            outcome = Some(after.redacted());
        }
    }
    // Where an edit lands is not known, so its halves must show by themselves what they hold.
    let unplaced = halves
        .iter()
        .zip(have_applied)
        .filter(|(_, has_applied)| !has_applied);
    for ((old, new, ..), _) in unplaced.filter(|_| reading.is_restored) {
        let before = occurrences(old);
        if !before.finds_each() {
            Refusal::over(&old.values, EXPOSED)?;
        }
        occurrences(new).check(new, || vec![before])?;
        lines.check(inspector, new, (reading.id, source))?;
    }
    Ok(outcome)
}
