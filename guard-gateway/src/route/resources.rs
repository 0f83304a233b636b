//! Whose a resource is. URIs are not renamed, since results and other resources refer to them.

use std::rc::Rc;

use guard_engine::Era;

use super::{
    lists::{RESOURCES, TEMPLATES},
    session::Session,
};
use crate::{
    json::{Object, raw},
    protocol::{INVALID_PARAMS, RESOURCE_NOT_FOUND, Replied, failure, failure_with},
    task,
    upstream::{Known, Leg, names},
};

/// The grounds on which an upstream gets a URI, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Listed,
    Template,
    Linked,
    Scheme,
}

/// Whether the literal parts of a URI template come in order in `uri`.
fn fits(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{');
    let start = parts.next().filter(|it| !it.is_empty());
    let Some(mut rest) = start.and_then(|it| uri.strip_prefix(it)) else {
        return false;
    };
    parts.all(|part| {
        let literal = part.split_once('}').map_or("", |(_, literal)| literal);
        rest.split_once(literal)
            .map(|(_, after)| rest = after)
            .is_some()
    })
}

impl Known {
    fn claim(&self, uri: &str) -> Option<Claim> {
        let has_scheme = |other: &String| other.split(':').next() == uri.split(':').next();
        if self.resources.contains(uri) || self.templates.contains(uri) {
            Some(Claim::Listed)
        } else if self.templates.iter().any(|it| fits(it, uri)) {
            Some(Claim::Template)
        } else if self.links.contains(uri) {
            Some(Claim::Linked)
        } else {
            (self
                .resources
                .iter()
                .chain(self.templates.iter())
                .any(has_scheme))
            .then_some(Claim::Scheme)
        }
    }
}

impl Leg {
    pub fn note_links(&self, result: &Object) {
        for block in result.list("content").iter().filter_map(Object::parse) {
            if let Some(uri) = block
                .text("uri")
                .or_else(|| block.object("resource").text("uri"))
            {
                self.known.borrow_mut().links.insert(uri);
            }
        }
    }
}

impl Session {
    /// The upstream for `holder`'s `uri`. Between equal claims, the policy's order decides.
    pub async fn owner_of(self: &Rc<Self>, holder: &Object) -> Replied<Rc<Leg>> {
        let uri = holder
            .text("uri")
            .ok_or_else(|| failure(INVALID_PARAMS, "`uri` is missing"))?;
        let mut legs = self.legs();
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
        task::all(stale.cloned().map(|leg| {
            let session = Rc::clone(self);
            async move {
                session.read_whole_list(&leg, &RESOURCES).await;
                session.read_whole_list(&leg, &TEMPLATES).await;
                leg.known.borrow_mut().has_all_resources = leg.link_now().is_some();
            }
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
            let code = if self.era == Era::Stateless {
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
}
