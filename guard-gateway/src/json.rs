//! A JSON object whose values stay as they were written.
//!
//! Repeated and re-cased keys are kept, so the engine sees them and refuses the message. A member
//! such as `params` or `_meta` is parsed once, when it is first read, and an edit copies nothing until
//! the whole message is written out.

use std::{cell::OnceCell, fmt, rc::Rc};

use bytes::Bytes;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A message or a part of one, to read and edit member by member. A clone shares the members.
#[derive(Clone, Default)]
pub struct Object(Rc<Vec<(String, Value)>>);

/// A member's value. Its other form is made when first needed, and kept.
#[derive(Clone)]
enum Value {
    Written(Bytes, OnceCell<Option<Object>>),
    Edited(Object, OnceCell<Bytes>),
}

impl Value {
    fn written(json: Bytes) -> Self {
        Self::Written(json, OnceCell::new())
    }

    fn json(&self) -> &Bytes {
        match self {
            Self::Written(json, _) => json,
            Self::Edited(object, json) => json.get_or_init(|| object.to_bytes()),
        }
    }

    fn object(&self) -> Option<&Object> {
        match self {
            Self::Written(json, object) => object.get_or_init(|| Object::parse(json)).as_ref(),
            Self::Edited(object, _) => Some(object),
        }
    }
}

struct Members<'a>(&'a Bytes);

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Object;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((
                key,
                Value::written(self.0.slice_ref(value.get().as_bytes())),
            ));
        }
        Ok(Object(Rc::new(members)))
    }
}

fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

pub fn raw(value: impl Into<serde_json::Value>) -> Bytes {
    value.into().to_string().into()
}

pub fn elements(json: &Bytes) -> Option<Vec<Bytes>> {
    let elements: Vec<&RawValue> = serde_json::from_slice(without_bom(json)).ok()?;
    let slice = |element: &RawValue| json.slice_ref(element.get().as_bytes());
    Some(elements.into_iter().map(slice).collect())
}

pub fn array(elements: impl IntoIterator<Item = Bytes>) -> Bytes {
    let joined = Vec::from_iter(elements).join(&b',');
    [b"[", &*joined, b"]"].concat().into()
}

impl From<Object> for Bytes {
    fn from(object: Object) -> Self {
        object.to_bytes()
    }
}

