//! Runs the detectors over a message's content and acts on what they find.

use std::ops::Range;

use super::definitions::{Definitions, ListedTool};
use super::placeholders::{KnownValues, ValueChanges, ValueCollector};
use super::redact::Redactor;
use super::repeats::Repeats;
use super::skills::Skills;
use super::values::{SecondPass, Values};
use super::{DetectedValues, Inspector, access, mentions, results};
use crate::cause;
use crate::history::Extracted;
use crate::json::Value;
use crate::mcp::{self, List, Region, Text, Visitor};
use crate::model::{Hits, Question, Side};
use crate::normalise;
use crate::placeholder::{self, AccessKind};

/// What the detectors found in one message's content, and the message after any redaction.
pub struct Content {
    pub hits: Hits,
    pub rewritten: Option<Vec<u8>>,
    pub listings: Vec<ListedTool>,
    pub skills: Skills,
    pub extracted: Extracted,
    pub value_changes: ValueChanges,
    pub questions: Vec<Question>,
    pub detected: DetectedValues,
    /// An argument has something in the form of a placeholder.
    pub has_placeholder: bool,
}

pub fn inspect(inspector: Inspector<'_>, message: Value<'_>, part: Range<usize>) -> Content {
    let known = KnownValues::of(inspector, message, &[]);
    let run = |known, second_pass| {
        let mut scan = Scan {
            inspector,
            definitions: Definitions::new(message),
            skills: Skills::default(),
            hits: Hits::default(),
            extracted: Extracted::default(),
            values: Values::new(inspector, known, second_pass),
            collector: ValueCollector::new(inspector, message),
            has_placeholder: false,
            repeats: Repeats::new(message.line()),
            redactor: Redactor::new(inspector, message.line(), part.clone()),
        };
        if let Err(ambiguous) = mcp::walk(message, &mut scan) {
            scan.hits.block(ambiguous.into());
        }
        let second_pass = scan.values.end_message(&mut scan.hits);
        if scan.redactor.breaks_schema {
            scan.hits.block(cause::PII_OUTPUT_SCHEMA);
        }
        super::placeholders::withhold_if_forgotten(inspector, message, &mut scan.hits);
        let mut questions = Vec::new();
        let value_changes = ValueChanges {
            source_updates: (scan.collector)
                .map_or(Vec::new(), |collector| collector.finish(&mut questions)),
            issued: scan.values.take_issued(),
            ..ValueChanges::default()
        };
        let content = Content {
            hits: scan.hits,
            extracted: scan.extracted,
            value_changes,
            questions,
            detected: scan.values.take_detected(),
            has_placeholder: scan.has_placeholder,
            listings: scan.definitions.listings,
            skills: scan.skills,
            rewritten: scan.redactor.finish(),
        };
        (content, second_pass)
    };
    let (content, second_pass) = run(known.as_ref(), SecondPass::default());
    // A diff can show a value under its old name, and then under a new one that tells nothing.
    let is_diff = inspector
        .access
        .is_some_and(|access| access.access_kind == AccessKind::Writes);
    let source_updates = Some(&content.value_changes.source_updates)
        .filter(|source_updates| is_diff && !source_updates.is_empty());
    let with_new = source_updates
        .and_then(|source_updates| KnownValues::of(inspector, message, source_updates));
    if !(second_pass.needs_second_pass() || with_new.is_some()) || content.hits.blocker().is_some()
    {
        return content;
    }
    drop(content);
    run(with_new.as_ref().or(known.as_ref()), second_pass).0
}

struct Scan<'a> {
    inspector: Inspector<'a>,
    hits: Hits,
    values: Values<'a>,
    redactor: Redactor<'a>,
    collector: Option<ValueCollector<'a>>,
    has_placeholder: bool,
    repeats: Repeats<'a>,
    definitions: Definitions<'a>,
    skills: Skills,
    extracted: Extracted,
}

impl Scan<'_> {
    /// Whether the client may have an entry.
    fn shows(&mut self, list: List, entry: Value<'_>, hits: &mut Hits) -> bool {
        let inspector = self.inspector;
        match list {
            List::Blocks | List::Skills if inspector.from == Side::Client => true,
            _ if !access::shows(inspector, list, entry, hits) => false,
            List::Blocks => true,
            List::Skills => (self.skills).keeps(inspector, &mut self.definitions, entry, hits),
            _ => self.definitions.keeps(inspector, list, entry, hits),
        }
    }

    /// Shows every reading of a text to every detector. `place` is its [`Extracted::place_of`].
    #[inline]
    fn read(&mut self, text: &Text<'_>, place: Option<usize>) -> Found {
        let seeks_placeholder = self.collector.is_some() || text.region == Region::Argument;
        let mut found = Found::default();
        normalise::readings(text.decoded, |reading| {
            found.placeholder |= seeks_placeholder && placeholder::is_in_survey(reading.survey);
            self.values.read(text, reading, &mut self.hits);
            found.other |= results::check(&self.inspector, text, reading, &mut self.hits);
            if let Some(place) = place {
                self.extracted.add_reading(place, reading.text);
            }
        });
        if let Some(place) = place {
            let spans = self.values.credentials.iter().cloned();
            for credential in spans.filter_map(|span| text.decoded.get(span)) {
                self.extracted.add_credential(place, credential);
            }
        }
        self.values.credentials.clear();
        found.other |= std::mem::take(&mut self.values.has_finding);
        found
    }
}

/// What the detectors have found in one text.
#[derive(Default)]
struct Found {
    placeholder: bool,
    /// A sensitive value or an injection.
    other: bool,
}

impl Visitor for Scan<'_> {
    #[inline]
    fn text(&mut self, text: &Text<'_>) {
        let place = Extracted::place_of(text).filter(|_| self.inspector.from == Side::Server);
        let found = if let Some(copy) = self.repeats.clean_copy(text) {
            place.inspect(|&place| self.extracted.add_repeat(place, copy));
            Found::default()
        } else {
            self.read(text, place)
        };
        let redactions = self.values.end_text(text, &mut self.hits);
        self.redactor.redact(text, &redactions);
        self.has_placeholder |= found.placeholder;
        let is_collected = found.placeholder || !redactions.is_empty();
        self.repeats.note(text, is_collected || found.other);
        if let Some(collector) = self.collector.as_mut().filter(|_| is_collected) {
            collector.text(text, &redactions, found.placeholder);
        }
    }

    fn keeps(&mut self, list: List, entry: Value<'_>) -> bool {
        let mut hits = std::mem::take(&mut self.hits);
        let is_shown = self.shows(list, entry, &mut hits);
        self.hits = hits;
        is_shown
    }

    fn admit(&mut self, list: List, entry: Value<'_>) {
        let mut hits = Hits::default();
        if !self.shows(list, entry, &mut hits) {
            hits.refuse_whole();
        }
        self.hits.extend(hits);
    }

    /// A resource cannot be cut out of it, since the rest might no longer fit the tool's schema.
    fn admit_structured(&mut self, content: Value<'_>) {
        if !self.inspector.rules.resources.is_empty() {
            mentions::blocks_in(content, &mut |block| self.admit(List::Blocks, block));
        }
    }

    fn remove(&mut self, span: Range<usize>) {
        self.redactor.remove(span);
    }
}
