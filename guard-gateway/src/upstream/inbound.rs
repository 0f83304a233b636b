//! What an upstream sends: whose it is, the engine's verdict, and its way to the caller.

use std::{rc::Rc, time::Duration};

use guard_engine::{Cleared, Delivery, Frame, Side};
use hyper::HeaderMap;
use tokio::{task::spawn_local, time::Instant};

use super::{
    connection::Link,
    request::{Event, await_delivery},
    session::Leg,
};
use crate::{
    downstream::{Audience, Sink},
    json::Object,
    protocol::{CHANGES, SUBSCRIPTION_KEY, batch_in, for_caller, serial, severity},
};

/// How long a caller that does not read may hold up its own upstream, before it loses a notice.
const SLOW_CALLER: Duration = Duration::from_secs(5);

impl Link {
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
            let mut awaited = self.awaited.borrow_mut();
            let awaited = awaited.get_mut(&id)?;
            awaited.is_answered |= is_reply;
            awaited.last_sign = Instant::now();
            engine_id = awaited.engine_id.clone().filter(|_| is_reply);
            awaited.leg.upgrade()
        });
        let is_for_engine = engine_id.is_some();
        if let Some(id) = engine_id {
            message.set("id", id);
            frame = Frame::Line(message.to_bytes());
        }
        let legs = owner.map_or_else(|| self.concerned(&message), |leg| vec![leg]);
        // What concerns no caller is still judged and recorded.
        let witness = legs.is_empty().then(|| self.members().into_iter().next());
        let is_delivered = witness.is_none();
        for leg in legs.into_iter().chain(witness.flatten()) {
            let passage = leg.conversation.pass(Side::Server, frame.clone()).await;
            let (link, passage) = (Rc::clone(self), passage.unwrap_or_default());
            let is_held = !passage.held.is_empty();
            let original = message.clone();
            let carry = async move {
                let on_progress = async |line: Cleared| {
                    if !is_reply {
                        link.send(line, HeaderMap::new(), None).await;
                    } else if let Some(notice) = Object::parse(line.as_bytes()) {
                        link.dispatch(&leg, notice, request, true).await;
                    }
                };
                let delivery = await_delivery(passage, on_progress).await;
                if let Some(message) = cleared_message(&delivery, original) {
                    link.dispatch(&leg, message, request, is_delivered).await;
                }
                if let Some(id) = request.filter(|_| is_reply) {
                    let event = match is_for_engine {
                        true => Event::Reply(Object::default()),
                        false => Event::Lost("its reply cannot be inspected".into()),
                    };
                    link.finish(id, event);
                }
                if let Some(line) = delivery.reply {
                    link.send(line, HeaderMap::new(), None).await;
                }
            };
            match is_held {
                true => drop(spawn_local(carry)),
                false => carry.await,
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
        let awaited = self.awaited.borrow();
        let mut calls = awaited
            .iter()
            .filter(|(_, it)| it.takes_input && it.audience.is_some());
        let (id, newest) = calls.next_back()?;
        calls
            .all(|(_, it)| it.leg.ptr_eq(&newest.leg))
            .then_some(*id)
    }

    /// The legs that may see a message which belongs to no request.
    fn concerned(&self, message: &Object) -> Vec<Rc<Leg>> {
        let mut legs = self.members();
        if self.upstream.is_shared {
            let (method, params) = (
                message.text("method").unwrap_or_default(),
                message.object("params"),
            );
            legs.retain(|leg| match method.as_str() {
                _ if message.has("id") => false,
                "notifications/resources/updated" => {
                    params.text("uri").is_some_and(|it| leg.watches(&it))
                }
                "notifications/tasks/status" => {
                    params.text("taskId").is_some_and(|it| leg.owns_task(&it))
                }
                _ => CHANGES.iter().any(|(_, change, _)| *change == method),
            });
        }
        legs
    }

    /// Takes a message that the engine has cleared to the request or the caller that it is for.
    async fn dispatch(
        self: &Rc<Self>,
        leg: &Rc<Leg>,
        mut message: Object,
        request: Option<u64>,
        is_delivered: bool,
    ) {
        let Some(method) = message.text("method") else {
            // The engine's substitute for a broken line may be the first to show the id.
            let id = serial(message.get("id"));
            let is_reply = message.has("result") || message.has("error");
            if let Some(id) = id.filter(|_| is_reply) {
                self.finish(id, Event::Reply(message));
            }
            return;
        };
        let Some(server_requests) = leg.server_requests.upgrade() else {
            return;
        };
        let downstream = &leg.downstream;
        let (audience, events) = {
            let awaited = self.awaited.borrow();
            let awaited = request.and_then(|id| awaited.get(&id));
            let events = awaited.filter(|it| it.takes_input || it.is_subscription);
            // The last place is kept for the reply.
            let events = events
                .map(|it| it.events.clone())
                .filter(|it| it.capacity() > 1);
            (awaited.and_then(|it| it.audience.clone()), events)
        };
        if !is_delivered && !message.has("id") {
            return;
        }
        message.edit("params", |params| leg.expose_tasks(&method, params));
        if message.has("id") {
            return server_requests.take_question(leg, self, message, audience, events);
        }
        match method.as_str() {
            "notifications/progress" => {
                let audience = audience.or_else(|| leg.task_audience(request?));
                if let Some(audience) = audience
                    && let Some(notice) = audience.progress(message)
                {
                    self.deliver(&audience.sink, notice).await;
                }
            }
            "notifications/subscriptions/acknowledged" => {
                let _ = events.map(|it| it.try_send(Event::Acknowledged));
            }
            "notifications/cancelled" => server_requests.withdraw_question(self, &message),
            "notifications/message" => {
                let Audience {
                    sink, log_level, ..
                } = audience.unwrap_or_else(|| downstream.audience());
                let level = message.object("params").text("level");
                let level = level.as_deref().and_then(severity).unwrap_or(usize::MAX);
                if log_level.is_some_and(|least| level >= least) {
                    match sink.same_channel(&downstream.standalone) {
                        true => downstream.announce(message),
                        false => self.deliver(&sink, message).await,
                    }
                }
            }
            _ => {
                leg.known.borrow_mut().note_change(&method);
                let is_broadcast =
                    method.ends_with("/list_changed") || method.ends_with("/updated");
                match audience.filter(|_| !is_broadcast) {
                    Some(audience) => self.deliver(&audience.sink, message).await,
                    None => downstream.announce(message),
                }
            }
        }
    }

    async fn deliver(&self, sink: &Sink, notice: Object) {
        match self.upstream.is_shared {
            true => drop(sink.try_send(for_caller(&notice))),
            false => drop(sink.send_timeout(for_caller(&notice), SLOW_CALLER).await),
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
