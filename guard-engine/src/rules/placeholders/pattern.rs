//! Tries out an edit that goes by a regular expression.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

use crate::placeholder::{Edited, Filled, MAX_ADDED_BYTES};

const MAX_COMPILED_BYTES: usize = 256 << 10;

/// What compiling takes from the budget, in bytes of plain search.
const COMPILING_COST: usize = 1 << 20;

/// How many times slower than a plain search it is reckoned to be.
const SEARCH_COST: usize = 32;

/// A group in a replacement, as sed, Python, JavaScript and Serena write it.
static REFERENCE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?:\\|\$!?)([0-9])|(?:\\g<|\$<|\$\{)([0-9A-Za-z_]+)[>}]|\$&").ok()
});

/// `None` if it is too large, or has what this dialect lacks, such as look-around.
pub fn compile(pattern: &str, key: &str, budget: &mut usize) -> Option<Regex> {
    *budget = budget.saturating_sub(COMPILING_COST);
    let mut builder = RegexBuilder::new(pattern);
    builder.multi_line(true).size_limit(MAX_COMPILED_BYTES);
    // Serena's dot matches a line break too.
    builder.dot_matches_new_line(key == "needle");
    (*budget > 0).then(|| builder.build().ok())?
}

pub fn has_reference(replacement: &str) -> bool {
    REFERENCE
        .as_ref()
        .is_none_or(|reference| reference.is_match(replacement))
}

/// Replaces every match.
pub fn apply(text: &mut Filled<'_>, pattern: &Regex, new: &str, budget: &mut usize) -> Edited {
    let mut spans = Vec::new();
    let mut added = 0;
    *budget = budget.saturating_sub(text.text.len() * SEARCH_COST);
    for groups in pattern.captures_iter(&text.text) {
        let Some(found) = groups.get(0) else { continue };
        // Each search may read to the end, and each reference may repeat the whole match.
        *budget = budget.saturating_sub(text.text.len() + new.len());
        let most = new.len() + new.matches(['\\', '$']).count() * found.len();
        if *budget == 0 || added + most > MAX_ADDED_BYTES {
            return Edited::TooLarge;
        }
        let with = expand(new, &groups);
        added += with.len();
        spans.push((found.range(), with));
    }
    text.replace_spans(&spans)
}

fn expand(replacement: &str, groups: &Captures<'_>) -> String {
    let group = |reference: &Captures<'_>| {
        let name = reference.get(1).or(reference.get(2));
        let name = name.map_or("0", |name| name.as_str());
        let group =
            (name.parse().ok()).map_or_else(|| groups.name(name), |index| groups.get(index));
        group
            .or(reference.get(0))
            .map_or("", |group| group.as_str())
            .to_owned()
    };
    let expanded = REFERENCE
        .as_ref()
        .map(|reference| reference.replace_all(replacement, group));
    expanded.as_deref().unwrap_or(replacement).into()
}
