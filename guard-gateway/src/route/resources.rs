//! Whose a resource is. URIs are not renamed, since results and other resources refer to them.

use std::rc::Rc;

use guard_engine::{
    Era,
    mcp::error::{INVALID_PARAMS, RESOURCE_NOT_FOUND},
};

use super::session::Session;
use crate::{
    json::{Object, raw},
    protocol::{Replied, failure, failure_with},
    task,
    upstream::{
        Claim, UpstreamSession,
        lists::{RESOURCES, TEMPLATES, read_whole_list},
        names,
    },
};

/// The upstream for `holder`'s `uri`. Between equal claims, the policy's order decides.
pub async fn owner_of(session: &Rc<Session>, holder: &Object) -> Replied<Rc<UpstreamSession>> {
    let uri = holder
        .text("uri")
        .ok_or_else(|| failure(INVALID_PARAMS, "`uri` is missing"))?;
    let mut upstreams = session.upstreams();
    if let [only] = &*upstreams {
        return Ok(Rc::clone(only));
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
