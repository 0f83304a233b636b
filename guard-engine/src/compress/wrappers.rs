//! The guard's own tools, which stand in for a server's.

use super::{Tool, ToolList, apps};
use crate::json::{edited, quoted};

pub const LIST: &str = "mcp__list_tools";
pub const DESCRIBE: &str = "mcp__get_tool_schema";
pub const INVOKE: &str = "mcp__invoke_tool";
/// What `lazy` calls [`DESCRIBE`].
pub const DESCRIBE_LAZILY: &str = "mcp__get_schema";
pub const ALL: [&str; 4] = [LIST, DESCRIBE, INVOKE, DESCRIBE_LAZILY];

const NAMING: &str =
    r#"{"type":"object","properties":{"tool_name":{"type":"string"}},"required":["tool_name"]}"#;
const INVOKING: &str = r#"{"type":"object","properties":{"tool_name":{"type":"string"},"input":{"type":"object"}},"required":["tool_name"]}"#;

fn definition(name: &str, description: &str, schema: &str) -> String {
    // It tells a client that only the call to a real tool is worth a prompt.
    let hint = if name == INVOKE {
        ""
    } else {
        r#","annotations":{"readOnlyHint":true}"#
    };
    format!(
        r#"{{"name":"{name}","description":{},"inputSchema":{schema}{hint}}}"#,
        quoted(description)
    )
}

/// A server with no tools needs no wrappers.
pub fn definitions(listing: &ToolList, can_list: bool) -> Vec<String> {
    if listing.wrapped().next().is_none() {
        return Vec::new();
    }
    let names = Vec::from_iter(listing.wrapped().map(|tool| &*tool.name)).join(" ");
    let list = definition(LIST, "Say what each tool does", r#"{"type":"object"}"#);
    let describe = definition(
        DESCRIBE,
        &format!("Get the description and schema of one of: {names}"),
        NAMING,
    );
    let mut invoke = definition(INVOKE, "Call a tool. Get its schema first", INVOKING);
    // A view must not reach through the wrapper what the client would refuse it.
    if (listing.tools().iter()).any(|tool| tool.is(apps::is_hidden_from_views)) {
        invoke.insert_str(
            invoke.len() - 1,
            r#","_meta":{"ui":{"visibility":["model"]}}"#,
        );
    }
    (can_list.then_some(list).into_iter())
        .chain([describe, invoke])
        .collect()
}

pub fn lazy_definition() -> String {
    let description = "Get the full description and input schema of a tool, before calling it";
    definition(DESCRIBE_LAZILY, description, NAMING)
}

/// The answer to [`LIST`].
pub fn overview(listing: &ToolList) -> String {
    let line = |tool: &Tool| format!("{}: {}", tool.name, tool.summary());
    Vec::from_iter(listing.wrapped().map(line)).join("\n")
}

/// The answer to [`DESCRIBE`]: all that a model needs to call the tool, unshortened.
pub fn description(tool: &Tool) -> String {
    let is_for_model =
        |key: &str| matches!(key, "name" | "description" | "inputSchema" | "annotations");
    let kept = tool.read(|definition| {
        Some(edited(definition, |key, value| {
            is_for_model(key).then(|| value.raw().into())
        }))
    });
    kept.unwrap_or_default()
}
