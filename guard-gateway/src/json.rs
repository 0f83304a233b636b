//! A JSON object whose values stay as they were written.
//!
//! Repeated and re-cased keys are kept, so the engine sees them and refuses the message.

use std::fmt;

use bytes::Bytes;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Default)]
pub struct Object(Vec<(String, Bytes)>);

struct Members<'a>(&'a Bytes);

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Object;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((key, self.0.slice_ref(value.get().as_bytes())));
        }
        Ok(Object(members))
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
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        let (_, value) = self.members().find(|(name, _)| *name == key)?;
        (value != "null").then_some(value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.get(key)?).ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.read(key)
    }

    /// Empty if the member is missing or is no object.
    pub fn object(&self, key: &str) -> Self {
        self.get(key).and_then(Self::parse).unwrap_or_default()
    }

    pub fn list(&self, key: &str) -> Vec<Bytes> {
        self.get(key).and_then(elements).unwrap_or_default()
    }

    /// Every spelling of the key gets the value, so that no parser can read the old one.
    pub fn set(&mut self, key: &str, value: impl Into<Bytes>) {
        let value = value.into();
        for (_, old) in (self.0.iter_mut()).filter(|(name, _)| name.eq_ignore_ascii_case(key)) {
            *old = value.clone();
        }
        if self.members().all(|(name, _)| name != key) {
            self.0.push((key.into(), value));
        }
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

    pub fn remove(&mut self, key: &str) -> Option<Bytes> {
        let value = self.get(key).cloned();
        self.0.retain(|(name, _)| name != key);
        value
    }

    /// Changes a member that is an object, or makes one. Any other value is left as it is.
    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut Self)) {
        let old = self.get(key).map(Self::parse);
        if let Some(mut inner) = old.unwrap_or(Some(Self::default())) {
            let before = inner.0.clone();
            change(&mut inner);
            let is_same = |(a, b): (&(String, Bytes), &(String, Bytes))| {
                a.0 == b.0 && std::ptr::eq(&*a.1, &*b.1)
            };
            let is_unchanged =
                before.len() == inner.0.len() && before.iter().zip(&inner.0).all(is_same);
            if !is_unchanged {
                self.set(key, inner);
            }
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
        let size = self
            .0
            .iter()
            .map(|(key, value)| key.len() + value.len() + 4);
        let mut json = Vec::with_capacity(size.sum::<usize>() + 2);
        json.push(b'{');
        for (index, (key, value)) in self.members().enumerate() {
            json.extend((index > 0).then_some(b','));
            json.extend_from_slice(&raw(key));
            json.push(b':');
            json.extend_from_slice(value);
        }
        json.push(b'}');
        json.into()
    }
}
