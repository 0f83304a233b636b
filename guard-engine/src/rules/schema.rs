//! Whether a redacted result still fits its tool's `outputSchema`.
//!
//! Clients throw on a result that does not. This is no validator: it takes the original to fit,
//! follows the path of one change, and says no wherever it cannot be sure.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::mcp::{Path, Segment};

/// How many subschemas one message may visit.
const MAX_STEPS: usize = 1 << 21;

/// How deep references and combinations are followed.
const MAX_DEPTH: usize = 128;

/// Keywords whose outcome a change anywhere below them could flip.
const UNPREDICTABLE: &[&str] = &[
    "const",
    "enum",
    "not",
    "if",
    "contains",
    "dependencies",
    "dependentSchemas",
    "$dynamicRef",
    "$recursiveRef",
];

/// What is known of a tool's `outputSchema`.
#[derive(Debug, Serialize, Deserialize)]
pub enum OutputSchema {
    Absent,
    /// Its JSON text, which is parsed only when a result needs redacting.
    Known(Box<str>),
    /// There may be one, but there was no room to keep it.
    Forgotten,
}

/// What a redaction did to one place in a result.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// A value became a string of this length.
    Value { chars: usize },
    /// This key of an object got another name.
    Key(&'a str),
}

/// Tests the redactions of one result against its tool's output schema.
pub struct SchemaCheck<'a> {
    schema: &'a OutputSchema,
    parsed: Option<Json>,
    steps_left: usize,
}

impl<'a> SchemaCheck<'a> {
    pub fn new(schema: &'a OutputSchema) -> Self {
        Self {
            schema,
            parsed: None,
            steps_left: MAX_STEPS,
        }
    }

    pub fn admits(&mut self, path: Path<'_>, change: Change<'_>) -> bool {
        let text = match self.schema {
            OutputSchema::Absent => return true,
            OutputSchema::Forgotten => return false,
            OutputSchema::Known(text) => text,
        };
        let parse = || serde_json::from_str(text).unwrap_or(Json::Bool(false));
        let root = &*self.parsed.get_or_insert_with(parse);
        let mut path: Vec<_> = path.upwards().collect();
        path.reverse();
        let mut descent = Descent {
            root,
            change,
            steps_left: &mut self.steps_left,
        };
        descent.admits(root, &path, 0)
    }
}

struct Descent<'a> {
    root: &'a Json,
    change: Change<'a>,
    steps_left: &'a mut usize,
}

type Keywords = Map<String, Json>;

impl Descent<'_> {
    fn admits(&mut self, schema: &Json, path: &[Segment<'_>], depth: usize) -> bool {
        let Json::Object(keywords) = schema else {
            return *schema != false;
        };
        if depth > MAX_DEPTH || *self.steps_left == 0 {
            return false;
        }
        *self.steps_left -= 1;
        let has = |keyword: &&str| keywords.contains_key(*keyword);
        if UNPREDICTABLE.iter().any(has) || keywords.get("uniqueItems") == Some(&Json::Bool(true)) {
            return false;
        }
        let admitted_here = match (path.split_first(), self.change) {
            (Some((&segment, rest)), _) => children(keywords, segment)
                .into_iter()
                // Where nothing is allowed, the original was not described by this schema either.
                .all(|child| *child == false || self.admits(child, rest, depth + 1)),
            (None, Change::Value { chars }) => admits_string(keywords, chars),
            (None, Change::Key(key)) => admits_renaming(keywords, key),
        };
        admitted_here && self.combinations_admit(keywords, path, depth + 1)
    }

    fn combinations_admit(&mut self, schema: &Keywords, path: &[Segment], depth: usize) -> bool {
        if let Some(reference) = schema.get("$ref") {
            let pointer = reference.as_str().and_then(|uri| uri.strip_prefix('#'));
            let target = pointer.and_then(|pointer| self.root.pointer(pointer));
            if !target.is_some_and(|target| self.admits(target, path, depth)) {
                return false;
            }
        }
        // Above the changed value, any branch might be the one that the original matched.
        let is_the_value = path.is_empty() && matches!(self.change, Change::Value { .. });
        ["allOf", "anyOf", "oneOf"].into_iter().all(|keyword| {
            let Some(Json::Array(branches)) = schema.get(keyword) else {
                return true;
            };
            let admitting = branches.iter().filter(|b| self.admits(b, path, depth));
            match (keyword, admitting.count()) {
                ("anyOf", count) if is_the_value => count >= 1,
                ("oneOf", count) if is_the_value => count == 1,
                (_, count) => count == branches.len(),
            }
        })
    }
}

/// The subschemas that may apply to a member or an element.
fn children<'s>(schema: &'s Keywords, segment: Segment<'_>) -> Vec<&'s Json> {
    let first = |keywords: [&str; 2]| keywords.into_iter().find_map(|name| schema.get(name));
    match segment {
        Segment::Key(key) => {
            let named = schema.get("properties").and_then(|all| all.get(key));
            let own = named.or_else(|| first(["additionalProperties", "unevaluatedProperties"]));
            let patterned = schema.get("patternProperties").and_then(Json::as_object);
            let patterned = patterned.into_iter().flat_map(Map::values);
            patterned.chain(own).collect()
        }
        Segment::Index(index) => {
            // Before 2020-12, a tuple was an array under `items`.
            let placed = first(["prefixItems", "items"]).and_then(|tuple| tuple.get(index));
            let rest = schema.get("items").filter(|items| !items.is_array());
            let rest = rest.or_else(|| first(["additionalItems", "unevaluatedItems"]));
            placed.or(rest).into_iter().collect()
        }
    }
}

fn admits_string(schema: &Keywords, chars: usize) -> bool {
    let takes_strings = match schema.get("type") {
        Some(Json::Array(types)) => types.iter().any(|name| name == "string"),
        Some(name) => name == "string",
        None => true,
    };
    let bound = |keyword| schema.get(keyword).and_then(Json::as_f64);
    takes_strings
        && !schema.contains_key("format")
        && !schema.contains_key("pattern")
        && bound("minLength").is_none_or(|least| chars as f64 >= least)
        && bound("maxLength").is_none_or(|most| chars as f64 <= most)
}

fn admits_renaming(schema: &Keywords, key: &str) -> bool {
    let required = schema.get("required").and_then(Json::as_array);
    // Zod writes `propertyNames: {type: string}` on every record.
    let names_are_free = schema.get("propertyNames").is_none_or(|names| {
        let keywords = names.as_object();
        keywords.is_some_and(|keywords| keywords.keys().all(|keyword| keyword == "type"))
    });
    names_are_free
        && !schema.contains_key("patternProperties")
        && schema.get("properties").and_then(|p| p.get(key)).is_none()
        && !required.is_some_and(|names| names.iter().any(|name| name == key))
}
