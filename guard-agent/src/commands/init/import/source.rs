//! A part of the original file, from which keys are taken one by one.

use anyhow::{Result, anyhow};
use guard_engine::sanitised;
use serde_json::{Map, Value};

/// One object of the original file, with the keys that have not been converted yet.
pub struct Section {
    path: String,
    members: Map<String, Value>,
}

impl Section {
    pub fn root(value: Value) -> Self {
        Self {
            path: String::new(),
            members: value.as_object().cloned().unwrap_or_default(),
        }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The path of one of its keys, as it may be shown.
    pub fn key(&self, name: &str) -> String {
        match self.path.is_empty() {
            true => sanitised(name),
            false => format!("{}.{}", self.path, sanitised(name)),
        }
    }

    /// Those that have not been taken.
    pub fn names(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.members.get(name).is_some_and(|it| !it.is_null())
    }

    pub fn take(&mut self, name: &str) -> Option<Value> {
        self.members.shift_remove(name).filter(|it| !it.is_null())
    }

    fn typed<T>(
        &mut self,
        name: &str,
        wanted: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.take(name) else {
            return Ok(None);
        };
        let unquoted = value.as_str().and_then(|it| serde_json::from_str(it).ok());
        let fix = match unquoted.is_some_and(|it| read(&it).is_some()) {
            true => ": remove the quotes",
            false => "",
        };
        (read(&value).map(Some)).ok_or_else(|| anyhow!("`{}` takes {wanted}{fix}", self.key(name)))
    }

    /// An empty one if it is absent.
    pub fn section(&mut self, name: &str) -> Result<Self> {
        let members = self.typed(name, "keys with values", |it| it.as_object().cloned())?;
        Ok(Self {
            path: self.key(name),
            members: members.unwrap_or_default(),
        })
    }

    /// For a map from names to sections.
    pub fn sections(&mut self, name: &str) -> Result<Vec<(String, Self)>> {
        let mut map = self.section(name)?;
        let names = map.names().into_iter();
        names
            .map(|name| Ok((name.clone(), map.section(&name)?)))
            .collect()
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, "`true` or `false`", Value::as_bool)
    }

    pub fn number(&mut self, name: &str) -> Result<Option<f64>> {
        self.typed(name, "a number", |it| it.as_f64().filter(|it| *it >= 0.0))
    }

    /// Rounded down, which for a limit is the strict way.
    pub fn count(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.number(name)?.map(|it| it as u64))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.typed(name, "a text", |it| it.as_str().map(Into::into))
    }

    pub fn choice(&mut self, name: &str, words: &[&'static str]) -> Result<Option<&'static str>> {
        let wanted = format!("one of {}", words.join(", "));
        self.typed(name, &wanted, |value| {
            words.iter().copied().find(|it| value == it)
        })
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        self.typed(name, "a list of texts", |it| {
            serde_json::from_value(it.clone()).ok()
        })
    }
}
