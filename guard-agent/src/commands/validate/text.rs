//! The report, for a terminal.

use std::io::{self, Write};

use guard_engine::{flatten, printable};
use serde_json::Value;

use super::{Merged, Report, ToolOutcome};

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let Report { file, mode, .. } = report;
    let servers = report.servers.len();
    writeln!(
        out,
        "{file} is valid: mode {mode}, servers named: {servers}"
    )?;
    if report.layers.len() > 1 || report.locked {
        let locked = if report.locked { " (locked)" } else { "" };
        writeln!(out, "layers: {}{locked}", report.layers.join(", "))?;
    }
    for (key, mode) in &report.modes {
        writeln!(out, "{}: {mode}", whole(key))?;
    }
    for note in &report.notes {
        let parts = [note.file.clone(), whole(&note.key), whole(&note.cause)];
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        writeln!(out, "note: {}", parts.join(": "))?;
    }
    if let Some(merged) = &report.merged {
        write_merged(out, merged)?;
    }
    (report.tools.as_deref()).map_or(Ok(()), |tools| write_tools(out, tools))
}

fn write_merged(out: &mut impl Write, merged: &Merged) -> io::Result<()> {
    let explanation = &merged.explanation;
    let server = match &merged.server {
        Some(name) if merged.is_listed => name.clone(),
        Some(name) => format!("{name}, which is not listed and so has the defaults"),
        None => "any that is not listed".into(),
    };
    let mut rows = vec![
        ("server".to_owned(), server),
        ("user".into(), merged.user.clone().unwrap_or_default()),
        ("groups".into(), merged.groups.join(", ")),
        ("roles".into(), explanation.roles.join(", ")),
    ];
    for part in [&explanation.settings, &explanation.rules] {
        for (key, value) in flatten(part) {
            match value
                .as_array()
                .filter(|items| items.iter().any(Value::is_object))
            {
                Some(items) => rows.extend(items.iter().map(|item| (key.clone(), plain(item)))),
                None => rows.push((key, plain(value))),
            }
        }
    }
    let exceptions = explanation.exceptions.iter();
    rows.extend(exceptions.map(|exception| ("exception".into(), plain(exception))));
    rows.retain(|(_, value)| !value.is_empty());
    let width = rows.iter().map(|(key, _)| key.len()).max().unwrap_or(0);
    writeln!(out)?;
    (rows.iter())
        .try_for_each(|(key, value)| writeln!(out, "{:width$}  {}", whole(key), whole(value)))
}

/// Empty for what is not set.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(lists) if lists.iter().all(Value::is_array) => {
            let lists: Vec<_> = lists
                .iter()
                .map(|list| format!("[{}]", plain(list)))
                .collect();
            lists.join(" and also ")
        }
        Value::Array(items) => Vec::from_iter(items.iter().map(nested)).join(", "),
        Value::Object(members) => {
            let set = members.iter().filter(|(_, value)| !plain(value).is_empty());
            Vec::from_iter(set.map(|(key, value)| format!("{key}: {}", nested(value)))).join(", ")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    }
}

fn nested(value: &Value) -> String {
    match value {
        Value::Array(_) => format!("[{}]", plain(value)),
        Value::Object(_) => format!("{{{}}}", plain(value)),
        _ => plain(value),
    }
}

/// Printable, however long: a list that is cut short would mislead.
fn whole(text: &str) -> String {
    text.chars()
        .map(|character| printable(character.encode_utf8(&mut [0; 4])))
        .collect()
}

fn write_tools(out: &mut impl Write, tools: &[ToolOutcome]) -> io::Result<()> {
    let widths = tools
        .iter()
        .map(|tool| printable(&tool.name).chars().count());
    let width = widths.max().unwrap_or(0).max("TOOL".len());
    writeln!(
        out,
        "\n{:width$}  LISTED  CALL   RULES AND CONDITIONS",
        "TOOL"
    )?;
    for tool in tools {
        let name = printable(&tool.name);
        let decision = tool.decision.as_str();
        let listed = if tool.listed { "yes" } else { "no" };
        let why = whole(&[&tool.rules[..], &tool.conditions].concat().join("; "));
        let row = format!("{name:width$}  {listed:6}  {decision:5}  {why}");
        writeln!(out, "{}", row.trim_end())?;
    }
    Ok(())
}
