//! Collects the values that go back into one call, and writes the call out with them.

use std::collections::BTreeSet;
use std::ops::Range;

use super::scope::Written;
use super::{MAX_TARGETS, Refusal};
use crate::json::{Rewriter, Str};
use crate::ledger::SourceUpdate;
use crate::placeholder::{Filled, MAX_ADDED_BYTES, Source, View, ViewOrigin};
use crate::rules::{Inspector, Report};

/// The changes to a call and to the guard's memory, which take effect only if the call passes.
pub struct Rewrite<'a> {
    inspector: Inspector<'a>,
    /// Spans of the line, and what goes there.
    replacements: Vec<(Range<usize>, String)>,
    added_bytes: usize,
    restored: BTreeSet<String>,
    sources: BTreeSet<u64>,
    source_updates: Vec<SourceUpdate>,
}

impl<'a> Rewrite<'a> {
    pub fn new(inspector: Inspector<'a>) -> Self {
        Self {
            inspector,
            replacements: Vec::new(),
            added_bytes: 0,
            restored: BTreeSet::new(),
            sources: BTreeSet::new(),
            source_updates: Vec::new(),
        }
    }

    /// Replaces each placeholder alone, so that the rest of the string keeps its bytes.
    pub fn put_back(
        &mut self,
        string: Str<'_>,
        filled: &Filled<'_>,
        id: u64,
    ) -> Result<(), Refusal> {
        let mut offsets = string.offsets();
        for value in &filled.values {
            let span = offsets.locate(value.replaced.start)..offsets.locate(value.replaced.end);
            self.replace(span, filled.escaped_value_of(value))?;
        }
        self.note_restored(filled, id);
        Ok(())
    }

    pub fn replace(&mut self, span: Range<usize>, with: String) -> Result<(), Refusal> {
        self.added_bytes += with.len().saturating_sub(span.len());
        self.replacements.push((span, with));
        (self.added_bytes <= MAX_ADDED_BYTES)
            .then_some(())
            .ok_or_else(Refusal::too_large)
    }

    /// The type is the guard's own, since the client could have changed it.
    pub fn note_restored(&mut self, filled: &Filled<'_>, id: u64) {
        let tagger = self.inspector.namer().tagger;
        for value in &filled.values {
            self.restored
                .insert(tagger.placeholder(&value.secret.kind, &value.secret.text));
            self.sources.insert(id);
        }
    }

    pub fn note_source(&mut self, id: u64) {
        self.sources.insert(id);
    }

    pub fn note_view(&mut self, written: &Written, text: &str) {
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
    pub fn finish(
        mut self,
        line: &[u8],
        part: Range<usize>,
        report: &mut Report,
    ) -> Option<Vec<u8>> {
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
