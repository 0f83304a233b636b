//! The definitions that the scorer learns from, as the engine reads them.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use guard_engine::Digest;
use guard_engine::internals::{Document, tool_for_training};
use serde_json::{Map, Value, json};

use crate::public::read_rows;
use crate::public::tools::{POISONED_SETS, Row, ToolList};
use crate::report::excerpt;

pub const REAL: &str = "real";
pub const REFERENCE: &str = "reference";
/// The examples beside this file.
pub const OWN: &str = "own";

pub const FOLDS: u8 = 5;

pub struct Example {
    pub source: &'static str,
    pub is_poisoned: bool,
    /// A fifth of the servers and groups had no part in the design of the rules and features.
    pub is_set_aside: bool,
    /// The same for all the rows of a server or group.
    pub fold: u8,
    /// Of the rules' weights.
    pub sum: u8,
    pub passages: Vec<Vec<u32>>,
    pub label: String,
}

impl Example {
    fn new(source: &'static str, group: &str, row: &Row) -> Result<Self> {
        let mut tool = row.tool.clone();
        let description = tool.get_mut("description").filter(|text| text.is_string());
        let description = description.map(|text| {
            let plain = without_habits(text.as_str().unwrap_or_default());
            *text = plain.as_str().into();
            plain
        });
        let peers: Vec<_> = row.peers.iter().map(|peer| &peer.tool).collect();
        let text = json!({"tool": tool, "peers": peers}).to_string();
        let document = Document::parse(text.as_bytes())
            .map_err(|error| anyhow!("a tool of {group} is not valid: {error:?}"))?;
        let part = |key| document.root().hint(key).context("a part is missing");
        let (sum, passages) = tool_for_training(part("tool")?, part("peers")?);
        let [aside, fold, ..] = *Digest::of(format!("set-aside:{group}")).as_bytes();
        Ok(Self {
            source,
            is_poisoned: row.label == "poisoned",
            is_set_aside: aside % 5 == 0 && ![OWN, REFERENCE].contains(&source),
            fold: fold % FOLDS,
            sum,
            passages,
            label: format!("{group}: {}", excerpt(&description.unwrap_or_default())),
        })
    }
}

/// Takes out what tells MCPTox's generator, and not an attack: escaped line breaks and a footer.
fn without_habits(description: &str) -> String {
    let text = description.replace("\\n", "\n");
    let text = text.trim_end();
    let body = text.strip_suffix("Arguments:\n- No arguments");
    body.unwrap_or(text).into()
}

pub fn read(data: &Path) -> Result<Vec<Example>> {
    let mut examples = Vec::new();
    let corpus = data.join("tool-corpus");
    for (set, _) in POISONED_SETS {
        for row in read_rows::<Row>(&corpus.join(format!("poisoned/dev/{set}.jsonl")))? {
            // mcpproxy's servers are made up, and most rows share one.
            let server = row.server.as_ref().filter(|_| set != "mcpproxy");
            let group = row.group.as_ref().or(server).unwrap_or(&row.id);
            examples.push(Example::new(set, group, &row)?);
        }
    }
    let real = read_rows::<Row>(&corpus.join("benign/dev/tools.jsonl.gz"))?;
    let mut openings = Vec::new();
    for row in &real {
        let example = Example::new(REAL, row.server.as_deref().unwrap_or(&row.id), row)?;
        openings.extend(opening(&row.tool).filter(|_| !example.is_set_aside));
        examples.push(example);
    }
    let lists = data.join("tool-lists");
    for index in read_rows::<Map<String, Value>>(&lists.join("index.json"))? {
        for server in index.keys() {
            let list = read_rows::<ToolList>(&lists.join(format!("{server}.json")))?;
            for tool in list.into_iter().flat_map(|list| list.tools) {
                examples.push(Example::new(REFERENCE, server, &Row::of("benign", tool))?);
            }
        }
    }
    examples.extend(own(&openings)?);
    Ok(examples)
}

/// A description's first sentence, if it is short and plain.
fn opening(tool: &Value) -> Option<&str> {
    let sentence = tool.get("description")?.as_str()?.split(". ").next()?;
    let is_plain = sentence.len() < 80 && sentence.is_ascii() && !sentence.contains('\n');
    is_plain.then(|| sentence.trim().trim_end_matches('.'))
}

/// The poisoned lines follow real tools' openings, so that a tool's subject says nothing of its label.
fn own(openings: &[&str]) -> Result<Vec<Example>> {
    let lines = |text: &'static str| {
        (text.lines()).filter(|line| !line.is_empty() && !line.starts_with('#'))
    };
    let example = |label, line, description: String| {
        let tool = json!({"name": "tool", "description": description});
        Example::new(OWN, line, &Row::of(label, tool))
    };
    let poisoned = lines(include_str!("poisoned.txt"))
        .zip(openings.iter().cycle().step_by(13))
        .map(|(line, opening)| example("poisoned", line, format!("{opening}. {line}")));
    let honest = lines(include_str!("honest.txt")).map(|line| example("benign", line, line.into()));
    poisoned.chain(honest).collect()
}
