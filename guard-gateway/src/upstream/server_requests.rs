//! An upstream's requests to the caller: sampling, elicitation and roots.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use guard_engine::Era;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
    time::Instant,
};

use super::{
    connection::Link,
    request::{Audience, Event, tell},
    session::Leg,
};
use crate::{
    json::{Object, raw},
    protocol::{
        INTERNAL_ERROR, Replied, answering, failure, message, serial, success, unknown_method,
    },
    route::{Session, Sink},
};

pub const MAX_QUESTIONS: usize = 64;
/// A person may have to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A request that the caller has under an id of the gateway's. No other session can answer it.
pub struct Asked {
    leg: Rc<Leg>,
    link: Rc<Link>,
    own_id: Option<Bytes>,
    own_token: Option<Bytes>,
    sink: Sink,
    answer: oneshot::Sender<Object>,
    since: Instant,
}

pub fn is_input(method: &str) -> bool {
    matches!(
        method,
        "sampling/createMessage" | "elicitation/create" | "roots/list"
    )
}

impl Leg {
    pub async fn answer(&self, link: &Rc<Link>, question: &Object, mut reply: Object) {
        reply.edit("result", |result| self.restore_tasks(result));
        tell(&self.conversation, link, answering(question, reply)).await;
    }
}

impl Session {
    /// `call` leads to the request in flight that the question belongs to.
    pub fn take_question(
        self: &Rc<Self>,
        leg: &Rc<Leg>,
        link: &Rc<Link>,
        question: Object,
        audience: Option<Audience>,
        call: Option<mpsc::Sender<Event>>,
    ) {
        let method = question.text("method").unwrap_or_default();
        let is_input = is_input(&method);
        let asked = match self.era {
            _ if method == "ping" => Err(success(Object::default())),
            _ if leg.upstream.is_shared || !(is_input || self.has_one_upstream()) => {
                Err(unknown_method())
            }
            Era::Handshake => {
                let sink = audience.map(|it| it.sink).filter(|it| !it.is_closed());
                self.ask(
                    leg,
                    link,
                    question.clone(),
                    sink.as_ref().unwrap_or(&self.standalone),
                )
            }
            Era::Stateless => match call.filter(|_| is_input) {
                Some(call) => return drop(call.try_send(Event::Question(question))),
                None => Err(failure(
                    INTERNAL_ERROR,
                    "this client can be asked only during a call",
                )),
            },
        };
        let (leg, link) = (Rc::clone(leg), Rc::clone(link));
        spawn_local(async move {
            let reply = match asked {
                Ok(answer) => answer.await.ok(),
                Err(reply) => Some(reply),
            };
            if let Some(reply) = reply {
                leg.answer(&link, &question, reply).await;
            }
        });
    }

    /// Sends a request to a caller that has shaken hands.
    pub fn ask(
        &self,
        leg: &Rc<Leg>,
        link: &Rc<Link>,
        mut question: Object,
        sink: &Sink,
    ) -> Replied<oneshot::Receiver<Object>> {
        let (id, (answer, answered)) = (self.pool.next_serial(), oneshot::channel());
        let asked = Asked {
            leg: Rc::clone(leg),
            link: Rc::clone(link),
            own_id: question.get("id").cloned(),
            own_token: question.meta().get("progressToken").cloned(),
            sink: sink.clone(),
            answer,
            since: Instant::now(),
        };
        question.set("id", raw(id));
        if asked.own_token.is_some() {
            question.edit_meta(|meta| meta.set("progressToken", raw(id)));
        }
        let open = self
            .asked
            .borrow()
            .values()
            .filter(|it| Rc::ptr_eq(&it.leg, leg))
            .count();
        if open >= MAX_QUESTIONS || sink.try_send(question.into()).is_err() {
            return Err(failure(
                INTERNAL_ERROR,
                "the client cannot take another request",
            ));
        }
        self.asked.borrow_mut().insert(id, asked);
        Ok(answered)
    }

    pub fn take_answer(&self, reply: Object) {
        let asked = serial(reply.get("id")).and_then(|id| self.asked.borrow_mut().remove(&id));
        let _ = asked.map(|it| it.answer.send(reply));
    }

    pub fn take_progress(&self, mut notice: Object) {
        let (asked, id) = (
            self.asked.borrow(),
            serial(notice.object("params").get("progressToken")),
        );
        if let Some(asked) = id
            .and_then(|id| asked.get(&id))
            .filter(|it| !it.link.is_stateless())
            && let Some(token) = asked.own_token.clone()
        {
            notice.edit("params", |params| params.set("progressToken", token));
            let (conversation, link) = (Rc::clone(&asked.leg.conversation), Rc::clone(&asked.link));
            spawn_local(async move { tell(&conversation, &link, notice).await });
        }
    }

    /// An upstream can cancel only its own requests.
    pub fn withdraw_question(&self, link: &Rc<Link>, notice: &Object) {
        let id = notice.object("params").get("requestId").cloned();
        self.withdraw(|it| Rc::ptr_eq(&it.link, link) && id.is_some() && it.own_id == id);
    }

    pub fn expire_questions(&self) {
        self.withdraw(|it| {
            it.since.elapsed() > ANSWER_TIMEOUT
                || it.answer.is_closed()
                || it.link.end_reason().is_some()
        });
        (self.parked.borrow_mut()).retain(|_, it| it.since.elapsed() < ANSWER_TIMEOUT);
    }

    fn withdraw(&self, is_over: impl Fn(&Asked) -> bool) {
        for (id, asked) in self.asked.borrow_mut().extract_if(|_, it| is_over(it)) {
            let params = Object::default().with("requestId", raw(id));
            let sink = if asked.sink.is_closed() {
                &self.standalone
            } else {
                &asked.sink
            };
            let _ = sink.try_send(message("notifications/cancelled", params).into());
        }
    }
}
