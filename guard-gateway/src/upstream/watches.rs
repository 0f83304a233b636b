//! Subscribes to an upstream's changes, in the way that its revision asks for.

use std::rc::Rc;

use guard_engine::mcp::error::INVALID_PARAMS;
use serde_json::json;

use super::{
    connection::UpstreamConnection,
    request::{RequestEvent, UpstreamRequest, expired, lost},
    session::UpstreamSession,
};
use crate::{
    downstream::Recipient,
    json::{Object, raw},
    protocol::{CHANGES, Replied, failure, message},
};

pub const MAX_WATCHED: usize = 1024;

pub const RESOURCES_KEY: &str = "resourceSubscriptions";

/// A subscription to one resource. With a stateless upstream it is a request that never ends.
pub type Watch = Option<UpstreamRequest>;

pub fn about(uri: &str) -> Object {
    Object::default().with("uri", raw(uri))
}

/// Asks a new connection for what the last one had. The request that it returns brings the
/// changes to its lists.
pub async fn restore(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
) -> Option<UpstreamRequest> {
    pass_level_on(upstream, connection).await;
    let uris = Vec::from_iter(upstream.watched.borrow().keys().cloned());
    for uri in uris {
        let _ = watch(upstream, connection, &uri).await;
    }
    let mut filter = Object::default();
    for (kind, change, key) in CHANGES {
        upstream.catalogue.borrow_mut().note_change(change);
        if connection.is_stateless()
            && connection
                .capability(kind)
                .and_then(|capability| capability.read("listChanged"))
                == Some(true)
        {
            filter.set(key, "true");
        }
    }
    if filter.is_empty() {
        None
    } else {
        listen_to(upstream, connection, filter).await.ok()
    }
}

async fn listen_to(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    filter: Object,
) -> Replied<UpstreamRequest> {
    let request = message(
        "subscriptions/listen",
        Object::default().with("notifications", filter),
    );
    Ok(open_subscription(upstream, connection, request, None)
        .await?
        .0)
}

/// Sends a `subscriptions/listen`, and also gives what the upstream agrees to send.
pub async fn open_subscription(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    request: Object,
    recipient: Option<Recipient>,
) -> Replied<(UpstreamRequest, Object)> {
    let request = upstream.adapt(connection, request);
    let mut in_flight = UpstreamRequest::start(upstream, connection, request, recipient).await?;
    match in_flight.next(upstream.config.list_timeout).await {
        RequestEvent::Reply(reply) => Err(reply),
        RequestEvent::Lost(reason) => Err(lost(connection, &reason)),
        RequestEvent::Expired => Err(expired(connection)),
        RequestEvent::Acknowledged(granted) => Ok((in_flight, granted)),
        RequestEvent::Question(_) => Ok((in_flight, Object::default())),
    }
}

pub async fn watch(
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    uri: &str,
) -> Replied<()> {
    if upstream.watched.borrow().len() >= MAX_WATCHED
        && !upstream.watched.borrow().contains_key(uri)
    {
        return Err(failure(
            INVALID_PARAMS,
            "this session has too many subscriptions",
        ));
    }
    let watch = if connection.is_stateless() {
        let filter = Object::default().with(RESOURCES_KEY, raw(json!([uri])));
        Some(listen_to(upstream, connection, filter).await?)
    } else {
        upstream
            .query(connection, message("resources/subscribe", about(uri)))
            .await?;
        None
    };
    upstream.watched.borrow_mut().insert(uri.into(), watch);
    Ok(())
}

pub async fn unwatch(upstream: &Rc<UpstreamSession>, uri: &str) -> Replied<()> {
    upstream.watched.borrow_mut().remove(uri);
    let is_wanted = |connection: &UpstreamConnection| {
        connection
            .members()
            .iter()
            .any(|member| member.watched.borrow().contains_key(uri))
    };
    if let Some(connection) = upstream
        .connection_now()
        .filter(|connection| !connection.is_stateless() && !is_wanted(connection))
    {
        upstream
            .query(&connection, message("resources/unsubscribe", about(uri)))
            .await?;
    }
    Ok(())
}

/// A shared process keeps its own level, and the gateway filters for each caller.
pub async fn pass_level_on(upstream: &Rc<UpstreamSession>, connection: &Rc<UpstreamConnection>) {
    let takes_it = !connection.is_stateless()
        && !upstream.config.is_shared
        && connection.capability("logging").is_some();
    let level = upstream.downstream.log_level.borrow().clone();
    if let Some(level) = level.filter(|_| takes_it) {
        let params = Object::default().with("level", raw(level));
        let _ = upstream
            .query(connection, message("logging/setLevel", params))
            .await;
    }
}
