//! Puts values back into a call that writes them to where they came from, or refuses the call.
//!
//! Every other rule has judged the call as the client wrote it, with its placeholders.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::edit_plan::{EditPlan, Halves};
use super::edits;
use super::exposure::Occurrences;
use super::handles::takes_handle;
use super::leftovers::{self, stands_for_value};
use super::lines::Lines;
use super::rewrite::Rewrite;
use super::scope::{self, Scope, Written};
use super::{LOOKS_REDACTED, MAX_TARGETS, MISPLACED, Refusal, UNKNOWN, Waiver};
use crate::detect::purpose::Purpose;
use crate::detect::values::{self, Labels};
use crate::json::{Document, Kind, Str, Value};
use crate::model::{Decision, Question};
use crate::normalise::words::ends_in;
use crate::placeholder::{self, AccessKind, Filled, Source, ViewOrigin};
use crate::rules::{Inspector, Report};

/// How many of its texts may be compared with what was read, which a bare copy of a value needs.
const MAX_COMPARISONS: usize = 256;

/// `has_placeholder` says that an argument has something of that form, in any encoding.
pub fn restore(
    inspector: Inspector<'_>,
    (call, part): (Value<'_>, Range<usize>),
    has_placeholder: bool,
    report: &mut Report,
) {
    let writes = inspector
        .access
        .is_some_and(|access| access.access_kind == AccessKind::Writes);
    // An edit with no placeholder can still change the name in front of a value.
    if !(has_placeholder || (writes && inspector.ledger.has_sources(inspector.peers))) {
        return;
    }
    let redacted = report.rewritten.take();
    let document = redacted
        .as_deref()
        .and_then(|line| Document::parse(line).ok());
    let (message, part) = match &document {
        Some(document) => (document.root(), 0..document.root().line().len()),
        None => (call, part),
    };
    let Some(params) = message.hint("params") else {
        report.rewritten = redacted;
        return;
    };
    let tool = params.hint("name").and_then(Value::as_str).map(Str::decode);
    let mut walk = Walk {
        inspector,
        tool: tool.as_deref().unwrap_or_default(),
        writes,
        just_made: document
            .iter()
            .flat_map(|document| made_in(document.root(), call))
            .collect(),
        ..Walk::new(inspector)
    };
    let arguments = params.hint("arguments");
    let outcome = arguments.map_or(Ok(()), |arguments| {
        walk.value(arguments, "", &Scope::default())
    });
    let outcome = outcome.and_then(|()| walk.check_edits());
    let outcome = outcome.and_then(|()| walk.waiver.finish());
    let mut restored = None;
    match outcome {
        _ if !walk.questions.is_empty() => report.questions.append(&mut walk.questions),
        Ok(()) => restored = walk.rewrite.finish(message.line(), part, report),
        Err(refusal) => {
            inspector.raise(&mut report.hits, &refusal.into_cause(), Decision::Block);
            report.value_changes.needs_fresh_read = true;
        }
    }
    drop(document);
    report.rewritten = restored.or(redacted);
}

/// The placeholders that a policy which redacts requests has just put into this call.
fn made_in(redacted: Value<'_>, call: Value<'_>) -> HashSet<String> {
    let all = |value: Value<'_>| -> HashSet<String> {
        placeholder::find(value.raw())
            .map(|found| found.text.into())
            .collect()
    };
    &all(redacted) - &all(call)
}

struct Walk<'a> {
    inspector: Inspector<'a>,
    tool: &'a str,
    writes: bool,
    just_made: HashSet<String>,
    /// By spelling.
    targets: HashMap<u64, Rc<Written>>,
    plan: EditPlan,
    lines: Lines,
    comparisons: usize,
    rewrite: Rewrite<'a>,
    waiver: Waiver<'a>,
    questions: Vec<Question>,
}

impl<'a> Walk<'a> {
    fn new(inspector: Inspector<'a>) -> Self {
        Self {
            inspector,
            tool: "",
            writes: false,
            just_made: HashSet::new(),
            targets: HashMap::new(),
            plan: EditPlan::new(),
            lines: Lines::default(),
            comparisons: 0,
            rewrite: Rewrite::new(inspector),
            waiver: Waiver::new(inspector),
            questions: Vec::new(),
        }
    }

