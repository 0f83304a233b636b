//! One caller's session: its legs, its requests under way and its streams.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use guard_engine::{
    Cleared, Era, Unjudged,
    mcp::error::{INTERNAL_ERROR, INVALID_REQUEST},
};
use guard_worker::session::denies_launch;
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::{AbortHandle, JoinHandle, spawn_local},
    time::Instant,
};

use super::{parked::ParkedCalls, requests::route};
use crate::{
    caller::Caller,
    downstream::{Audience, Downstream, Sink},
    json::{Object, array},
    protocol,
    protocol::{LEVEL_KEY, answering, failure, for_caller, is_id, severity},
    task,
    upstream::{Leg, Link, Pool, ServerRequests, tell},
};

const MAX_REQUESTS: usize = 1024;

/// The reply to a request or a batch. A cancelled request has none.
pub type Answer = JoinHandle<Option<Cleared>>;

/// One caller's session with the gateway, which stands for a session with each upstream.
pub struct Session {
    pub pool: Rc<Pool>,
    pub downstream: Rc<Downstream>,
    pub server_requests: Rc<ServerRequests>,
    pub parked: ParkedCalls,
    /// Absent until the first request needs them.
    legs: RefCell<Option<Vec<Rc<Leg>>>>,
    /// The messages that belong to no request. The stream that carries them holds the lock.
    pub unsent: Arc<Mutex<mpsc::Receiver<Cleared>>>,
    /// The caller's messages that are being dealt with, each request with its id.
    running: RefCell<Vec<(Option<Bytes>, AbortHandle)>>,
    pub last_used: Cell<Instant>,
    has_ended: watch::Sender<bool>,
}

impl Session {
    pub fn new(pool: Rc<Pool>, caller: Caller, era: Era, hello: Object) -> Rc<Self> {
        let (downstream, unsent) = Downstream::new(caller, era, hello, || pool.next_serial());
        Rc::new(Self {
            server_requests: ServerRequests::new(&pool, &downstream),
            pool,
            downstream,
            parked: ParkedCalls::default(),
            legs: RefCell::default(),
            unsent: Arc::new(Mutex::new(unsent)),
            running: RefCell::default(),
            last_used: Cell::new(Instant::now()),
            has_ended: watch::Sender::new(false),
        })
    }

    /// One for each upstream of the policy in force, in its order.
    pub fn legs(&self) -> Vec<Rc<Leg>> {
        if *self.has_ended.borrow() {
            return Vec::new();
        }
        let (policy, old) = (self.pool.shared.policy(), self.legs.take());
        let (is_late, mut old) = (old.is_some(), old.unwrap_or_default());
        let upstreams = policy.gateway().into_iter().flat_map(|it| &it.upstreams);
        let legs = Vec::from_iter(upstreams.map(|upstream| {
            let is_denied = denies_launch(&self.pool.shared, &upstream.name);
            let kept =
                (old.iter()).position(|it| it.upstream == *upstream && it.is_denied == is_denied);
            if let Some(index) = kept {
                return old.swap_remove(index);
            }
            let leg = Leg::new(
                &self.pool,
                &self.downstream,
                &self.server_requests,
                upstream,
            );
            leg.start(is_late);
            leg
        }));
        self.legs.replace(Some(legs.clone()));
        self.downstream.has_one_upstream.set(legs.len() == 1);
        if !old.is_empty() {
            old.iter().for_each(|leg| leg.end());
            self.downstream.announce_changes();
        }
        legs
    }

    /// The links that are up, or come up soon.
    pub async fn links(self: &Rc<Self>) -> Vec<(Rc<Leg>, Rc<Link>)> {
        let waits = self
            .legs()
            .into_iter()
            .map(async |leg| Some((Rc::clone(&leg), leg.link_soon().await?)));
        task::all(waits).await.into_iter().flatten().collect()
    }

    pub fn end(&self) {
        self.has_ended.send_replace(true);
        self.legs.take().iter().flatten().for_each(|leg| leg.end());
        self.downstream.has_one_upstream.set(false);
        self.server_requests.clear();
        self.parked.clear();
        self.downstream.listeners.take();
    }

    pub async fn ended(&self) {
        let _ = self.has_ended.subscribe().wait_for(|it| *it).await;
    }

    pub fn requests_under_way(&self) -> usize {
        let mut running = self.running.borrow_mut();
        running.retain(|(_, task)| !task.is_finished());
        running.len()
    }

