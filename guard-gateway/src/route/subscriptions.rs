//! Changes to lists and resources, which each kind of revision asks for in its own way.

use std::rc::Rc;

use guard_engine::mcp::error::INVALID_PARAMS;
use tokio::task::spawn_local;

use super::{resources::owner_of, session::Session};
use crate::{
    downstream::{Audience, Listener},
    json::{Object, raw},
    protocol::{CHANGES, Replied, failure, message, success},
    upstream::{
        Leg,
        watches::{MAX_WATCHED, RESOURCES_KEY, about, unwatch, watch},
    },
};

/// Ends a listener's subscriptions when its request is dropped.
struct Listening {
    session: Rc<Session>,
    serial: u64,
    watched: Vec<(Rc<Leg>, String)>,
}

pub async fn subscribe(session: &Rc<Session>, params: &Object) -> Replied {
    let leg = owner_of(session, params).await?;
    watch(
        &leg,
        &leg.link().await?,
        &params.text("uri").unwrap_or_default(),
    )
    .await?;
    Ok(success(Object::default()))
}

pub async fn unsubscribe(session: &Rc<Session>, params: &Object) -> Replied {
    let uri = params.text("uri").unwrap_or_default();
    let leg = match session
        .legs()
        .into_iter()
        .find(|it| it.watched.borrow().contains_key(&uri))
    {
        Some(leg) => leg,
        None => owner_of(session, params).await?,
    };
    unwatch(&leg, &uri).await?;
    Ok(success(Object::default()))
}

/// Acknowledges what can be had, and goes on until the request is cancelled.
pub async fn listen(session: &Rc<Session>, request: &Object, audience: Audience) -> Replied {
    let wanted = request.object("params").get_object("notifications");
    let wanted = wanted.ok_or_else(|| failure(INVALID_PARAMS, "`notifications` is missing"))?;
    session.links().await;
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
        if let Ok(leg) = owner_of(session, &about(&uri)).await
            && let Some(link) = leg.link_now()
            && watch(&leg, &link, &uri).await.is_ok()
        {
            listening.watched.push((leg, uri));
        }
    }
    let (mut filter, uris) = (
        Object::default(),
        Vec::from_iter(listening.watched.iter().map(|it| it.1.clone())),
    );
    for (.., key) in CHANGES
        .into_iter()
        .filter(|(.., key)| wanted.read(key) == Some(true))
    {
        filter.set(key, "true");
    }
    if !uris.is_empty() {
        filter.set(RESOURCES_KEY, raw(uris.clone()));
    }
    let params = Object::default().with("notifications", filter.clone());
    let id = request.get("id").cloned().unwrap_or_default();
    let listener = Listener {
        serial,
        id,
        filter,
        uris,
        sink: audience.sink,
    };
    listener.send(message("notifications/subscriptions/acknowledged", params));
    session.downstream.listeners.borrow_mut().push(listener);
    std::future::pending().await
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut listeners = self.session.downstream.listeners.borrow_mut();
        listeners.retain(|it| it.serial != self.serial);
        for (leg, uri) in self.watched.drain(..) {
            if leg.link_now().is_some() && !listeners.iter().any(|it| it.uris.contains(&uri)) {
                spawn_local(async move { unwatch(&leg, &uri).await });
            }
        }
    }
}
