//! Visits every value of a call's arguments, with what it is for.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::hints::SchemaHints;
use super::tool::ToolTraits;
use crate::detect::purpose::Purpose::{self, *};
use crate::json::{Ambiguous, Document, Kind, Value};
use crate::normalise::words::{self, lax_key};

/// How many times JSON is looked for inside a string.
const MAX_UNWRAPPINGS: usize = 2;

/// One string, and what is known about it.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    pub key: &'a str,
    pub text: &'a str,
    /// In the line, of the token that holds it.
    pub offset: usize,
    /// How many objects it is inside.
    pub depth: usize,
    /// It is JSON, whose own values have been visited.
    pub is_structure: bool,
    pub purpose: Purpose,
    /// The folder that the tool takes a relative path from, if the call names one.
    pub base: Option<&'a str>,
    pub traits: ToolTraits,
}

/// Receives the arguments of a call from [`arguments`].
pub trait ArgumentVisitor {
    /// What the tool's input schema says.
    fn hints(&self) -> Option<&SchemaHints>;
    /// Whether a value with this purpose need not be read.
    fn skips(&self, purpose: Purpose) -> bool;
    /// `parent` is the purpose of the object that has the key.
    fn key(&mut self, _key: &str, _offset: usize, _value: Value<'_>, _parent: Purpose) {}
    fn string(&mut self, argument: Argument<'_>);
}

struct Walk<'w, V> {
    visitor: &'w mut V,
    /// Of the outermost string, while JSON inside one is read.
    wrapper_offset: Option<usize>,
    traits: ToolTraits,
    /// The key and the value of the argument that names a base folder.
    base: Option<(Cow<'w, str>, Cow<'w, str>)>,
    unwrappings: usize,
    /// How many objects the current value is inside.
    depth: usize,
}

pub fn arguments<'w>(
    visitor: &'w mut impl ArgumentVisitor,
    tool: &str,
    arguments: Value<'w>,
) -> Result<(), Ambiguous> {
    let mut walk = Walk::new(visitor, tool);
    if arguments.kind() != Kind::Object {
        return walk.value("", arguments, Unknown);
    }
    let named = |(key, value): (crate::json::Str<'w>, _)| {
        let key = key.decode();
        let declared = walk.declared(&key);
        (
            declared.unwrap_or_else(|| Purpose::named(&key)),
            declared.is_some(),
            key,
            value,
        )
    };
    // The first few are kept. Calls rarely have more, and a huge one must not be copied.
    let first: SmallVec<[_; 8]> = arguments.members().take(8).map(named).collect();
    for (_, is_declared, key, value) in first.into_iter().filter(|member| member.0 == Path) {
        walk.traits.given_a_path();
        // A server ignores an argument that it does not know, so a made-up one must not change the
        // base folder.
        if is_base(&key) && (is_declared || (walk.traits.is_git && key == "repo_path")) {
            walk.base = value.as_str().map(|folder| (key, folder.decode()));
        }
    }
    walk.object(arguments, None)
}

/// Visits one argument that comes without a tool.
pub fn argument(
    visitor: &mut impl ArgumentVisitor,
    key: &str,
    value: Value<'_>,
) -> Result<(), Ambiguous> {
    let mut walk = Walk::new(visitor, "");
    walk.depth = 1;
    walk.value(key, value, walk.purpose(key, None))
}

fn is_base(key: &str) -> bool {
    let bases = [
        "base", "cwd", "project", "repo", "root", "workdir", "working",
    ];
    words::backwards(key).any(|word| bases.contains(&word.as_str()))
}

impl<'w, V: ArgumentVisitor> Walk<'w, V> {
    fn new(visitor: &'w mut V, tool: &str) -> Self {
        Self {
            visitor,
            wrapper_offset: None,
            traits: ToolTraits::of(tool),
            base: None,
            unwrappings: 0,
            depth: 0,
        }
    }

    fn declared(&self, key: &str) -> Option<Purpose> {
        self.visitor.hints()?.purpose(key)
    }

