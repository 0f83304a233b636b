//! `guard-agent approve`: shows how pinned tools have changed, and accepts the changes.

use std::{
    collections::HashMap,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;
use guard_engine::{
    Audit, Digest, PinEvent, PinKey, PinRecord, printable,
    receipt::{Draft, Event, Subject},
    safe,
};
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::{
    cli::Approve,
    receipts::{self, Writer},
    state::{PinLog, StateDir},
};

const ID_DIGITS: usize = 12;

#[derive(Serialize)]
struct Change {
    /// Names this very definition, so that a later one cannot be accepted in its stead.
    id: String,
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

pub fn run(options: &Approve) -> anyhow::Result<ExitCode> {
    let state = StateDir::of_caller(options.state.state_dir.as_deref())?;
    let path = state.pins_path();
    let exists = path
        .try_exists()
        .with_context(|| format!("cannot open {}", path.display()))?;
    let mut log = exists
        .then(|| state.open_pins())
        .transpose()?
        .map(PinLog::new);
    let mut changes = log.as_mut().map_or(Ok(Vec::new()), open_changes)?;
    let accepts = options.all || !options.ids.is_empty();
    if let Some(unknown) = options
        .ids
        .iter()
        .find(|id| changes.iter().all(|change| change.id != **id))
    {
        anyhow::bail!(
            "no change has the id {}; `guard-agent approve` lists them",
            printable(unknown)
        );
    }
    if !options.ids.is_empty() {
        changes.retain(|change| options.ids.contains(&change.id));
    }
    if let Some(log) = log.as_mut().filter(|_| accepts) {
        // On record first: an acceptance must not take effect without its receipt.
        Writer::open(&state, Audit::APPEND_ONLY, false)?
            .store_and_seal(changes.iter().map(Change::receipt).collect())?;
        let records: Vec<_> = changes
            .iter()
            .map(|change| change.acceptance.clone())
            .collect();
        log.append(&records)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    report(&changes, accepts, options.json)?;
    Ok(ExitCode::SUCCESS)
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
            ..super::caller()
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
                server: safe(&key.server),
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
            // A character at a time, so that a long line is not cut: it is what is being approved.
            let text = line
                .value()
                .trim_end_matches('\n')
                .chars()
                .map(|c| printable(&c.to_string()));
            format!("{sign}{}", text.collect::<String>())
        })
        .collect();
    if lines.is_empty() {
        vec!["(the change is in a redacted value, or past the first 32 KiB)".into()]
    } else {
        lines
    }
}

fn report(changes: &[Change], accepted: bool, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if json {
        let key = if accepted { "accepted" } else { "pending" };
        return writeln!(out, "{}", serde_json::json!({"version": 1, key: changes}));
    }
    for Change {
        id,
        user,
        server,
        tool,
        diff,
        ..
    } in changes
    {
        let state = if accepted { "accepted" } else { "changed" };
        writeln!(
            out,
            "{id}: {state}: tool {tool} of {server}, for {user}\n{}\n",
            diff.join("\n")
        )?;
    }
    match (changes.is_empty(), accepted) {
        (true, _) => writeln!(out, "nothing awaits approval"),
        (false, false) => writeln!(out, "Accept with `guard-agent approve ID`, or `--all`."),
        (false, true) => Ok(()),
    }
}
