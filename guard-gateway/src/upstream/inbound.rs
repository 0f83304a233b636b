//! What an upstream sends: whose it is, the engine's verdict, and its way to the caller.

use std::{rc::Rc, time::Duration};

use guard_engine::{Cleared, Delivery, Frame, Side};
use hyper::HeaderMap;
use tokio::{task::spawn_local, time::Instant};

use super::{
    connection::UpstreamConnection,
    request::{RequestEvent, await_delivery},
    session::UpstreamSession,
};
use crate::{
    downstream::{Recipient, Sink},
    json::Object,
    protocol::{CHANGES, SUBSCRIPTION_KEY, batch_in, for_caller, serial, severity},
};

/// How long a caller that does not read may hold up its own upstream, before it loses a notice.
const SLOW_CALLER: Duration = Duration::from_secs(5);

impl UpstreamConnection {
    /// `stream` is the request on whose HTTP response the frame came.
    pub async fn receive(self: &Rc<Self>, frame: Frame, stream: Option<u64>) {
        self.last_heard.set(Instant::now());
        match frame.bytes().and_then(batch_in) {
            None => self.receive_one(frame, stream).await,
            Some(batch) => {
                for line in batch {
                    self.receive_one(Frame::Line(line), stream).await;
                }
            }
        }
    }

    async fn receive_one(self: &Rc<Self>, mut frame: Frame, stream: Option<u64>) {
        // Until it has its verdict, it is read only to find whose it is.
        let mut message = frame.bytes().and_then(Object::parse).unwrap_or_default();
        let is_reply = !message.has("method");
        let request = self.request_of(&message, stream);
        let mut engine_id = None;
        let owner = request.and_then(|id| {
            let mut pending = self.pending.borrow_mut();
            let pending = pending.get_mut(&id)?;
            pending.is_answered |= is_reply;
            pending.last_sign = Instant::now();
            engine_id = pending.engine_id.clone().filter(|_| is_reply);
            pending.upstream.upgrade()
        });
        let is_for_engine = engine_id.is_some();
        if let Some(id) = engine_id {
            message.set("id", id);
            frame = Frame::Line(message.to_bytes());
        }
        let upstreams = owner.map_or_else(|| self.concerned(&message), |upstream| vec![upstream]);
        // What concerns no caller is still judged and recorded.
        let recorder = upstreams
            .is_empty()
            .then(|| self.members().into_iter().next());
        let is_delivered = recorder.is_none();
        for upstream in upstreams.into_iter().chain(recorder.flatten()) {
            let dispatch = upstream.driver.pass(Side::Server, frame.clone()).await;
            let connection = Rc::clone(self);
            let dispatch = dispatch.unwrap_or_default();
            let is_held = !dispatch.held.is_empty();
            let original = message.clone();
            let carry = async move {
                let on_progress = async |line: Cleared| {
                    if !is_reply {
                        connection.send(line, HeaderMap::new(), None).await;
                    } else if let Some(notice) = Object::parse(line.as_bytes()) {
                        connection.dispatch(&upstream, notice, request, true).await;
                    }
                };
                let delivery = await_delivery(dispatch, on_progress).await;
                if let Some(message) = cleared_message(&delivery, original) {
                    connection
                        .dispatch(&upstream, message, request, is_delivered)
                        .await;
                }
                if let Some(id) = request.filter(|_| is_reply) {
                    let event = if is_for_engine {
                        RequestEvent::Reply(Object::default())
                    } else {
                        RequestEvent::Lost("its reply cannot be inspected".into())
                    };
                    connection.finish(id, event);
                }
                if let Some(line) = delivery.reply {
                    connection.send(line, HeaderMap::new(), None).await;
                }
            };
            if is_held {
                spawn_local(carry);
            } else {
                carry.await
            }
        }
    }

    /// The request in flight that a message belongs to.
    fn request_of(&self, message: &Object, stream: Option<u64>) -> Option<u64> {
        let Some(method) = message.text("method") else {
            return serial(message.get("id"));
        };
        let params = message.object("params");
        if method == "notifications/progress" {
            return serial(params.get("progressToken"));
        }
        let named = serial(params.object("_meta").get(SUBSCRIPTION_KEY)).or(stream);
        if named.is_some() || !(message.has("id") || method == "notifications/message") {
            return named;
        }
        // Stdio does not say, so it is taken for the newest call, if all calls are one session's.
        let pending = self.pending.borrow();
        let mut calls = pending
            .iter()
            .filter(|(_, pending)| pending.takes_input && pending.recipient.is_some());
        let (id, newest) = calls.next_back()?;
        calls
            .all(|(_, pending)| pending.upstream.ptr_eq(&newest.upstream))
            .then_some(*id)
    }

