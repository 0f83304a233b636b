//! `injection.results`: orders to the model in anything that a server says.

use super::Inspector;
use crate::Side;
use crate::detect::prompt::{self, INJECTION_PROMPT};
use crate::mcp::Region;
use crate::policy::Enforcement;
use crate::rule::Hits;

/// Judges one reading of one text. A list's entry is judged whole instead, and can go on its own.
#[inline]
pub fn check(inspector: &Inspector<'_>, region: Region, text: &str, hits: &mut Hits) {
    let rules = &inspector.rules.injection;
    if inspector.from == Side::Server
        && region != Region::Definition
        && rules.results != Enforcement::Allow
        && prompt::is_injection(text, rules.sensitivity)
    {
        inspector.raise(hits, INJECTION_PROMPT, rules.results.into());
    }
}
