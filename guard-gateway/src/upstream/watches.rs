//! Subscribes to an upstream's changes, in the way that its revision asks for.

use std::rc::Rc;

use guard_engine::mcp::error::INVALID_PARAMS;
use serde_json::json;

use super::{
    connection::Link,
    request::{Event, Flight, lost},
    session::Leg,
};
use crate::{
    json::{Object, raw},
    protocol::{CHANGES, Replied, failure, message},
};

pub const MAX_WATCHED: usize = 1024;

pub const RESOURCES_KEY: &str = "resourceSubscriptions";

/// A subscription to one resource. With a stateless upstream it is a request that never ends.
pub type Watch = Option<Flight>;

pub fn about(uri: &str) -> Object {
    Object::default().with("uri", raw(uri))
}

/// Asks a new link for what the last one had. The flight brings the changes to its lists.
pub async fn restore(leg: &Rc<Leg>, link: &Rc<Link>) -> Option<Flight> {
    pass_level_on(leg, link).await;
    let uris = Vec::from_iter(leg.watched.borrow().keys().cloned());
    for uri in uris {
        let _ = watch(leg, link, &uri).await;
    }
    let mut filter = Object::default();
    for (kind, change, key) in CHANGES {
        leg.known.borrow_mut().note_change(change);
        if link.is_stateless()
            && link.capability(kind).and_then(|it| it.read("listChanged")) == Some(true)
        {
            filter.set(key, "true");
        }
    }
    match filter.is_empty() {
        true => None,
        false => listen_to(leg, link, filter).await.ok(),
    }
}

async fn listen_to(leg: &Rc<Leg>, link: &Rc<Link>, filter: Object) -> Replied<Flight> {
    let request = message(
        "subscriptions/listen",
        Object::default().with("notifications", filter),
    );
    let mut flight = Flight::launch(leg, link, leg.adapt(link, request), None).await?;
    match flight.next(leg.upstream.list_timeout).await {
        Event::Reply(reply) => Err(reply),
        Event::Lost(reason) => Err(lost(link, &reason)),
        Event::Acknowledged | Event::Question(_) => Ok(flight),
    }
}

pub async fn watch(leg: &Rc<Leg>, link: &Rc<Link>, uri: &str) -> Replied<()> {
    if leg.watched.borrow().len() >= MAX_WATCHED && !leg.watched.borrow().contains_key(uri) {
        return Err(failure(
            INVALID_PARAMS,
            "this session has too many subscriptions",
        ));
    }
    let watch = if link.is_stateless() {
        let filter = Object::default().with(RESOURCES_KEY, raw(json!([uri])));
        Some(listen_to(leg, link, filter).await?)
    } else {
        leg.query(link, message("resources/subscribe", about(uri)))
            .await?;
        None
    };
    leg.watched.borrow_mut().insert(uri.into(), watch);
    Ok(())
}

pub async fn unwatch(leg: &Rc<Leg>, uri: &str) -> Replied<()> {
    leg.watched.borrow_mut().remove(uri);
    let is_wanted = |link: &Link| {
        link.members()
            .iter()
            .any(|it| it.watched.borrow().contains_key(uri))
    };
    if let Some(link) = leg
        .link_now()
        .filter(|it| !it.is_stateless() && !is_wanted(it))
    {
        leg.query(&link, message("resources/unsubscribe", about(uri)))
            .await?;
    }
    Ok(())
}

/// A shared process keeps its own level, and the gateway filters for each caller.
pub async fn pass_level_on(leg: &Rc<Leg>, link: &Rc<Link>) {
    let takes_it =
        !link.is_stateless() && !leg.upstream.is_shared && link.capability("logging").is_some();
    let level = leg.downstream.log_level.borrow().clone();
    if let Some(level) = level.filter(|_| takes_it) {
        let params = Object::default().with("level", raw(level));
        let _ = leg.query(link, message("logging/setLevel", params)).await;
    }
}
