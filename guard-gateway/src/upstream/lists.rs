//! Reads an upstream's lists of tools, prompts, resources and tasks.

use std::rc::Rc;

use super::session::UpstreamSession;
use crate::{
    json::{Object, raw},
    mirror::mirrors_in,
    protocol::{Replied, message},
};

pub const MAX_PAGES: usize = 64;

const MAX_MIRRORED_TOOLS: usize = 4096;

/// One kind of list that MCP has, such as that of tools.
pub struct List {
    pub method: &'static str,
    pub capability: &'static str,
    pub items: &'static str,
    /// The member that names an item.
    pub key: &'static str,
}

const fn list(
    method: &'static str,
    capability: &'static str,
    items: &'static str,
    key: &'static str,
) -> List {
    List {
        method,
        capability,
        items,
        key,
    }
}

pub const TOOLS: List = list("tools/list", "tools", "tools", "name");

pub const RESOURCES: List = list("resources/list", "resources", "resources", "uri");

pub const TEMPLATES: List = list(
    "resources/templates/list",
    "resources",
    "resourceTemplates",
    "uriTemplate",
);

pub const LISTS: [&List; 5] = [
    &TOOLS,
    &RESOURCES,
    &TEMPLATES,
    &list("prompts/list", "prompts", "prompts", "name"),
    &list("tasks/list", "tasks", "tasks", "taskId"),
];

/// Nothing if the upstream is down, or has no such list.
pub async fn read_page(
    upstream: &Rc<UpstreamSession>,
    list: &List,
    mut request: Object,
    cursor: Option<String>,
) -> Option<Replied> {
    let connection = upstream.connection_soon().await?;
    connection.capability(list.capability)?;
    request.edit("params", |params| match cursor {
        Some(cursor) => params.set("cursor", raw(cursor)),
        None => params.remove("cursor"),
    });
    let page = upstream.query(&connection, request).await;
    let mut catalogue = upstream.catalogue.borrow_mut();
    for item in page.iter().flat_map(|page| page.list(list.items)) {
        let item = Object::parse(&item).unwrap_or_default();
        match (list.items, item.text(list.key)) {
            ("resources", Some(uri)) => catalogue.resources.insert(uri),
            ("resourceTemplates", Some(template)) => catalogue.templates.insert(template),
            ("tools", Some(name)) => {
                let mirrors = mirrors_in(item.object("inputSchema"));
                catalogue.mirrors.remove(&name);
                if !mirrors.is_empty() && catalogue.mirrors.len() < MAX_MIRRORED_TOOLS {
                    catalogue.mirrors.insert(name, mirrors);
                }
            }
            _ => {}
        }
    }
    Some(page)
}

/// For what routing learns from it.
pub async fn read_whole_list(upstream: &Rc<UpstreamSession>, list: &List) {
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let page = read_page(
            upstream,
            list,
            message(list.method, Object::default()),
            cursor,
        )
        .await;
        cursor = page.and_then(|page| page.ok()?.text("nextCursor"));
        if cursor.is_none() {
            return;
        }
    }
}
