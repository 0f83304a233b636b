//! One request on its way to an upstream, under an id and a progress token of the gateway's own.

use std::{
    rc::{Rc, Weak},
    time::Duration,
};

use bytes::Bytes;
use guard_engine::{
    Cleared, Delivery, Frame, Pending, Side, Unjudged,
    mcp::error::{INTERNAL_ERROR, UNINSPECTABLE},
};
use guard_worker::session::{AsyncDriver, Dispatch};
use hyper::HeaderMap;
use tokio::{
    sync::mpsc,
    task::spawn_local,
    time::{Instant, timeout, timeout_at},
};

use super::{
    connection::{Transport, UpstreamConnection},
    session::UpstreamSession,
};
use crate::{
    downstream::Recipient,
    json::{Object, raw},
    mirror,
    protocol::{Replied, VERSION_KEY, failure, for_caller, message, takes_input},
    task::Task,
};

const QUEUED_EVENTS: usize = 32;

/// What an upstream does about a request that it has been sent.
pub enum RequestEvent {
    Reply(Object),
    /// A request of the upstream's, for a caller that can only be asked in a result.
    Question(Object),
    /// With the notifications that a subscription is to bring.
    Acknowledged(Object),
    /// The session had ended, so the request has not run.
    Expired,
    Lost(String),
}

/// The connection's record of a request that awaits its reply.
pub struct PendingReply {
    pub upstream: Weak<UpstreamSession>,
    pub events: mpsc::Sender<RequestEvent>,
    pub recipient: Option<Recipient>,
    pub takes_input: bool,
    pub is_subscription: bool,
    /// For a request of the engine's own, the id that it expects in the reply.
    pub engine_id: Option<Bytes>,
    /// The reply has come, and the engine has it or holds it.
    pub is_answered: bool,
    pub last_sign: Instant,
}

/// A request that the engine has cleared and the upstream has been sent. To drop it is to
/// cancel it.
pub struct UpstreamRequest {
    pub id: u64,
    pub connection: Rc<UpstreamConnection>,
    driver: Rc<AsyncDriver>,
    events: mpsc::Receiver<RequestEvent>,
    opened: Vec<Pending>,
    is_cancellable: bool,
    post: Option<Task>,
    /// What to send once more, in a new session, if this one turns out to have expired.
    retry: Option<(Weak<UpstreamSession>, Cleared)>,
}

/// Waits for the ruling on a held message. Nothing passes if the wait is called off.
pub async fn await_delivery(
    mut dispatch: Dispatch,
    mut on_progress: impl AsyncFnMut(Cleared),
) -> Delivery {
    while let Some(wait) = dispatch.held.pop() {
        dispatch = wait
            .ruling(&mut on_progress)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
    }
    dispatch.delivery
}

/// Sends a notification or a reply through the engine.
pub async fn judge_and_send(
    driver: &Rc<AsyncDriver>,
    connection: &Rc<UpstreamConnection>,
    message: Object,
) {
    let frame = Frame::Line(message.into());
    let dispatch = driver.pass(Side::Client, frame).await;
    let delivery = await_delivery(dispatch.unwrap_or_default(), async |_| {}).await;
    if let Some(line) = delivery.onward {
        connection.send(line, HeaderMap::new(), None).await;
    }
}

pub fn lost(connection: &UpstreamConnection, reason: &str) -> Object {
    let name = &connection.config.name;
    let text =
        format!("upstream {name} gave no reply: {reason}. The request may or may not have run.");
    failure(INTERNAL_ERROR, &text)
}

pub fn expired(connection: &UpstreamConnection) -> Object {
    let name = &connection.config.name;
    let text = format!("upstream {name} has ended the session. The request did not run.");
    failure(INTERNAL_ERROR, &text)
}

