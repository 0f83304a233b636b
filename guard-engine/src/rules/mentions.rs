//! Finds the resources that a message carries or names outside a list.

use crate::json::{Ambiguous, Kind, Value};
use crate::normalise::words::{ends_in, is_one_word};

/// The URIs of a content block, of a resource's contents, or of a turn that is one block.
pub fn in_block(block: Value<'_>) -> Result<Vec<Value<'_>>, Ambiguous> {
    let [uri, resource, content] = block.fields(["uri", "resource", "content"])?;
    let mut uris = Vec::from_iter(uri.filter(|uri| uri.kind() != Kind::Null));
    for inner in resource.into_iter().chain(content) {
        uris.extend(in_block(inner)?);
    }
    Ok(uris)
}

/// Shows `visit` each object, at any depth, that has the form of a link or of a resource's contents.
pub fn blocks_in<'a>(value: Value<'a>, visit: &mut impl FnMut(Value<'a>)) {
    let is_link = || (value.hint("type")).is_some_and(|kind| kind.raw() == r#""resource_link""#);
    if value.hint("uri").is_some()
        && (value.hint("text").or(value.hint("blob")).is_some() || is_link())
    {
        visit(value);
    }
    let members = value.members().map(|(_, member)| member);
    (members.chain(value.elements())).for_each(|inner| blocks_in(inner, visit));
}

/// Shows `visit` each URI in the params of an unknown method, and whether its key calls it one.
pub fn uris_in<'a>(key: &str, value: Value<'a>, visit: &mut impl FnMut(Value<'a>, bool)) {
    if let Some(text) = value.as_str().map(|text| text.decode()) {
        let is_named = ends_in(key, &["uri"]);
        if is_named || (text.contains(":/") && is_one_word(&text)) {
            visit(value, is_named);
        }
    }
    (value.elements()).for_each(|element| uris_in(key, element, visit));
    for (key, member) in value.members().filter(|(key, _)| key.decode() != "_meta") {
        uris_in(&key.decode(), member, visit);
    }
}
