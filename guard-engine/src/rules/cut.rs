//! Takes whole members and elements out of a message, after any redactions.

use std::ops::Range;

use super::Report;
use crate::json::{Document, Rewriter, Value};

/// Cuts the spans that `find` gives for the message as it now stands.
pub fn cut(
    report: &mut Report,
    message: Value<'_>,
    part: Range<usize>,
    find: impl Fn(Value<'_>) -> Vec<Range<usize>>,
) {
    let apply = |message: Value<'_>, part| {
        let mut spans = find(message);
        spans.sort_unstable_by_key(|span| span.start);
        let mut rewriter = Rewriter::new(message.line(), part);
        spans
            .into_iter()
            .for_each(|span| rewriter.replace(span, ""));
        rewriter.finish()
    };
    let edited = match &report.rewritten {
        None => apply(message, part),
        Some(line) => Document::parse(line)
            .ok()
            .and_then(|document| apply(document.root(), 0..line.len())),
    };
    report.rewritten = edited.or(report.rewritten.take());
}

/// The spans to cut so that `container` loses the items marked true, each with one comma.
///
/// An item is given by where it starts and ends; for a member, that is from its key.
pub fn spans(
    container: Value<'_>,
    items: impl Iterator<Item = (Range<usize>, bool)>,
) -> Vec<Range<usize>> {
    let mut last_end = None;
    let mut spans = Vec::new();
    for (item, goes) in items {
        match last_end {
            None if goes => spans.push(item.start..container.next_token(item.end)),
            Some(after) if goes => spans.push(after..item.end),
            _ => {}
        }
        last_end = (!goes || last_end.is_some()).then_some(item.end);
    }
    spans
}
