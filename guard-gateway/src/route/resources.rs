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
        Claim, Leg,
        lists::{RESOURCES, TEMPLATES, read_whole_list},
        names,
    },
};

/// The upstream for `holder`'s `uri`. Between equal claims, the policy's order decides.
pub async fn owner_of(session: &Rc<Session>, holder: &Object) -> Replied<Rc<Leg>> {
    let uri = holder
        .text("uri")
        .ok_or_else(|| failure(INVALID_PARAMS, "`uri` is missing"))?;
    let mut legs = session.legs();
    if let [only] = &*legs {
        return Ok(Rc::clone(only));
    }
    let best = |legs: &[Rc<Leg>]| {
        let claims = legs
            .iter()
            .filter_map(|leg| Some((leg.known.borrow().claim(&uri)?, leg)));
        claims
            .min_by_key(|(claim, _)| *claim)
            .map(|(claim, leg)| (claim, Rc::clone(leg)))
    };
    let is_claimed = best(&legs).is_some_and(|(claim, _)| claim < Claim::Scheme);
    let stale = legs
        .iter()
        .filter(|leg| !is_claimed || !leg.known.borrow().has_all_resources);
    task::all(stale.cloned().map(|leg| async move {
        read_whole_list(&leg, &RESOURCES).await;
        read_whole_list(&leg, &TEMPLATES).await;
        leg.known.borrow_mut().has_all_resources = leg.link_now().is_some();
    }))
    .await;
    if let Some((_, leg)) = best(&legs) {
        return Ok(leg);
    }
    legs.retain(|leg| {
        leg.link_now()
            .is_some_and(|it| it.capability("resources").is_some())
    });
    names::fallback(&legs).cloned().ok_or_else(|| {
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
