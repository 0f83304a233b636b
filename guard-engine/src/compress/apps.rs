//! What the Apps extension says about a tool, in its `_meta`.
//!
//! The client acts on that, so it has to see such a tool itself and not a wrapper.

use crate::json::{Kind, Value, text_of};

/// Whether a tool has a view, or says who may call it.
pub fn is_part_of_app(tool: Value<'_>) -> bool {
    // The last three came before the extension, and clients still read them.
    let keys = [
        "ui",
        "ui/resourceUri",
        "openai/outputTemplate",
        "openai/visibility",
    ];
    let mut members = tool.hint("_meta").into_iter().flat_map(Value::members);
    members.any(|(key, value)| keys.contains(&&*key.decode()) && value.kind() != Kind::Null)
}

pub fn is_hidden_from_model(tool: Value<'_>) -> bool {
    let older = tool
        .hint("_meta")
        .and_then(|meta| text_of(meta, "openai/visibility"));
    leaves_out(tool, "model") || older.as_deref() == Some("private")
}

pub fn is_hidden_from_views(tool: Value<'_>) -> bool {
    leaves_out(tool, "app")
}

fn leaves_out(tool: Value<'_>, caller: &str) -> bool {
    let visibility = (tool.hint("_meta")).and_then(|meta| meta.hint("ui")?.hint("visibility"));
    visibility.is_some_and(|list| {
        let mut callers = list.elements().chain([list]).filter_map(Value::as_str);
        list.kind() != Kind::Null && !callers.any(|listed| listed.decode() == caller)
    })
}
