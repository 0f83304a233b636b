//! `injection.results`: instructions to the model in anything that a server says.

use super::Inspector;
use crate::detect::prompt::{self, INJECTION_PROMPT};
use crate::mcp::{Region, Segment, Text};
use crate::model::{Hits, Side};
use crate::normalise::Reading;
use crate::policy::{Enforcement, Trigger};

/// Judges one reading of one text, and says whether it is an injection. A list's entry is judged
/// whole instead, and can go on its own.
#[inline]
pub fn check(
    inspector: &Inspector<'_>,
    text: &Text<'_>,
    reading: &Reading<'_>,
    hits: &mut Hits,
) -> bool {
    let rules = &inspector.rules.injection;
    let is_injection = inspector.from == Side::Server
        && rules.results != Enforcement::Allow
        && prompt::is_injection(reading.survey, rules.sensitivity)
        && !is_in_list(text);
    if is_injection {
        let trigger = Trigger {
            value: Some(text.decoded),
            ..Trigger::at(Some(text.offset()))
        };
        inspector.raise_at(hits, INJECTION_PROMPT, rules.results.into(), trigger);
    }
    is_injection
}

/// The tools of a sampling request are definitions too, but in no list.
fn is_in_list(text: &Text<'_>) -> bool {
    let mut steps = text.path.upwards().zip(text.path.upwards().skip(1));
    text.region == Region::Definition
        && !steps.any(|step| matches!(step, (Segment::Key("tools"), Segment::Key("params"))))
}
