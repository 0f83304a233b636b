//! Answers `initialize` and `server/discover` with the union of what the upstreams offer.

use std::rc::Rc;

use serde_json::json;

use super::session::Session;
use crate::{
    json::{Object, raw},
    protocol::{
        APPS_EXTENSION, CHANGES, SKILLS_EXTENSION, STATELESS, TASKS_EXTENSION, own_info,
        remove_tasks,
    },
    upstream::names,
};

const MAX_CAPABILITY_DEPTH: usize = 8;

/// The result of `initialize` or `server/discover`.
pub async fn introduce(session: &Rc<Session>) -> Object {
    let connections = session.connections().await;
    let upstreams = session.upstreams();
    let fallback = names::fallback(&upstreams);
    let mut capabilities = Object::default();
    let mut instructions = Vec::new();
    for (upstream, server_hello) in connections
        .iter()
        .filter_map(|(upstream, connection)| Some((upstream, connection.server_hello.get()?)))
    {
        let mut offered = server_hello.capabilities.clone();
        if server_hello.era != session.downstream.era {
            remove_tasks(&mut offered);
        }
        if !fallback.is_some_and(|fallback| Rc::ptr_eq(fallback, upstream)) {
            offered.edit("extensions", keep_routed);
        }
        unite(&mut capabilities, &offered, MAX_CAPABILITY_DEPTH);
        instructions.extend(server_hello.instructions.iter().map(|text| {
            if upstream.config.is_prefixed {
                format!(
                    "# {0} (its tools and prompts start with {0}_)\n\n{text}",
                    upstream.config.name
                )
            } else {
                text.clone()
            }
        }));
    }
    // What a missing upstream will offer is not known, and cannot be declared later.
    let is_partial = connections.len()
        < session
            .upstreams()
            .iter()
            .filter(|upstream| !upstream.is_denied)
            .count();
    for (kind, ..) in CHANGES {
        if kind == "tools" || is_partial || capabilities.has(kind) {
            capabilities.edit(kind, |capability| capability.set("listChanged", "true"));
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

/// The methods of any other extension would not reach this upstream.
fn keep_routed(extensions: &mut Object) {
    for (name, _) in extensions.clone().members() {
        if ![APPS_EXTENSION, SKILLS_EXTENSION, TASKS_EXTENSION].contains(&name) {
            extensions.remove(name);
        }
    }
}

fn unite(all: &mut Object, more: &Object, depth: usize) {
    for (key, value) in more.members() {
        match Object::parse(value).filter(|_| all.has(key) && depth > 0) {
            Some(inner) => all.edit(key, |united| unite(united, &inner, depth - 1)),
            None if value == "true" => all.set(key, value.clone()),
            None => all.set_default(key, value.clone()),
        }
    }
}
