//! Answers `initialize` and `server/discover` with the union of what the upstreams offer.

use std::rc::Rc;

use serde_json::json;

use super::session::Session;
use crate::{
    json::{Object, raw},
    protocol::{CHANGES, STATELESS, own_info},
};

const MAX_CAPABILITY_DEPTH: usize = 8;

/// The result of `initialize` or `server/discover`.
pub async fn introduce(session: &Rc<Session>) -> Object {
    let (links, mut capabilities, mut instructions) =
        (session.links().await, Object::default(), Vec::new());
    for (leg, greeting) in links
        .iter()
        .filter_map(|(leg, link)| Some((leg, link.greeting.get()?)))
    {
        let mut offered = greeting.capabilities.clone();
        if greeting.era != session.downstream.era {
            // The two kinds of revision have different tasks, which are not translated.
            offered.remove("tasks");
            offered.remove("extensions");
        }
        unite(&mut capabilities, &offered, MAX_CAPABILITY_DEPTH);
        instructions.extend(greeting.instructions.iter().map(
            |text| match leg.upstream.is_prefixed {
                true => format!(
                    "# {0} (its tools and prompts start with {0}_)\n\n{text}",
                    leg.upstream.name
                ),
                false => text.clone(),
            },
        ));
    }
    // What a missing upstream will offer is not known, and cannot be declared later.
    let is_partial = links.len() < session.legs().iter().filter(|it| !it.is_denied).count();
    for (kind, ..) in CHANGES {
        if kind == "tools" || is_partial || capabilities.has(kind) {
            capabilities.edit(kind, |it| it.set("listChanged", "true"));
        }
    }
    let mut result = match session.downstream.hello.get("protocolVersion") {
        Some(version) => Object::default()
            .with("protocolVersion", version.clone())
            .with("serverInfo", own_info()),
        None => Object::default().with("supportedVersions", raw(json!([STATELESS]))),
    };
    if !instructions.is_empty() {
        result.set("instructions", raw(instructions.join("\n\n")));
    }
    result.with("capabilities", capabilities)
}

fn unite(all: &mut Object, more: &Object, depth: usize) {
    for (key, value) in more.members() {
        match Object::parse(value).filter(|_| all.has(key) && depth > 0) {
            Some(inner) => all.edit(key, |it| unite(it, &inner, depth - 1)),
            None if value == "true" => all.set(key, value.clone()),
            None => all.set_default(key, value.clone()),
        }
    }
}
