//! Translates an MCP-Guard configuration into a policy.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct Config {
    servers: BTreeMap<String, Server>,
    pii: Pii,
}

#[derive(Deserialize)]
struct Pii {
    actions: Map<String, Value>,
}

#[derive(Deserialize)]
struct Server {
    policy: ServerRules,
}

#[derive(Deserialize)]
struct ServerRules {
    permissions: Permissions,
    rate_limit: Limits,
    sampling: Sampling,
}

#[derive(Deserialize)]
struct Permissions {
    allowed_tools: Vec<String>,
    denied_tools: Vec<String>,
    #[serde(default)]
    denied_resources: Vec<String>,
}

#[derive(Deserialize)]
struct Limits {
    requests_per_minute: u64,
    requests_per_hour: Option<u64>,
    #[serde(default)]
    tool_limits: BTreeMap<String, Limits>,
}

#[derive(Deserialize)]
struct Sampling {
    enabled: bool,
    max_tokens: Option<u64>,
    rate_limit: Option<u64>,
}

pub fn translate(path: &Path) -> Result<Value> {
    let unreadable = || format!("cannot read {}", path.display());
    let text = fs::read_to_string(path).with_context(unreadable)?;
    let Config { servers, pii } = serde_saphyr::from_str(&text).with_context(unreadable)?;
    // It has an action for each of two credential formats, where a policy has one for them all.
    let mut pii = pii.actions;
    let secrets = pii.remove("aws_key").or(pii.remove("github_token"));
    let servers = servers
        .into_iter()
        .map(|(name, server)| (name, server.policy.translate()));
    Ok(json!({
        "version": 1,
        "defaults": {"test_values": "enforce", "pii": pii, "secrets": secrets},
        "servers": servers.collect::<Map<_, _>>(),
    }))
}

impl ServerRules {
    fn translate(self) -> Value {
        let Self {
            permissions,
            rate_limit,
            sampling,
        } = self;
        let tools = rate_limit.tool_limits.iter();
        let tools: Map<_, _> = tools
            .map(|(tool, limits)| (tool.clone(), limits.rates()))
            .collect();
        let sampling = if sampling.enabled {
            let rate = sampling.rate_limit.map(|count| format!("{count}/min"));
            json!({"action": "allow", "max_tokens": sampling.max_tokens, "rate": rate})
        } else {
            json!("block")
        };
        json!({
            "tools": {"allow": permissions.allowed_tools, "deny": permissions.denied_tools},
            "resources": {"deny": permissions.denied_resources},
            "rate_limit": {"server": rate_limit.rates(), "tools": tools},
            "sampling": sampling,
        })
    }
}

impl Limits {
    fn rates(&self) -> Value {
        let minute = format!("{}/min", self.requests_per_minute);
        match self.requests_per_hour {
            Some(count) => json!([minute, format!("{count}/hour")]),
            None => json!(minute),
        }
    }
}
