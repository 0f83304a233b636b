//! A server's tools, as the rules have let them through.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{apps, prose};
use crate::json::{Document, Value, text_of};

const MAX_BYTES: usize = 4 << 20;
const MAX_PAGES: usize = 256;
/// How many names an answer to a wrong one offers.
const MAX_SUGGESTIONS: usize = 40;

/// One tool's definition, as the rules let it through.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    /// Its definition, as JSON.
    pub json: String,
    pub is_read_only: bool,
}

/// A server's tools, gathered page by page and indexed by name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolList {
    tools: Vec<Tool>,
    places: HashMap<String, usize>,
    pub pages: usize,
    pub bytes: usize,
}

impl Tool {
    pub fn read<R>(&self, look: impl FnOnce(Value<'_>) -> Option<R>) -> Option<R> {
        look(Document::parse(self.json.as_bytes()).ok()?.root())
    }

    /// Whether a client has to see its schema, to mirror an argument in an HTTP header.
    pub fn has_header(&self) -> bool {
        let has_header =
            |tool: Value<'_>| Some(super::schema::has_header(tool.hint("inputSchema")?));
        self.json.contains("x-mcp-header") && self.read(has_header) == Some(true)
    }

    /// Whether one of the tests in [`apps`] holds for it.
    pub fn is(&self, test: fn(Value<'_>) -> bool) -> bool {
        self.json.contains("_meta") && self.read(|tool| Some(test(tool))) == Some(true)
    }

    pub fn summary(&self) -> String {
        let description = self.read(|tool| text_of(tool, "description"));
        prose::gist(&description.unwrap_or_default())
    }
}

impl ToolList {
    /// False if the list has grown past its limits.
    pub fn add_page(&mut self, tools: Value<'_>) -> bool {
        (self.pages, self.bytes) = (self.pages + 1, self.bytes + tools.raw().len());
        if self.is_too_long() {
            return false;
        }
        for tool in tools.elements() {
            let Some(name) = text_of(tool, "name").filter(|name| !self.places.contains_key(name))
            else {
                continue;
            };
            let hint = tool
                .hint("annotations")
                .and_then(|annotations| annotations.hint("readOnlyHint"));
            self.places.insert(name.clone(), self.tools.len());
            self.tools.push(Tool {
                name,
                json: tool.raw().into(),
                is_read_only: hint.is_some_and(|hint| hint.raw() == "true"),
            });
        }
        true
    }

    pub fn is_too_long(&self) -> bool {
        self.pages > MAX_PAGES || self.bytes > MAX_BYTES
    }

    pub fn get(&self, name: &str) -> Option<&Tool> {
        self.tools.get(*self.places.get(name)?)
    }

    pub fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// The tool of this name, if the model may know of it.
    pub fn get_for_model(&self, name: &str) -> Option<&Tool> {
        self.get(name)
            .filter(|tool| !tool.is(apps::is_hidden_from_model))
    }

    /// The tools that wrappers stand in for.
    pub fn wrapped(&self) -> impl Iterator<Item = &Tool> {
        self.tools
            .iter()
            .filter(|tool| !tool.is(apps::is_part_of_app))
    }

    /// The names that are most like a wrong one, as words for a model.
    pub fn suggestions(&self, wrong: &str) -> String {
        let short = |name: &str| name.chars().take(64).collect::<String>().to_lowercase();
        let wrong = short(wrong);
        let known = self
            .tools
            .iter()
            .filter(|tool| !tool.is(apps::is_hidden_from_model));
        let scored = known.map(|tool| {
            (
                strsim::jaro_winkler(&wrong, &short(&tool.name)),
                &*tool.name,
            )
        });
        let mut scored: Vec<_> = scored.collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let names = scored.iter().take(MAX_SUGGESTIONS).map(|(_, name)| *name);
        if scored.is_empty() {
            "This server offers no tool.".into()
        } else {
            format!(
                "The nearest names are: {}.",
                Vec::from_iter(names).join(", ")
            )
        }
    }
}
