//! `audit --summary`: what the rules did, grouped.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, Write},
};

use guard_engine::{Decision, Mode, printable};
use serde::Serialize;

use crate::{
    record::{Filter, Record, visible_json},
    table::write_table,
};

/// Servers and tools choose their own names. Beyond this, a rule's new ones share one group.
const MAX_GROUPS: usize = 10_000;
const OTHERS: &str = "(others)";
const MAX_USERS: usize = 64;

/// The receipts on which a rule acted, counted in groups.
#[derive(Serialize)]
pub struct Summary {
    version: u32,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    #[serde(flatten)]
    key: GroupKey,
    #[serde(flatten)]
    tally: Tally,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct GroupKey {
    rule: String,
    server: Option<String>,
    tool: Option<String>,
    action: Decision,
    mode: &'static str,
}

#[derive(Default, Serialize)]
struct Tally {
    count: u64,
    users: BTreeSet<String>,
    has_more_users: bool,
    /// The newest, whose evidence is the most likely to be there still.
    example: String,
}

pub fn of(mut record: Record, filter: &Filter) -> io::Result<Summary> {
    let mut tallies = HashMap::<GroupKey, Tally>::new();
    record.read(|entry| {
        let receipt = entry.receipt;
        if receipt.rules.is_empty() || !filter.admits(receipt) {
            return Ok(());
        }
        for outcome in receipt
            .outcomes()
            .filter(|outcome| filter.admits_rule(outcome.rule))
        {
            let mode = if outcome.is_observed {
                Mode::Observe
            } else {
                Mode::Enforce
            };
            let mut key = GroupKey {
                rule: outcome.rule.into(),
                server: receipt.server.as_deref().map(Into::into),
                tool: receipt.tool().map(Into::into),
                action: outcome.action,
                mode: mode.as_str(),
            };
            if tallies.len() >= MAX_GROUPS && !tallies.contains_key(&key) {
                (key.server, key.tool) = (Some(OTHERS.into()), Some(OTHERS.into()));
            }
            let tally = tallies.entry(key).or_default();
            tally.count += 1;
            tally.example.replace_range(.., &receipt.id());
            match receipt
                .user
                .as_deref()
                .filter(|user| !tally.users.contains(*user))
            {
                Some(user) if tally.users.len() < MAX_USERS => {
                    tally.users.insert(user.into());
                }
                unlisted => tally.has_more_users |= unlisted.is_some(),
            }
        }
        Ok(())
    })?;
    let mut groups: Vec<_> = tallies
        .into_iter()
        .map(|(key, tally)| Group { key, tally })
        .collect();
    groups.sort_by(|a, b| (b.tally.count, &a.key).cmp(&(a.tally.count, &b.key)));
    Ok(Summary { version: 1, groups })
}

impl Summary {
    pub fn write(&self, out: &mut impl Write, is_json: bool) -> io::Result<()> {
        if is_json {
            return writeln!(out, "{}", visible_json(&serde_json::to_string(self)?));
        }
        if self.groups.is_empty() {
            return writeln!(out, "No rule has acted.");
        }
        let headings = [
            "COUNT", "RULE", "ACTION", "MODE", "SERVER", "TOOL", "USERS", "EXAMPLE",
        ];
        let row = |Group { key, tally }: &Group| {
            let users = match (tally.users.first(), tally.users.len()) {
                (Some(only), 1) => only.clone(),
                (_, count) => format!("{count}{}", if tally.has_more_users { "+" } else { "" }),
            };
            [
                &tally.count.to_string(),
                &key.rule,
                key.action.as_str(),
                key.mode,
                key.server.as_deref().unwrap_or("-"),
                key.tool.as_deref().unwrap_or("-"),
                &users,
                &tally.example,
            ]
            .map(printable)
        };
        let rows = [headings.map(String::from)]
            .into_iter()
            .chain(self.groups.iter().map(row));
        write_table(out, &rows.collect::<Vec<_>>())?;
        writeln!(
            out,
            "\n`guard-agent explain EXAMPLE` says why a rule acted."
        )
    }
}
