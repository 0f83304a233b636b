//! One redacted value, and how it is spelled when it goes back.
//!
//! It is kept as the result spelled it, with the file's own escapes and encoding. A server may
//! have added to that: line numbers, the signs of a diff, or JSON round the whole text. What
//! stands next to the placeholder shows whether the model has kept those or taken them off.

use std::borrow::Cow;
use std::ops::Range;

use crate::detect::values::Kind;

/// How much of the text on each side is compared.
const CONTEXT_BYTES: usize = 64;

const MAX_SURROUNDINGS: usize = 4;

/// A shorter value, or a plain word, also turns up in honest text.
const MIN_TELLING_BYTES: usize = 8;

/// A credential or a piece of personal data that the client was not shown.
#[derive(Clone)]
pub struct Secret {
    pub kind: Kind,
    pub text: Box<str>,
    /// It came in a blob, so it may go back in base64.
    pub is_from_blob: bool,
    /// Where it stood, if it has a line break or an escape.
    seen_in: Vec<Surroundings>,
}

/// The text round a value or a placeholder.
#[derive(Clone, PartialEq)]
struct Surroundings {
    before: String,
    after: String,
    /// The start of its line, up to it. `None` if that is long.
    lead: Option<String>,
}

impl Surroundings {
    fn of(text: &str, span: &Range<usize>) -> Self {
        let start = text.ceil_char_boundary(span.start.saturating_sub(CONTEXT_BYTES));
        let end = text.floor_char_boundary(span.end + CONTEXT_BYTES);
        let before = text.get(start..span.start).unwrap_or_default();
        let lead = before.rsplit_once('\n').map(|(_, lead)| lead);
        Self {
            lead: lead.or((start == 0).then_some(before)).map(Into::into),
            before: before.into(),
            after: text.get(span.end..end).unwrap_or_default().into(),
        }
    }

    /// How many bytes next to the value are these too.
    fn agreement(&self, before: &str, after: &str) -> usize {
        let same = |(a, b): &(u8, u8)| a == b;
        let backwards = self.before.bytes().rev().zip(before.bytes().rev());
        let forwards = self.after.bytes().zip(after.bytes());
        backwards.take_while(same).count() + forwards.take_while(same).count()
    }
}

impl Secret {
    pub fn new(kind: &Kind, text: &str, span: &Range<usize>, is_from_blob: bool) -> Self {
        let value = text.get(span.clone()).unwrap_or_default();
        let surroundings = value
            .contains(['\n', '\\'])
            .then(|| Surroundings::of(text, span));
        Self {
            kind: kind.clone(),
            text: value.into(),
            is_from_blob,
            seen_in: surroundings.into_iter().collect(),
        }
    }

    /// Takes in another sighting of the same value.
    pub fn merge(&mut self, other: Self) {
        self.is_from_blob |= other.is_from_blob;
        for surroundings in other.seen_in {
            self.seen_in.retain(|known| *known != surroundings);
            self.seen_in.truncate(MAX_SURROUNDINGS - 1);
            self.seen_in.insert(0, surroundings);
        }
    }

    /// About how much memory it takes, with its place in a map.
    pub fn bytes(&self) -> usize {
        let seen_in = self.seen_in.len() * (size_of::<Surroundings>() + 3 * CONTEXT_BYTES);
        2 * size_of::<Self>() + self.text.len() + seen_in
    }

    /// Whether a text that holds these bytes can only mean this value.
    pub fn is_telling(&self) -> bool {
        is_telling(&self.text)
    }

    /// The lines of a value that has several, since a diff or a part of the file shows only some.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        let lines = self.text.contains('\n').then(|| self.text.lines());
        let last_words =
            (lines.into_iter().flatten()).filter_map(|line| line.split_whitespace().last());
        last_words.filter(|word| is_telling(word) && !word.ends_with("--"))
    }

    /// What goes in place of the placeholder at `span` of `text`.
    pub fn spelled_for(&self, text: &str, span: &Range<usize>) -> Cow<'_, str> {
        let Some(latest) = self.seen_in.first() else {
            return Cow::Borrowed(&self.text);
        };
        let now = Surroundings::of(text, span);
        let respelled = if !self.text.contains('\n') {
            self.unescaped(&now)
        } else if self.seen_in.iter().any(|then| then.lead == now.lead) {
            None
        } else {
            self.with_other_margin(latest, &now)
        };
        respelled.map_or(Cow::Borrowed(&self.text), Cow::Owned)
    }

    /// The value without one layer of JSON's escapes, if the text round it has lost that layer.
    fn unescaped(&self, now: &Surroundings) -> Option<String> {
        let best = |before: &str, after: &str| {
            let agreements = self
                .seen_in
                .iter()
                .map(|then| then.agreement(before, after));
            agreements.max()
        };
        let before = escaped(&now.before);
        let after = escaped(&now.after);
        let has_lost_layer = best(&before, &after) > best(&now.before, &now.after);
        has_lost_layer.then(|| serde_json::from_str(&format!("\"{}\"", self.text)).ok())?
    }

    /// The value with each further line changed as the start of its first line was.
    fn with_other_margin(&self, then: &Surroundings, now: &Surroundings) -> Option<String> {
        let mut old = then.lead.as_deref()?;
        let new = now.lead.as_deref()?;
        let (first, rest) = self.text.split_once('\n')?;
        let mut lines: Vec<&str> = rest.split('\n').collect();
        for strip in [without_number, without_sign] {
            let stripped: Option<Vec<_>> = lines.iter().map(|line| strip(line)).collect();
            if let (Some(lead), Some(stripped), None) = (strip(old), stripped, strip(new)) {
                (old, lines) = (lead, stripped);
            }
        }
        // An edit's text can start in the middle of a line, and then shows no indentation.
        let is_indentation = |lead: &str| lead.trim().is_empty();
        let is_shifted = now.before.contains('\n') && is_indentation(old) && is_indentation(new);
        let mut value = String::from(first);
        for line in lines {
            match line.strip_prefix(old).filter(|_| is_shifted) {
                Some(line) => value.extend(["\n", new, line]),
                None => value.extend(["\n", line]),
            }
        }
        Some(value)
    }
}

fn is_telling(text: &str) -> bool {
    text.len() >= MIN_TELLING_BYTES && !text.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// The text as it stands between the quotes of a JSON string.
pub fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted.get(1..quoted.len() - 1).unwrap_or_default().into()
}

/// What follows the number that a server has put before a line.
pub fn without_number(line: &str) -> Option<&str> {
    let number = line.trim_start_matches(' ');
    let rest = number.trim_start_matches(|character: char| character.is_ascii_digit());
    let separators = ["\t", "→", ": ", ":", " | ", "| ", "|"];
    let mut after = separators
        .iter()
        .filter_map(|separator| rest.strip_prefix(separator));
    after.next().filter(|_| rest.len() < number.len())
}

/// What follows the sign of a line that a diff adds or removes.
fn without_sign(line: &str) -> Option<&str> {
    line.strip_prefix(['+', '-'])
}