    /// The sessions that may see a message which belongs to no request.
    fn concerned(&self, message: &Object) -> Vec<Rc<UpstreamSession>> {
        let mut upstreams = self.members();
        if self.config.is_shared {
            let method = message.text("method").unwrap_or_default();
            let params = message.object("params");
            upstreams.retain(|upstream| match method.as_str() {
                _ if message.has("id") => false,
                "notifications/resources/updated" => {
                    params.text("uri").is_some_and(|uri| upstream.watches(&uri))
                }
                "notifications/tasks/status" => params
                    .text("taskId")
                    .is_some_and(|id| upstream.owns_task(&id)),
                _ => CHANGES.iter().any(|(_, change, _)| *change == method),
            });
        }
        upstreams
    }

    /// Takes a message that the engine has cleared to the request or the caller that it is for.
    async fn dispatch(
        self: &Rc<Self>,
        upstream: &Rc<UpstreamSession>,
        mut message: Object,
        request: Option<u64>,
        is_delivered: bool,
    ) {
        let Some(method) = message.text("method") else {
            // The engine's substitute for a broken line may be the first to show the id.
            let id = serial(message.get("id"));
            let is_reply = message.has("result") || message.has("error");
            if let Some(id) = id.filter(|_| is_reply) {
                self.finish(id, RequestEvent::Reply(message));
            }
            return;
        };
        let Some(server_requests) = upstream.server_requests.upgrade() else {
            return;
        };
        let downstream = &upstream.downstream;
        let (recipient, events) = {
            let pending = self.pending.borrow();
            let pending = request.and_then(|id| pending.get(&id));
            let events = pending.filter(|pending| pending.takes_input || pending.is_subscription);
            // The last place is kept for the reply.
            let events = events
                .map(|pending| pending.events.clone())
                .filter(|events| events.capacity() > 1);
            (
                pending.and_then(|pending| pending.recipient.clone()),
                events,
            )
        };
        if !is_delivered && !message.has("id") {
            return;
        }
        message.edit("params", |params| upstream.expose_tasks(&method, params));
        if message.has("id") {
            return server_requests.take_question(upstream, self, message, recipient, events);
        }
        match method.as_str() {
            "notifications/progress" => {
                let recipient = recipient.or_else(|| upstream.task_recipient(request?));
                if let Some(recipient) = recipient
                    && let Some(notice) = recipient.progress(message)
                {
                    self.deliver(&recipient.sink, notice).await;
                }
            }
            "notifications/subscriptions/acknowledged" => {
                let granted =
                    RequestEvent::Acknowledged(message.object("params").object("notifications"));
                let _ = events.map(|events| events.try_send(granted));
            }
            "notifications/cancelled" => server_requests.withdraw_question(self, &message),
            "notifications/message" => {
                let Recipient {
                    sink, log_level, ..
                } = recipient.unwrap_or_else(|| downstream.recipient());
                let level = message.object("params").text("level");
                let level = level.as_deref().and_then(severity).unwrap_or(usize::MAX);
                if log_level.is_some_and(|least| level >= least) {
                    if sink.same_channel(&downstream.standalone) {
                        downstream.announce(message)
                    } else {
                        self.deliver(&sink, message).await
                    }
                }
            }
            _ => {
                upstream.catalogue.borrow_mut().note_change(&method);
                let is_broadcast =
                    method.ends_with("/list_changed") || method.ends_with("/updated");
                match recipient.filter(|_| !is_broadcast) {
                    Some(recipient) => self.deliver(&recipient.sink, message).await,
                    None => downstream.announce(message),
                }
            }
        }
    }

    async fn deliver(&self, sink: &Sink, notice: Object) {
        if self.config.is_shared {
            let _ = sink.try_send(for_caller(&notice));
        } else {
            let _ = sink.send_timeout(for_caller(&notice), SLOW_CALLER).await;
        }
    }
}

/// What a verdict lets through, parsed again only if the engine has changed it.
fn cleared_message(delivery: &Delivery, original: Object) -> Option<Object> {
    let line = delivery.onward.as_ref()?;
    if delivery.is_original {
        Some(original)
    } else {
        Object::parse(line.as_bytes())
    }
}
