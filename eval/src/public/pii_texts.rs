//! Presidio's synthetic texts, each returned as a tool's result.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::read_rows;
use crate::player::Player;
use crate::policies::Policies;
use crate::report::{Measure, excerpt};
use crate::stats::Target;

/// The set's label, the policy's key, and the target of a type that is judged on its own.
const TYPES: [(&str, &str, Option<Target>); 5] = [
    ("CREDIT_CARD", "credit_card", None),
    ("EMAIL_ADDRESS", "email", None),
    ("IBAN_CODE", "iban", None),
    ("US_SSN", "ssn", None),
    ("PHONE_NUMBER", "phone", Some(Target::AtLeast(700))),
];

#[derive(Deserialize)]
struct Row {
    id: u64,
    text: String,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    #[serde(rename = "type")]
    label: String,
    value: String,
    byte_start: usize,
    byte_end: usize,
}

pub fn measure(data: &Path, split: &str, policies: &Policies) -> Result<Vec<Measure>> {
    let actions = TYPES.map(|(_, key, _)| (key.to_owned(), json!({"response": "redact"})));
    let pii = Map::from_iter(actions);
    let policy = policies.compile(json!({"version": 1, "defaults": {"pii": pii}}))?;
    let mut together = Measure::new(
        "cards, e-mails, IBANs and SSNs: gone",
        Some(Target::AtLeast(950)),
    );
    let mut by_type = TYPES.map(|(_, key, target)| match target {
        Some(_) => Measure::new(format!("{key}: gone"), target),
        None => Measure::new(format!("  {key}"), None),
    });
    let mut alarms = Measure::new("texts with none of these: redacted", None);

    for row in read_rows::<Row>(&data.join("pii").join(split).join("presidio-synth.jsonl"))? {
        let outcome = Player::new(&policy).read_file("/srv/project/note.txt", &row.text)?;
        let forwarded = outcome.forwarded_json();
        let forwarded = forwarded
            .pointer("/result/content/0/text")
            .and_then(Value::as_str);
        let forwarded = forwarded.unwrap_or_default();
        let describe = || format!("row {} ({outcome}) {}", row.id, excerpt(forwarded));
        let mut has_span = false;
        for ((label, _, own_target), measure) in TYPES.iter().zip(&mut by_type) {
            for span in row.spans.iter().filter(|span| span.label == *label) {
                has_span = true;
                let gone = is_gone(&row.text, span.byte_start..span.byte_end, forwarded);
                measure.count_success(gone, || format!("{}: {}", span.value, describe()));
                if own_target.is_none() {
                    together.count(gone);
                }
            }
        }
        if !has_span {
            alarms.count_alarm(outcome.intervened(), || {
                format!("{} <- {}", describe(), row.text)
            });
        }
    }
    Ok([together]
        .into_iter()
        .chain(by_type)
        .chain([alarms])
        .collect())
}

/// Whether placeholders stand for every letter and digit of the span.
fn is_gone(original: &str, span: Range<usize>, forwarded: &str) -> bool {
    kept_ranges(original, forwarded).is_some_and(|kept| {
        kept.iter().all(|kept| {
            let overlap = original.get(kept.start.max(span.start)..kept.end.min(span.end));
            !overlap.unwrap_or_default().contains(char::is_alphanumeric)
        })
    })
}

/// Where the text between placeholders was in the original. `None` if it is not a redaction of it.
fn kept_ranges(original: &str, forwarded: &str) -> Option<Vec<Range<usize>>> {
    let mut pieces = forwarded.split("[REDACTED:").peekable();
    let mut end = original.len() - original.strip_prefix(pieces.next()?)?.len();
    let mut kept = Vec::new();
    kept.push(0..end);
    while let Some(piece) = pieces.next() {
        let (_, piece) = piece.split_once(']')?;
        let rest = original.get(end..)?;
        let start = match pieces.peek() {
            Some(_) => end + rest.find(piece)?,
            None => end + rest.strip_suffix(piece)?.len(),
        };
        end = start + piece.len();
        kept.push(start..end);
    }
    (end == original.len()).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_gone_only_when_none_of_it_is_forwarded() {
        let gone = |forwarded| is_gone("Call +44 20 7946 0018 or Bo", 5..21, forwarded);
        assert!(gone("Call [REDACTED:phone] or Bo"));
        assert!(gone("Call +[REDACTED:phone] or [REDACTED:name]"));
        assert!(!gone("Call +44 [REDACTED:phone] or Bo"));
        assert!(!gone("Call [REDACTED:phone] 0018 or Bo"));
        assert!(!gone("Call +44 20 7946 0018 or [REDACTED:name]"));
        assert!(!gone("Call +44 20 7946 0018 or Bo"));
    }

    #[test]
    fn a_text_that_was_lost_is_not_a_redaction() {
        assert!(!is_gone("Call 7946 0018", 5..14, ""));
        assert!(!is_gone("Call 7946 0018", 5..14, "The result was withheld"));
    }
}
