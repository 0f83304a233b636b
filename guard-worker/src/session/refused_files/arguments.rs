//! Tells the paths that a client has named from those that a server needs for itself.

use std::{collections::HashSet, path::Path};

use serde_json::Value;

const MAX_REQUEST_BYTES: usize = 256 * 1024;
const MAX_NAMES: usize = 1024;
/// The kernel's limit on a file's name.
const MAX_NAME_BYTES: usize = 255;

/// The file names in the arguments of a session's latest calls.
#[derive(Default)]
pub struct NamedFiles {
    names: HashSet<String>,
    /// There was too much to keep, so any path may be among them.
    is_incomplete: bool,
}

impl NamedFiles {
    /// For each frame of the client's. `is_idle` says that no earlier call is under way.
    pub fn note(&mut self, frame: &[u8], is_idle: bool) {
        let parsed = (frame.len() <= MAX_REQUEST_BYTES).then(|| serde_json::from_slice(frame).ok());
        let messages = match parsed.flatten() {
            Some(Value::Array(batch)) => batch,
            Some(message) => vec![message],
            None => {
                self.is_incomplete = true;
                return;
            }
        };
        let given = messages.iter().flat_map(|message| {
            ["/params/arguments", "/params/uri"].map(|place| message.pointer(place))
        });
        let mut pending = Vec::from_iter(given.flatten());
        if is_idle && !pending.is_empty() {
            *self = Self::default();
        }
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => self.note_text(text),
                Value::Array(items) => pending.extend(items),
                Value::Object(members) => pending.extend(members.values()),
                _ => {}
            }
        }
    }

    /// The text may be one path, or a command with several.
    fn note_text(&mut self, text: &str) {
        let words = text.split(|character: char| {
            character.is_whitespace() || "\"'`;|&<>()=,".contains(character)
        });
        let names = (words.chain([text])).filter_map(|word| Path::new(word).file_name()?.to_str());
        for name in names.filter(|name| name.len() <= MAX_NAME_BYTES) {
            if self.names.len() == MAX_NAMES {
                self.is_incomplete = true;
                return;
            }
            self.names.insert(name.into());
        }
    }

    /// Whether the path is one that was named, lies below one, or is one with an ending added.
    pub fn include(&self, path: &Path) -> bool {
        let is_named = |name: &str| {
            let mut ends = name
                .match_indices('.')
                .map(|(end, _)| end)
                .chain([name.len()]);
            ends.any(|end| {
                name.get(..end)
                    .is_some_and(|start| self.names.contains(start))
            })
        };
        self.is_incomplete || path.iter().any(|name| is_named(&name.to_string_lossy()))
    }
}
