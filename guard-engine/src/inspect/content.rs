//! Runs the detectors over a message's content and acts on what they find.

use std::ops::Range;

use super::definitions::{Definitions, Listing};
use super::placeholders::{Keeper, Known, Memo};
use super::redact::Redactor;
use super::values::{Hindsight, Values};
use super::{Inspector, access};
use crate::json::Value;
use crate::mcp::{self, List, Region, Text, Visitor};
use crate::normalise::{self, Reading};
use crate::placeholder::Manner;
use crate::provenance::Gleaned;
use crate::rule::{self, Hits};
use crate::{Question, Side};

pub struct Content {
    pub hits: Hits,
    pub rewritten: Option<Vec<u8>>,
    pub listings: Vec<Listing>,
    pub gleaned: Gleaned,
    pub memo: Memo,
    pub questions: Vec<Question>,
    /// An argument has something in the form of a placeholder.
    pub has_placeholder: bool,
}

pub fn inspect(inspector: Inspector<'_>, message: Value<'_>, part: Range<usize>) -> Content {
    let known = Known::of(inspector, message, &[]);
    let run = |known, hindsight| {
        let mut scan = Scan {
            inspector,
            definitions: Definitions::new(message),
            hits: Hits::default(),
            gleaned: Gleaned::default(),
            values: Values::new(inspector, known, hindsight),
            keeper: Keeper::new(inspector, message),
            has_placeholder: false,
            redactor: Redactor::new(inspector, message.line(), part.clone()),
        };
        if let Err(ambiguous) = mcp::walk(message, &mut scan) {
            scan.hits.block(ambiguous.into());
        }
        let hindsight = scan.values.end_message(&mut scan.hits);
        if scan.redactor.breaks_schema {
            scan.hits.block(rule::PII_OUTPUT_SCHEMA);
        }
        super::placeholders::withhold_if_forgotten(inspector, message, &mut scan.hits);
        let mut questions = Vec::new();
        let memo = Memo {
            news: (scan.keeper).map_or(Vec::new(), |keeper| keeper.finish(&mut questions)),
            issued: scan.values.take_issued(),
            ..Memo::default()
        };
        let content = Content {
            hits: scan.hits,
            gleaned: scan.gleaned,
            memo,
            questions,
            has_placeholder: scan.has_placeholder,
            listings: scan.definitions.listings,
            rewritten: scan.redactor.finish(),
        };
        (content, hindsight)
    };
    let (content, hindsight) = run(known.as_ref(), Hindsight::default());
    // A diff can show a value under its old name, and then under a new one that tells nothing.
    let is_diff = inspector
        .access
        .is_some_and(|it| it.manner == Manner::Writes);
    let news = Some(&content.memo.news).filter(|news| is_diff && !news.is_empty());
    let with_new = news.and_then(|news| Known::of(inspector, message, news));
    if !(hindsight.needs_second_pass() || with_new.is_some()) || content.hits.blocker().is_some() {
        return content;
    }
    drop(content);
    run(with_new.as_ref().or(known.as_ref()), hindsight).0
}

struct Scan<'a> {
    inspector: Inspector<'a>,
    hits: Hits,
    values: Values<'a>,
    redactor: Redactor<'a>,
    keeper: Option<Keeper<'a>>,
    has_placeholder: bool,
    definitions: Definitions<'a>,
    gleaned: Gleaned,
}

impl Scan<'_> {
    /// Shows one reading of one text to every detector.
    #[inline]
    fn read(&mut self, text: &Text<'_>, reading: &Reading<'_>) {
        self.values.read(text, reading, &mut self.hits);
        super::results::check(&self.inspector, text, reading.text, &mut self.hits);
    }
}

impl Visitor for Scan<'_> {
    #[inline]
    fn text(&mut self, text: &Text<'_>) {
        let place = Gleaned::place_of(text).filter(|_| self.inspector.from == Side::Server);
        let seeks_placeholder = self.keeper.is_some() || text.region == Region::Argument;
        let mut has_placeholder = false;
        normalise::readings(text.decoded, |reading| {
            has_placeholder |= seeks_placeholder && crate::placeholder::is_in(reading.text);
            self.read(text, reading);
            if let Some(place) = place {
                self.gleaned.add_reading(place, reading.text);
            }
        });
        if let Some(place) = place {
            let spans = self.values.credentials.iter().cloned();
            for credential in spans.filter_map(|span| text.decoded.get(span)) {
                self.gleaned.add_credential(place, credential);
            }
        }
        self.values.credentials.clear();
        let redactions = self.values.end_text(text, &mut self.hits);
        self.redactor.redact(text, &redactions);
        self.has_placeholder |= has_placeholder;
        if let Some(keeper) = &mut self.keeper
            && (has_placeholder || !redactions.is_empty())
        {
            keeper.text(text, &redactions);
        }
    }

    fn keeps(&mut self, list: List, entry: Value<'_>) -> bool {
        access::shows(self.inspector, list, entry, &mut self.hits)
            && (self.definitions).keeps(self.inspector, list, entry, &mut self.hits)
    }

    fn remove(&mut self, span: Range<usize>) {
        self.redactor.remove(span);
    }
}
