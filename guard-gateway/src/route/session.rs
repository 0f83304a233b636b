//! One caller's session: its upstreams, its requests under way and its streams.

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
    downstream::{Downstream, Recipient, Sink},
    json::{Object, array},
    protocol,
    protocol::{LEVEL_KEY, answering, failure, for_caller, is_id, severity},
    task,
    upstream::url_of,
    upstream::{Pool, ServerRequests, UpstreamConnection, UpstreamSession, judge_and_send},
};

pub const MAX_REQUESTS: usize = 1024;

/// The reply to a request or a batch. A cancelled request has none.
pub type Answer = JoinHandle<Option<Cleared>>;

/// One caller's session with the gateway, which stands for a session with each upstream.
pub struct Session {
    pub pool: Rc<Pool>,
    pub downstream: Rc<Downstream>,
    pub server_requests: Rc<ServerRequests>,
    pub parked: ParkedCalls,
    /// Absent until the first request needs them.
    upstreams: RefCell<Option<Vec<Rc<UpstreamSession>>>>,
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
            upstreams: RefCell::default(),
            unsent: Arc::new(Mutex::new(unsent)),
            running: RefCell::default(),
            last_used: Cell::new(Instant::now()),
            has_ended: watch::Sender::new(false),
        })
    }

    /// One for each upstream of the policy in force, in its order.
    pub fn upstreams(&self) -> Vec<Rc<UpstreamSession>> {
        if *self.has_ended.borrow() {
            return Vec::new();
        }
        let policy = self.pool.shared.policy();
        let old = self.upstreams.take();
        let is_late = old.is_some();
        let mut old = old.unwrap_or_default();
        let configs = policy
            .gateway()
            .into_iter()
            .flat_map(|gateway| &gateway.upstreams);
        let upstreams = Vec::from_iter(configs.map(|config| {
            let (shared, caller) = (&self.pool.shared, &self.downstream.caller);
            let (user, groups) = (&caller.user, &caller.groups);
            let url = policy.url_patterns().next().and_then(|_| url_of(config));
            let name = policy.name_for_declared(&config.name, url.as_ref(), user, groups);
            let is_denied = denies_launch(shared, &name, user, groups);
            let kept = (old.iter())
                .position(|upstream| upstream.config == *config && upstream.is_denied == is_denied);
            if let Some(index) = kept {
                return old.swap_remove(index);
            }
            let upstream =
                UpstreamSession::new(&self.pool, &self.downstream, &self.server_requests, config);
            upstream.start(is_late);
            upstream
        }));
        self.upstreams.replace(Some(upstreams.clone()));
        self.downstream.has_one_upstream.set(upstreams.len() == 1);
        if !old.is_empty() {
            old.iter().for_each(|upstream| upstream.end());
            self.downstream.announce_changes();
        }
        upstreams
    }

    /// The connections that are up, or come up soon.
    pub async fn connections(
        self: &Rc<Self>,
    ) -> Vec<(Rc<UpstreamSession>, Rc<UpstreamConnection>)> {
        let waits = self
            .upstreams()
            .into_iter()
            .map(async |upstream| Some((Rc::clone(&upstream), upstream.connection_soon().await?)));
        task::all(waits).await.into_iter().flatten().collect()
    }

    pub fn end(&self) {
        self.has_ended.send_replace(true);
        self.upstreams
            .take()
            .iter()
            .flatten()
            .for_each(|upstream| upstream.end());
        self.downstream.has_one_upstream.set(false);
        self.server_requests.clear();
        self.parked.clear();
        self.downstream.subscriptions.take();
    }

    pub async fn ended(&self) {
        let _ = self.has_ended.subscribe().wait_for(|ended| *ended).await;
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
        let method = message.text("method");
        let id = message.get("id").cloned();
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
        let messages = batch
            .iter()
            .map(|json| Object::parse(json).unwrap_or_default());
        let answers = Vec::from_iter(messages.filter_map(|message| self.receive(message, sink)));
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
        let recipient = Recipient {
            sink,
            progress_token: meta
                .get("progressToken")
                .map(|token| Bytes::copy_from_slice(token)),
            log_level: match self.downstream.era {
                Era::Handshake => self.downstream.recipient().log_level,
                Era::Stateless => meta.text(LEVEL_KEY).as_deref().and_then(severity),
            },
        };
        let mut reply = tokio::select! {
            biased;
            () = self.ended() => failure(INTERNAL_ERROR, "the session has ended"),
            reply = route(&self, &method, request.clone(), recipient) => reply.unwrap_or_else(|reply| reply),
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
                (running.iter().filter(|(own, _)| *own == id)).for_each(|(_, task)| task.abort());
            }
            "notifications/progress" => self.server_requests.take_progress(notice),
            // Each connection has had its own.
            "notifications/initialized" => {}
            // A call with no id is not among these: its name would not have been routed.
            _ if method.starts_with("notifications/")
                && self.requests_under_way() < MAX_REQUESTS =>
            {
                let is_for_all = method == "notifications/roots/list_changed"
                    || self.downstream.has_one_upstream.get();
                for upstream in self
                    .upstreams()
                    .into_iter()
                    .filter(|upstream| is_for_all && !upstream.config.is_shared)
                {
                    if let Some(connection) = upstream
                        .connection_now()
                        .filter(|connection| !connection.is_stateless())
                    {
                        let notice = notice.clone();
                        let sending = spawn_local(async move {
                            judge_and_send(&upstream.driver, &connection, notice).await
                        });
                        self.running
                            .borrow_mut()
                            .push((None, sending.abort_handle()));
                    }
                }
            }
            _ => {}
        }
    }
}
