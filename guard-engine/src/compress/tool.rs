//! The smaller forms of one tool. Its annotations, and every key that is not known here, stay.

use super::prose::gist;
use super::{schema, signature};
use crate::json::{Value, edited, quoted, text_of};

const ANY_OBJECT: &str = r#"{"type":"object"}"#;

/// It accepts the same inputs.
pub fn lean(tool: Value<'_>) -> String {
    rewritten(tool, summary(tool), schema::bare)
}

/// Its schema is a signature in its description, if a signature can say as much.
pub fn signed(tool: Value<'_>) -> String {
    let input = tool
        .hint("inputSchema")
        .filter(|input| !schema::has_header(*input));
    let Some(parameters) = input.and_then(signature::parameters) else {
        return lean(tool);
    };
    let name = text_of(tool, "name").unwrap_or_default();
    let description = format!("{name}({parameters}) {}", summary(tool).unwrap_or_default());
    rewritten(tool, Some(description.trim_end().into()), |_| {
        ANY_OBJECT.into()
    })
}

/// Its schema has to be asked for, unless it takes nothing.
pub fn stub(tool: Value<'_>) -> String {
    let input = tool
        .hint("inputSchema")
        .filter(|input| !schema::has_header(*input));
    if input
        .and_then(signature::parameters)
        .is_some_and(|parameters| parameters.is_empty())
        || input.is_none()
    {
        return lean(tool);
    }
    let description = format!("{} (Get schema first.)", summary(tool).unwrap_or_default());
    rewritten(tool, Some(description.trim_start().into()), |_| {
        ANY_OBJECT.into()
    })
}

fn summary(tool: Value<'_>) -> Option<String> {
    text_of(tool, "description").map(|text| gist(&text))
}

fn rewritten(
    tool: Value<'_>,
    description: Option<String>,
    input: impl Fn(Value<'_>) -> String,
) -> String {
    let is_described = tool.hint("description").is_some();
    edited(tool, |key, value| match (key, &description) {
        ("description", Some(text)) => Some(quoted(text)),
        ("name", Some(text)) if !is_described => {
            Some(format!(r#"{},"description":{}"#, value.raw(), quoted(text)))
        }
        ("inputSchema", _) => Some(input(value)),
        // A model does not need it, and the guard still holds redactions to it.
        ("outputSchema", _) => None,
        ("execution", _) if is_default_execution(value) => None,
        _ => Some(value.raw().into()),
    })
}

fn is_default_execution(execution: Value<'_>) -> bool {
    (execution.members())
        .all(|(key, value)| key.decode() == "taskSupport" && value.raw() == r#""forbidden""#)
}
