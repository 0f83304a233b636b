//! Shows how pinned tools have changed, and accepts the changes.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use anyhow::Context;
use guard_engine::{
    Audit, Digest, PinEvent, PinKey, PinRecord, printable,
    receipt::{Draft, Event, Subject},
    sanitised, visible,
};
use guard_host::{
    receipts,
    receipts::Writer,
    state::{PinLog, StateDir},
};
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

const ID_DIGITS: usize = 12;

/// A tool whose definition differs from its pin, and waits to be accepted.
#[derive(Serialize)]
pub struct Change {
    /// Names this very definition, so that a later one cannot be accepted in its stead.
    pub id: String,
    kind: &'static str,
    user: String,
    server: String,
    tool: String,
    diff: Vec<String>,
    #[serde(skip)]
    acceptance: PinRecord,
}

/// What the log says of one pin.
#[derive(Default)]
struct History {
    accepted: Option<Digest>,
    accepted_text: String,
    /// The name and text of each definition that has been seen since, in order.
    changes: Vec<(Digest, String, String)>,
}

/// The changes that await acceptance.
pub fn changes(state: &StateDir) -> anyhow::Result<Vec<Change>> {
    let path = state.pins_path();
    let exists = path
        .try_exists()
        .with_context(|| format!("cannot open {}", path.display()))?;
    match exists {
        true => Ok(open_changes(&mut PinLog::new(state.open_pins()?))?),
        false => Ok(Vec::new()),
    }
}

pub fn accept(state: &StateDir, changes: &[Change]) -> anyhow::Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let mut log = PinLog::new(state.open_pins()?);
    // On record first: an acceptance must not take effect without its receipt.
    Writer::open(state, Audit::APPEND_ONLY, false)?
        .store_and_seal(changes.iter().map(Change::receipt).collect())?;
    let records: Vec<_> = changes
        .iter()
        .map(|change| change.acceptance.clone())
        .collect();
    log.append(&records)
        .with_context(|| format!("cannot write {}", state.pins_path().display()))
}

fn open_changes(log: &mut PinLog) -> io::Result<Vec<Change>> {
    let mut histories: HashMap<PinKey, History> = HashMap::new();
    log.read_new(|record| {
        histories
            .entry(record.key)
            .or_default()
            .apply(record.definition, record.event)
    })?;
    let mut changes: Vec<_> = histories
        .iter()
        .flat_map(|(key, history)| history.describe(key))
        .collect();
    changes.sort_by(|a, b| (&a.user, &a.server, &a.tool).cmp(&(&b.user, &b.server, &b.tool)));
    Ok(changes)
}

impl Change {
    fn receipt(&self) -> Draft {
        let subject = Subject {
            server: Some(self.server.clone()),
            ..crate::commands::caller()
        };
        let words = format!(
            "the definition sha256:{}, for {}",
            self.acceptance.definition, self.user
        );
        receipts::note(Event::Approval, subject)
            .about_tool(&self.tool)
            .under_rule("pins.changed")
            .saying(&words)
    }
}

impl History {
    fn apply(&mut self, definition: Digest, event: PinEvent) {
        let known = self
            .changes
            .iter()
            .position(|(digest, ..)| *digest == definition);
        match event {
            _ if self.accepted == Some(definition) => {}
            PinEvent::Seen { text, .. } if self.accepted.is_none() => {
                (self.accepted, self.accepted_text) = (Some(definition), text);
            }
            PinEvent::Seen { name, text } if known.is_none() => {
                self.changes.push((definition, name, text))
            }
            PinEvent::Seen { .. } => {}
            PinEvent::Accepted => {
                self.accepted = Some(definition);
                if let Some(index) = known {
                    self.accepted_text = self.changes.swap_remove(index).2;
                }
                self.changes.clear();
            }
        }
    }

    fn describe(&self, key: &PinKey) -> impl Iterator<Item = Change> {
        self.changes
            .iter()
            .map(move |(definition, name, text)| Change {
                id: Digest::of(format!("{}{definition}", key.digest()))
                    .to_string()
                    .chars()
                    .take(ID_DIGITS)
                    .collect(),
                kind: "pin",
                user: printable(&key.user),
                server: sanitised(&key.server),
                tool: printable(name),
                diff: diff(&self.accepted_text, text),
                acceptance: PinRecord::new(key.clone(), *definition, PinEvent::Accepted),
            })
    }
}

fn diff(before: &str, after: &str) -> Vec<String> {
    // A definition that was too long to keep whole is no longer JSON.
    let spread = |text: &str| {
        let value = serde_json::from_str::<serde_json::Value>(text);
        value.map_or_else(
            |_| text.replace(",\"", ",\n\""),
            |value| format!("{value:#}"),
        ) + "\n"
    };
    let (before, after) = (spread(before), spread(after));
    let diff = TextDiff::from_lines(&before, &after);
    let shown = diff
        .grouped_ops(2)
        .into_iter()
        .flatten()
        .flat_map(|op| diff.iter_changes(&op).collect::<Vec<_>>());
    let lines: Vec<_> = shown
        .map(|line| {
            let sign = match line.tag() {
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
                ChangeTag::Equal => ' ',
            };
            format!("{sign}{}", visible(line.value().trim_end_matches('\n')))
        })
        .collect();
    if lines.is_empty() {
        vec!["(the change is in a redacted value, or past the first 32 KiB)".into()]
    } else {
        lines
    }
}

pub fn print(out: &mut impl Write, change: &Change, state: &str) -> io::Result<()> {
    let Change {
        id,
        user,
        server,
        tool,
        diff,
        ..
    } = change;
    let diff = diff.join("\n");
    writeln!(
        out,
        "{id}: {state}: tool {tool} of {server}, for {user}\n{diff}\n"
    )
}
