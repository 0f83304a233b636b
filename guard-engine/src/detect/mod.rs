//! Finds sensitive values in decoded text, in time linear in its length.

mod card;
mod context;
mod digits;
pub mod injection;
pub mod network;
pub mod path;
mod phrase;
pub mod poison;
pub mod prompt;
mod ssn;

use std::iter;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

pub use context::Labels;
use digits::Runs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PiiKind {
    Ssn,
    CreditCard,
}

impl PiiKind {
    const ALL: [Self; 2] = [Self::Ssn, Self::CreditCard];

    /// What stands in for a redacted value. It needs no escaping in JSON.
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Ssn => "[REDACTED:ssn]",
            Self::CreditCard => "[REDACTED:credit_card]",
        }
    }
}

/// A set of kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PiiKinds(u32);

impl PiiKinds {
    pub fn insert(&mut self, kind: PiiKind) {
        self.0 |= 1 << kind as u32;
    }

    pub fn extend(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Real,
    /// Published for tests and documentation.
    TestValue,
    /// Valid, but with nothing to tell it from any other number. It counts only as a copy of a
    /// value that is real elsewhere in the message.
    Doubtful,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub kind: PiiKind,
    pub span: Range<usize>,
    pub certainty: Certainty,
    /// The same for every spelling of one value.
    pub identity: u64,
}

/// Whether a text is long enough to hold anything that [`scan`] finds.
#[inline]
pub fn is_worth_scanning(text: &str) -> bool {
    text.len() >= digits::MIN_VALUE_BYTES
}

/// The findings in a text, in order and without overlap.
pub fn scan<'a>(text: &'a str, labels: Labels<'a>) -> impl Iterator<Item = Finding> + 'a {
    let text = text.as_bytes();
    let mut runs = Runs::new(text);
    iter::from_fn(move || {
        loop {
            let run = runs.next()?;
            let found = match run.len() {
                3 | 9 => ssn::at(text, run, labels),
                4 | 12..=19 => card::at(text, run, labels),
                _ => None,
            };
            if let Some(finding) = found {
                runs.resume_at(finding.span.end);
                return Some(finding);
            }
        }
    })
}

/// The kinds of placeholder that a text holds.
pub fn placeholders(text: &str) -> PiiKinds {
    static OPENING: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("[REDACTED:"));
    let mut kinds = PiiKinds::default();
    for start in OPENING.find_iter(text.as_bytes()) {
        let rest = text.get(start..).unwrap_or_default();
        let mut all = PiiKind::ALL.into_iter();
        if let Some(kind) = all.find(|kind| rest.starts_with(kind.placeholder())) {
            kinds.insert(kind);
        }
    }
    kinds
}
