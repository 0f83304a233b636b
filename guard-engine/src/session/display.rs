//! Shows a held message to an approver.

use crate::json::{Document, Kind, Value};
use crate::model::Held;
use crate::sanitise::{visible, without_secrets};

impl Held {
    /// The whole message for an approver to read, one value a line, with nothing invisible.
    ///
    /// Credentials, SSNs and cards are masked. Addresses are not: they are what is being approved.
    pub fn show(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let Ok(document) = Document::parse(&self.line) else {
            return lines;
        };
        let root = document.root();
        let message = match root.kind() {
            Kind::Array => root.elements().next().unwrap_or(root),
            _ => root,
        };
        for (key, value) in message.members() {
            let key = key.decode();
            if !matches!(&*key, "jsonrpc" | "id") {
                show(&mut lines, 0, &key, value);
            }
        }
        lines
    }
}

/// Parsing has bounded the depth.
fn show(lines: &mut Vec<String>, depth: usize, key: &str, value: Value<'_>) {
    let scalar = match value.kind() {
        Kind::Object if value.members().next().is_some() => String::new(),
        Kind::Array if value.elements().next().is_some() => String::new(),
        _ => (value.as_str()).map_or(value.raw().into(), |text| format!("\"{}\"", text.decode())),
    };
    // With its key, since that is often what tells a password from a word.
    let line = without_secrets(format!("{key}: {scalar}").trim_end());
    lines.push("  ".repeat(depth) + &visible(&line));
    match value.kind() {
        Kind::Object => {
            (value.members())
                .for_each(|(key, member)| show(lines, depth + 1, &key.decode(), member));
        }
        Kind::Array => (value.elements().enumerate())
            .for_each(|(index, element)| show(lines, depth + 1, &index.to_string(), element)),
        _ => {}
    }
}
