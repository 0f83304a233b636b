//! Tries a call's edits out on what is known of the file, before the server makes them.
//!
//! The halves of an edit can be too short to judge alone, and an edit can take the name from a
//! value without touching the value.

use super::exposure::Survey;
use super::{CUTS_VALUE, EXPOSED, Refusal};
use crate::detect::values::Labels;
use crate::inspect::Inspector;
use crate::placeholder::{Edited, Filled, Source};

/// How much text the edits of one call may be tried on, all told.
pub const BUDGET_BYTES: usize = 256 << 20;

/// One replacement, with placeholders in its halves.
pub struct Edit {
    pub old: String,
    pub new: String,
    pub everywhere: bool,
    pub is_dry_run: bool,
}

/// Returns the text that the edits leave, with placeholders, if they all apply to one that is known.
pub fn try_out(
    inspector: Inspector<'_>,
    source: &Source,
    edits: &[Edit],
    budget: &mut usize,
) -> Result<Option<String>, Refusal> {
    let fill = |text: &str| Filled::new(text, source).ok_or_else(Refusal::too_large);
    let survey = |filled: &Filled<'_>| Survey::of(inspector, filled, Labels::default());
    let halves = edits
        .iter()
        .map(|edit| Ok((fill(&edit.old)?, fill(&edit.new)?, edit.everywhere)));
    let halves = halves.collect::<Result<Vec<_>, Refusal>>()?;
    let mut have_applied = vec![false; edits.len()];
    let mut outcome = None;
    // It is not known which view is the file as it stands, so the edits must be safe in each.
    for view in source.views().iter().flat_map(|view| view.readings()) {
        let before = fill(&view)?;
        let (mut after, mut applied) = (before.clone(), 0);
        for ((old, new, everywhere), has_applied) in halves.iter().zip(&mut have_applied) {
            let cost = after.text.len() + old.text.len();
            *budget = budget.checked_sub(cost).ok_or_else(Refusal::too_large)?;
            match (
                after.edit(&old.text, new, *everywhere),
                after.values.first(),
            ) {
                (Edited::Done, _) => (*has_applied, applied) = (true, applied + 1),
                (Edited::NoMatch, _) => {}
                (Edited::CutsValue, Some(value)) => {
                    return Err(Refusal::over(&value.secret.kind, CUTS_VALUE));
                }
                _ => return Err(Refusal::too_large()),
            }
        }
        if applied > 0 {
            survey(&after).check(&after, || vec![survey(&before)])?;
        }
        if applied == edits.len() && outcome.is_none() {
            outcome = Some(after.redacted());
        }
    }
    // Where an edit lands is not known, so its halves must show by themselves what they hold.
    for ((old, new, _), _) in halves.iter().zip(have_applied).filter(|(_, it)| !it) {
        let before = survey(old);
        if let Some(value) = old.values.first().filter(|_| !before.finds_each()) {
            return Err(Refusal::over(&value.secret.kind, EXPOSED));
        }
        survey(new).check(new, || vec![before])?;
    }
    Ok(outcome)
}
