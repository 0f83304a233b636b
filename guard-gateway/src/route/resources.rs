//! Whose a resource is. Results and other resources refer to URIs, so only those of views and
//! skills are ever renamed, and only if they collide.

use std::rc::Rc;

use guard_engine::{
    Era,
    mcp::error::{INVALID_PARAMS, RESOURCE_NOT_FOUND},
};

use super::{forward::forward, session::Session, tools::learn_all_tools};
use crate::{
    downstream::Recipient,
    json::{Object, raw},
    protocol::{Replied, SKILLS_EXTENSION, failure, failure_with},
    task,
    upstream::{
        Claim, UpstreamSession,
        lists::{RESOURCES, SKILLS, TEMPLATES, read_whole_list},
        names, uris,
    },
};

/// Sends on a request that is about one URI: that of a resource, a folder or a skill.
pub async fn forward_by_uri(
    session: &Rc<Session>,
    mut request: Object,
    recipient: Recipient,
) -> Replied {
    let params = request.object("params");
    let uri = params.text("uri").unwrap_or_default();
    if let Some((upstream, own)) = uris::resolve_alias(&session.upstreams(), &uri) {
        request.edit("params", |params| params.set("uri", raw(own)));
        let mut reply = forward(session, &upstream, request, recipient).await?;
        reply.edit("result", |result| upstream.alias_all(result));
        return Ok(reply);
    }
    let owner = owner_of(session, &params).await;
    let is_listed = |owner: &Rc<UpstreamSession>| {
        let claim = owner.catalogue.borrow().claim(&uri);
        claim.is_some_and(|claim| claim <= Claim::Listed)
    };
    if request.text("method").as_deref() == Some("skills/get")
        && !owner.as_ref().is_ok_and(is_listed)
        && let Some(reply) = find_skill(session, &uri, &request, &recipient).await
    {
        return Ok(reply);
    }
    let owner = owner?;
    request.edit("params", |params| owner.restore_tasks(params));
    forward(session, &owner, request, recipient).await
}

/// A server must answer for a skill that it does not list, so each that has skills is asked in turn.
async fn find_skill(
    session: &Rc<Session>,
    uri: &str,
    request: &Object,
    recipient: &Recipient,
) -> Option<Object> {
    let mut first_refusal = None;
    for (upstream, connection) in session.connections().await {
        if connection.capability(SKILLS_EXTENSION).is_none() {
            continue;
        }
        let reply = forward(session, &upstream, request.clone(), recipient.clone()).await;
        let reply = reply.unwrap_or_else(|reply| reply);
        if reply.has("result") {
            (upstream.catalogue.borrow_mut().shown).insert(uris::skill_folder(uri).into());
            return Some(reply);
        }
        first_refusal.get_or_insert(reply);
    }
    first_refusal
}

/// The upstream for `holder`'s `uri`. Between equal claims, the policy's order decides.
pub async fn owner_of(session: &Rc<Session>, holder: &Object) -> Replied<Rc<UpstreamSession>> {
    let uri = holder
        .text("uri")
        .ok_or_else(|| failure(INVALID_PARAMS, "`uri` is missing"))?;
    let mut upstreams = session.upstreams();
    if let [only] = &*upstreams {
        return Ok(Rc::clone(only));
    }
    if uris::is_view(&uri) {
        learn_all_tools(&upstreams).await;
    }
    let best = |upstreams: &[Rc<UpstreamSession>]| {
        let claims = upstreams
            .iter()
            .filter_map(|upstream| Some((upstream.catalogue.borrow().claim(&uri)?, upstream)));
        claims
            .min_by_key(|(claim, _)| *claim)
            .map(|(claim, upstream)| (claim, Rc::clone(upstream)))
    };
    let is_claimed = best(&upstreams).is_some_and(|(claim, _)| claim < Claim::Scheme);
    let stale = upstreams
        .iter()
        .filter(|upstream| !is_claimed || !upstream.catalogue.borrow().has_all_resources);
    task::all(stale.cloned().map(|upstream| async move {
        read_whole_list(&upstream, &RESOURCES).await;
        read_whole_list(&upstream, &TEMPLATES).await;
        read_whole_list(&upstream, &SKILLS).await;
        upstream.catalogue.borrow_mut().has_all_resources = upstream.connection_now().is_some();
    }))
    .await;
    if let Some((_, upstream)) = best(&upstreams) {
        return Ok(upstream);
    }
    upstreams.retain(|upstream| {
        upstream
            .connection_now()
            .is_some_and(|connection| connection.capability("resources").is_some())
    });
    names::fallback(&upstreams).cloned().ok_or_else(|| {
        let code = if session.downstream.era == Era::Stateless {
            INVALID_PARAMS
        } else {
            RESOURCE_NOT_FOUND
        };
        failure_with(
            code,
            "Resource not found",
            Object::default().with("uri", raw(uri)),
        )
    })
}
