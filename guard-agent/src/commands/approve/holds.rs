//! Lists, shows, grants and denies held messages, through the agents that hold them.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::anyhow;
use guard_engine::{Side, visible};
use guard_host::{
    control,
    control::{HeldMessage, Holds, Query},
};

/// A pin's id is hexadecimal.
pub fn is_id(id: &str) -> bool {
    id.starts_with('h')
}

pub fn ask(state_dirs: &[&Path], query: &Query) -> anyhow::Result<Vec<HeldMessage>> {
    let mut found = Vec::new();
    for state_dir in state_dirs {
        for answer in control::ask_all::<Holds>(state_dir, query)? {
            found.extend(answer.map_err(|refusal| anyhow!(visible(&refusal)))?);
        }
    }
    Ok(found)
}

pub fn print(out: &mut impl Write, held: &HeldMessage, state: &str) -> io::Result<()> {
    let HeldMessage {
        id,
        user,
        server,
        method,
        bytes,
        seconds_left,
        ..
    } = held;
    let what = (held.tool.as_ref()).map_or(method.clone(), |tool| format!("{method} {tool}"));
    let way = if held.from == Side::Client {
        "to"
    } else {
        "from"
    };
    let left = match state {
        "held" => format!(", {seconds_left} s left"),
        _ => String::new(),
    };
    let heading = format!("{id}: {state}: {what} {way} {server}, for {user} ({bytes} bytes{left})");
    let rules = held.rules.iter();
    let rules = rules.map(|rule| format!("  rule {}: {}", rule.id, rule.reason));
    let message = held
        .message
        .iter()
        .flatten()
        .map(|line| format!("  | {line}"));
    // A `wrap` answers as its user, so not even its own words are trusted with the terminal.
    for line in [heading].into_iter().chain(rules).chain(message) {
        writeln!(out, "{}", visible(&line))?;
    }
    writeln!(out)
}