impl UpstreamRequest {
    /// An error is the engine's or the gateway's own reply, which may be a result.
    pub async fn start(
        upstream: &Rc<UpstreamSession>,
        connection: &Rc<UpstreamConnection>,
        mut request: Object,
        recipient: Option<Recipient>,
    ) -> Replied<Self> {
        let id = upstream.pool.next_serial();
        request.set("id", raw(id));
        request.edit_meta(|meta| {
            if meta.has("progressToken") {
                meta.set("progressToken", raw(id));
            }
        });
        let dispatch = upstream
            .driver
            .pass(Side::Client, Frame::Line(request.to_bytes()))
            .await;
        let mut dispatch = dispatch.unwrap_or_default();
        let mut on_progress = async |line: Cleared| {
            if let Some((recipient, notice)) =
                recipient.as_ref().zip(Object::parse(line.as_bytes()))
                && let Some(notice) = recipient.progress(notice)
            {
                let _ = recipient.sink.try_send(for_caller(&notice));
            }
        };
        while let Some(wait) = dispatch.held.pop() {
            if dispatch.delivery.onward.is_some() {
                Self::fetch_page(upstream, connection, dispatch).await?;
            }
            dispatch = wait
                .ruling(&mut on_progress)
                .await
                .ok()
                .flatten()
                .unwrap_or_default();
        }
        let mut in_flight = Self::send(
            upstream,
            connection,
            (id, &request),
            dispatch,
            recipient,
            None,
        )
        .await?;
        // A stateless request over HTTP is cancelled by closing its stream.
        in_flight.is_cancellable = connection.server_hello.get().is_some() && !connection.mirrors();
        Ok(in_flight)
    }

    /// Sends the `tools/list` that the engine asks for itself, and waits until it has the reply.
    async fn fetch_page(
        upstream: &Rc<UpstreamSession>,
        connection: &Rc<UpstreamConnection>,
        mut dispatch: Dispatch,
    ) -> Replied<()> {
        let line = dispatch.delivery.onward.take().unwrap_or_default();
        let mut request = Object::parse(line.as_bytes()).unwrap_or_default();
        let id = upstream.pool.next_serial();
        // The engine's id is unique only in its own conversation, and a connection may carry several.
        let engine_id = request.get("id").cloned();
        request.set("id", raw(id));
        dispatch.delivery.onward = Some(Cleared::unjudged(request.to_bytes(), Unjudged::Routed));
        let mut in_flight = Self::send(
            upstream,
            connection,
            (id, &request),
            dispatch,
            None,
            engine_id,
        )
        .await?;
        // It goes on if the caller cancels, or the engine would take its reply for a stray one.
        let time_limit = upstream.config.list_timeout;
        match spawn_local(async move { in_flight.next(time_limit).await }).await {
            Ok(RequestEvent::Lost(reason)) => Err(upstream.unavailable(&reason)),
            Ok(RequestEvent::Expired) => Err(expired(connection)),
            _ => Ok(()),
        }
    }

    /// `request` is what the engine was given, and `dispatch` what it made of that.
    async fn send(
        upstream: &Rc<UpstreamSession>,
        connection: &Rc<UpstreamConnection>,
        (id, request): (u64, &Object),
        dispatch: Dispatch,
        recipient: Option<Recipient>,
        engine_id: Option<Bytes>,
    ) -> Replied<Self> {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let mut in_flight = Self {
            id,
            connection: Rc::clone(connection),
            driver: Rc::clone(&upstream.driver),
            events,
            opened: dispatch.opened,
            is_cancellable: false,
            post: None,
            retry: None,
        };
        let method = request.text("method").unwrap_or_default();
        let Delivery {
            onward,
            is_original,
            reply,
        } = dispatch.delivery;
        let Some(line) = onward else {
            let unjudged = || failure(UNINSPECTABLE, "guard-agent could not inspect this request");
            let reply = reply.and_then(|reply| Object::parse(reply.as_bytes()));
            return Err(reply.unwrap_or_else(unjudged));
        };
        // The requests that set a session up are made afresh for the next.
        if connection.was_up.get() && matches!(connection.transport, Transport::Remote(_)) {
            in_flight.retry = Some((Rc::downgrade(upstream), line.clone()));
        }
        if let Some(reason) = connection
            .end_reason()
            .filter(|_| !connection.has_expired())
        {
            return Err(upstream.unavailable(&reason));
        }
        let pending = PendingReply {
            upstream: Rc::downgrade(upstream),
            events: sender,
            recipient,
            takes_input: takes_input(&method),
            engine_id,
            is_subscription: method == "subscriptions/listen",
            is_answered: false,
            last_sign: Instant::now(),
        };
        connection.pending.borrow_mut().insert(id, pending);
        if connection.has_expired() {
            connection.expire(Some(id));
            return Ok(in_flight);
        }
        let mirrored = (connection.mirrors() || method == "server/discover").then(|| {
            // From the line as the engine left it, so that a redacted value is in no header.
            if is_original {
                mirrored(upstream, request)
            } else {
                mirrored(
                    upstream,
                    &Object::parse(line.as_bytes()).unwrap_or_default(),
                )
            }
        });
        in_flight.post = connection
            .send(line, mirrored.unwrap_or_default(), Some(id))
            .await;
        Ok(in_flight)
    }

