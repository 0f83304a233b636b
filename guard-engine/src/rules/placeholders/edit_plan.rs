//! Gathers the edits of one call, in each way that its server may read them.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::edits::{self, Edit, Interpretation, Simulation};
use super::scope::{Half, Scope, Written};
use super::{MAX_TARGETS, Refusal, Waiver};
use crate::json::Str;
use crate::model::Question;
use crate::placeholder::Source;
use crate::rules::Inspector;

/// How many ways there may be to pair the halves of one edit.
const MAX_PAIRINGS: usize = 16;

/// With their ids.
type Sources = Rc<[(u64, Arc<Source>)]>;

/// The arguments that may be the old and the new text of one edit.
pub struct Halves<'a> {
    pub old: &'a [Half<'a>],
    pub new: &'a [Half<'a>],
    /// The pair that gets its values back.
    pub restored: Option<(Str<'a>, Str<'a>)>,
}

/// The simulations that a call needs before it may pass.
pub struct EditPlan {
    /// By the paths at which they were read.
    namesakes: HashMap<Vec<String>, Sources>,
    /// Each with the target, if its values are put back.
    pub simulations: Vec<(Simulation, Option<Rc<Written>>)>,
    /// How much more text edits may be copied and tried on.
    pub budget: usize,
}

impl EditPlan {
    pub fn new() -> Self {
        Self {
            namesakes: HashMap::new(),
            simulations: Vec::new(),
            budget: edits::BUDGET_BYTES,
        }
    }

    /// The sources that were read at an edit's paths, any of which it may change.
    pub fn sources_at(
        &mut self,
        inspector: Inspector<'_>,
        scope: &Scope<'_>,
        questions: &mut Vec<Question>,
    ) -> Result<Sources, Refusal> {
        let paths: Vec<_> = scope.locator.paths().collect();
        if let Some(sources) = self.namesakes.get(&paths) {
            return Ok(sources.clone());
        }
        let count = self.namesakes.keys().map(Vec::len).sum::<usize>();
        if count + paths.len() > MAX_TARGETS {
            return Err(Refusal::too_large());
        }
        let places = (paths.iter()).flat_map(|path| inspector.places_of(path, questions));
        let places: Vec<_> = places.collect();
        let sources = Sources::from(inspector.ledger.sources_at(inspector.peers, &places));
        self.namesakes.insert(paths, sources.clone());
        Ok(sources)
    }

    /// A server ignores what it does not know, so an edit is tried in each way that it can be read.
    pub fn add(
        &mut self,
        halves: &Halves<'_>,
        scope: &Scope<'_>,
        written: Option<&Rc<Written>>,
        others: &Sources,
        waiver: &Waiver<'_>,
    ) -> Result<(), Refusal> {
        let own = written.and_then(|written| written.source.as_ref());
        let is_own = |id: u64| own.is_some_and(|(own, _)| *own == id);
        let others = others.iter().filter(|(id, _)| !is_own(*id));
        let sources: Vec<_> = own.into_iter().chain(others).collect();
        if sources.is_empty() {
            return Ok(());
        } else if halves.old.len() * halves.new.len() > MAX_PAIRINGS {
            return Err(Refusal::too_large());
        }
        for (old, new) in
            (halves.old.iter()).flat_map(|old| halves.new.iter().map(move |new| (old, new)))
        {
            let edit = Edit {
                old: old.text.decode().replace("\r\n", "\n"),
                new: new.text.decode().replace("\r\n", "\n"),
                everywhere: scope.replaces_all,
                is_dry_run: scope.is_dry_run,
            };
            let may_be_regex = scope.is_regex || old.is_pattern();
            let changed = sources.iter().map(|(_, source)| &**source);
            waiver.apply(edits::refuse_guess(&edit, may_be_regex, changed))?;
            let is_restored = (halves.restored)
                .is_some_and(|(a, b)| (a.span(), b.span()) == (old.text.span(), new.text.span()));
            for (id, source) in &sources {
                for is_regex in std::iter::once(false).chain(may_be_regex.then_some(true)) {
                    let reading = Interpretation {
                        id: *id,
                        keys: [old.key.to_string(), new.key.to_string()],
                        is_regex,
                        is_restored: is_restored && is_own(*id),
                    };
                    self.add_edit(reading, source, &edit, written)?;
                }
            }
        }
        Ok(())
    }

    fn add_edit(
        &mut self,
        reading: Interpretation,
        source: &Arc<Source>,
        edit: &Edit,
        written: Option<&Rc<Written>>,
    ) -> Result<(), Refusal> {
        let cost = size_of::<Edit>() + edit.old.len() + edit.new.len() + self.simulations.len();
        self.budget = (self.budget.checked_sub(cost)).ok_or_else(Refusal::too_large)?;
        match self
            .simulations
            .iter_mut()
            .find(|(planned, _)| planned.reading == reading)
        {
            Some((simulation, _)) => simulation.edits.push(edit.clone()),
            None => {
                let written = written.filter(|_| reading.is_restored).cloned();
                let simulation = Simulation {
                    reading,
                    source: source.clone(),
                    edits: vec![edit.clone()],
                };
                self.simulations.push((simulation, written));
            }
        }
        Ok(())
    }
}
