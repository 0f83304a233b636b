//! What a text's layout calls a value: the name before it, the other fields of its record, or the
//! header of its column.
//!
//! No document is parsed. Each question is answered from the bytes near the value, so one code
//! serves JSON, YAML, TOML, XML, source code and tables, whole or cut off, and the message itself.

mod assignment;
mod lines;
mod record;
mod table;
mod url;

use std::cell::{Cell, OnceCell};
use std::ops::Range;

pub use assignment::{Name, Operator};
pub use lines::{line_before, past_escape};
pub use record::Record;
pub use table::TableCell;
pub use url::Query;

/// How many bytes may be read in search of records, for each byte of a text and once more.
const BUDGET_PER_BYTE: usize = 32;
const BASE_BUDGET: usize = 64 << 10;

/// A text, and what has been learnt of its layout.
#[derive(Debug)]
pub struct Layout<'a> {
    text: &'a [u8],
    headers: table::Headers,
    /// What is left to read. It keeps the work linear in the text's length.
    budget: Cell<usize>,
    mentions_secret: OnceCell<bool>,
}

/// A place in a text, from which to look round.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    layout: &'a Layout<'a>,
    start: usize,
    end: usize,
}

impl<'a> Layout<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            headers: table::Headers::default(),
            budget: Cell::new(BASE_BUDGET + text.len().saturating_mul(BUDGET_PER_BYTE)),
            mentions_secret: OnceCell::new(),
        }
    }

    #[inline]
    pub fn site(&'a self, span: Range<usize>) -> Site<'a> {
        Site {
            layout: self,
            start: span.start,
            end: span.end,
        }
    }

    fn slice(&self, span: Range<usize>) -> &'a [u8] {
        self.text.get(span).unwrap_or_default()
    }

    fn spend(&self, bytes: usize) {
        self.budget.set(self.budget.get().saturating_sub(bytes));
    }

    /// As much of a wanted reach as the budget allows.
    fn reach(&self, wanted: usize) -> usize {
        wanted.min(self.budget.get())
    }
}

impl<'a> Site<'a> {
    pub fn text(self) -> &'a [u8] {
        self.layout.text
    }

    pub fn span(self) -> Range<usize> {
        self.start..self.end
    }

    pub fn value(self) -> &'a [u8] {
        self.layout.slice(self.span())
    }

    /// Another place in the same text.
    pub fn moved(self, span: Range<usize>) -> Self {
        self.layout.site(span)
    }

    /// Whether `Secret` is anywhere in the text. Few texts have it, and the others are spared the
    /// search for a record of that kind.
    pub fn mentions_secret(self) -> bool {
        let search = || memchr::memmem::find(self.text(), b"Secret").is_some();
        *self.layout.mentions_secret.get_or_init(search)
    }
}
