//! Writes YAML in which no name, whoever chose it, can be anything but text.

use guard_engine::visible;
use serde_json::{Map, Value};

/// The longest map that stays on one line.
const INLINE_BYTES: usize = 80;

/// The YAML text so far.
#[derive(Default)]
pub struct Document(pub String);

impl Document {
    pub fn comment(&mut self, depth: usize, text: &str) {
        let text = visible(text).replace(is_noncharacter, "?");
        self.line(depth, format!("# {text}").trim_end());
    }

    pub fn line(&mut self, depth: usize, text: &str) {
        self.0.extend(["  ".repeat(depth).as_str(), text, "\n"]);
    }

    /// A key whose members follow.
    pub fn open(&mut self, depth: usize, key: &str) {
        self.line(depth, &format!("{}:", string(key)));
    }

    /// One element of a list, on one line, with a comment if that is not empty.
    pub fn item(&mut self, depth: usize, item: &Value, comment: &str) {
        self.line(depth, &format!("- {}", inline(item)));
        if !comment.is_empty() {
            self.0.pop();
            self.comment(1, comment);
        }
    }

    pub fn members(&mut self, depth: usize, members: &Map<String, Value>) {
        for (key, value) in members {
            self.member(depth, key, value);
        }
    }

    pub fn member(&mut self, depth: usize, key: &str, value: &Value) {
        let short = inline(value);
        match value {
            Value::Object(members)
                if short.len() > INLINE_BYTES || (depth == 0 && !members.is_empty()) =>
            {
                self.open(depth, key);
                self.members(depth + 1, members);
            }
            Value::Array(items) if short.len() > INLINE_BYTES => {
                self.open(depth, key);
                items.iter().for_each(|item| self.item(depth + 1, item, ""));
            }
            _ => self.line(depth, &format!("{}: {short}", string(key))),
        }
    }
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(inline)).join(", ")),
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| format!("{}: {}", string(key), inline(value));
            format!(
                "{{{}}}",
                Vec::from_iter(members.iter().map(member)).join(", ")
            )
        }
        other => other.to_string(),
    }
}

fn string(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_lowercase())
        && (text.bytes()).all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'));
    let is_taken = [
        "null", "true", "false", "yes", "no", "on", "off", "y", "n", "nan", "inf",
    ];
    if is_word && !is_taken.contains(&text) {
        return text.into();
    }
    let escaped = text.chars().map(|character| match character.to_string() {
        plain if plain == "\"" || plain == "\\" => format!("\\{plain}"),
        plain if visible(&plain) == plain && !is_noncharacter(character) => plain,
        _ => format!("\\U{:08X}", u32::from(character)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// YAML allows neither in a file.
fn is_noncharacter(character: char) -> bool {
    matches!(character, '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_text_is_read_back_as_it_was(text in "(?s).{0,12}|[a-z<:#*&!' \"\\\\\n-]{0,5}") {
            let (mut document, value) = (Document::default(), json!({&text: [&text]}));
            document.comment(0, &text);
            document.member(0, "key", &value);
            let read = guard_engine::read_yaml("test", document.0.as_bytes()).unwrap();
            prop_assert_eq!(read, json!({"key": value}));
        }
    }
}
