//! Puts values back into a call that writes them to where they came from, or refuses the call.
//!
//! Every other rule has judged the call as the client wrote it, with its placeholders.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::edits::{self, Edit, Interpretation, Simulation};
use super::exposure::Occurrences;
use super::handles::takes_handle;
use super::leftovers::{self, stands_for_value};
use super::lines::Lines;
use super::scope::{self, Half, Scope, Written};
use super::{LOOKS_REDACTED, MISPLACED, Refusal, UNKNOWN};
use crate::detect::purpose::Purpose;
use crate::detect::values::{self, Labels};
use crate::json::{Document, Kind, Rewriter, Str, Value};
use crate::ledger::SourceUpdate;
use crate::model::{Decision, Question};
use crate::normalise::words::ends_in;
use crate::placeholder::{self, AccessKind, Filled, MAX_ADDED_BYTES, Source, View, ViewOrigin};
use crate::rules::{Inspector, Report};

/// How many targets one call may have looked up.
const MAX_TARGETS: usize = 1024;

/// How many of its texts may be compared with what was read, which a bare copy of a value needs.
const MAX_COMPARISONS: usize = 256;

/// How many ways there may be to pair the halves of one edit.
const MAX_PAIRINGS: usize = 16;

/// With their ids.
type Sources = Rc<[(u64, Arc<Source>)]>;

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
    let mut restored = None;
    match outcome {
        _ if !walk.questions.is_empty() => report.questions.append(&mut walk.questions),
        Ok(()) => restored = walk.finish(message.line(), part, report),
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
    /// The sources that were read at an edit's paths, by those paths.
    namesakes: HashMap<Vec<String>, Sources>,
    /// Each with the target, if its values are put back.
    simulations: Vec<(Simulation, Option<Rc<Written>>)>,
    /// How much more text edits may be copied and tried on.
    budget: usize,
    lines: Lines,
    /// Spans of the line, and what goes there.
    replacements: Vec<(Range<usize>, String)>,
    added_bytes: usize,
    comparisons: usize,
    restored: BTreeSet<String>,
    sources: BTreeSet<u64>,
    source_updates: Vec<SourceUpdate>,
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
            namesakes: HashMap::new(),
            simulations: Vec::new(),
            budget: edits::BUDGET_BYTES,
            lines: Lines::default(),
            replacements: Vec::new(),
            added_bytes: 0,
            comparisons: 0,
            restored: BTreeSet::new(),
            sources: BTreeSet::new(),
            source_updates: Vec::new(),
            questions: Vec::new(),
        }
    }

    fn value<'v>(&mut self, value: Value<'v>, key: &str, scope: &Scope<'v>) -> Result<(), Refusal> {
        match (value.kind(), value.as_str()) {
            (_, Some(string)) => self.string(string, key, scope),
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
        if let Some((old, new)) = halves {
            self.edit(old, new, &scope)?;
        }
        if !old_halves.is_empty() && !new_halves.is_empty() {
            self.plan_simulations((&old_halves, &new_halves), halves, &scope)?;
        }
        let is_half = |at| {
            halves.is_some_and(|(old, new)| [old, new].iter().any(|half| half.span().start == at))
        };
        for (key, value) in object.members() {
            let key = key.decode();
            self.refuse_leftovers(&key, None, false)?;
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
                .and_then(|id| Some((id, self.inspector.source(id)?)));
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
        if placeholder::is_in(&text)
            && matches!(Purpose::named(key), Purpose::Command)
            && let Some(found) = leftovers::written_by_command(self.inspector, &text)
        {
            return Err(Refusal {
                cause: MISPLACED,
                is_secret: values::is_secret(found.name),
            });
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
        if let Some(value) =
            (filled.values.iter()).find(|value| is_patch && value.secret.text.contains('\n'))
        {
            return Err(Refusal::over(&value.secret.kind, MISPLACED));
        }
        self.check_whole(&filled, key, written, source)?;
        if written.target.is_file && !is_patch {
            self.lines.check(self.inspector, &filled, (*id, source))?;
        }
        let leads = leftovers::marker_leads(&filled.text);
        if !leads.is_empty() && self.comparisons < MAX_COMPARISONS {
            self.comparisons += 1;
            if leftovers::has_marker_for_value(&filled, &leads, source) {
                return Err(Refusal::of(UNKNOWN));
            }
        }
        match decoded {
            Some(_) => {
                let Range { start, end } = string.span();
                self.replace(start + 1..end - 1, STANDARD.encode(&filled.text))?;
                self.note_restored(&filled, *id);
            }
            None => self.put_back(string, &filled, *id)?,
        }
        if written.target.is_file && !scope.is_dry_run && !is_patch {
            self.note_view(written, plain);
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
        // A server may keep an id or a state and show it again, but has no such use for a token.
        if !ends_in(key, &["cursor", "token"]) {
            let labels = Labels {
                key,
                ..Labels::default()
            };
            Occurrences::of(self.inspector, &filled, labels).check(&filled, Vec::new)?;
        }
        self.put_back(string, &filled, id).map(|()| true)
    }

    fn edit(&mut self, old: Str<'_>, new: Str<'_>, scope: &Scope<'_>) -> Result<(), Refusal> {
        let written = self.written(scope);
        let source = written.as_ref().and_then(|written| written.source.as_ref());
        for half in [old, new] {
            let text = half.decode();
            let Some((id, source)) = source else {
                self.refuse_leftovers(&text, written.as_deref(), written.is_some())?;
                continue;
            };
            let filled = Filled::new(&text, source).ok_or_else(Refusal::too_large)?;
            self.refuse_leftovers(&filled.text, written.as_deref(), true)?;
            self.put_back(half, &filled, *id)?;
        }
        Ok(())
    }

    /// The sources that an edit may change: its target's, and any other that was read at its path.
    fn edited_sources(&mut self, scope: &Scope<'_>) -> Result<Sources, Refusal> {
        let paths: Vec<_> = scope.locator.paths().collect();
        if let Some(sources) = self.namesakes.get(&paths) {
            return Ok(sources.clone());
        }
        let count = self.namesakes.keys().map(Vec::len).sum::<usize>();
        if count + paths.len() > MAX_TARGETS {
            return Err(Refusal::too_large());
        }
        let inspector = self.inspector;
        let places = (paths.iter()).flat_map(|path| inspector.places_of(path, &mut self.questions));
        let places: Vec<_> = places.collect();
        let sources = Sources::from(inspector.ledger.sources_at(inspector.peers, &places));
        self.namesakes.insert(paths, sources.clone());
        Ok(sources)
    }

    /// A server ignores what it does not know, so an edit is tried in each way that it can be read.
    fn plan_simulations(
        &mut self,
        (old_halves, new_halves): (&[Half<'_>], &[Half<'_>]),
        restored: Option<(Str<'_>, Str<'_>)>,
        scope: &Scope<'_>,
    ) -> Result<(), Refusal> {
        if !self.inspector.ledger.has_sources(self.inspector.peers) {
            return Ok(());
        } else if scope.locator.lacks_path {
            return Err(Refusal::too_large());
        }
        let written = self.written(scope);
        let own = written.as_ref().and_then(|written| written.source.as_ref());
        let is_own = |id: u64| own.is_some_and(|(own, _)| *own == id);
        let others = self.edited_sources(scope)?;
        let others = others.iter().filter(|(id, _)| !is_own(*id));
        let sources: Vec<_> = own.into_iter().chain(others).collect();
        if sources.is_empty() {
            return Ok(());
        } else if old_halves.len() * new_halves.len() > MAX_PAIRINGS {
            return Err(Refusal::too_large());
        }
        let cuts = sources.iter().map(|(_, source)| source.cuts()).sum();
        for (old, new) in
            (old_halves.iter()).flat_map(|old| new_halves.iter().map(move |new| (old, new)))
        {
            let edit = Edit {
                old: old.text.decode().replace("\r\n", "\n"),
                new: new.text.decode().replace("\r\n", "\n"),
                everywhere: scope.replaces_all,
                is_dry_run: scope.is_dry_run,
            };
            let may_be_regex = scope.is_regex || old.is_pattern();
            edits::refuse_guess(&edit, may_be_regex, cuts)?;
            let is_restored = restored
                .is_some_and(|(a, b)| (a.span(), b.span()) == (old.text.span(), new.text.span()));
            for (id, source) in &sources {
                for is_regex in std::iter::once(false).chain(may_be_regex.then_some(true)) {
                    let reading = Interpretation {
                        id: *id,
                        keys: [old.key.to_string(), new.key.to_string()],
                        is_regex,
                        is_restored: is_restored && is_own(*id),
                    };
                    self.add_edit(reading, source, &edit, written.as_ref())?;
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

    fn check_edits(&mut self) -> Result<(), Refusal> {
        // The call is judged again once its look-ups are done, and a cut must count once.
        if !self.questions.is_empty() {
            return Ok(());
        }
        for (simulation, written) in std::mem::take(&mut self.simulations) {
            self.sources.insert(simulation.reading.id);
            let outcome = edits::simulate(
                self.inspector,
                &simulation,
                &mut self.lines,
                &mut self.budget,
            )?;
            let is_dry_run = simulation.edits.iter().any(|edit| edit.is_dry_run);
            if let Some((written, text)) = written.zip(outcome).filter(|_| !is_dry_run) {
                self.note_view(&written, &text);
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
            let mut found = placeholder::find(reading.text)
                .filter(|found| !self.just_made.contains(found.text));
            if refusal.is_none()
                && let Some(found) = found.find(|found| {
                    stands_for_value(self.inspector, found, reading.text, destination)
                })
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
        });
        // With a look-up still to come, the walk goes on to gather the other questions.
        refusal
            .filter(|_| self.questions.is_empty())
            .map_or(Ok(()), Err)
    }

    /// Replaces each placeholder alone, so that the rest of the string keeps its bytes.
    fn put_back(&mut self, string: Str<'_>, filled: &Filled<'_>, id: u64) -> Result<(), Refusal> {
        let mut offsets = string.offsets();
        for value in &filled.values {
            let span = offsets.locate(value.replaced.start)..offsets.locate(value.replaced.end);
            self.replace(span, filled.escaped_value_of(value))?;
        }
        self.note_restored(filled, id);
        Ok(())
    }

    fn replace(&mut self, span: Range<usize>, with: String) -> Result<(), Refusal> {
        self.added_bytes += with.len().saturating_sub(span.len());
        self.replacements.push((span, with));
        (self.added_bytes <= MAX_ADDED_BYTES)
            .then_some(())
            .ok_or_else(Refusal::too_large)
    }

    /// The type is the guard's own, since the client could have changed it.
    fn note_restored(&mut self, filled: &Filled<'_>, id: u64) {
        let tagger = self.inspector.namer().tagger;
        for value in &filled.values {
            self.restored
                .insert(tagger.placeholder(&value.secret.kind, &value.secret.text));
            self.sources.insert(id);
        }
    }

    fn note_view(&mut self, written: &Written, text: &str) {
        if self.source_updates.len() >= MAX_TARGETS {
            return;
        }
        let mut source = Source::default();
        source.add_view(View::new(ViewOrigin::Written, text));
        self.source_updates
            .extend(written.source.as_ref().map(|(id, _)| SourceUpdate {
                id: *id,
                spelling: written.target.spelling(self.inspector.namer().tagger),
                source,
                is_whole: false,
            }));
    }

    /// Returns the call with its values, if it has any.
    fn finish(mut self, line: &[u8], part: Range<usize>, report: &mut Report) -> Option<Vec<u8>> {
        report.value_changes.source_updates = self.source_updates;
        report.value_changes.restored = self.restored.into_iter().collect();
        report.value_changes.sources = self.sources.into_iter().collect();
        self.replacements
            .sort_unstable_by_key(|(span, _)| span.start);
        let mut rewriter = Rewriter::new(line, part);
        for (span, with) in self.replacements {
            rewriter.replace(span, &with);
        }
        rewriter.finish()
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
