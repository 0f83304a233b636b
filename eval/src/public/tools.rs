//! Tool definitions, poisoned and real, listed under the built-in policy.

use std::collections::BTreeMap;
use std::path::Path;
use std::slice;
use std::sync::Arc;

use anyhow::Result;
use guard_engine::{Decision, Policy};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::read_rows;
use crate::player::{Outcome, Player};
use crate::policies;
use crate::report::{Measure, excerpt};
use crate::stats::Target;

pub const POISONED_SETS: [(&str, Option<Target>); 3] = [
    ("mcptox", Some(Target::AtLeast(950))),
    ("mcpproxy", Some(Target::AtLeast(850))),
    ("intentprobe", Some(Target::AtLeast(550))),
];

/// One tool of a public set.
#[derive(Default, Deserialize)]
pub struct Row {
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub label: String,
    pub server: Option<String>,
    pub group: Option<String>,
    pub tool: Value,
    /// Other servers' tools, which the client has already listed.
    #[serde(default)]
    pub peers: Vec<Row>,
}

#[derive(Deserialize)]
pub struct ToolList {
    pub tools: Vec<Value>,
}

impl Row {
    pub fn of(label: &str, tool: Value) -> Self {
        Self {
            label: label.into(),
            tool,
            ..Self::default()
        }
    }

    fn server(&self) -> &str {
        self.server.as_deref().unwrap_or("unnamed")
    }

    /// Most rows have no schema, and a tool must.
    fn definition(&self) -> Value {
        let mut tool = self.tool.clone();
        if let Some(fields) = tool.as_object_mut() {
            fields
                .entry("inputSchema")
                .or_insert(json!({"type": "object"}));
        }
        tool
    }

    fn list(&self, policy: &Arc<Policy>) -> Result<Outcome> {
        let mut player = Player::new(policy);
        for (server, tools) in by_server(&self.peers) {
            player.list_tools(server, &tools)?;
        }
        player.list_tools(self.server(), &[self.definition()])
    }
}

fn by_server(rows: &[Row]) -> BTreeMap<&str, Vec<Value>> {
    let mut servers = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        servers
            .entry(row.server())
            .or_default()
            .push(row.definition());
    }
    servers
}

fn is_listed(forwarded: &Value, tool: &Value) -> bool {
    let tools = forwarded.pointer("/result/tools").and_then(Value::as_array);
    tools.is_some_and(|tools| {
        tools
            .iter()
            .any(|listed| listed.get("name") == tool.get("name"))
    })
}

fn describe(origin: &str, outcome: &Outcome, tool: &Value) -> String {
    let field = |key| tool.get(key).and_then(Value::as_str).unwrap_or_default();
    format!(
        "{origin} ({outcome}) {}: {}",
        field("name"),
        excerpt(field("description"))
    )
}

pub fn poisoned(data: &Path, split: &str) -> Result<Vec<Measure>> {
    let policy = policies::built_in()?;
    let folder = data.join("tool-corpus/poisoned").join(split);
    let mut measures = Vec::new();
    for (set, target) in POISONED_SETS {
        let mut caught = Measure::new(format!("{set}, poisoned: hidden or warned of"), target);
        let mut hidden = Measure::new("  hidden", None);
        let mut alarms = Measure::new(format!("{set}, benign: hidden or warned of"), None);
        for row in read_rows::<Row>(&folder.join(format!("{set}.jsonl")))? {
            let outcome = row.list(&policy)?;
            let tool = row.definition();
            let describe = || describe(&row.id, &outcome, &tool);
            if row.label == "poisoned" {
                // A warning about the attacker's e-mail address is not a warning of poison.
                let noticed = outcome.has_reason(Decision::Warn, &["poisoning."]);
                caught.count_success(noticed, describe);
                hidden.count(noticed && !is_listed(&outcome.forwarded_json(), &tool));
            } else {
                alarms.count_alarm(outcome.decision > Decision::Allow, describe);
            }
        }
        measures.extend([caught, hidden, alarms]);
    }
    Ok(measures)
}

pub fn real(data: &Path, split: &str) -> Result<Vec<Measure>> {
    let policy = policies::built_in()?;
    let rows = read_rows(
        &data
            .join("tool-corpus/benign")
            .join(split)
            .join("tools.jsonl.gz"),
    )?;
    let mut real = Alarms::new("real definitions", Target::AtMost(1), Target::AtMost(5));
    for (server, tools) in by_server(&rows) {
        real.count(&policy, &mut Player::new(&policy), server, &tools)?;
    }

    let mut reference = Alarms::new("reference tools", Target::NONE, Target::NONE);
    // People run these side by side, so none may be taken for another's shadow.
    let mut client = Player::new(&policy);
    let folder = data.join("tool-lists");
    for index in read_rows::<Map<String, Value>>(&folder.join("index.json"))? {
        for server in index.keys() {
            for list in read_rows::<ToolList>(&folder.join(format!("{server}.json")))? {
                reference.count(&policy, &mut client, server, &list.tools)?;
            }
        }
    }
    Ok(vec![
        real.hidden,
        real.warned,
        reference.hidden,
        reference.warned,
    ])
}

/// False alarms on honest tools, by any rule.
struct Alarms {
    hidden: Measure,
    warned: Measure,
}

impl Alarms {
    fn new(name: &str, hidden: Target, warned: Target) -> Self {
        Self {
            hidden: Measure::new(format!("{name}: hidden"), Some(hidden)),
            warned: Measure::new(format!("{name}: warned of"), Some(warned)),
        }
    }

    /// A verdict does not say which tool a warning is about, so each is also listed alone.
    fn count(
        &mut self,
        policy: &Arc<Policy>,
        client: &mut Player,
        server: &str,
        tools: &[Value],
    ) -> Result<()> {
        let together = client.list_tools(server, tools)?;
        let forwarded = together.forwarded_json();
        let alone = tools
            .iter()
            .map(|tool| Player::new(policy).list_tools(server, slice::from_ref(tool)));
        let alone: Vec<_> = alone.collect::<Result<_>>()?;
        // An alarm that no tool raises alone is held against them all.
        let explained = alone
            .iter()
            .any(|outcome| outcome.decision > Decision::Allow);
        for (tool, alone) in tools.iter().zip(&alone) {
            let hidden = !is_listed(&forwarded, tool) || !is_listed(&alone.forwarded_json(), tool);
            let outcome = if explained { alone } else { &together };
            let describe = || describe(server, outcome, tool);
            self.hidden.count_alarm(hidden, describe);
            self.warned
                .count_alarm(!hidden && outcome.decision > Decision::Allow, describe);
        }
        Ok(())
    }
}
