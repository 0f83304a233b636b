//! Merges the upstreams' lists. Each page holds the next page of every upstream that has one.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use guard_engine::{Era, sanitised};
use serde_json::json;

use super::session::Session;
use crate::{
    json::{Object, array, raw},
    mirror::mirrors_in,
    protocol::{INTERNAL_ERROR, INVALID_PARAMS, Replied, failure, message, success},
    task,
    upstream::{Leg, names},
};

pub const MAX_PAGES: usize = 64;
const MAX_MIRRORED_TOOLS: usize = 4096;

pub struct List {
    pub method: &'static str,
    capability: &'static str,
    items: &'static str,
    /// The member that names an item.
    key: &'static str,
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

/// Each upstream's own cursor, by its name.
type Cursors = BTreeMap<String, String>;

fn read_cursor(params: &Object) -> Replied<Option<Cursors>> {
    let decode = || {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(params.text("cursor")?).ok()?).ok()
    };
    let is_given = params.get("cursor").is_some_and(|it| it != "\"\"");
    (is_given.then(|| decode().ok_or_else(|| failure(INVALID_PARAMS, "Invalid cursor"))))
        .transpose()
}

impl Session {
    pub async fn list(self: &Rc<Self>, list: &'static List, request: Object) -> Replied {
        let (legs, cursors) = (self.legs(), read_cursor(&request.object("params"))?);
        let pages = legs.iter().filter_map(|leg| {
            let cursor = match &cursors {
                Some(cursors) => Some(cursors.get(&leg.upstream.name)?.clone()),
                None => None,
            };
            let (session, leg, request) = (Rc::clone(self), Rc::clone(leg), request.clone());
            Some(async move { Some((session.page(&leg, list, request, cursor).await?, leg)) })
        });
        let pages = Vec::from_iter(task::all(pages).await.into_iter().flatten());
        // A refusal is passed on if nothing else is to be had. An upstream that is lost is left out.
        let is_refusal =
            |reply: &Object| reply.object("error").read("code") != Some(INTERNAL_ERROR);
        if let Some((Err(reply), _)) = pages.first()
            && pages
                .iter()
                .all(|(page, _)| page.as_ref().is_err_and(is_refusal))
        {
            return Err(reply.clone());
        }
        let (mut items, mut next, mut seen) = (Vec::new(), Cursors::new(), HashSet::new());
        let mut result = Object::default();
        for (page, leg) in pages {
            let Ok(mut page) = page else {
                log::warn!(
                    "upstream {} is left out of {}",
                    leg.upstream.name,
                    list.method
                );
                continue;
            };
            next.extend(
                page.text("nextCursor")
                    .map(|it| (leg.upstream.name.clone(), it)),
            );
            for item in page.list(list.items).iter().filter_map(Object::parse) {
                let item = self.present(&legs, &leg, list, item);
                let is_new = |it: &Object| seen.insert(it.text(list.key));
                items.extend(item.filter(is_new).map(|it| it.to_bytes()));
            }
            if legs.len() == 1 {
                page.remove("nextCursor");
                result = page;
            }
        }
        if !next.is_empty() {
            result.set(
                "nextCursor",
                raw(BASE64_URL_SAFE_NO_PAD.encode(json!(next).to_string())),
            );
        }
        Ok(success(result.with(list.items, array(items))))
    }

    /// An item as the caller sees it, unless its name would lead to another upstream.
    fn present(
        &self,
        legs: &[Rc<Leg>],
        leg: &Rc<Leg>,
        list: &List,
        mut item: Object,
    ) -> Option<Object> {
        let name = item.text(list.key)?;
        if list.capability == "resources" {
            return Some(item);
        }
        let exposed = names::expose(&leg.upstream, &name);
        let (owner, _) = names::resolve(legs, &exposed)?;
        if !Rc::ptr_eq(&owner, leg) {
            let (own, other) = (&leg.upstream.name, &owner.upstream.name);
            log::warn!(
                "hiding {} of upstream {own}: that name belongs to {other}",
                sanitised(&exposed)
            );
            return None;
        }
        if self.era == Era::Stateless && leg.link_now().is_some_and(|it| !it.is_stateless()) {
            item.remove("execution");
        }
        (list.capability != "tasks" || leg.owns_task(&name))
            .then(|| item.with(list.key, raw(exposed)))
    }

    /// Nothing if the upstream is down, or has no such list.
    async fn page(
        &self,
        leg: &Rc<Leg>,
        list: &List,
        mut request: Object,
        cursor: Option<String>,
    ) -> Option<Replied> {
        let link = leg.link_soon().await?;
        link.capability(list.capability)?;
        request.edit("params", |params| match cursor {
            Some(cursor) => params.set("cursor", raw(cursor)),
            None => drop(params.remove("cursor")),
        });
        let page = self.query(leg, &link, request).await;
        let mut known = leg.known.borrow_mut();
        for item in page.iter().flat_map(|it| it.list(list.items)) {
            let item = Object::parse(&item).unwrap_or_default();
            match (list.items, item.text(list.key)) {
                ("resources", Some(uri)) => known.resources.insert(uri),
                ("resourceTemplates", Some(template)) => known.templates.insert(template),
                ("tools", Some(name)) => {
                    let mirrors = mirrors_in(item.object("inputSchema"));
                    known.mirrors.remove(&name);
                    if !mirrors.is_empty() && known.mirrors.len() < MAX_MIRRORED_TOOLS {
                        known.mirrors.insert(name, mirrors);
                    }
                }
                _ => {}
            }
        }
        Some(page)
    }

    /// For what routing learns from it.
    pub async fn read_whole_list(&self, leg: &Rc<Leg>, list: &List) {
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let page = self
                .page(leg, list, message(list.method, Object::default()), cursor)
                .await;
            cursor = page.and_then(|it| it.ok()?.text("nextCursor"));
            if cursor.is_none() {
                return;
            }
        }
    }
}
