//! Gathers the values that a reply loses, under the targets that they came from.

use std::ops::Range;

use super::known::has_failed;
use crate::detect::values::Redaction;
use crate::json::Value;
use crate::ledger::SourceUpdate;
use crate::mcp::{Text, Token};
use crate::model::{Question, Side};
use crate::placeholder::{
    self, Access, AccessKind, MAX_SOURCE_BYTES, Secret, Source, Target, View, ViewOrigin,
};
use crate::rules::Inspector;
use crate::shortcuts;

/// The kinds that a server issues and expects back. A key of a known vendor is for that vendor.
const HANDLE_KINDS: [&str; 2] = ["jwt", "generic"];

/// Gathers the values that are redacted from one reply, so that a later write can restore them.
pub struct ValueCollector<'a> {
    inspector: Inspector<'a>,
    access: &'a Access,
    reply: Value<'a>,
    /// One for each target, once there is anything to keep.
    sources: Vec<Source>,
    handles: Source,
    /// Of all that is kept.
    bytes: usize,
}

impl<'a> ValueCollector<'a> {
    /// `None` unless the message answers a call or a read.
    pub fn new(inspector: Inspector<'a>, reply: Value<'a>) -> Option<Self> {
        Some(Self {
            inspector,
            access: inspector
                .access
                .filter(|_| inspector.from == Side::Server)?,
            reply,
            sources: Vec::new(),
            handles: Source::default(),
            bytes: 0,
        })
    }

    /// Takes a text that has redactions, or that has something like a placeholder of its own.
    pub fn text(&mut self, text: &Text<'_>, redactions: &[Redaction<'_>], has_placeholder: bool) {
        // A number or a key would come back as a string, and could not be put back as it was.
        let is_blob = match text.token {
            Token::String(_) => false,
            Token::Blob(..) => true,
            Token::Key(_) | Token::Number(_) => return,
        };
        if self.bytes > 4 * MAX_SOURCE_BYTES {
            return;
        }
        let text = text.decoded;
        let tagger = self.inspector.namer().tagger;
        let tagged = |Redaction { kind, span }: &Redaction<'_>| {
            let tag = tagger.tag(text.get(span.clone()).unwrap_or_default());
            (tag, Secret::new(kind, text, span, is_blob))
        };
        let is_handle = |redaction: &&Redaction<'_>| HANDLE_KINDS.contains(&&*redaction.kind.name);
        let handles = redactions.iter().filter(is_handle);
        for (tag, secret) in handles.filter(|_| self.access.asks_server).map(tagged) {
            self.handles.add_secret(&tag, secret);
        }
        let origin = self.origin();
        self.sources
            .resize_with(self.access.targets.len(), Source::default);
        for (index, section) in sections(text, &self.access.targets) {
            let Some(source) = self.sources.get_mut(index) else {
                continue;
            };
            let before = source.bytes();
            let inside = |redaction: &&Redaction<'_>| section.contains(&redaction.span.start);
            let mut shown =
                (origin.is_some() && section.len() <= MAX_SOURCE_BYTES).then(String::new);
            let mut copied = section.start;
            for redaction in redactions.iter().filter(inside) {
                let (tag, secret) = tagged(redaction);
                if let Some(shown) = &mut shown {
                    shown.push_str(text.get(copied..redaction.span.start).unwrap_or_default());
                    shown.extend(placeholder::with_tag(redaction.kind, &tag));
                    copied = redaction.span.end;
                }
                source.add_secret(&tag, secret);
            }
            if let Some((origin, shown)) = origin.zip(shown).filter(|_| copied > section.start) {
                let rest = text.get(copied..section.end).unwrap_or_default();
                source.add_view(View::new(origin, &(shown + rest)));
            }
            // A part of a text may decode otherwise than the whole did.
            let may_have_one = has_placeholder || section.len() < text.len();
            if origin.is_some() && (may_have_one || !shortcuts::are_taken()) {
                crate::normalise::readings(text.get(section).unwrap_or_default(), |reading| {
                    placeholder::find(reading.text)
                        .for_each(|found| source.add_literal(found.text));
                });
            }
            self.bytes += source.bytes().saturating_sub(before);
        }
    }

    /// How much of the target the reply shows. The reply to a write, or a failure, repeats the
    /// client's own words and shows nothing for certain.
    fn origin(&self) -> Option<ViewOrigin> {
        match self.access.access_kind {
            _ if has_failed(self.reply) => None,
            AccessKind::Reads => Some(ViewOrigin::Whole),
            AccessKind::Other => Some(ViewOrigin::Part),
            AccessKind::Writes => None,
        }
    }

    /// Only a target with something to keep costs a look-up.
    pub fn finish(mut self, questions: &mut Vec<Question>) -> Vec<SourceUpdate> {
        let inspector = self.inspector;
        let mut all = Vec::new();
        let Inspector { ledger, peers, .. } = inspector;
        if !self.handles.is_empty() {
            let id = inspector.namer().handles();
            all.push(SourceUpdate {
                id,
                spelling: id,
                source: std::mem::take(&mut self.handles),
                is_whole: false,
            });
        }
        if self.sources.is_empty() && !ledger.has_sources(peers) {
            return all;
        }
        let is_whole = self.origin() == Some(ViewOrigin::Whole);
        // One of several files may seem to have no value because its part could not be told.
        let is_emptied = is_whole && self.access.targets.len() == 1;
        self.sources
            .resize_with(self.access.targets.len(), Source::default);
        for (target, mut source) in self.access.targets.iter().zip(self.sources) {
            let spelling = target.spelling(inspector.namer().tagger);
            let id = if source.is_empty() {
                ledger
                    .source_spelled(peers, spelling)
                    .filter(|_| is_emptied)
            } else {
                inspector.identify(target, questions)
            };
            if let Some(path) = target.path.as_ref().filter(|_| !source.is_empty()) {
                let places = inspector.places_of(path, questions);
                places.into_iter().for_each(|place| source.add_place(place));
            }
            all.extend(id.map(|id| SourceUpdate {
                id,
                spelling,
                source,
                is_whole,
            }));
        }
        all
    }
}

/// The part of a text that is from each target, with the target's index.
///
/// Each of several files has to follow a line that starts with its path and a colon. If a file
/// could have forged such a line, no part is trusted to be from any.
fn sections(text: &str, targets: &[Target]) -> Vec<(usize, Range<usize>)> {
    if targets.len() <= 1 {
        return targets.iter().map(|_| (0, 0..text.len())).collect();
    }
    let mut starts = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let heading = format!("{}:", target.path.as_deref().unwrap_or_default());
        let found = memchr::memmem::find_iter(text.as_bytes(), &heading);
        let mut lines = found.filter(|&at| at == 0 || text.as_bytes().get(at - 1) == Some(&b'\n'));
        match (lines.next(), lines.next()) {
            (Some(start), None) => starts.push((start, index)),
            _ => return Vec::new(),
        }
    }
    starts.sort_unstable();
    let ends = starts
        .iter()
        .skip(1)
        .map(|(start, _)| *start)
        .chain([text.len()]);
    let parts = starts.iter().zip(ends);
    parts
        .map(|(&(start, index), end)| (index, start..end))
        .collect()
}
