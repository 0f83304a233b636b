//! `cargo xtask eval compression`: o200k tokens of the reference servers' lists at each level.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use guard_engine::Side;
use serde::Serialize;
use serde_json::{Map, Value, json};
use tiktoken_rs::CoreBPE;

use crate::player::Player;
use crate::policies::Policies;
use crate::{folders, message, public::read_rows};

const LEVELS: [&str; 6] = ["off", "light", "normal", "extreme", "maximum", "lazy"];

#[derive(clap::Args)]
pub struct Options {
    /// The folder that holds `tool-lists`, or that folder itself
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    server: String,
    tools: usize,
    level: &'static str,
    /// The result of the first `tools/list`, as compact JSON.
    listing: usize,
    /// The listing, three calls, and each schema that the model has to ask for.
    task: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<usize>,
}

/// The most tokens that the filesystem server's listing may take.
fn target(level: &str, full: usize) -> Option<usize> {
    match level {
        "light" => Some(200),
        "normal" => Some(170),
        "extreme" => Some(full * 55 / 100),
        "maximum" => Some(full / 2),
        _ => None,
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let folder = folders::of_set(&options.data, "tool-lists");
    let encoding = tiktoken_rs::o200k_base()?;
    let mut rows = Vec::new();
    for index in read_rows::<Map<String, Value>>(&folder.join("index.json"))? {
        for server in index.keys() {
            let list = read_rows::<Value>(&folder.join(format!("{server}.json")))?.pop();
            let tools = list.as_ref().and_then(|list| list.get("tools")?.as_array());
            let tools = tools.with_context(|| format!("{server}.json has no tools"))?;
            let full = count(&encoding, &json!({"tools": tools}).to_string());
            for level in LEVELS {
                let (listing, task) = measure(&encoding, level, server, tools)?;
                let target = target(level, full).filter(|_| server == "filesystem");
                rows.push(Row {
                    server: server.clone(),
                    tools: tools.len(),
                    level,
                    listing,
                    task,
                    target,
                });
            }
        }
    }
    let mut out = io::stdout().lock();
    if options.json {
        writeln!(out, "{:#}", json!({"version": 1, "rows": rows}))?
    } else {
        write_table(&mut out, &rows)?
    }
    let is_missed = rows
        .iter()
        .any(|row| row.target.is_some_and(|most| row.listing > most));
    Ok(ExitCode::from(u8::from(is_missed)))
}

fn count(encoding: &CoreBPE, text: &str) -> usize {
    encoding.encode_ordinary(text).len()
}

/// The task uses the first, the middle and the last tool, or all if there are fewer.
fn measure(
    encoding: &CoreBPE,
    level: &str,
    server: &str,
    tools: &[Value],
) -> Result<(usize, usize)> {
    let policy =
        Policies::default().compile(json!({"version": 1, "defaults": {"compression": level}}))?;
    let mut player = Player::new(&policy);
    let forwarded = player.list_tools(server, tools)?.forwarded_json();
    let result = forwarded.get("result").context("the list was refused")?;
    let listed = result
        .get("tools")
        .and_then(Value::as_array)
        .context("the list has no tools")?;
    let find = |name: &Value| listed.iter().find(|tool| tool.get("name") == Some(name));
    let listing = count(encoding, &result.to_string());
    let mut used = vec![0, tools.len() / 2, tools.len().saturating_sub(1)];
    used.dedup();
    let mut task = listing;
    let mut send = |name: &str, arguments: Value, is_answered: bool| -> Result<()> {
        task += count(
            encoding,
            &json!({"name": name, "arguments": arguments}).to_string(),
        );
        if is_answered {
            let outcome = player.send(server, Side::Client, &message::call(1, name, arguments))?;
            let reply: Value = outcome.reply.context("a wrapper gave no answer")?.parse()?;
            let text = reply
                .pointer("/result/content/0/text")
                .and_then(Value::as_str);
            task += count(encoding, text.context("a wrapper's answer has no text")?);
        }
        Ok(())
    };
    if level == "light" {
        send("mcp__list_tools", json!({}), true)?;
    }
    for tool in used.into_iter().filter_map(|index| tools.get(index)) {
        let name = tool.get("name").context("a tool has no name")?;
        let Some(shown) = find(name) else {
            send("mcp__get_tool_schema", json!({"tool_name": name}), true)?;
            send(
                "mcp__invoke_tool",
                json!({"tool_name": name, "input": {}}),
                false,
            )?;
            continue;
        };
        let has_properties = |tool: &Value| tool.pointer("/inputSchema/properties").is_some();
        if level == "lazy" && has_properties(tool) && !has_properties(shown) {
            send("mcp__get_schema", json!({"tool_name": name}), true)?;
        }
        send(name.as_str().unwrap_or_default(), json!({}), false)?;
    }
    Ok((listing, task))
}

fn write_table(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    write!(out, "{:28}", "first listing / task")?;
    LEVELS
        .iter()
        .try_for_each(|level| write!(out, "{level:>13}"))?;
    for row in rows {
        if row.level == "off" {
            write!(out, "\n{:28}", format!("{} ({})", row.server, row.tools))?;
        }
        write!(out, "{:>13}", format!("{}/{}", row.listing, row.task))?;
    }
    writeln!(out, "\n")?;
    for Row {
        server,
        level,
        listing,
        target,
        ..
    } in rows
    {
        if let Some(most) = target {
            let outcome = if listing <= most { "pass" } else { "MISS" };
            writeln!(
                out,
                "{server}, {level}: {listing} tokens, at most {most}: {outcome}"
            )?;
        }
    }
    Ok(())
}
