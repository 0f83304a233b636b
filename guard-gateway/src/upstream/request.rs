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
use guard_worker::session::{Conversation, Passage};
use hyper::HeaderMap;
use tokio::{
    sync::mpsc,
    task::spawn_local,
    time::{Instant, timeout_at},
};

use super::{connection::Link, session::Leg};
use crate::{
    downstream::Audience,
    json::{Object, raw},
    mirror,
    protocol::{Replied, VERSION_KEY, failure, for_caller, message, takes_input},
    task::Task,
};

const QUEUED_EVENTS: usize = 32;

pub enum Event {
    Reply(Object),
    /// A request of the upstream's, for a caller that can only be asked in a result.
    Question(Object),
    Acknowledged,
    Lost(String),
}

pub struct Awaited {
    pub leg: Weak<Leg>,
    pub events: mpsc::Sender<Event>,
    pub audience: Option<Audience>,
    pub takes_input: bool,
    pub is_subscription: bool,
    /// For a request of the engine's own, the id that it expects in the reply.
    pub engine_id: Option<Bytes>,
    /// The reply has come, and the engine has it or holds it.
    pub is_answered: bool,
    pub last_sign: Instant,
}

/// To drop it is to cancel the request.
pub struct Flight {
    pub id: u64,
    pub link: Rc<Link>,
    conversation: Rc<Conversation>,
    events: mpsc::Receiver<Event>,
    opened: Vec<Pending>,
    is_cancellable: bool,
    post: Option<Task>,
}

/// Waits for the ruling on a held message. Nothing passes if the wait is called off.
pub async fn await_delivery(
    mut passage: Passage,
    mut on_progress: impl AsyncFnMut(Cleared),
) -> Delivery {
    while let Some(wait) = passage.held.pop() {
        passage = wait
            .ruling(&mut on_progress)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
    }
    passage.delivery
}

/// Sends a notification or a reply through the engine.
pub async fn tell(conversation: &Rc<Conversation>, link: &Rc<Link>, message: Object) {
    let frame = Frame::Line(message.into());
    let passage = conversation.pass(Side::Client, frame).await;
    let delivery = await_delivery(passage.unwrap_or_default(), async |_| {}).await;
    if let Some(line) = delivery.onward {
        link.send(line, HeaderMap::new(), None).await;
    }
}

pub fn lost(link: &Link, reason: &str) -> Object {
    let name = &link.upstream.name;
    let text =
        format!("upstream {name} gave no reply: {reason}. The request may or may not have run.");
    failure(INTERNAL_ERROR, &text)
}

impl Flight {
    /// An error is the engine's or the gateway's own reply, which may be a result.
    pub async fn launch(
        leg: &Rc<Leg>,
        link: &Rc<Link>,
        mut request: Object,
        audience: Option<Audience>,
    ) -> Replied<Self> {
        let id = leg.pool.next_serial();
        request.set("id", raw(id));
        request.edit_meta(|meta| {
            if meta.has("progressToken") {
                meta.set("progressToken", raw(id));
            }
        });
        let passage = leg
            .conversation
            .pass(Side::Client, Frame::Line(request.to_bytes()))
            .await;
        let mut passage = passage.unwrap_or_default();
        let mut on_progress = async |line: Cleared| {
            if let Some((audience, notice)) = audience.as_ref().zip(Object::parse(line.as_bytes()))
                && let Some(notice) = audience.progress(notice)
            {
                let _ = audience.sink.try_send(for_caller(&notice));
            }
        };
        while let Some(wait) = passage.held.pop() {
            if passage.delivery.onward.is_some() {
                Self::fetch_page(leg, link, passage).await?;
            }
            passage = wait
                .ruling(&mut on_progress)
                .await
                .ok()
                .flatten()
                .unwrap_or_default();
        }
        let mut flight = Self::send(leg, link, (id, &request), passage, audience, None).await?;
        // A stateless request over HTTP is cancelled by closing its stream.
        flight.is_cancellable = link.greeting.get().is_some() && !link.mirrors();
        Ok(flight)
    }

    /// Sends the `tools/list` that the engine asks for itself, and waits until it has the reply.
    async fn fetch_page(leg: &Rc<Leg>, link: &Rc<Link>, mut passage: Passage) -> Replied<()> {
        let line = passage.delivery.onward.take().unwrap_or_default();
        let mut request = Object::parse(line.as_bytes()).unwrap_or_default();
        let id = leg.pool.next_serial();
        // The engine's id is unique only in its own conversation, and a link may carry several.
        let engine_id = request.get("id").cloned();
        request.set("id", raw(id));
        passage.delivery.onward = Some(Cleared::unjudged(request.to_bytes(), Unjudged::Routed));
        let mut flight = Self::send(leg, link, (id, &request), passage, None, engine_id).await?;
        // It goes on if the caller cancels, or the engine would take its reply for a stray one.
        let patience = leg.upstream.list_timeout;
        match spawn_local(async move { flight.next(patience).await }).await {
            Ok(Event::Lost(reason)) => Err(leg.unavailable(&reason)),
            _ => Ok(()),
        }
    }