    fn purpose(&self, key: &str, parent: Option<Purpose>) -> Purpose {
        let own = self.declared(key).unwrap_or_else(|| Purpose::named(key));
        match (parent, self.traits.refine(key, own)) {
            // The keys of a filter are the names of a record's fields.
            (Some(Filter | Search), _) => Filter,
            (Some(parent), Unknown) if parent.is_text() || parent == Options => parent,
            (_, own) => own,
        }
    }

    fn object(&mut self, object: Value<'_>, parent: Option<Purpose>) -> Result<(), Ambiguous> {
        let mut read = SmallVec::<[Cow<'_, str>; 8]>::new();
        for (key, value) in object.members() {
            let offset = self.wrapper_offset.unwrap_or(key.span().start);
            let key = key.decode();
            let mut purpose = self.purpose(&key, parent);
            if parent == Some(Path) && key.contains(['/', '.']) {
                // A map from each file to its content.
                self.string("", (&key, offset), Path)?;
                purpose = self.traits.refine(&key, Prose);
            }
            self.visitor
                .key(&key, offset, value, parent.unwrap_or(Unknown));
            self.depth += 1;
            self.value(&key, value, purpose)?;
            self.depth -= 1;
            // Further in, keys are often data: an environment has `http_proxy` and `HTTP_PROXY`.
            let is_read = match parent {
                None => purpose != Unknown,
                Some(parent) => parent != Options && matches!(purpose, Path | Url | Uri | Host),
            };
            if is_read {
                read.push(key);
            }
        }
        read.sort_unstable_by(|a, b| lax_key(a).cmp(lax_key(b)));
        let are_distinct = read.is_sorted_by(|a, b| lax_key(a).ne(lax_key(b)));
        are_distinct.then_some(()).ok_or(Ambiguous)
    }

    fn value(&mut self, key: &str, value: Value<'_>, purpose: Purpose) -> Result<(), Ambiguous> {
        let offset = self.wrapper_offset.unwrap_or(value.start());
        match (value.kind(), value.as_str()) {
            (Kind::String, _) if self.visitor.skips(purpose) => Ok(()),
            (_, Some(text)) => self.string(key, (&text.decode(), offset), purpose),
            (Kind::Object, _) => self.object(value, Some(purpose)),
            (Kind::Array, _) => {
                (value.elements()).try_for_each(|one| self.value(key, one, purpose))
            }
            (Kind::Number, _) if purpose == Host => {
                self.string(key, (value.raw(), offset), purpose)
            }
            _ => Ok(()),
        }
    }

    fn string(
        &mut self,
        key: &str,
        (text, offset): (&str, usize),
        purpose: Purpose,
    ) -> Result<(), Ambiguous> {
        let is_structure = self.unwrap(key, (text, offset), purpose)?;
        // A name says little about a value that turns out to be a structure.
        if text.is_empty() || (is_structure && matches!(purpose, Unknown | Options)) {
            return Ok(());
        }
        let base = self.base.as_ref().filter(|(base, _)| base != key);
        self.visitor.string(Argument {
            key,
            text,
            offset,
            depth: self.depth,
            is_structure,
            purpose,
            base: base.map(|(_, folder)| &**folder),
            traits: self.traits,
        });
        Ok(())
    }

    /// Python's SDK parses a string when it expects a list or an object. Says whether this is one.
    fn unwrap(
        &mut self,
        key: &str,
        (text, offset): (&str, usize),
        purpose: Purpose,
    ) -> Result<bool, Ambiguous> {
        let may_be_json = text.trim_start().starts_with(['[', '{']);
        if !may_be_json || purpose.is_text() || self.unwrappings == MAX_UNWRAPPINGS {
            return Ok(false);
        }
        let line = text.replace(['\n', '\r'], " ");
        let Ok(document) = Document::parse(line.as_bytes()) else {
            return Ok(false);
        };
        self.unwrappings += 1;
        let outer = self.wrapper_offset.replace(offset);
        self.value(key, document.root(), purpose)?;
        self.wrapper_offset = outer;
        self.unwrappings -= 1;
        Ok(true)
    }
}
