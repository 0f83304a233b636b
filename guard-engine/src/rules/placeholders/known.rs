//! Finds the remembered values of a target in a reply about it, whatever stands round them.
//!
//! A diff shows a value without the line that names it, and an error repeats what was sent.

use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

use super::MAY_REPEAT;
use crate::detect::values::{Class, Kind};
use crate::json::Value;
use crate::ledger::SourceUpdate;
use crate::model::{Hits, Side};
use crate::placeholder::Source;
use crate::rules::Inspector;

/// The values redacted earlier from a file or record, to look for in one reply about it.
pub struct KnownValues {
    finder: AhoCorasick,
    /// One for each of the finder's patterns.
    kinds: Vec<Arc<Kind>>,
}

impl KnownValues {
    /// Those that are remembered, and those in `news`. `None` if there are none.
    pub fn of(
        inspector: Inspector<'_>,
        reply: Value<'_>,
        source_updates: &[SourceUpdate],
    ) -> Option<Self> {
        let Inspector { ledger, peers, .. } = inspector;
        let access = inspector
            .access
            .filter(|_| inspector.from == Side::Server)?;
        let remembers = || {
            !(access.targets.is_empty() && access.places.is_empty()) && ledger.has_sources(peers)
        };
        if source_updates.is_empty() && access.sources.is_empty() && !remembers() {
            return None;
        }
        let spellings =
            (access.targets.iter()).map(|target| target.spelling(inspector.namer().tagger));
        let mut ids: Vec<_> = spellings
            .filter_map(|spelling| ledger.source_spelled(peers, spelling))
            .collect();
        ids.extend(&access.sources);
        if !access.places.is_empty() {
            let there = ledger.sources_at(peers, &access.places);
            ids.extend(there.into_iter().map(|(id, _)| id));
        }
        ids.sort_unstable();
        ids.dedup();
        let sources: Vec<_> = ids
            .into_iter()
            .filter_map(|id| inspector.source(id))
            .filter(|source| inspector.allowance.spend(source.value_bytes()))
            .collect();
        let sources = sources
            .iter()
            .map(|source| &**source)
            .chain(source_updates.iter().map(|update| &update.source));
        Self::among(sources, has_failed(reply) && !access.sources.is_empty())
    }

    fn among<'s>(
        sources: impl Iterator<Item = &'s Source>,
        takes_plain_words: bool,
    ) -> Option<Self> {
        let mut patterns = Vec::new();
        let mut kinds = Vec::new();
        // Where two values share a line, the first gives it its type.
        let mut secrets = Vec::from_iter(sources.flat_map(Source::secrets));
        secrets.sort_by_key(|secret| (secret.kind.class != Class::Secret, &secret.kind.name));
        for secret in secrets {
            if secret.is_telling() || takes_plain_words {
                patterns.extend(secret.lines().chain([&*secret.text]));
                kinds.resize(patterns.len(), Arc::new(secret.kind.clone()));
            }
        }
        if patterns.is_empty() {
            return None;
        }
        let mut builder = AhoCorasick::builder();
        // A DFA would take longer to build than one reply takes to search.
        builder.kind(Some(aho_corasick::AhoCorasickKind::ContiguousNFA));
        let finder = builder
            .match_kind(MatchKind::LeftmostLongest)
            .build(patterns)
            .ok()?;
        Some(Self { finder, kinds })
    }

    pub fn find<'k>(&'k self, text: &str) -> impl Iterator<Item = (&'k Kind, Range<usize>)> {
        let found = self.finder.find_iter(text);
        found.filter_map(|found| {
            Some((
                &**self.kinds.get(found.pattern().as_usize())?,
                found.range(),
            ))
        })
    }
}

/// Blocks a failure that may repeat a value which was put into its request and is no longer known.
pub fn withhold_if_forgotten(inspector: Inspector<'_>, reply: Value<'_>, hits: &mut Hits) {
    let mut sources = inspector.access.iter().flat_map(|access| &access.sources);
    if sources.any(|&id| inspector.source(id).is_none()) && has_failed(reply) {
        inspector.raise(hits, MAY_REPEAT, crate::model::Decision::Block);
    }
}

/// Whether a reply is an error, or a result that says that it is one.
pub fn has_failed(reply: Value<'_>) -> bool {
    let result = reply.hint("result");
    result.is_none_or(|result| {
        result
            .hint("isError")
            .is_some_and(|flag| flag.raw() == "true")
    })
}
