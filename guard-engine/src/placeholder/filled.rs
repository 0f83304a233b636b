//! A text with its values put back, and what an edit would make of it.

use std::ops::Range;

use super::value::escaped;
use super::{Secret, Source, find};

/// The most that putting values back, or an edit that is tried out, may add to a text.
pub const MAX_ADDED_BYTES: usize = 16 << 20;

/// A value where its placeholder was.
#[derive(Clone)]
pub struct Restored<'a> {
    pub secret: &'a Secret,
    pub placeholder: String,
    /// Of the value, in the filled text.
    pub span: Range<usize>,
    /// Of the placeholder, in the text that was filled.
    pub replaced: Range<usize>,
}

/// A text with the real values in place of its placeholders. Nothing of it may go to the client.
#[derive(Clone, Default)]
pub struct Filled<'a> {
    pub text: String,
    /// In order.
    pub values: Vec<Restored<'a>>,
}

/// How an edit that was tried out has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edited {
    Done,
    NoMatch,
    /// The text to be replaced starts or ends inside a value.
    CutsValue,
    TooLarge,
}

impl<'a> Filled<'a> {
    /// Fills in the placeholders that the source has values for. `None` if that adds too much.
    pub fn new(text: &str, source: &'a Source) -> Option<Self> {
        let mut filled = Self::default();
        let mut copied = 0;
        for found in find(text).filter(|found| !source.has_literal(found.text)) {
            let Some(secret) = source.secret(found.tag) else {
                continue;
            };
            filled.text.push_str(text.get(copied..found.span.start)?);
            let start = filled.text.len();
            filled.text.push_str(&secret.spelled_for(text, &found.span));
            copied = found.span.end;
            filled.values.push(Restored {
                secret,
                placeholder: found.text.into(),
                span: start..filled.text.len(),
                replaced: found.span,
            });
            let notes = filled.values.len() * size_of::<Restored<'_>>();
            if filled.text.len() + notes > copied + MAX_ADDED_BYTES {
                return None;
            }
        }
        filled.text.push_str(text.get(copied..)?);
        Some(filled)
    }

    pub fn value_of(&self, value: &Restored<'_>) -> &str {
        self.text.get(value.span.clone()).unwrap_or_default()
    }

    /// A value as it stands in a JSON string.
    pub fn escaped_value_of(&self, value: &Restored<'_>) -> String {
        escaped(self.value_of(value))
    }

    /// The text with placeholders again.
    pub fn redacted(&self) -> String {
        let mut text = String::new();
        let mut copied = 0;
        for value in &self.values {
            let between = self.text.get(copied..value.span.start);
            text.extend([between.unwrap_or_default(), &value.placeholder]);
            copied = value.span.end;
        }
        text + self.text.get(copied..).unwrap_or_default()
    }

    /// Replaces `old` as servers do: its first match or all, or else the first lines that differ
    /// from it only in the white space at their ends.
    pub fn edit(&mut self, old: &str, new: &Self, everywhere: bool) -> Edited {
        if old.is_empty() {
            return Edited::NoMatch;
        }
        let exact = self
            .text
            .match_indices(old)
            .map(|(at, _)| at..at + old.len());
        let mut matches: Vec<_> = exact
            .take(if everywhere { usize::MAX } else { 1 })
            .collect();
        if matches.is_empty() {
            matches.extend(like_lines(&self.text, old));
        }
        let each = new.text.len() + new.values.len() * size_of::<Restored<'_>>();
        let is_inside_value = |at: usize| {
            let next = self.values.partition_point(|value| value.span.end <= at);
            (self.values.get(next)).is_some_and(|value| value.span.start < at)
        };
        if matches.is_empty() {
            return Edited::NoMatch;
        } else if matches.len().saturating_mul(each) > MAX_ADDED_BYTES {
            return Edited::TooLarge;
        } else if (matches.iter())
            .any(|span| is_inside_value(span.start) || is_inside_value(span.end))
        {
            return Edited::CutsValue;
        }
        let mut edited = Self::default();
        let mut copied = 0;
        for found in matches {
            edited.append(self, copied..found.start);
            edited.append(new, 0..new.text.len());
            copied = found.end;
        }
        edited.append(self, copied..self.text.len());
        *self = edited;
        Edited::Done
    }

    /// Replaces spans, which are in order, unless one of them takes in any of a value.
    pub fn replace_spans(&mut self, spans: &[(Range<usize>, String)]) -> Edited {
        let mut edited = Self::default();
        let mut copied = 0;
        for (span, new) in spans {
            let next = self
                .values
                .partition_point(|value| value.span.end <= span.start);
            if (self.values.get(next)).is_some_and(|value| value.span.start < span.end) {
                return Edited::CutsValue;
            }
            edited.append(self, copied..span.start);
            edited.text.push_str(new);
            copied = span.end;
        }
        edited.append(self, copied..self.text.len());
        *self = edited;
        match spans {
            [] => Edited::NoMatch,
            _ => Edited::Done,
        }
    }

    fn append(&mut self, other: &Self, part: Range<usize>) {
        let first = other
            .values
            .partition_point(|value| value.span.start < part.start);
        let values = other.values.iter().skip(first);
        let moved = |at: usize| at - part.start + self.text.len();
        for value in values.take_while(|value| value.span.end <= part.end) {
            self.values.push(Restored {
                span: moved(value.span.start)..moved(value.span.end),
                ..value.clone()
            });
        }
        self.text.push_str(other.text.get(part).unwrap_or_default());
    }
}

/// The first whole lines of `text` that are those of `wanted` once all are trimmed.
fn like_lines(text: &str, wanted: &str) -> Option<Range<usize>> {
    let trimmed = |text: &str| -> String {
        let lines = text.split('\n').flat_map(|line| ["\n", line.trim()]);
        lines.chain(["\n"]).collect()
    };
    let all = trimmed(text);
    let first = all
        .get(..all.find(&trimmed(wanted))?)?
        .matches('\n')
        .count();
    let start_of = |line| {
        text.split('\n')
            .take(line)
            .map(|line| line.len() + 1)
            .sum::<usize>()
    };
    Some(start_of(first)..start_of(first + wanted.split('\n').count()) - 1)
}
