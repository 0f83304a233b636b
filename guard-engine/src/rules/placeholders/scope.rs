//! What the names in a call that writes say of its arguments.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use super::leftovers::WriteTarget;
use crate::detect::purpose::Purpose;
use crate::json::{Str, Value};
use crate::normalise::words::{ends_in, has_any};
use crate::placeholder::{Locator, Source, Target};

/// The last words of arguments that hold a file's text. `base` is of `base64`.
const TEXT_KEYS: &[&str] = &[
    "base",
    "body",
    "code",
    "content",
    "data",
    "diff",
    "line",
    "new",
    "patch",
    "replacement",
    "source",
    "str",
    "string",
    "text",
    "value",
];
const OLD_WORDS: &[&str] = &["find", "needle", "old", "original", "search"];
const NEW_WORDS: &[&str] = &["new", "repl", "replace", "replacement", "updated"];

/// The last words of arguments that say how to edit, such as `search_mode`.
const OPTION_KEYS: &[&str] = &["flags", "mode", "scope", "type"];

/// What the objects round an argument say of it.
#[derive(Clone, Default)]
pub struct Scope<'a> {
    pub locator: Locator<'a>,
    /// The locator's target, once an argument has needed it.
    pub written: Rc<OnceCell<Option<Rc<Written>>>>,
    /// The text to be replaced is a regular expression, in which a value would mean something else.
    pub is_regex: bool,
    pub replaces_all: bool,
    pub is_dry_run: bool,
}

impl<'a> Scope<'a> {
    pub fn enter(&mut self, object: Value<'a>) {
        let count = self.locator.count();
        self.locator.add(object);
        if self.locator.count() != count {
            self.written = Rc::default();
        }
        for (key, value) in object.members() {
            let key = key.decode();
            let is_on = value.raw() == "true";
            let is_many = value.raw().parse().is_ok_and(|count: u64| count > 1);
            self.is_regex |= is_on && has_any(&key, &["regex", "regexp"]);
            self.is_regex |= ends_in(&key, OPTION_KEYS) && value.raw() == "\"regex\"";
            self.replaces_all |=
                (is_on || is_many) && has_any(&key, &["all", "global", "replacement"]);
            self.is_dry_run |= is_on && has_any(&key, &["dry", "preview"]);
        }
    }
}

/// A target of the call.
pub struct Written {
    pub target: Target,
    /// With its id.
    pub source: Option<(u64, Arc<Source>)>,
}

impl Written {
    pub fn destination(&self) -> WriteTarget<'_> {
        WriteTarget {
            target: &self.target,
            source: self.source.as_ref().map(|(_, source)| &**source),
        }
    }
}

/// An argument that may be half of an edit.
pub struct Half<'a> {
    pub key: Cow<'a, str>,
    pub text: Str<'a>,
}

impl Half<'_> {
    pub fn is_pattern(&self) -> bool {
        is_pattern(&self.key)
    }
}

fn is_pattern(key: &str) -> bool {
    matches!(key, "pattern" | "regex" | "regexp")
}

/// The object's texts that may be replaced, and those that may replace them. Of several, the
/// server heeds one, and it is not known which.
pub fn halves(object: Value<'_>) -> (Vec<Half<'_>>, Vec<Half<'_>>) {
    let mut old = Vec::new();
    let mut new = Vec::new();
    for (key, value) in object.members() {
        let key = key.decode();
        let is_text = !matches!(Purpose::named(&key), Purpose::Path | Purpose::Name)
            && !ends_in(&key, OPTION_KEYS);
        match value.as_str().filter(|_| is_text) {
            Some(text) if has_any(&key, OLD_WORDS) || is_pattern(&key) => {
                old.push(Half { key, text })
            }
            Some(text) if has_any(&key, NEW_WORDS) => new.push(Half { key, text }),
            _ => {}
        }
    }
    (old, new)
}

pub fn holds_file_text(key: &str) -> bool {
    ends_in(key, TEXT_KEYS) && !has_any(key, &["commit", "message"])
}

/// What a search finds would tell the model about a value in it.
pub fn is_search(key: &str) -> bool {
    let purpose = Purpose::named(key);
    has_any(key, OLD_WORDS)
        || matches!(
            purpose,
            Purpose::Search | Purpose::Pattern | Purpose::Filter
        )
}
