//! Changes to lists and resources, which each kind of revision asks for in its own way.

use std::rc::Rc;

use bytes::Bytes;
use guard_engine::Era;
use serde_json::json;
use tokio::task::spawn_local;

use super::session::{Session, Sink};
use crate::{
    json::{Object, raw},
    protocol::{CHANGES, INVALID_PARAMS, Replied, SUBSCRIPTION_KEY, failure, message, success},
    upstream::{Audience, Event, Flight, Leg, Link, lost},
};

const MAX_WATCHED: usize = 1024;
const UPDATED: &str = "notifications/resources/updated";
const RESOURCES_KEY: &str = "resourceSubscriptions";

/// A subscription to one resource. With a stateless upstream it is a request that never ends.
pub type Watch = Option<Flight>;

/// A stateless caller's `subscriptions/listen`.
pub struct Listener {
    serial: u64,
    id: Bytes,
    filter: Object,
    uris: Vec<String>,
    sink: Sink,
}

/// Ends a listener's subscriptions when its request is dropped.
struct Listening {
    session: Rc<Session>,
    serial: u64,
    watched: Vec<(Rc<Leg>, String)>,
}

fn about(uri: &str) -> Object {
    Object::default().with("uri", raw(uri))
}

impl Leg {
    /// An update may be about a part of the resource.
    pub fn watches(&self, uri: &str) -> bool {
        self.watched.borrow().keys().any(|it| uri.starts_with(it))
    }

    /// Asks a new link for what the last one had. The flight brings the changes to its lists.
    pub(crate) async fn restore(
        self: &Rc<Self>,
        session: &Session,
        link: &Rc<Link>,
    ) -> Option<Flight> {
        session.pass_level_on(self, link).await;
        let uris = Vec::from_iter(self.watched.borrow().keys().cloned());
        for uri in uris {
            let _ = session.watch(self, link, &uri).await;
        }
        let mut filter = Object::default();
        for (kind, change, key) in CHANGES {
            self.note_change(change);
            if link.is_stateless()
                && link.capability(kind).and_then(|it| it.read("listChanged")) == Some(true)
            {
                filter.set(key, "true");
            }
        }
        match filter.is_empty() {
            true => None,
            false => session.listen_to(self, link, filter).await.ok(),
        }
    }
}

impl Session {
    async fn listen_to(&self, leg: &Rc<Leg>, link: &Rc<Link>, filter: Object) -> Replied<Flight> {
        let request = message(
            "subscriptions/listen",
            Object::default().with("notifications", filter),
        );
        let mut flight = Flight::launch(leg, link, self.adapt(link, request), None).await?;
        match flight.next(leg.upstream.list_timeout).await {
            Event::Reply(reply) => Err(reply),
            Event::Lost(reason) => Err(lost(link, &reason)),
            Event::Acknowledged | Event::Question(_) => Ok(flight),
        }
    }

    async fn watch(&self, leg: &Rc<Leg>, link: &Rc<Link>, uri: &str) -> Replied<()> {
        if leg.watched.borrow().len() >= MAX_WATCHED && !leg.watched.borrow().contains_key(uri) {
            return Err(failure(
                INVALID_PARAMS,
                "this session has too many subscriptions",
            ));
        }
        let watch = if link.is_stateless() {
            let filter = Object::default().with(RESOURCES_KEY, raw(json!([uri])));
            Some(self.listen_to(leg, link, filter).await?)
        } else {
            self.query(leg, link, message("resources/subscribe", about(uri)))
                .await?;
            None
        };
        leg.watched.borrow_mut().insert(uri.into(), watch);
        Ok(())
    }

    async fn unwatch(&self, leg: &Rc<Leg>, uri: &str) -> Replied<()> {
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
            self.query(leg, &link, message("resources/unsubscribe", about(uri)))
                .await?;
        }
        Ok(())
    }

    pub async fn subscribe(self: &Rc<Self>, params: &Object) -> Replied {
        let leg = self.owner_of(params).await?;
        self.watch(
            &leg,
            &leg.link().await?,
            &params.text("uri").unwrap_or_default(),
        )
        .await?;
        Ok(success(Object::default()))
    }

    pub async fn unsubscribe(self: &Rc<Self>, params: &Object) -> Replied {
        let uri = params.text("uri").unwrap_or_default();
        let leg = match self
            .legs()
            .into_iter()
            .find(|it| it.watched.borrow().contains_key(&uri))
        {
            Some(leg) => leg,
            None => self.owner_of(params).await?,
        };
        self.unwatch(&leg, &uri).await?;
        Ok(success(Object::default()))
    }

    /// Acknowledges what can be had, and goes on until the request is cancelled.
    pub async fn listen(self: &Rc<Self>, request: &Object, audience: Audience) -> Replied {
        let wanted = request
            .object("params")
            .get("notifications")
            .and_then(Object::parse);
        let wanted = wanted.ok_or_else(|| failure(INVALID_PARAMS, "`notifications` is missing"))?;
        self.links().await;
        let serial = self.pool.next_serial();
        let mut listening = Listening {
            session: Rc::clone(self),
            serial,
            watched: Vec::new(),
        };
        for uri in wanted
            .read::<Vec<String>>(RESOURCES_KEY)
            .unwrap_or_default()
            .into_iter()
            .take(MAX_WATCHED)
        {
            if let Ok(leg) = self.owner_of(&about(&uri)).await
                && let Some(link) = leg.link_now()
                && self.watch(&leg, &link, &uri).await.is_ok()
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
        self.listeners.borrow_mut().push(listener);
        std::future::pending().await
    }

    /// Gives the caller a notification that belongs to no request. One that does not read loses it.
    pub fn announce(&self, mut notice: Object) {
        if self.era == Era::Handshake {
            notice.edit_meta(|meta| drop(meta.remove(SUBSCRIPTION_KEY)));
            return drop(self.standalone.try_send(notice.into()));
        }
        let method = notice.text("method").unwrap_or_default();
        let uri = notice
            .object("params")
            .text("uri")
            .filter(|_| method == UPDATED);
        let key = CHANGES.iter().find(|(_, change, _)| *change == method);
        for listener in self.listeners.borrow().iter() {
            let is_watched = uri
                .as_ref()
                .is_some_and(|uri| listener.uris.iter().any(|it| uri.starts_with(it)));
            if is_watched || key.is_some_and(|(.., key)| listener.filter.has(key)) {
                listener.send(notice.clone());
            }
        }
    }

    /// An upstream has come or gone.
    pub fn announce_changes(&self) {
        for (_, change, _) in CHANGES {
            self.announce(message(change, Object::default()));
        }
    }
}

impl Listener {
    fn send(&self, mut notice: Object) {
        notice.edit_meta(|meta| meta.set(SUBSCRIPTION_KEY, self.id.clone()));
        let _ = self.sink.try_send(notice.into());
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut listeners = self.session.listeners.borrow_mut();
        listeners.retain(|it| it.serial != self.serial);
        for (leg, uri) in self.watched.drain(..) {
            if leg.link_now().is_some() && !listeners.iter().any(|it| it.uris.contains(&uri)) {
                let session = Rc::clone(&self.session);
                spawn_local(async move { session.unwatch(&leg, &uri).await });
            }
        }
    }
}
