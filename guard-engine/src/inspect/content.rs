//! Runs the detectors over a message's content and acts on what they find.

use std::ops::Range;

use super::definitions::{Definitions, Listing};
use super::redact::Redactor;
use super::values::{Hindsight, Values};
use super::{Inspector, access};
use crate::Side;
use crate::detect::values::Placeholders;
use crate::json::Value;
use crate::mcp::{self, List, Text, Visitor};
use crate::normalise::{self, Reading};
use crate::provenance::Gleaned;
use crate::rule::{self, Cause, Hits};

pub struct Content {
    pub hits: Hits,
    pub rewritten: Option<Vec<u8>>,
    pub listings: Vec<Listing>,
    pub gleaned: Gleaned,
    /// The placeholders that the redactions put in.
    pub written: Placeholders,
    /// The rule against a placeholder that the arguments hold and this client was given.
    pub written_back: Option<&'static Cause>,
}

pub fn inspect(inspector: Inspector<'_>, message: Value<'_>, part: Range<usize>) -> Content {
    let run = |hindsight| {
        let mut scan = Scan {
            inspector,
            definitions: Definitions::new(message),
            hits: Hits::default(),
            gleaned: Gleaned::default(),
            values: Values::new(inspector, hindsight),
            redactor: Redactor::new(inspector, message.line(), part.clone()),
        };
        if let Err(ambiguous) = mcp::walk(message, &mut scan) {
            scan.hits.block(ambiguous.into());
        }
        let hindsight = scan.values.end_message(&mut scan.hits);
        if scan.redactor.breaks_schema {
            scan.hits.block(rule::PII_OUTPUT_SCHEMA);
        }
        let content = Content {
            hits: scan.hits,
            gleaned: scan.gleaned,
            written: std::mem::take(&mut scan.redactor.written),
            written_back: scan.values.written_back,
            listings: scan.definitions.listings,
            rewritten: scan.redactor.finish(),
        };
        (content, hindsight)
    };
    let (content, hindsight) = run(Hindsight::default());
    if !hindsight.needs_second_pass() || content.hits.blocker().is_some() {
        return content;
    }
    drop(content);
    run(hindsight).0
}

struct Scan<'a> {
    inspector: Inspector<'a>,
    hits: Hits,
    values: Values<'a>,
    redactor: Redactor<'a>,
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
        normalise::readings(text.decoded, |reading| {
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
    }

    fn keeps(&mut self, list: List, entry: Value<'_>) -> bool {
        access::shows(self.inspector, list, entry, &mut self.hits)
            && (self.definitions).keeps(self.inspector, list, entry, &mut self.hits)
    }

    fn remove(&mut self, span: Range<usize>) {
        self.redactor.remove(span);
    }
}