impl Object {
    pub fn parse(json: &Bytes) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_slice(without_bom(json));
        let object = parser.deserialize_map(Members(json)).ok()?;
        parser.end().ok().map(|()| object)
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.json()))
    }

    /// A null counts as absent.
    fn value(&self, key: &str) -> Option<&Value> {
        let (_, value) = self.0.iter().find(|(name, _)| name == key)?;
        let is_null = matches!(value, Value::Written(json, _) if json == "null");
        (!is_null).then_some(value)
    }

    /// A member's JSON.
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.value(key).map(Value::json)
    }

    pub fn get_object(&self, key: &str) -> Option<Self> {
        self.value(key)?.object().cloned()
    }

    pub fn has(&self, key: &str) -> bool {
        self.value(key).is_some()
    }

    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.get(key)?).ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.read(key)
    }

    /// Empty if the member is missing or is no object.
    pub fn object(&self, key: &str) -> Self {
        self.get_object(key).unwrap_or_default()
    }

    pub fn list(&self, key: &str) -> Vec<Bytes> {
        self.get(key).and_then(elements).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, json: impl Into<Bytes>) {
        self.set_value(key, Value::written(json.into()));
    }

    /// Like [`Self::set`] with no copy, so the buffer that `object` was parsed from stays in memory.
    pub fn set_object(&mut self, key: &str, object: Self) {
        self.set_value(key, Value::Edited(object, OnceCell::new()));
    }

    /// Every spelling of the key gets the value, so that no parser can read the old one.
    fn set_value(&mut self, key: &str, value: Value) {
        let members = Rc::make_mut(&mut self.0);
        for (name, old) in members.iter_mut() {
            if name.eq_ignore_ascii_case(key) {
                *old = value.clone();
            }
        }
        if members.iter().all(|(name, _)| name != key) {
            members.push((key.into(), value));
        }
    }

    pub fn remove(&mut self, key: &str) {
        if self.0.iter().any(|(name, _)| name == key) {
            Rc::make_mut(&mut self.0).retain(|(name, _)| name != key);
        }
    }

    /// Changes a member that is an object, or makes one. Any other value is left as it is.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        let before = match self.value(key).map(Value::object) {
            Some(Some(object)) => object.clone(),
            Some(None) => return,
            None => Self::default(),
        };
        // While `before` shares the members, any change moves them.
        let mut after = before.clone();
        change(&mut after);
        if !Rc::ptr_eq(&before.0, &after.0) {
            self.set_object(key, after);
        }
    }

    /// Changes each object in a member that is an array.
    pub fn edit_each(&mut self, key: &str, change: impl Fn(&mut Self)) {
        let Some(items) = self.get(key).and_then(elements) else {
            return;
        };
        let changed = items.into_iter().map(|json| {
            Self::parse(&json).map_or(json, |mut item| {
                change(&mut item);
                item.to_bytes()
            })
        });
        self.set(key, array(changed));
    }

    pub fn with(mut self, key: &str, value: impl Into<Bytes>) -> Self {
        self.set(key, value);
        self
    }

    pub fn set_default(&mut self, key: &str, value: impl Into<Bytes>) {
        if !self.has(key) {
            self.set(key, value);
        }
    }

    /// Changes `params._meta`.
    pub fn edit_meta(&mut self, change: impl FnOnce(&mut Self)) {
        self.edit("params", |params| params.edit("_meta", change));
    }

    pub fn meta(&self) -> Self {
        self.object("params").object("_meta")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut json = Vec::with_capacity(self.size());
        self.write(&mut json);
        json.into()
    }

    /// The length of its JSON, unless a key needs escapes.
    fn size(&self) -> usize {
        let sizes = self.0.iter().map(|(key, value)| match value {
            Value::Written(json, _) => key.len() + json.len() + 4,
            Value::Edited(object, _) => key.len() + object.size() + 4,
        });
        sizes.sum::<usize>() + 2
    }

    fn write(&self, json: &mut Vec<u8>) {
        json.push(b'{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            json.extend((index > 0).then_some(b','));
            // A string can always be written to a `Vec`.
            let _ = serde_json::to_writer(&mut *json, key);
            json.push(b':');
            match value {
                Value::Written(value, _) => json.extend_from_slice(value),
                Value::Edited(object, _) => object.write(json),
            }
        }
        json.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &'static str) -> Object {
        Object::parse(&json.into()).unwrap()
    }

    #[test]
    fn an_edit_that_changes_nothing_leaves_the_member_as_it_was_written() {
        let json = r#"{"params":{ "a" : 1.0 },"other":[ ]}"#;
        let mut message = parse(json);
        message.edit_meta(|meta| meta.remove("absent"));
        message.edit("other", |other| other.set("a", "1"));
        assert_eq!(message.to_bytes(), json);
    }

    #[test]
    fn an_edit_reaches_every_spelling_of_its_key_and_no_clone() {
        let original = parse(r#"{"params":{"name":"a","NAME":"b"},"Params":7}"#);
        let mut edited = original.clone();
        edited.edit("params", |params| params.set("name", raw("c")));
        let params = r#"{"name":"c","NAME":"c"}"#;
        assert_eq!(
            edited.to_bytes(),
            format!(r#"{{"params":{params},"Params":{params}}}"#)
        );
        assert_eq!(original.object("params").text("name").unwrap(), "a");
    }

    #[test]
    fn arguments_are_not_parsed_or_copied_again_by_reads_and_edits() {
        let mut message = parse(r#"{"params":{"arguments":{"a":1}}}"#);
        let params = message.object("params");
        assert!(Rc::ptr_eq(&params.0, &message.object("params").0));
        message.edit_meta(|meta| meta.set("progressToken", "1"));
        let address = |params: Object| params.get("arguments").unwrap().as_ptr();
        assert_eq!(address(message.object("params")), address(params));
    }
}
