//! Takes out of a JSON Schema what no validator reads. Every value that stays keeps its bytes.

use crate::json::{Kind, Value, array, edited};

const ANNOTATIONS: [&str; 6] = [
    "$comment",
    "description",
    "example",
    "examples",
    "markdownDescription",
    "title",
];

/// Keywords whose value is a schema or a list of schemas.
const APPLICATORS: [&str; 15] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords whose value has a schema under each name.
const MAPS: [&str; 6] = [
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];

/// Keywords that draft 7 and 2020-12 read differently, so that `$schema` decides what is accepted.
const OF_ONE_DIALECT: [&str; 17] = [
    "$anchor",
    "$dynamicAnchor",
    "$dynamicRef",
    "$id",
    "$recursiveAnchor",
    "$recursiveRef",
    "$ref",
    "additionalItems",
    "contentEncoding",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "maxContains",
    "minContains",
    "prefixItems",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// The same schema without its prose. It accepts exactly the same values.
pub fn bare(schema: Value<'_>) -> String {
    let mut needs_dialect = false;
    let mut points_at_prose = false;
    visit(schema, &mut |key, value| {
        needs_dialect |=
            OF_ONE_DIALECT.contains(&key) || (key == "items" && value.kind() == Kind::Array);
        let target = value.as_str().filter(|_| key == "$ref");
        points_at_prose |= target.is_some_and(|target| target.decode().contains("/example"));
    });
    if points_at_prose {
        return schema.raw().into();
    }
    let dialect = schema.hint("$schema").map_or("", Value::raw);
    let is_common = dialect.contains("draft-07") || dialect.contains("2020-12");
    strip(schema, is_common && !needs_dialect)
}

/// Whether a client mirrors one of its values in an HTTP header, which needs the schema.
pub fn has_header(schema: Value<'_>) -> bool {
    let mut found = false;
    visit(schema, &mut |key, _| found |= key == "x-mcp-header");
    found
}

/// Parsing has bounded the depth.
fn visit<'a>(schema: Value<'a>, see: &mut impl FnMut(&str, Value<'a>)) {
    for (key, value) in schema.members() {
        let key = key.decode();
        see(&key, value);
        if MAPS.contains(&&*key) {
            value.members().for_each(|(_, inner)| visit(inner, see));
        } else if APPLICATORS.contains(&&*key) {
            value
                .elements()
                .chain([value])
                .for_each(|inner| visit(inner, see));
        }
    }
}

fn strip(schema: Value<'_>, drops_dialect: bool) -> String {
    match schema.kind() {
        Kind::Array => array(schema.elements().map(|inner| strip(inner, false))),
        Kind::Object => edited(schema, |key, value| match key {
            "$schema" if drops_dialect => None,
            // A server that puts a property here by mistake still shows it.
            _ if ANNOTATIONS.contains(&key) && value.kind() != Kind::Object => None,
            _ if APPLICATORS.contains(&key) => Some(strip(value, false)),
            _ if MAPS.contains(&key) && value.kind() == Kind::Object => {
                Some(edited(value, |_, inner| Some(strip(inner, false))))
            }
            _ => Some(value.raw().into()),
        }),
        _ => schema.raw().into(),
    }
}
