//! A first look at whether arguments fit a schema. The server has the last word.

use crate::json::{Kind, Value};

/// Work is the product of the two sizes.
const MAX_STEPS: usize = 4096;

/// How well a call's arguments fit its tool's input schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// Nothing is seen to be wrong.
    Plausible,
    /// A type, a choice or a name is off. Some servers take that in their stride.
    Doubtful,
    /// A required argument is absent.
    Incomplete,
}

pub fn fit(schema: Value<'_>, arguments: Option<Value<'_>>) -> Fit {
    if lacks_required(schema, arguments) {
        Fit::Incomplete
    } else if arguments.is_some_and(|arguments| is_off(schema, arguments, &mut 0)) {
        Fit::Doubtful
    } else {
        Fit::Plausible
    }
}

fn lacks_required(schema: Value<'_>, object: Option<Value<'_>>) -> bool {
    let required = schema
        .hint("required")
        .into_iter()
        .flat_map(Value::elements);
    let mut names = required
        .filter_map(Value::as_str)
        .take(64)
        .map(|name| name.decode());
    names.any(|name| {
        let default = || schema.hint("properties")?.hint(&name)?.hint("default");
        object.and_then(|object| object.hint(&name)).is_none() && default().is_none()
    })
}

fn is_off(schema: Value<'_>, value: Value<'_>, steps: &mut usize) -> bool {
    *steps += 1;
    let types = schema
        .hint("type")
        .into_iter()
        .flat_map(|declared| declared.elements().chain([declared]));
    let types: Vec<_> = types
        .filter_map(Value::as_str)
        .map(|name| name.decode())
        .take(8)
        .collect();
    if !types.is_empty() && !types.iter().any(|name| is_of_type(value, name)) {
        return true;
    }
    let choices = schema.hint("enum");
    if choices.is_some_and(|choices| {
        choices
            .elements()
            .take(MAX_STEPS)
            .all(|choice| choice.raw() != value.raw())
    }) {
        return true;
    }
    let properties = schema.hint("properties");
    let items = schema.hint("items");
    let members = value.members().filter(|_| properties.is_some());
    let members = members.map(|(key, inner)| {
        (
            properties.and_then(|properties| properties.hint(&key.decode())),
            inner,
        )
    });
    let elements = value
        .elements()
        .filter(|_| items.is_some())
        .map(|inner| (items, inner));
    for (schema, inner) in members.chain(elements) {
        if *steps > MAX_STEPS {
            return false;
        }
        if schema.is_none_or(|schema| is_off(schema, inner, steps)) {
            return true;
        }
    }
    value.kind() == Kind::Object && lacks_required(schema, Some(value))
}

fn is_of_type(value: Value<'_>, name: &str) -> bool {
    match value.kind() {
        Kind::Object => name == "object",
        Kind::Array => name == "array",
        Kind::Number => name == "number" || (name == "integer" && !value.raw().contains('.')),
        Kind::Null => name == "null",
        _ if value.as_str().is_some() => name == "string",
        _ => name == "boolean",
    }
}