    /// Hands the request over to the caller's retry of it.
    pub fn redirect(&self, recipient: Option<Recipient>) {
        if let Some(pending) = self.connection.pending.borrow_mut().get_mut(&self.id) {
            (pending.recipient, pending.last_sign) = (recipient, Instant::now());
        }
    }

    /// Gives up after `time_limit` with no sign of progress.
    pub async fn next(&mut self, time_limit: Duration) -> RequestEvent {
        loop {
            let pending =
                |pending: &PendingReply| (!pending.is_answered).then_some(pending.last_sign);
            let last_sign = || {
                self.connection
                    .pending
                    .borrow()
                    .get(&self.id)
                    .and_then(pending)
            };
            let since = last_sign().unwrap_or_else(Instant::now);
            match timeout_at(since + time_limit, self.events.recv()).await {
                Ok(Some(RequestEvent::Expired)) => {
                    if !matches!(timeout(time_limit, self.send_again()).await, Ok(Some(()))) {
                        return RequestEvent::Expired;
                    }
                }
                Ok(Some(event)) => {
                    if let RequestEvent::Reply(_) = event {
                        self.opened.clear();
                    }
                    return event;
                }
                Ok(None) => return RequestEvent::Lost("its reply was dropped".into()),
                Err(_) if last_sign() == Some(since) => break self.give_up(since),
                Err(_) => {}
            }
        }
    }

    /// The engine has cleared the line already, so the call is counted, approved and recorded once.
    async fn send_again(&mut self) -> Option<()> {
        let (upstream, line) = self.retry.take()?;
        let connection = upstream.upgrade()?.connection().await.ok();
        let connection = connection.filter(|connection| !connection.is_stateless())?;
        let mut pending = self.connection.pending.borrow_mut().remove(&self.id)?;
        pending.last_sign = Instant::now();
        connection.pending.borrow_mut().insert(self.id, pending);
        self.connection = connection;
        self.post = (self.connection.send(line, HeaderMap::new(), Some(self.id))).await;
        Some(())
    }

    /// An upstream that is silent, and has no other work to explain that, is hung.
    fn give_up(&self, since: Instant) -> RequestEvent {
        let connection = &self.connection;
        let is_other_work =
            |(id, pending): (&u64, &PendingReply)| *id != self.id && pending.takes_input;
        let is_busy = connection.pending.borrow().iter().any(is_other_work);
        if connection.server_hello.get().is_some()
            && !is_busy
            && connection.last_heard.get() <= since
        {
            connection.close("it has stopped answering");
        }
        RequestEvent::Lost("it took too long".into())
    }

    pub async fn reply(mut self, time_limit: Duration) -> Object {
        loop {
            match self.next(time_limit).await {
                RequestEvent::Reply(reply) => return reply,
                RequestEvent::Lost(reason) => return lost(&self.connection, &reason),
                RequestEvent::Expired => return expired(&self.connection),
                RequestEvent::Question(_) | RequestEvent::Acknowledged(_) => {}
            }
        }
    }
}

/// The HTTP headers that repeat parts of a stateless request.
fn mirrored(upstream: &UpstreamSession, request: &Object) -> HeaderMap {
    if !request.meta().has(VERSION_KEY) {
        return HeaderMap::new();
    }
    let tool = request.object("params").text("name").unwrap_or_default();
    mirror::headers_for(request, &upstream.mirrors_of(request, &tool))
}

impl Drop for UpstreamRequest {
    fn drop(&mut self) {
        let pending = self.connection.pending.borrow_mut().remove(&self.id);
        let is_running = pending.is_some_and(|pending| !pending.is_answered);
        if is_running && self.is_cancellable && self.connection.end_reason().is_none() {
            let params = Object::default().with("requestId", raw(self.id));
            let driver = Rc::clone(&self.driver);
            let connection = Rc::clone(&self.connection);
            spawn_local(async move {
                judge_and_send(
                    &driver,
                    &connection,
                    message("notifications/cancelled", params),
                )
                .await;
            });
        } else {
            (self.opened.drain(..)).for_each(|pending| self.driver.forget(pending));
        }
    }
}
