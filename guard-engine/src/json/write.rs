//! Builds new JSON text from parts of a document. Whatever is kept keeps its bytes.

use super::Value;

/// Text as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// An object with what `edit` gives for each member's value, and without those that it drops.
pub fn edited<'a>(
    object: Value<'a>,
    mut edit: impl FnMut(&str, Value<'a>) -> Option<String>,
) -> String {
    let members = object.members().filter_map(|(key, value)| {
        let value = edit(&key.decode(), value)?;
        Some(format!("\"{}\":{value}", key.encoded()))
    });
    format!("{{{}}}", members.collect::<Vec<_>>().join(","))
}

/// An object with this JSON for one member's value.
pub fn with_member(object: Value<'_>, name: &str, json: &str) -> String {
    edited(object, |key, value| {
        Some(if key == name { json } else { value.raw() }.into())
    })
}

pub fn array(items: impl IntoIterator<Item = impl std::borrow::Borrow<str>>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(","))
}
