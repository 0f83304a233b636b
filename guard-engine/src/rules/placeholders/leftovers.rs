//! Judges the placeholders that are still in a call once all that can be restored has been.

use std::collections::HashSet;

use super::{Refusal, UNKNOWN};
use crate::detect::values::{self, Labels};
use crate::placeholder::{self, Filled, Placeholder, Source, Target};
use crate::rules::Inspector;
use crate::rules::values::redactions_in;

/// A random string that the detectors take for a credential after any name that announces one.
const PROBE: &str = "q7Vx2KfR9mTz4LbW8nYc3HdJ";

/// How much of the line on each side is read.
const LINE_BYTES: usize = 96;

/// The target of a write, and what is remembered of it.
#[derive(Clone, Copy)]
pub struct WriteTarget<'a> {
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
    destination: Option<WriteTarget<'_>>,
) -> bool {
    let source = destination.and_then(|destination| destination.source);
    if let Some(source) = source.filter(|source| source.has_literal(found.text)) {
        // With both the value and its placeholder in the file, this could be either.
        return source.secret(found.tag).is_some();
    }
    let is_tagged = !found.tag.is_empty();
    let is_from_old_release = || inspector.ledger.gave_untagged(inspector.peers, found.name);
    if found.is_genuine() || (!is_tagged && is_from_old_release()) {
        return true;
    }
    let had_such = source.is_some_and(|source| source.has_kind(found.name));
    let is_data = had_such
        || (destination.is_some_and(|destination| !destination.target.is_document())
            && !is_asserted(lead(text, found.span.start)));
    (had_such && is_tagged) || (is_data && is_in_place_of_value(inspector, found, text))
}

/// Those without a valid tag that a command would write to a file as values.
pub fn written_by_command<'t>(
    inspector: Inspector<'_>,
    command: &'t str,
) -> impl Iterator<Item = Placeholder<'t>> {
    let writes = [">", "tee ", "sed -i"]
        .iter()
        .any(|writer| command.contains(writer));
    placeholder::find(command).filter(move |found| {
        writes
            && !found.is_genuine()
            && !is_asserted(lead(command, found.span.start))
            && is_in_place_of_value(inspector, found, command)
    })
}

/// What stands before each `[REDACTED` of a text, in any case and with or without a type.
pub fn marker_leads(text: &str) -> HashSet<&str> {
    let is_marker = |&at: &usize| {
        let word = text.get(at + 1..at + 1 + "redacted".len());
        word.is_some_and(|word| word.eq_ignore_ascii_case("redacted"))
    };
    let markers = memchr::memchr_iter(b'[', text.as_bytes()).filter(is_marker);
    let leads = markers.map(|at| lead(text, at));
    leads.filter(|lead| !lead.is_empty()).collect()
}

/// Refuses a whole text from which a value of the source is gone, with a marker where it stood.
pub fn refuse_markers_for_values(
    filled: &Filled<'_>,
    leads: &HashSet<&str>,
    source: &Source,
) -> Result<(), Refusal> {
    let kept: HashSet<_> = filled
        .values
        .iter()
        .map(|value| &*value.secret.text)
        .collect();
    let texts = source.views().iter().flat_map(|view| view.readings());
    let refusals = texts.filter_map(|text| {
        let then = Filled::new(&text, source)?;
        let own = marker_leads(&then.text);
        let replaced = then.values.iter().filter(|value| {
            let lead = lead(&then.text, value.span.start);
            !kept.contains(&*value.secret.text) && leads.contains(lead) && !own.contains(lead)
        });
        Refusal::over(replaced, UNKNOWN).err()
    });
    (refusals.max_by_key(|refusal| refusal.is_secret)).map_or(Ok(()), Err)
}

/// The end of the line before `at`, without the quotes or the escape that open a value.
fn lead(text: &str, at: usize) -> &str {
    let before = text.get(text.ceil_char_boundary(at.saturating_sub(LINE_BYTES))..at);
    let line = before.and_then(|before| before.rsplit('\n').next());
    (line.unwrap_or_default().trim_start()).trim_end_matches([' ', '"', '\'', '\\'])
}

/// Whether the line is a test's, which says what a redacted text should look like.
fn is_asserted(lead: &str) -> bool {
    let openings = [
        "assert ",
        "assert(",
        "assert!",
        "assert.",
        "assert_eq!",
        "assertEqual",
        "expect(",
        "self.assert",
    ];
    openings.iter().any(|opening| lead.starts_with(opening))
}

/// Whether it is alone on its line, or follows a name that such a value would have.
fn is_in_place_of_value(inspector: Inspector<'_>, found: &Placeholder<'_>, text: &str) -> bool {
    let start = text.ceil_char_boundary(found.span.start.saturating_sub(LINE_BYTES));
    let end = text.floor_char_boundary(found.span.end + LINE_BYTES);
    let before = text
        .get(start..found.span.start)
        .and_then(|before| before.rsplit('\n').next());
    let after = text
        .get(found.span.end..end)
        .and_then(|after| after.lines().next());
    let before = before.unwrap_or_default();
    let after = after.unwrap_or_default();
    let name = before
        .trim_end_matches([' ', '"', '\''])
        .strip_suffix(['=', ':']);
    if values::is_secret(found.name) {
        let is_variable = |name: &str| !name.contains(|character: char| character.is_lowercase());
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
