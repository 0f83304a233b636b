//! What an input schema says about a tool's arguments, boiled down to a few bytes for each.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};

use super::audience::{describes_prompt, is_for_agent, is_model_setting, names_prompt};
use crate::detect::purpose::{Purpose, names_recipient};
use crate::json::{Kind, Value};
use crate::normalise::words::lax_key;

/// The most properties, and the most listed values, that are kept for one tool.
const MAX_ENTRIES: usize = 512;

/// A key is hashed again for each element of its array, so only its start is.
const MAX_KEY_CHARACTERS: usize = 128;

/// What one tool's input schema says about the purpose of each argument. Properties are known by
/// name alone, at whatever depth, so no `$ref` has to be followed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SchemaHints {
    /// Sorted by digest.
    properties: Vec<(u64, Purpose)>,
    /// Digests of a property's name with one value of its `enum`, sorted.
    choices: Vec<u64>,
    /// Digests of the properties that are described as whoever receives something.
    recipients: Vec<u64>,
    /// Some property is a model's input.
    takes_a_prompt: bool,
    /// Some property is named as one of a model's settings.
    takes_a_model: bool,
    /// Some property is the input of an agent, who may be a person.
    addresses_an_agent: bool,
}

/// Only the server could gain from a collision, and these rules are there to protect it.
fn digest(key: &str, value: &str) -> u64 {
    let mut hasher = crate::snapshot::hasher();
    lax_key(key)
        .take(MAX_KEY_CHARACTERS)
        .for_each(|character| hasher.write_u32(character.into()));
    hasher.write(value.as_bytes());
    hasher.finish()
}

/// As in "The recipient's handle", but not in "Text to send".
fn describes_recipient(description: &str) -> bool {
    let mut words = description.split([' ', '\'']);
    let head = words.find(|word| {
        !["the", "a", "an"]
            .iter()
            .any(|article| word.eq_ignore_ascii_case(article))
    });
    head.is_some_and(names_recipient)
}

impl SchemaHints {
    pub fn of(schema: Value<'_>) -> Self {
        let mut hints = Self::default();
        hints.read(schema);
        hints.properties.sort_by_key(|&(digest, _)| digest);
        hints.properties.dedup_by_key(|&mut (digest, _)| digest);
        hints.choices.sort_unstable();
        hints
    }

    pub fn entries(&self) -> usize {
        self.properties.len() + self.choices.len() + self.recipients.len()
    }

    /// `None` if the schema does not have this property.
    pub fn purpose(&self, key: &str) -> Option<Purpose> {
        let wanted = digest(key, "");
        let at = (self.properties).binary_search_by_key(&wanted, |&(digest, _)| digest);
        self.properties.get(at.ok()?).map(|&(_, purpose)| purpose)
    }

    /// Whether the server itself offers this value.
    pub fn lists(&self, key: &str, value: &str) -> bool {
        !self.choices.is_empty() && self.choices.binary_search(&digest(key, value)).is_ok()
    }

    pub fn is_recipient(&self, key: &str) -> bool {
        !self.recipients.is_empty() && self.recipients.contains(&digest(key, ""))
    }

    pub fn takes_a_prompt(&self) -> bool {
        self.takes_a_prompt
    }

    pub fn takes_a_model(&self) -> bool {
        self.takes_a_model
    }

    pub fn addresses_an_agent(&self) -> bool {
        self.addresses_an_agent
    }

    fn read(&mut self, schema: Value<'_>) {
        schema.elements().for_each(|branch| self.read(branch));
        for (keyword, inner) in schema.members() {
            match keyword.encoded() {
                "properties" => {
                    for (name, property) in inner.members() {
                        self.read_property(&name.decode(), property);
                        self.read(property);
                    }
                }
                "$defs" | "definitions" => inner.members().for_each(|(_, one)| self.read(one)),
                "items" | "anyOf" | "oneOf" | "allOf" | "additionalProperties" => self.read(inner),
                _ => {}
            }
        }
    }

    fn read_property(&mut self, name: &str, property: Value<'_>) {
        // A list's or an optional value's own keywords are one level down.
        let branches = ["anyOf", "oneOf"]
            .into_iter()
            .filter_map(|key| property.hint(key));
        let forms = [property].into_iter().chain(property.hint("items"));
        let forms = forms.chain(branches.flat_map(Value::elements));
        let mut format = None;
        let mut description = None;
        for form in forms.filter(|form| form.kind() == Kind::Object) {
            let text = |key| Some(form.hint(key)?.as_str()?.decode());
            format = format.or_else(|| Purpose::formatted(&text("format")?));
            if let Some(text) = text("description") {
                description = description.or_else(|| Purpose::described(&text));
                if describes_recipient(&text) && self.recipients.len() < MAX_ENTRIES {
                    self.recipients.push(digest(name, ""));
                }
                self.takes_a_prompt |= describes_prompt(&text);
            }
            let listed = form.hint("enum").into_iter().flat_map(Value::elements);
            let listed = listed
                .filter_map(Value::as_str)
                .take(MAX_ENTRIES - self.choices.len());
            (self.choices).extend(listed.map(|value| digest(name, &value.decode())));
        }
        self.takes_a_prompt |= names_prompt(name) && !is_for_agent(name);
        self.takes_a_model |= is_model_setting(name);
        self.addresses_an_agent |= is_for_agent(name);
        let purpose = match (Purpose::named(name), format, description) {
            (Purpose::Url, Some(Purpose::Uri), _) => Purpose::Url,
            (_, Some(format), _) => format,
            (Purpose::Unknown, _, Some(described)) => described,
            (
                Purpose::Search,
                _,
                Some(described @ (Purpose::Code | Purpose::Pattern | Purpose::Filter)),
            ) => described,
            (named, ..) => named,
        };
        if self.properties.len() < MAX_ENTRIES {
            self.properties.push((digest(name, ""), purpose));
        }
    }
}
