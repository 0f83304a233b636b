//! Reads an upstream's lists of tools, prompts, resources, skills and tasks.

use std::rc::Rc;

use guard_engine::Digest;

use super::{connection::UpstreamConnection, session::UpstreamSession, uris};
use crate::{
    json::{Object, raw},
    protocol::{Replied, SKILLS_EXTENSION, message},
};

pub const MAX_PAGES: usize = 64;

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

pub const SKILLS: List = list("skills/list", SKILLS_EXTENSION, "skills", "uri");

pub const LISTS: [&List; 6] = [
    &TOOLS,
    &RESOURCES,
    &TEMPLATES,
    &SKILLS,
    &list("prompts/list", "prompts", "prompts", "name"),
    &list("tasks/list", "tasks", "tasks", "taskId"),
];

/// Nothing if the upstream is down, or has no such list.
pub async fn read_page(
    upstream: &Rc<UpstreamSession>,
    list: &List,
    request: Object,
    cursor: Option<String>,
) -> Option<Replied> {
    let connection = upstream.connection_soon().await?;
    connection.capability(list.capability)?;
    Some(read_page_on(upstream, &connection, list, request, cursor).await)
}

/// The page has a `nextCursor` only if that leads on.
pub async fn read_page_on(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    list: &List,
    request: Object,
    cursor: Option<String>,
) -> Replied {
    let mut page = fetch(
        upstream,
        connection,
        list,
        request.clone(),
        cursor.as_deref(),
    )
    .await?;
    let next = page.text("nextCursor");
    let leads_on = match next.as_deref() {
        _ if next == cursor => false,
        // To MCP it is a cursor like any other, but many servers mean the end. They then refuse it,
        // or start over.
        Some("") => {
            let ahead = fetch(upstream, connection, list, request, Some("")).await;
            ahead.is_ok_and(|ahead| !ahead.list(list.items).is_empty())
        }
        next => next.is_some(),
    };
    if !leads_on {
        page.remove("nextCursor");
    }
    Ok(page)
}

/// A later page that is the first one again comes back empty, and ends the list.
async fn fetch(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    list: &List,
    mut request: Object,
    cursor: Option<&str>,
) -> Replied {
    request.edit("params", |params| match cursor {
        Some(cursor) => params.set("cursor", raw(cursor)),
        None => params.remove("cursor"),
    });
    let mut page = upstream.query(connection, request).await?;
    let mut catalogue = upstream.catalogue.borrow_mut();
    let mut names = Vec::new();
    for item in page.list(list.items).iter().filter_map(Object::parse) {
        let Some(name) = item.text(list.key) else {
            continue;
        };
        names.push(name.clone());
        match list.items {
            "resources" => catalogue.resources.insert(name),
            "resourceTemplates" => catalogue.templates.insert(name),
            "skills" => catalogue.declared.insert(uris::skill_folder(&name).into()),
            "tools" => catalogue.note_tool(name, &item),
            _ => {}
        }
    }
    names.sort();
    let digest = Digest::of(names.join("\n"));
    if cursor.is_none() {
        catalogue.first_pages.insert(list.method, digest);
    } else if !names.is_empty() && catalogue.first_pages.get(list.method) == Some(&digest) {
        page.set(list.items, "[]");
        page.remove("nextCursor");
    }
    Ok(page)
}

/// Reads the list of tools, unless it is known.
pub async fn learn_tools(upstream: &Rc<UpstreamSession>) {
    if !upstream.catalogue.borrow().has_all_tools {
        read_whole_list(upstream, &TOOLS).await;
        upstream.catalogue.borrow_mut().has_all_tools = upstream.connection_now().is_some();
    }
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
