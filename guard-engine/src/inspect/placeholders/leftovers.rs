//! Judges the placeholders that are still in a call once all that can be restored has been.

use crate::detect::values::{self, Labels};
use crate::inspect::Inspector;
use crate::inspect::values::redactions_in;
use crate::placeholder::{Placeholder, Source, Target};

/// Any name that announces a credential makes one of this.
const PROBE: &str = "q7Vx2KfR9mTz4LbW8nYc3HdJ";

/// How much of the line on each side is read.
const LINE_BYTES: usize = 96;

/// The target of a write, and what is remembered of it.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub target: &'a Target,
    pub source: Option<&'a Source>,
}

/// Whether a placeholder in `text` stands for a value, and is not merely talked about.
///
/// One without a valid tag may have been miscopied, or come from a release that had no tags.
pub fn stands_for_value(
    inspector: Inspector<'_>,
    found: &Placeholder<'_>,
    text: &str,
    destination: Option<Destination<'_>>,
) -> bool {
    let source = destination.and_then(|it| it.source);
    if let Some(source) = source.filter(|source| source.has_literal(found.text)) {
        // With both the value and its placeholder in the file, this could be either.
        return source.secret(found.tag).is_some();
    }
    let is_tagged = !found.tag.is_empty();
    let is_from_old_release = || inspector.ledger.gave_untagged(inspector.peers, found.name);
    if found.is_genuine() || (!is_tagged && is_from_old_release()) {
        return true;
    }
    let had_such = source.is_some_and(|it| it.has_kind(found.name));
    let is_data = had_such || destination.is_some_and(|it| !it.target.is_document());
    (had_such && is_tagged) || (is_data && is_in_place_of_value(inspector, found, text))
}

/// Whether it is alone on its line, or follows a name that such a value would have.
fn is_in_place_of_value(inspector: Inspector<'_>, found: &Placeholder<'_>, text: &str) -> bool {
    let start = text.ceil_char_boundary(found.span.start.saturating_sub(LINE_BYTES));
    let end = text.floor_char_boundary(found.span.end + LINE_BYTES);
    let before = text
        .get(start..found.span.start)
        .and_then(|it| it.rsplit('\n').next());
    let after = text
        .get(found.span.end..end)
        .and_then(|it| it.lines().next());
    let (before, after) = (before.unwrap_or_default(), after.unwrap_or_default());
    let name = before
        .trim_end_matches([' ', '"', '\''])
        .strip_suffix(['=', ':']);
    if values::is_secret(found.name) {
        let is_variable = |name: &str| !name.contains(|it: char| it.is_lowercase());
        let probed = [before, PROBE, after].concat();
        let is_probe = |span: &std::ops::Range<usize>| span.contains(&before.len());
        (before.trim().is_empty() && after.trim().is_empty())
            || name.is_some_and(|name| before.ends_with('=') && is_variable(name))
            || (redactions_in(inspector, &probed, Labels::default()).iter()).any(is_probe)
    } else {
        let kind = found
            .name
            .rsplit('_')
            .next()
            .filter(|kind| !kind.is_empty());
        name.zip(kind)
            .is_some_and(|(name, kind)| name.to_lowercase().contains(kind))
    }
}
