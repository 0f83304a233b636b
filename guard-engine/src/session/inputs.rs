//! What a session has learnt from its tools' input schemas.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::catalogue::{Tool, digest_of};
use crate::json::Value;
use crate::rules::{SchemaHints, defines_fetch};

/// About 1 MiB. A tool that does not fit is judged by its names alone, as if it had not been listed.
const MAX_ENTRIES: usize = 1 << 16;

/// What a tool costs besides its hints, in entries.
const TOOL_COST: usize = 8;

/// The hints from each tool's input schema, by a digest of the tool's name.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InputSchemas {
    tools: HashMap<u64, SchemaHints>,
    entries: usize,
    /// Some tool fetches URLs for its caller.
    pub has_fetch: bool,
}

impl InputSchemas {
    pub fn hints(&self, tool: Option<&Tool>) -> Option<&SchemaHints> {
        self.tools.get(&tool?.digest)
    }

    /// Learns from one page of a tool list.
    pub fn learn_tools(&mut self, result: Value<'_>) {
        for tool in result.hint("tools").into_iter().flat_map(Value::elements) {
            let Some(name) = digest_of(tool, "name") else {
                continue;
            };
            self.has_fetch = self.has_fetch || defines_fetch(tool);
            if let Some(old) = self.tools.remove(&name) {
                self.entries -= old.entries() + TOOL_COST;
            }
            let hints = tool
                .hint("inputSchema")
                .map(SchemaHints::of)
                .unwrap_or_default();
            let entries = self.entries + hints.entries() + TOOL_COST;
            if hints.entries() > 0 && entries <= MAX_ENTRIES {
                self.entries = entries;
                self.tools.insert(name, hints);
            }
        }
    }
}
