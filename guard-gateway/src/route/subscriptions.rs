//! Changes to lists and resources, which each kind of revision asks for in its own way.

use std::rc::Rc;

use guard_engine::mcp::error::INVALID_PARAMS;
use tokio::task::spawn_local;

use super::{
    resources::owner_of,
    session::Session,
    task_watches::{TASKS_KEY, TaskWatches},
};
use crate::{
    downstream::{Recipient, Subscription},
    json::{Object, raw},
    protocol::{CHANGES, Replied, SUBSCRIPTION_KEY, failure, for_caller, message, success},
    upstream::{
        UpstreamSession,
        watches::{MAX_WATCHED, RESOURCES_KEY, about, unwatch, watch},
    },
};

/// Ends a subscription, and its watches of resources, when its request is dropped.
struct Listening {
    session: Rc<Session>,
    serial: u64,
    watched: Vec<(Rc<UpstreamSession>, String)>,
}

pub async fn subscribe(session: &Rc<Session>, params: &Object) -> Replied {
    let upstream = owner_of(session, params).await?;
    watch(
        &upstream,
        &upstream.connection().await?,
        &params.text("uri").unwrap_or_default(),
    )
    .await?;
    Ok(success(Object::default()))
}

pub async fn unsubscribe(session: &Rc<Session>, params: &Object) -> Replied {
    let uri = params.text("uri").unwrap_or_default();
    let upstream = match session
        .upstreams()
        .into_iter()
        .find(|upstream| upstream.watched.borrow().contains_key(&uri))
    {
        Some(upstream) => upstream,
        None => owner_of(session, params).await?,
    };
    unwatch(&upstream, &uri).await?;
    Ok(success(Object::default()))
}

/// Acknowledges what can be had, and goes on until the request is cancelled.
pub async fn listen(session: &Rc<Session>, request: &Object, recipient: Recipient) -> Replied {
    let wanted = request.object("params").get_object("notifications");
    let wanted = wanted.ok_or_else(|| failure(INVALID_PARAMS, "`notifications` is missing"))?;
    session.connections().await;
    let serial = session.pool.next_serial();
    let mut listening = Listening {
        session: Rc::clone(session),
        serial,
        watched: Vec::new(),
    };
    for uri in wanted
        .read::<Vec<String>>(RESOURCES_KEY)
        .unwrap_or_default()
        .into_iter()
        .take(MAX_WATCHED)
    {
        if let Ok(upstream) = owner_of(session, &about(&uri)).await
            && let Some(connection) = upstream.connection_now()
            && watch(&upstream, &connection, &uri).await.is_ok()
        {
            listening.watched.push((upstream, uri));
        }
    }
    let mut filter = Object::default();
    let uris = Vec::from_iter(listening.watched.iter().map(|watched| watched.1.clone()));
    for (.., key) in CHANGES
        .into_iter()
        .filter(|(.., key)| wanted.read(key) == Some(true))
    {
        filter.set(key, "true");
    }
    if !uris.is_empty() {
        filter.set(RESOURCES_KEY, raw(uris.clone()));
    }
    let mut tasks = TaskWatches::open(session, &request.object("params")).await;
    if !tasks.granted.is_empty() {
        filter.set(TASKS_KEY, raw(tasks.granted.clone()));
    }
    let params = Object::default().with("notifications", filter.clone());
    let id = request.get("id").cloned().unwrap_or_default();
    let subscription = Subscription {
        serial,
        id: id.clone(),
        filter,
        uris,
        sink: recipient.sink.clone(),
    };
    subscription.send(message("notifications/subscriptions/acknowledged", params));
    session
        .downstream
        .subscriptions
        .borrow_mut()
        .push(subscription);
    if tasks.granted.is_empty() {
        return std::future::pending().await;
    }
    while let Some(mut notice) = tasks.next().await {
        notice.edit_meta(|meta| meta.set(SUBSCRIPTION_KEY, id.clone()));
        let _ = recipient.sink.send(for_caller(&notice)).await;
    }
    // The caller would otherwise wait for news that cannot come.
    let meta = Object::default().with(SUBSCRIPTION_KEY, id);
    Ok(success(Object::default().with("_meta", meta)))
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut subscriptions = self.session.downstream.subscriptions.borrow_mut();
        subscriptions.retain(|subscription| subscription.serial != self.serial);
        for (upstream, uri) in self.watched.drain(..) {
            if upstream.connection_now().is_some()
                && !subscriptions
                    .iter()
                    .any(|subscription| subscription.uris.contains(&uri))
            {
                spawn_local(async move { unwatch(&upstream, &uri).await });
            }
        }
    }
}
