//! What happens to each tool of a list, found by playing the list and a call through the engine.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use anyhow::{Context, bail, ensure};
use guard_engine::{
    Decision, Forward, Frame, Ledger, MAX_FRAME_BYTES, Peers, Policy, Session, Side, Verdict,
    offline,
};
use guard_host::clock::unix_ms;
use serde::Serialize;
use serde_json::{Value, json};

use super::user::User;

/// The rules that judge a call by its tool alone. The others wait for real arguments.
const BY_NAME: [&str; 3] = ["launch.", "tools.", "poisoning."];

/// What the policy does with one tool of a list.
#[derive(Serialize)]
pub struct ToolOutcome {
    pub name: String,
    /// Whether the client sees it in the list.
    pub listed: bool,
    /// What becomes of a call whose arguments break no rule.
    pub decision: Decision,
    pub rules: Vec<String>,
    /// The limits and Cedar rules that a call also has to pass.
    pub conditions: Vec<String>,
}

pub fn load(path: &Path) -> anyhow::Result<Vec<Value>> {
    read(path).with_context(|| format!("cannot read the tools in {}", path.display()))
}

pub fn outcomes(
    tools: &[Value],
    policy: &Arc<Policy>,
    server: &str,
    user: &User,
) -> anyhow::Result<Vec<ToolOutcome>> {
    let open = || {
        let peers = Peers {
            server: server.into(),
            user: user.name.clone(),
            client: String::new(),
        };
        let mut session = Session::new(Arc::clone(policy), peers, Ledger::default());
        session.set_groups(user.groups.clone());
        session
    };
    // Tools are judged against each other too, so only the whole list says which are shown.
    let mut session = open();
    let shown = shown(&list(&mut session, tools)?, tools);
    let mut outcomes = Vec::new();
    for (index, tool) in tools.iter().enumerate() {
        let name = name_of(tool).unwrap_or_default();
        let params = json!({"name": name, "arguments": {}});
        let call =
            json!({"jsonrpc": "2.0", "id": index + 1, "method": "tools/call", "params": params});
        let call = judge(&mut session, Side::Client, &call)?;
        let definition = list(&mut open(), std::slice::from_ref(tool))?;
        let terms = policy.conditions_of(server, &user.name, &user.groups, name);
        let of_call = rules(&call).filter(|(id, _)| {
            BY_NAME.iter().any(|key| id.starts_with(key))
                || terms.settled.iter().any(|settled| settled == id)
        });
        // What is done to a definition is no more than a warning to a call.
        let of_definition =
            rules(&definition).map(|(id, decision)| (id, decision.min(Decision::Warn)));
        let mut outcome = ToolOutcome {
            name: name.into(),
            listed: shown.iter().any(|listed| listed == name),
            decision: Decision::Allow,
            rules: Vec::new(),
            conditions: Vec::new(),
        };
        for (id, decision) in of_call.chain(of_definition) {
            outcome.decision = outcome.decision.max(decision);
            if !outcome.rules.iter().any(|known| known == id) {
                outcome.rules.push(id.into());
            }
        }
        if outcome.decision != Decision::Block {
            outcome.conditions = terms.conditions;
        }
        outcomes.push(outcome);
    }
    Ok(outcomes)
}

/// Takes a whole response, its result, or the array alone.
fn read(path: &Path) -> anyhow::Result<Vec<Value>> {
    let mut text = String::new();
    let limit = MAX_FRAME_BYTES as u64;
    File::open(path)?
        .take(limit + 1)
        .read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= limit, "it is larger than 64 MiB");
    let mut value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    for key in ["result", "tools"] {
        if let Some(inner) = value.get_mut(key) {
            value = inner.take();
        }
    }
    let Value::Array(tools) = value else {
        bail!("expected a result of `tools/list`, such as {{\"tools\": [{{\"name\": \"echo\"}}]}}");
    };
    match tools.iter().position(|tool| name_of(tool).is_none()) {
        Some(index) => bail!("tool {} has no `name`", index + 1),
        None => Ok(tools),
    }
}

fn name_of(tool: &Value) -> Option<&str> {
    tool.get("name")?.as_str()
}

/// The verdict on the list, or on the request for it if that is refused.
fn list(session: &mut Session, tools: &[Value]) -> anyhow::Result<Verdict> {
    let request = json!({"jsonrpc": "2.0", "id": 0, "method": "tools/list"});
    let verdict = judge(session, Side::Client, &request)?;
    if verdict.decision == Decision::Block {
        return Ok(verdict);
    }
    let reply = json!({"jsonrpc": "2.0", "id": 0, "result": {"tools": tools}});
    judge(session, Side::Server, &reply)
}

fn shown(verdict: &Verdict, tools: &[Value]) -> Vec<String> {
    let names = |tools: &[Value]| tools.iter().filter_map(name_of).map(Into::into).collect();
    match &verdict.forward {
        Forward::Original => names(tools),
        Forward::Nothing => Vec::new(),
        Forward::Replaced(line) => {
            let message: Value = serde_json::from_slice(line).unwrap_or_default();
            let tools = message.pointer("/result/tools").and_then(Value::as_array);
            tools.map(|tools| names(tools)).unwrap_or_default()
        }
    }
}

fn judge(session: &mut Session, from: Side, message: &Value) -> anyhow::Result<Verdict> {
    let frame = Frame::Line(format!("{message}\n").into());
    Ok(offline::judge(session, from, &frame, unix_ms())?)
}

fn rules(verdict: &Verdict) -> impl Iterator<Item = (&str, Decision)> {
    let rules = verdict.messages.iter().flat_map(|message| &message.rules);
    rules.map(|rule| (rule.id(), rule.decision()))
}
