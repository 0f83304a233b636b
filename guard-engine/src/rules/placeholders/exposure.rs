//! Whether the next read of a text would show a value that was put back into it.

use std::collections::{HashMap, HashSet};

use super::{EXPOSED, Refusal};
use crate::detect::values::Labels;
use crate::placeholder::Filled;
use crate::rules::Inspector;
use crate::rules::values::redactions_in;

/// How much of its line has to stay before a value that no detector finds.
const LEAD_BYTES: usize = 24;

/// Where one value stands in a text.
#[derive(Default)]
struct Places {
    /// How often the detectors find all of it.
    found: usize,
    /// What is before it on its line, each time that they do not.
    missed: Vec<String>,
}

/// What the detectors make of the values in a text, by placeholder.
pub struct Occurrences(HashMap<String, Places>);

impl Occurrences {
    pub fn of(inspector: Inspector<'_>, filled: &Filled<'_>, labels: Labels<'_>) -> Self {
        let mut all = HashMap::<_, Places>::new();
        let spans = if filled.values.is_empty() {
            Vec::new()
        } else {
            redactions_in(inspector, &filled.text, labels)
        };
        for value in &filled.values {
            let places = all.entry(value.placeholder.clone()).or_default();
            let next = spans.partition_point(|span| span.end < value.span.end);
            if (spans.get(next)).is_some_and(|span| span.start <= value.span.start) {
                places.found += 1;
            } else {
                let start = value.span.start.saturating_sub(LEAD_BYTES);
                let before = filled
                    .text
                    .get(filled.text.ceil_char_boundary(start)..value.span.start);
                let lead = before.and_then(|before| before.rsplit('\n').next());
                places.missed.push(lead.unwrap_or_default().into());
            }
        }
        Self(all)
    }

    /// Whether each value is found at least once.
    pub fn finds_each(&self) -> bool {
        self.0.values().all(|places| places.found > 0)
    }

    /// Whether each value that is not found has something before it on its line.
    pub fn has_leads(&self) -> bool {
        (self.0.values().flat_map(|places| &places.missed)).all(|lead| !lead.is_empty())
    }

    /// Refuses a text that shows more than one of the `earlier` ones did.
    ///
    /// A file can have a bare copy of a value, which was redacted only because the value is named
    /// elsewhere. Such copies may stay, but not grow in number or lose the one that names them.
    pub fn check(
        &self,
        filled: &Filled<'_>,
        earlier: impl FnOnce() -> Vec<Occurrences>,
    ) -> Result<(), Refusal> {
        let earlier = std::cell::LazyCell::new(earlier);
        let is_excused = |placeholder: &str, now: &Places| {
            let mut then = earlier
                .iter()
                .filter_map(|earlier| earlier.0.get(placeholder));
            then.any(|then| match then.found {
                _ if now.missed.len() > then.missed.len() => false,
                0 => then.missed == now.missed,
                _ => now.found > 0,
            })
        };
        let exposed: HashSet<_> = (self.0.iter())
            .filter(|(placeholder, now)| !now.missed.is_empty() && !is_excused(placeholder, now))
            .map(|(placeholder, _)| placeholder)
            .collect();
        let values = filled.values.iter();
        Refusal::over(
            values.filter(|it| exposed.contains(&it.placeholder)),
            EXPOSED,
        )
    }
}
