//! `guard-agent approve`: held messages, and changes to pinned tools.

mod holds;
mod pins;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::bail;
use guard_engine::printable;
use guard_host::{
    control::{HeldMessage, Query},
    state::StateDir,
};
use serde_json::json;

use crate::cli::Approve;

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Look,
    Accept,
    Deny,
}

pub fn run(options: &Approve) -> anyhow::Result<ExitCode> {
    let given = options.state.state_dir.as_deref();
    let (own, agent) = (StateDir::of_caller(given)?, StateDir::of_agent(given));
    let mut state_dirs = vec![agent.path(), own.path()];
    state_dirs.dedup();
    let act = match options {
        Approve { deny: true, .. } => Act::Deny,
        Approve {
            show: false,
            all,
            ids,
            ..
        } if *all || !ids.is_empty() => Act::Accept,
        _ => Act::Look,
    };
    let (hold_ids, pin_ids): (Vec<_>, Vec<_>) = options.ids.iter().partition(|id| holds::is_id(id));
    let lists = options.ids.is_empty() && !options.all;

    let mut changes = match pins::changes(&own) {
        _ if !hold_ids.is_empty() && pin_ids.is_empty() => Vec::new(),
        // An approver reaches the control socket, but the pins are the directory's owner's.
        Err(error) if lists && is_forbidden(&error) => Vec::new(),
        changes => changes?,
    };
    let mut held = match lists || !hold_ids.is_empty() {
        true => holds::ask(&state_dirs, &Query::Holds)?,
        false => Vec::new(),
    };
    // Checked first, so that a mistyped id leaves everything as it was.
    for id in &options.ids {
        if !changes.iter().any(|it| it.id == *id) && !held.iter().any(|it| it.id == *id) {
            return Err(unknown(id));
        }
    }
    if act == Act::Deny && !pin_ids.is_empty() {
        bail!("--deny is for held messages: a changed tool stays changed until it is accepted");
    }
    if !options.ids.is_empty() {
        changes.retain(|change| options.ids.contains(&change.id));
        held.clear();
    }
    let mut failure = None;
    for id in hold_ids {
        let query = match (act, id.clone()) {
            (Act::Look, id) => Query::Show { id },
            (Act::Accept, id) => Query::Grant { id },
            (Act::Deny, id) => Query::Deny { id },
        };
        match holds::ask(&state_dirs, &query) {
            Ok(found) if found.is_empty() => failure = Some(unknown(id)),
            Ok(found) => held.extend(found),
            Err(error) => failure = Some(error),
        }
    }
    if act == Act::Accept {
        pins::accept(&own, &changes)?;
    }
    if failure.is_none() || !(changes.is_empty() && held.is_empty()) {
        report(&changes, &held, act, options.json)?;
    }
    failure.map_or(Ok(ExitCode::SUCCESS), Err)
}

fn unknown(id: &str) -> anyhow::Error {
    let id = printable(id);
    anyhow::anyhow!(
        "nothing that awaits you has the id {id}; `guard-agent approve` lists what does"
    )
}

fn is_forbidden(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
}

fn report(changes: &[pins::Change], held: &[HeldMessage], act: Act, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let (key, of_change, of_message) = match act {
        Act::Look => ("pending", "changed", "held"),
        Act::Accept => ("accepted", "accepted", "granted"),
        Act::Deny => ("denied", "changed", "denied"),
    };
    if json {
        let mut items: Vec<_> = changes.iter().map(|change| json!(change)).collect();
        for message in held {
            let mut item = json!(message);
            (item.as_object_mut()).map(|item| item.insert("kind".into(), json!("message")));
            items.push(item);
        }
        return writeln!(out, "{}", json!({"version": 1, key: items}));
    }
    for change in changes {
        pins::print(&mut out, change, of_change)?;
    }
    for message in held {
        holds::print(&mut out, message, of_message)?;
    }
    if changes.is_empty() && held.is_empty() {
        return writeln!(out, "nothing awaits approval");
    }
    if act == Act::Look && !changes.is_empty() {
        writeln!(
            out,
            "Accept a change with `guard-agent approve ID`, or `--all`."
        )?;
    }
    if act == Act::Look && !held.is_empty() {
        let hint =
            "Read a message with `--show ID`, grant it with `ID`, refuse it with `--deny ID`.";
        writeln!(out, "{hint}")?;
    }
    Ok(())
}
