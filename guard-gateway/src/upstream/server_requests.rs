//! An upstream's requests to the caller: sampling, elicitation and roots.

use std::{cell::RefCell, collections::HashMap, rc::Rc, time::Duration};

use bytes::Bytes;
use guard_engine::{Era, mcp::error::INTERNAL_ERROR};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
    time::Instant,
};

use super::{
    connection::UpstreamConnection,
    pool::Pool,
    request::{RequestEvent, judge_and_send},
    session::UpstreamSession,
};
use crate::{
    downstream::{Downstream, Recipient, Sink},
    json::{Object, raw},
    protocol::{Replied, answering, failure, for_caller, message, serial, success, unknown_method},
};

pub const MAX_QUESTIONS: usize = 64;
/// A person may have to answer.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// A request that the caller has under an id of the gateway's. No other session can answer it.
struct ServerRequest {
    upstream: Rc<UpstreamSession>,
    connection: Rc<UpstreamConnection>,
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

/// Gives the upstream the caller's reply to one of its requests.
pub async fn answer_upstream(
    upstream: &UpstreamSession,
    connection: &Rc<UpstreamConnection>,
    question: &Object,
    mut reply: Object,
) {
    reply.edit("result", |result| upstream.restore_tasks(result));
    judge_and_send(&upstream.driver, connection, answering(question, reply)).await;
}

/// The requests that a session's upstreams have put to its caller, until they are answered.
pub struct ServerRequests {
    pool: Rc<Pool>,
    downstream: Rc<Downstream>,
    asked: RefCell<HashMap<u64, ServerRequest>>,
}

impl ServerRequests {
    pub fn new(pool: &Rc<Pool>, downstream: &Rc<Downstream>) -> Rc<Self> {
        Rc::new(Self {
            pool: Rc::clone(pool),
            downstream: Rc::clone(downstream),
            asked: RefCell::default(),
        })
    }

    /// Forgets them all, as the session ends.
    pub fn clear(&self) {
        self.asked.take();
    }

    /// `call` leads to the request in flight that the question belongs to.
    pub fn take_question(
        &self,
        upstream: &Rc<UpstreamSession>,
        connection: &Rc<UpstreamConnection>,
        question: Object,
        recipient: Option<Recipient>,
        call: Option<mpsc::Sender<RequestEvent>>,
    ) {
        let method = question.text("method").unwrap_or_default();
        let is_input = is_input(&method);
        let asked = match self.downstream.era {
            _ if method == "ping" => Err(success(Object::default())),
            _ if upstream.config.is_shared
                || !(is_input || self.downstream.has_one_upstream.get()) =>
            {
                Err(unknown_method())
            }
            Era::Handshake => {
                let sink = recipient
                    .map(|recipient| recipient.sink)
                    .filter(|sink| !sink.is_closed());
                self.ask(
                    upstream,
                    connection,
                    question.clone(),
                    sink.as_ref().unwrap_or(&self.downstream.standalone),
                )
            }
            Era::Stateless => match call.filter(|_| is_input) {
                Some(call) => return drop(call.try_send(RequestEvent::Question(question))),
                None => Err(failure(
                    INTERNAL_ERROR,
                    "this client can be asked only during a call",
                )),
            },
        };
        let upstream = Rc::clone(upstream);
        let connection = Rc::clone(connection);
        spawn_local(async move {
            let reply = match asked {
                Ok(answer) => answer.await.ok(),
                Err(reply) => Some(reply),
            };
            if let Some(reply) = reply {
                answer_upstream(&upstream, &connection, &question, reply).await;
            }
        });
    }

    /// Sends a request to a caller that has shaken hands.
    pub fn ask(
        &self,
        upstream: &Rc<UpstreamSession>,
        connection: &Rc<UpstreamConnection>,
        mut question: Object,
        sink: &Sink,
    ) -> Replied<oneshot::Receiver<Object>> {
        let id = self.pool.next_serial();
        let (answer, answered) = oneshot::channel();
        let asked = ServerRequest {
            upstream: Rc::clone(upstream),
            connection: Rc::clone(connection),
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
            .filter(|open| Rc::ptr_eq(&open.upstream, upstream))
            .count();
        if open >= MAX_QUESTIONS || sink.try_send(for_caller(&question)).is_err() {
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
        let _ = asked.map(|asked| asked.answer.send(reply));
    }

    pub fn take_progress(&self, mut notice: Object) {
        let asked = self.asked.borrow();
        let id = serial(notice.object("params").get("progressToken"));
        if let Some(asked) = id
            .and_then(|id| asked.get(&id))
            .filter(|asked| !asked.connection.is_stateless())
            && let Some(token) = asked.own_token.clone()
        {
            notice.edit("params", |params| params.set("progressToken", token));
            let driver = Rc::clone(&asked.upstream.driver);
            let connection = Rc::clone(&asked.connection);
            spawn_local(async move { judge_and_send(&driver, &connection, notice).await });
        }
    }

    /// An upstream can cancel only its own requests.
    pub fn withdraw_question(&self, connection: &Rc<UpstreamConnection>, notice: &Object) {
        let id = notice.object("params").get("requestId").cloned();
        self.withdraw(|asked| {
            Rc::ptr_eq(&asked.connection, connection) && id.is_some() && asked.own_id == id
        });
    }

    pub fn expire_questions(&self) {
        self.withdraw(|asked| {
            asked.since.elapsed() > ANSWER_TIMEOUT
                || asked.answer.is_closed()
                || asked.connection.end_reason().is_some()
        });
    }

    fn withdraw(&self, is_over: impl Fn(&ServerRequest) -> bool) {
        for (id, asked) in self
            .asked
            .borrow_mut()
            .extract_if(|_, asked| is_over(asked))
        {
            let params = Object::default().with("requestId", raw(id));
            let sink = if asked.sink.is_closed() {
                &self.downstream.standalone
            } else {
                &asked.sink
            };
            let _ = sink.try_send(for_caller(&message("notifications/cancelled", params)));
        }
    }
}
