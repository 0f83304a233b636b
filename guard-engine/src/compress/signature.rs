//! Writes an input schema as the parameters of a function, nested types included.

use crate::json::{Kind, Value, text_of};

/// References can make a small schema endless.
const MAX_NODES: usize = 1024;
const MAX_DEPTH: usize = 12;
const MAX_DEFAULT_BYTES: usize = 40;

struct Writer<'a> {
    root: Value<'a>,
    nodes: usize,
    depth: usize,
}

/// `None` if a signature cannot say what the schema takes.
pub fn parameters(schema: Value<'_>) -> Option<String> {
    let composes = ["$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties"];
    if composes.iter().any(|key| schema.hint(key).is_some()) {
        return None;
    }
    Writer {
        root: schema,
        nodes: 0,
        depth: 0,
    }
    .fields(schema)
}

impl<'a> Writer<'a> {
    fn fields(&mut self, schema: Value<'a>) -> Option<String> {
        let required = schema
            .hint("required")
            .into_iter()
            .flat_map(Value::elements);
        let required: std::collections::HashSet<_> = required
            .filter_map(|name| Some(name.as_str()?.decode()))
            .collect();
        let mut fields = Vec::new();
        for (name, property) in schema
            .hint("properties")
            .into_iter()
            .flat_map(Value::members)
        {
            let name = name.decode();
            let mark = if required.contains(&name) { "" } else { "?" };
            let default = property.hint("default").map(Value::raw);
            let default = default.filter(|json| *json != "null" && json.len() <= MAX_DEFAULT_BYTES);
            let default = default
                .map(|json| format!("={}", literal(json)))
                .unwrap_or_default();
            fields.push(format!(
                "{name}{mark}: {}{default}",
                self.type_of(property)?
            ));
        }
        let rest = schema.hint("additionalProperties");
        if let Some(rest) = rest.filter(|schema| schema.members().next().is_some()) {
            fields.push(format!("[key]: {}", self.type_of(rest)?));
        }
        Some(fields.join(", "))
    }

    fn type_of(&mut self, schema: Value<'a>) -> Option<String> {
        (self.nodes, self.depth) = (self.nodes + 1, self.depth + 1);
        if self.nodes > MAX_NODES || self.depth > MAX_DEPTH {
            return None;
        }
        let written = self.write(schema)?;
        self.depth -= 1;
        Some(written)
    }

    fn write(&mut self, schema: Value<'a>) -> Option<String> {
        if let Some(pointer) = text_of(schema, "$ref") {
            let mut steps = pointer.strip_prefix("#/")?.split('/');
            let target = steps.try_fold(self.root, |at, step| match at.kind() {
                Kind::Array => at.elements().nth(step.parse().ok()?),
                _ => at.hint(&step.replace("~1", "/").replace("~0", "~")),
            });
            return self.type_of(target?);
        }
        if let Some(value) = schema.hint("const") {
            return Some(literal(value.raw()));
        }
        if let Some(values) = schema.hint("enum") {
            return Some(
                Vec::from_iter(values.elements().map(|value| literal(value.raw()))).join("|"),
            );
        }
        let lists = [("anyOf", "|"), ("oneOf", "|"), ("allOf", "&")].into_iter();
        if let Some((list, joint)) = lists
            .filter_map(|(key, joint)| Some((schema.hint(key)?, joint)))
            .next()
        {
            // Branches beside a shape of its own only say which of its fields go together.
            return self
                .each(list, joint)
                .filter(|_| schema.hint("properties").is_none());
        }
        let Some(types) = schema.hint("type") else {
            return self.of_type(
                if schema.hint("properties").is_some() {
                    "object"
                } else {
                    "any"
                },
                schema,
            );
        };
        let names = types.elements().chain([types]).filter_map(Value::as_str);
        let written: Option<Vec<_>> = names
            .take(8)
            .map(|name| self.of_type(&name.decode(), schema))
            .collect();
        Some(written?.join("|"))
    }

    fn each(&mut self, schemas: Value<'a>, joint: &str) -> Option<String> {
        let written: Option<Vec<_>> = schemas
            .elements()
            .map(|schema| self.type_of(schema))
            .collect();
        Some(written?.join(joint))
    }

    fn of_type(&mut self, name: &str, schema: Value<'a>) -> Option<String> {
        Some(
            match (name, schema.hint("prefixItems").or(schema.hint("items"))) {
                ("array", Some(items)) if items.kind() == Kind::Array => {
                    format!("[{}]", self.each(items, ", ")?)
                }
                ("array", Some(items)) => match self.type_of(items)? {
                    item if item.contains(['|', '&']) && items.hint("properties").is_none() => {
                        format!("({item})[]")
                    }
                    item => item + "[]",
                },
                ("object", _) => match self.fields(schema)? {
                    fields if fields.is_empty() => name.into(),
                    fields => format!("{{{fields}}}"),
                },
                _ => text_of(schema, "format")
                    .map_or(name.into(), |format| format!("{name}<{format}>")),
            },
        )
    }
}

/// A double quote would cost an escape.
fn literal(json: &str) -> String {
    if json.contains(['\'', '\\']) {
        json.into()
    } else {
        json.replace('"', "'")
    }
}
