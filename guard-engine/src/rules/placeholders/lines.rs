//! Keeps a value on a line that gives it away, since a read of that line alone shows no other.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{EXPOSED, Refusal};
use crate::detect::values::Labels;
use crate::placeholder::{Filled, Source};
use crate::rules::Inspector;
use crate::rules::values::redactions_in;

/// How much of the line on each side of a value is read.
const LINE_BYTES: usize = 256;

/// For each source that a call has needed, the values that were always found by their own lines.
#[derive(Default)]
pub struct Lines(HashMap<u64, HashSet<String>>);

impl Lines {
    /// Refuses a text in which such a value needs another line to be found. One that has always
    /// needed that, as in a table, may move freely.
    pub fn check(
        &mut self,
        inspector: Inspector<'_>,
        filled: &Filled<'_>,
        (id, source): (u64, &Source),
    ) -> Result<(), Refusal> {
        if filled.values.is_empty() {
            return Ok(());
        }
        let named = (self.0.entry(id)).or_insert_with(|| always_found(inspector, source));
        let parted = filled.values.iter().filter(|value| {
            named.contains(&*value.secret.text)
                && !is_found_on_line(inspector, &filled.text, &value.span)
        });
        Refusal::over(parted, EXPOSED)
    }
}

fn always_found(inspector: Inspector<'_>, source: &Source) -> HashSet<String> {
    let mut all = HashMap::<&str, bool>::new();
    let texts = source.views().iter().flat_map(|view| view.readings());
    for filled in texts.filter_map(|text| Filled::new(&text, source)) {
        for value in &filled.values {
            let text = &*value.secret.text;
            let always = all.entry(text).or_insert(!text.contains('\n'));
            *always = *always && is_found_on_line(inspector, &filled.text, &value.span);
        }
    }
    let found = all.into_iter().filter(|(_, always)| *always);
    found.map(|(text, _)| text.into()).collect()
}

fn is_found_on_line(inspector: Inspector<'_>, text: &str, span: &Range<usize>) -> bool {
    let start = text.ceil_char_boundary(span.start.saturating_sub(LINE_BYTES));
    let end = text.floor_char_boundary(span.end + LINE_BYTES);
    let part = |from: usize, to: usize| text.get(from..to).unwrap_or_default();
    // A server may have put JSON round the file, and so escaped its line breaks.
    let before = part(start, span.start).rsplit('\n').next();
    let before = before.and_then(|before| before.rsplit("\\n").next());
    let after = part(span.end, end).lines().next();
    let after = after.and_then(|after| after.split("\\n").next());
    let before = before.unwrap_or_default();
    let after = after.unwrap_or_default();
    let line = part(span.start - before.len(), span.end + after.len());
    let spans = redactions_in(inspector, line, Labels::default());
    (spans.iter())
        .any(|found| found.start <= before.len() && found.end >= before.len() + span.len())
}