    fn value<'v>(&mut self, value: Value<'v>, key: &str, scope: &Scope<'v>) -> Result<(), Refusal> {
        match (value.kind(), value.as_str()) {
            (_, Some(string)) => {
                let outcome = self.string(string, key, scope);
                self.waiver.apply(outcome)
            }
            (Kind::Object, _) => self.object(value, scope.clone()),
            _ => (value.elements()).try_for_each(|element| self.value(element, key, scope)),
        }
    }

    fn object<'v>(&mut self, object: Value<'v>, mut scope: Scope<'v>) -> Result<(), Refusal> {
        scope.enter(object);
        let (old_halves, new_halves) = if self.writes {
            scope::halves(object)
        } else {
            Default::default()
        };
        let old = old_halves
            .iter()
            .find(|half| !half.is_pattern() && !scope.is_regex);
        let halves = old
            .zip(new_halves.first())
            .map(|(old, new)| (old.text, new.text));
        for half in halves.into_iter().flat_map(|(old, new)| [old, new]) {
            let outcome = self.half(half, &scope);
            self.waiver.apply(outcome)?;
        }
        let Inspector { ledger, peers, .. } = self.inspector;
        if !old_halves.is_empty() && !new_halves.is_empty() && ledger.has_sources(peers) {
            if scope.locator.lacks_path {
                return Err(Refusal::too_large());
            }
            let written = self.written(&scope);
            let others = (self.plan).sources_at(self.inspector, &scope, &mut self.questions)?;
            let halves = Halves {
                old: &old_halves,
                new: &new_halves,
                restored: halves,
            };
            (self.plan).add(&halves, &scope, written.as_ref(), &others, &self.waiver)?;
        }
        let is_half = |at| {
            halves.is_some_and(|(old, new)| [old, new].iter().any(|half| half.span().start == at))
        };
        for (key, value) in object.members() {
            let key = key.decode();
            self.waiver
                .apply(self.refuse_leftovers(&key, None, false))?;
            if !is_half(value.start()) {
                self.value(value, &key, &scope)?;
            }
        }
        Ok(())
    }

    fn written(&mut self, scope: &Scope<'_>) -> Option<Rc<Written>> {
        scope.written.get_or_init(|| self.look_up(scope)).clone()
    }

    fn look_up(&mut self, scope: &Scope<'_>) -> Option<Rc<Written>> {
        let namer = self.inspector.namer();
        let target = scope
            .locator
            .target(self.tool, namer)
            .filter(|_| self.writes)?;
        let spelling = target.as_written(namer.tagger);
        if self.targets.len() < MAX_TARGETS && !self.targets.contains_key(&spelling) {
            let Inspector { ledger, peers, .. } = self.inspector;
            let id = (ledger.has_sources(peers))
                .then(|| self.inspector.identify(&target, &mut self.questions));
            let source = id
                .flatten()
                .and_then(|id| Some((id, self.inspector.source(id)?)))
                .filter(|_| self.inspector.allowance.spend_all())
                .inspect(|(_, source)| self.waiver.note_source(source));
            self.targets
                .insert(spelling, Rc::new(Written { target, source }));
        }
        self.targets.get(&spelling).cloned()
    }

    fn string(&mut self, string: Str<'_>, key: &str, scope: &Scope<'_>) -> Result<(), Refusal> {
        let text = string.decode();
        if self.handle(string, &text, key)? {
            return Ok(());
        }
        if placeholder::is_in(&text) && matches!(Purpose::named(key), Purpose::Command) {
            for found in leftovers::written_by_command(self.inspector, &text) {
                self.waiver.apply(Err(Refusal {
                    cause: MISPLACED,
                    is_secret: values::is_secret(found.name),
                }))?;
            }
        }
        let is_written =
            |written: &Rc<Written>| scope::holds_file_text(key) || !written.target.is_file;
        let may_be_written = !scope::is_search(key) && !scope.is_regex;
        let written = may_be_written
            .then(|| self.written(scope))
            .flatten()
            .filter(is_written);
        let Some((written, (id, source))) =
            (written.as_ref()).and_then(|written| Some((written, written.source.as_ref()?)))
        else {
            return self.refuse_leftovers(&text, written.as_deref(), written.is_some());
        };
        let decoded = in_base64(&text, source);
        let plain = decoded.as_deref().unwrap_or(&text);
        let filled = Filled::new(plain, source).ok_or_else(Refusal::too_large)?;
        self.refuse_leftovers(&filled.text, Some(written), true)?;
        // Each further line would lack the sign that a patch gives it.
        let is_patch = ends_in(key, &["diff", "patch"]);
        let values = filled.values.iter();
        let multi_line = values.filter(|value| is_patch && value.secret.text.contains('\n'));
        Refusal::over(multi_line, MISPLACED)?;
        self.check_whole(&filled, key, written, source)?;
        if written.target.is_file && !is_patch {
            self.lines.check(self.inspector, &filled, (*id, source))?;
        }
        let leads = leftovers::marker_leads(&filled.text);
        if !leads.is_empty() && self.comparisons < MAX_COMPARISONS {
            self.comparisons += 1;
            leftovers::refuse_markers_for_values(&filled, &leads, source)?;
        }
        match decoded {
            Some(_) => {
                let Range { start, end } = string.span();
                self.rewrite
                    .replace(start + 1..end - 1, STANDARD.encode(&filled.text))?;
                self.rewrite.note_restored(&filled, *id);
            }
            None => self.rewrite.put_back(string, &filled, *id)?,
        }
        if written.target.is_file && !scope.is_dry_run && !is_patch {
            self.rewrite.note_view(written, plain);
        }
        Ok(())
    }

    fn check_whole(
        &mut self,
        filled: &Filled<'_>,
        key: &str,
        written: &Written,
        source: &Source,
    ) -> Result<(), Refusal> {
        // A field is read back under its name, and a file's text under none.
        let is_file = written.target.is_file;
        let labels = Labels {
            key: if is_file { "" } else { key },
            ..Labels::default()
        };
        let occurrences = Occurrences::of(self.inspector, filled, labels);
        // A field with nothing but the value was told by a neighbour, which may have changed.
        let views = source
            .views()
            .iter()
            .filter(|_| is_file || occurrences.has_leads());
        let views = views.filter(|view| view.origin == ViewOrigin::Whole);
        let earlier = views
            .flat_map(|view| view.readings())
            .filter_map(|view| Filled::new(&view, source));
        occurrences.check(filled, || {
            self.comparisons += 1;
            earlier
                .take_while(|_| self.comparisons <= MAX_COMPARISONS)
                .map(|view| Occurrences::of(self.inspector, &view, Labels::default()))
                .collect()
        })
    }

    /// Restores an argument that is all one token of the server's own, and says whether it is.
    fn handle(&mut self, string: Str<'_>, text: &str, key: &str) -> Result<bool, Refusal> {
        let is_whole = || {
            placeholder::find(text)
                .next()
                .is_some_and(|found| found.text == text)
        };
        let id = (is_whole() && takes_handle(self.inspector, key))
            .then(|| self.inspector.namer().handles());
        let Some((id, source)) = id.and_then(|id| Some((id, self.inspector.source(id)?))) else {
            return Ok(false);
        };
        let Some(filled) = Filled::new(text, &source).filter(|filled| !filled.values.is_empty())
        else {
            return Ok(false);
        };
        self.waiver.note_source(&source);
        // A server may keep an id or a state and show it again, but has no such use for a token.
        if !ends_in(key, &["cursor", "token"]) {
            let labels = Labels {
                key,
                ..Labels::default()
            };
            Occurrences::of(self.inspector, &filled, labels).check(&filled, Vec::new)?;
        }
        self.rewrite.put_back(string, &filled, id).map(|()| true)
    }

    /// For the old or the new text of an edit.
    fn half(&mut self, half: Str<'_>, scope: &Scope<'_>) -> Result<(), Refusal> {
        let (text, written) = (half.decode(), self.written(scope));
        let Some((id, source)) = written.as_ref().and_then(|written| written.source.as_ref())
        else {
            return self.refuse_leftovers(&text, written.as_deref(), written.is_some());
        };
        let filled = Filled::new(&text, source).ok_or_else(Refusal::too_large)?;
        self.refuse_leftovers(&filled.text, written.as_deref(), true)?;
        self.rewrite.put_back(half, &filled, *id)
    }

    fn check_edits(&mut self) -> Result<(), Refusal> {
        // A cut must count once, so no edit is tried in an attempt that will be repeated.
        if !self.questions.is_empty()
            || self.plan.simulations.is_empty()
            || !self.inspector.allowance.spend_all()
        {
            return Ok(());
        }
        for (simulation, written) in std::mem::take(&mut self.plan.simulations) {
            self.rewrite.note_source(simulation.reading.id);
            self.waiver.note_source(&simulation.source);
            let outcome = edits::simulate(
                self.inspector,
                &simulation,
                &mut self.lines,
                &mut self.plan.budget,
            );
            let is_dry_run = simulation.edits.iter().any(|edit| edit.is_dry_run);
            match (outcome, written) {
                (Ok(Some(text)), Some(written)) if !is_dry_run => {
                    self.rewrite.note_view(&written, &text);
                }
                (outcome, _) => self.waiver.apply(outcome.map(drop))?,
            }
        }
        Ok(())
    }

    fn refuse_leftovers(
        &self,
        text: &str,
        written: Option<&Written>,
        could_be_restored: bool,
    ) -> Result<(), Refusal> {
        let destination = written.map(Written::destination);
        let mut refusal = None;
        crate::normalise::readings(text, |reading| {
            for found in placeholder::find(reading.text) {
                if refusal.is_some_and(|refusal| !self.waiver.covers(refusal)) {
                    break;
                } else if !self.just_made.contains(found.text)
                    && stands_for_value(self.inspector, &found, reading.text, destination)
                {
                    refusal = Some(Refusal {
                        cause: if !could_be_restored || !reading.is_original() {
                            MISPLACED
                        } else if found.is_genuine() {
                            UNKNOWN
                        } else {
                            LOOKS_REDACTED
                        },
                        is_secret: values::is_secret(found.name),
                    });
                }
            }
        });
        // With a look-up still to come, the walk goes on to gather the other questions.
        refusal
            .filter(|_| self.questions.is_empty())
            .map_or(Ok(()), Err)
    }
}

/// The text that a string holds in base64, if that has placeholders and all are from a blob.
fn in_base64(string: &str, source: &Source) -> Option<String> {
    let text = String::from_utf8(STANDARD.decode(string).ok()?).ok()?;
    let secrets = placeholder::find(&text).filter_map(|found| source.secret(found.tag));
    let are_from_blob = secrets
        .map(|secret| secret.is_from_blob)
        .reduce(|a, b| a && b);
    (are_from_blob == Some(true)).then_some(text)
}