    /// `request` is what the engine was given, and `passage` what it made of that.
    async fn send(
        leg: &Rc<Leg>,
        link: &Rc<Link>,
        (id, request): (u64, &Object),
        passage: Passage,
        audience: Option<Audience>,
        engine_id: Option<Bytes>,
    ) -> Replied<Self> {
        let (sender, events) = mpsc::channel(QUEUED_EVENTS);
        let mut flight = Self {
            id,
            link: Rc::clone(link),
            conversation: Rc::clone(&leg.conversation),
            events,
            opened: passage.opened,
            is_cancellable: false,
            post: None,
        };
        let method = request.text("method").unwrap_or_default();
        let Delivery {
            onward,
            is_original,
            reply,
        } = passage.delivery;
        let Some(line) = onward else {
            let unjudged = || failure(UNINSPECTABLE, "guard-agent could not inspect this request");
            let reply = reply.and_then(|reply| Object::parse(reply.as_bytes()));
            return Err(reply.unwrap_or_else(unjudged));
        };
        if let Some(reason) = link.end_reason() {
            return Err(leg.unavailable(&reason));
        }
        let awaited = Awaited {
            leg: Rc::downgrade(leg),
            events: sender,
            audience,
            takes_input: takes_input(&method),
            engine_id,
            is_subscription: method == "subscriptions/listen",
            is_answered: false,
            last_sign: Instant::now(),
        };
        link.awaited.borrow_mut().insert(id, awaited);
        let mirrored = (link.mirrors() || method == "server/discover").then(|| {
            // From the line as the engine left it, so that a redacted value is in no header.
            if is_original {
                mirrored(leg, request)
            } else {
                mirrored(leg, &Object::parse(line.as_bytes()).unwrap_or_default())
            }
        });
        flight.post = link
            .send(line, mirrored.unwrap_or_default(), Some(id))
            .await;
        Ok(flight)
    }

    /// Hands the request over to the caller's retry of it.
    pub fn redirect(&self, audience: Option<Audience>) {
        if let Some(awaited) = self.link.awaited.borrow_mut().get_mut(&self.id) {
            (awaited.audience, awaited.last_sign) = (audience, Instant::now());
        }
    }

    /// Gives up after `patience` with no sign of progress.
    pub async fn next(&mut self, patience: Duration) -> Event {
        loop {
            let awaited = |it: &Awaited| (!it.is_answered).then_some(it.last_sign);
            let last_sign = || self.link.awaited.borrow().get(&self.id).and_then(awaited);
            let since = last_sign().unwrap_or_else(Instant::now);
            match timeout_at(since + patience, self.events.recv()).await {
                Ok(Some(event)) => {
                    if let Event::Reply(_) = event {
                        self.opened.clear();
                    }
                    return event;
                }
                Ok(None) => return Event::Lost("its reply was dropped".into()),
                Err(_) if last_sign() == Some(since) => break self.give_up(since),
                Err(_) => {}
            }
        }
    }

    /// An upstream that is silent, and has no other work to explain that, is hung.
    fn give_up(&self, since: Instant) -> Event {
        let link = &self.link;
        let is_other_work = |(id, it): (&u64, &Awaited)| *id != self.id && it.takes_input;
        let is_busy = link.awaited.borrow().iter().any(is_other_work);
        if link.greeting.get().is_some() && !is_busy && link.last_heard.get() <= since {
            link.close("it has stopped answering");
        }
        Event::Lost("it took too long".into())
    }

    pub async fn reply(mut self, patience: Duration) -> Object {
        loop {
            match self.next(patience).await {
                Event::Reply(reply) => return reply,
                Event::Lost(reason) => return lost(&self.link, &reason),
                Event::Question(_) | Event::Acknowledged => {}
            }
        }
    }
}

/// The HTTP headers that repeat parts of a stateless request.
fn mirrored(leg: &Leg, request: &Object) -> HeaderMap {
    if !request.meta().has(VERSION_KEY) {
        return HeaderMap::new();
    }
    let tool = request.object("params").text("name").unwrap_or_default();
    mirror::headers_for(request, &leg.mirrors_of(request, &tool))
}

impl Drop for Flight {
    fn drop(&mut self) {
        let awaited = self.link.awaited.borrow_mut().remove(&self.id);
        let is_running = awaited.is_some_and(|it| !it.is_answered);
        if is_running && self.is_cancellable && self.link.end_reason().is_none() {
            let params = Object::default().with("requestId", raw(self.id));
            let (conversation, link) = (Rc::clone(&self.conversation), Rc::clone(&self.link));
            spawn_local(async move {
                tell(
                    &conversation,
                    &link,
                    message("notifications/cancelled", params),
                )
                .await;
            });
        } else {
            (self.opened.drain(..)).for_each(|pending| self.conversation.forget(pending));
        }
    }
}
