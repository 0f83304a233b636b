//! Merges the upstreams' lists. Each page holds the next page of every upstream that has one.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use guard_engine::{
    Era,
    mcp::error::{INTERNAL_ERROR, INVALID_PARAMS},
    sanitised,
};
use serde_json::json;

use super::session::Session;
use crate::{
    json::{Object, array, raw},
    protocol::{Replied, failure, success},
    task,
    upstream::{
        UpstreamSession,
        lists::{List, read_page},
        names, uris,
    },
};

/// Each upstream's own cursor, by its name.
type Cursors = BTreeMap<String, String>;

fn read_cursor(params: &Object) -> Replied<Option<Cursors>> {
    let decode = || {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(params.text("cursor")?).ok()?).ok()
    };
    let is_given = params.get("cursor").is_some_and(|cursor| cursor != "\"\"");
    (is_given.then(|| decode().ok_or_else(|| failure(INVALID_PARAMS, "Invalid cursor"))))
        .transpose()
}

pub async fn merge_lists(session: &Rc<Session>, list: &'static List, request: Object) -> Replied {
    let upstreams = session.upstreams();
    let cursors = read_cursor(&request.object("params"))?;
    let pages = upstreams.iter().filter_map(|upstream| {
        let cursor = match &cursors {
            Some(cursors) => Some(cursors.get(&upstream.config.name)?.clone()),
            None => None,
        };
        let upstream = Rc::clone(upstream);
        let request = request.clone();
        Some(async move { Some((read_page(&upstream, list, request, cursor).await?, upstream)) })
    });
    let pages = Vec::from_iter(task::all(pages).await.into_iter().flatten());
    // A refusal is passed on if nothing else is to be had. An upstream that is lost is left out.
    let is_refusal = |reply: &Object| reply.object("error").read("code") != Some(INTERNAL_ERROR);
    if let Some((Err(reply), _)) = pages.first()
        && pages
            .iter()
            .all(|(page, _)| page.as_ref().is_err_and(is_refusal))
    {
        return Err(reply.clone());
    }
    let mut items = Vec::new();
    let mut next = Cursors::new();
    let mut seen = HashSet::new();
    let mut result = Object::default();
    for (page, upstream) in pages {
        let Ok(mut page) = page else {
            log::warn!(
                "upstream {} is left out of {}",
                upstream.config.name,
                list.method
            );
            continue;
        };
        next.extend(
            page.text("nextCursor")
                .map(|cursor| (upstream.config.name.clone(), cursor)),
        );
        for item in page.list(list.items).iter().filter_map(Object::parse) {
            let item = present(&upstreams, &upstream, list, item);
            let is_new = |item: &Object| seen.insert(item.text(list.key));
            items.extend(item.filter(is_new).map(|item| item.to_bytes()));
        }
        if upstreams.len() == 1 {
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
    upstreams: &[Rc<UpstreamSession>],
    upstream: &Rc<UpstreamSession>,
    list: &List,
    mut item: Object,
) -> Option<Object> {
    let name = item.text(list.key)?;
    let exposed = match list.items {
        "resources" if uris::is_view(&name) => {
            if upstream.needs_alias(upstreams, &name) {
                upstream.alias(&mut item, "uri");
            }
            return Some(item);
        }
        "resources" | "resourceTemplates" => return Some(item),
        "skills" => {
            if upstream.needs_alias(upstreams, uris::skill_folder(&name)) {
                upstream.alias_all(&mut item);
            }
            return Some(item);
        }
        "tools" => {
            item.edit("_meta", |meta| upstream.expose_views(upstreams, meta));
            names::expose_tool(&upstream.config, &name)
        }
        _ => names::expose(&upstream.config, &name),
    };
    let (owner, _) = names::resolve(upstreams, &exposed)?;
    if !Rc::ptr_eq(&owner, upstream) {
        let own = &upstream.config.name;
        let other = &owner.config.name;
        log::warn!(
            "hiding {} of upstream {own}: that name belongs to {other}",
            sanitised(&exposed)
        );
        return None;
    }
    if upstream.downstream.era == Era::Stateless
        && upstream
            .connection_now()
            .is_some_and(|connection| !connection.is_stateless())
    {
        item.remove("execution");
    }
    (list.capability != "tasks" || upstream.owns_task(&name))
        .then(|| item.with(list.key, raw(exposed)))
}
