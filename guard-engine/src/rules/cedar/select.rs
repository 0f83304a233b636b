//! Follows a fact's paths into a call or its result.

use std::cell::OnceCell;

use cedar_policy_core::ast::{Literal, Value as Cedar, ValueKind};
use smol_str::{SmolStr, ToSmolStr};

use super::convert::Converter;
use super::store::MAX_FACT_BYTES;
use super::{INPUT_VALUE, Outcome};
use crate::json::{Kind, Value};
use crate::policy::facts::{Path, Root, Step};

/// The values that a path leads to, without the null ones.
pub fn select<'a>(
    from: Value<'a>,
    steps: &[Step],
    found: &mut dyn FnMut(Value<'a>) -> Outcome<()>,
) -> Outcome<()> {
    let Some((step, rest)) = steps.split_first() else {
        return if from.kind() == Kind::Null {
            Ok(())
        } else {
            found(from)
        };
    };
    let next = match (step, from.kind()) {
        (Step::Every, Kind::Array | Kind::Object) => {
            let mut parts = from
                .elements()
                .chain(from.members().map(|(_, value)| value));
            return parts.try_for_each(|part| select(part, rest, found));
        }
        // Many servers take one value for a list of one.
        (Step::Every, _) => Some(from),
        (Step::Named(index), Kind::Array) => index
            .parse()
            .ok()
            .and_then(|index| from.elements().nth(index)),
        (Step::Named(name), _) => from.field(name)?,
    };
    next.map_or(Ok(()), |next| select(next, rest, found))
}

/// A scalar as text, so that `7` and `"7"` are one key.
fn as_text(value: &Cedar) -> Option<SmolStr> {
    match value.value_kind() {
        ValueKind::Lit(Literal::String(text)) => Some(text.clone()),
        ValueKind::Lit(literal) => Some(literal.to_smolstr()),
        _ => None,
    }
}

/// The keys that a call looks up, and whether it gave a list of them.
pub fn keys(path: &Path, arguments: Option<Value<'_>>) -> Outcome<(Vec<SmolStr>, bool)> {
    let mut converter = Converter::new(MAX_FACT_BYTES, None);
    let mut keys = Vec::new();
    let mut is_list = path.is_plural();
    if let Some(arguments) = arguments {
        select(arguments, &path.steps, &mut |value| {
            is_list |= value.kind() == Kind::Array;
            each_key(value, &mut converter, &mut |key| keys.push(key))
        })?;
    }
    Ok((keys, is_list))
}

pub fn each_key(
    value: Value<'_>,
    converter: &mut Converter,
    found: &mut dyn FnMut(SmolStr),
) -> Outcome<()> {
    let single = (value.kind() != Kind::Array).then_some(value);
    for key in value.elements().chain(single) {
        found(as_text(&converter.whole(key)?).ok_or(INPUT_VALUE)?);
    }
    Ok(())
}

/// What a fact can be read from. Each part is absent until it is known.
#[derive(Clone, Copy, Default)]
pub struct Sources<'a> {
    pub input: Option<Value<'a>>,
    pub result: Option<Value<'a>>,
    pub item: Option<Value<'a>>,
    pub text: Option<&'a dyn Fn() -> &'a str>,
}

/// A value that a fact's path leads to.
pub enum Found<'a> {
    Json(Value<'a>),
    Text(&'a str),
}

impl<'a> Sources<'a> {
    pub fn each(self, path: &Path, found: &mut dyn FnMut(Found<'a>) -> Outcome<()>) -> Outcome<()> {
        let root = match path.root {
            Root::Input => self.input,
            Root::Result => self.result,
            Root::Item => self.item,
            Root::Text => {
                let text = self.text.map(|text| text()).filter(|text| !text.is_empty());
                return text.map_or(Ok(()), |text| found(Found::Text(text)));
            }
        };
        root.map_or(Ok(()), |root| {
            select(root, &path.steps, &mut |value| found(Found::Json(value)))
        })
    }

    pub fn texts(self, path: &Path, found: &mut dyn FnMut(&str) -> Outcome<()>) -> Outcome<()> {
        self.each(path, &mut |selected| match selected {
            Found::Text(text) => found(text),
            Found::Json(value) => match value.as_str() {
                Some(text) => found(&text.decode()),
                None => found(value.raw()),
            },
        })
    }
}

/// The text of a tool's result, which is decoded only if a fact reads it.
pub struct ResultText<'a> {
    result: Option<Value<'a>>,
    joined: OnceCell<String>,
}

impl<'a> ResultText<'a> {
    pub fn new(result: Option<Value<'a>>) -> Self {
        Self {
            result,
            joined: OnceCell::new(),
        }
    }

    pub fn blocks(&self) -> impl Iterator<Item = std::borrow::Cow<'a, str>> + use<'a> {
        let content = self.result.and_then(|result| result.hint("content"));
        let blocks = content.into_iter().flat_map(Value::elements);
        blocks.filter_map(|block| Some(block.hint("text")?.as_str()?.decode()))
    }

    pub fn joined(&self) -> &str {
        self.joined
            .get_or_init(|| self.blocks().collect::<Vec<_>>().join("\n"))
            .trim()
    }
}