    pub fn has_open_stream(&self) -> bool {
        self.unsent.try_lock().is_err()
    }

    /// Takes one message from the caller. What belongs to a request goes to `sink` meanwhile.
    pub fn receive(self: &Rc<Self>, message: Object, sink: &Sink) -> Option<Answer> {
        self.last_used.set(Instant::now());
        let refuse = |code, text| {
            let reply = for_caller(&answering(&message, failure(code, text)));
            Some(spawn_local(async { Some(reply) }))
        };
        let (method, id) = (message.text("method"), message.get("id").cloned());
        let is_reply = !message.has("method") && (message.has("result") || message.has("error"));
        match (method, id) {
            _ if is_reply => self.server_requests.take_answer(message),
            (Some(method), None) => self.take_notice(&method, message),
            (Some(_), Some(_)) if self.requests_under_way() >= MAX_REQUESTS => {
                return refuse(
                    INTERNAL_ERROR,
                    "this session has too many requests under way",
                );
            }
            (Some(method), Some(id)) if is_id(&id) => {
                let answer = spawn_local(Rc::clone(self).answer(method, message, sink.clone()));
                // A slice would keep the whole request in memory.
                let id = Bytes::copy_from_slice(&id);
                self.running
                    .borrow_mut()
                    .push((Some(id), answer.abort_handle()));
                return Some(answer);
            }
            _ => return refuse(INVALID_REQUEST, "Invalid Request"),
        }
        None
    }

    pub fn receive_batch(self: &Rc<Self>, batch: &[Bytes], sink: &Sink) -> Option<Answer> {
        let messages = batch.iter().map(|it| Object::parse(it).unwrap_or_default());
        let answers = Vec::from_iter(messages.filter_map(|it| self.receive(it, sink)));
        (!answers.is_empty()).then(|| {
            spawn_local(async {
                let mut replies = Vec::new();
                for answer in answers {
                    replies.extend(answer.await.ok().flatten().map(Cleared::into_bytes));
                }
                (!replies.is_empty()).then(|| Cleared::unjudged(array(replies), Unjudged::Routed))
            })
        })
    }

    async fn answer(
        self: Rc<Self>,
        method: String,
        request: Object,
        sink: Sink,
    ) -> Option<Cleared> {
        let meta = request.meta();
        let audience = Audience {
            sink,
            progress_token: meta
                .get("progressToken")
                .map(|it| Bytes::copy_from_slice(it)),
            log_level: match self.downstream.era {
                Era::Handshake => self.downstream.audience().log_level,
                Era::Stateless => meta.text(LEVEL_KEY).as_deref().and_then(severity),
            },
        };
        let mut reply = tokio::select! {
            biased;
            () = self.ended() => failure(INTERNAL_ERROR, "the session has ended"),
            reply = route(&self, &method, request.clone(), audience) => reply.unwrap_or_else(|it| it),
        };
        if self.downstream.era == Era::Stateless && reply.has("result") {
            reply.edit("result", |result| {
                protocol::complete_result(&method, result)
            });
        }
        self.last_used.set(Instant::now());
        Some(for_caller(&answering(&request, reply)))
    }

    fn take_notice(self: &Rc<Self>, method: &str, notice: Object) {
        match method {
            "notifications/cancelled" => {
                let id = notice.object("params").get("requestId").cloned();
                let running = self.running.borrow();
                (running.iter().filter(|(it, _)| *it == id)).for_each(|(_, task)| task.abort());
            }
            "notifications/progress" => self.server_requests.take_progress(notice),
            // Each link has had its own.
            "notifications/initialized" => {}
            // A call with no id is not among these: its name would not have been routed.
            _ if method.starts_with("notifications/")
                && self.requests_under_way() < MAX_REQUESTS =>
            {
                let is_for_all = method == "notifications/roots/list_changed"
                    || self.downstream.has_one_upstream.get();
                for leg in self
                    .legs()
                    .into_iter()
                    .filter(|it| is_for_all && !it.upstream.is_shared)
                {
                    if let Some(link) = leg.link_now().filter(|it| !it.is_stateless()) {
                        let notice = notice.clone();
                        let told =
                            spawn_local(
                                async move { tell(&leg.conversation, &link, notice).await },
                            );
                        self.running.borrow_mut().push((None, told.abort_handle()));
                    }
                }
            }
            _ => {}
        }
    }
}
