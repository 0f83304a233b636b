//! One caller's session: its legs, its requests under way and its streams.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
};

use bytes::Bytes;
use guard_engine::{Era, Upstream};
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::{AbortHandle, JoinHandle, spawn_local},
    time::Instant,
};

use super::{forward::Parked, subscriptions::Listener};
use crate::{
    downstream::Streams,
    front::Caller,
    json::{Object, array, raw},
    protocol,
    protocol::{
        CAPABILITIES_KEY, CLIENT_KEY, INTERNAL_ERROR, INVALID_REQUEST, LAST_HANDSHAKE, LEVEL_KEY,
        STATELESS, VERSION_KEY, answering, failure, is_id, own_info, severity,
    },
    upstream::{Asked, Audience, Leg, Pool, tell},
};

pub const QUEUED_MESSAGES: usize = 256;
const MAX_REQUESTS: usize = 1024;

/// Takes messages for the caller.
pub type Sink = mpsc::Sender<Bytes>;
/// The reply to a request or a batch. A cancelled request has none.
pub type Answer = JoinHandle<Option<Bytes>>;

pub struct Session {
    pub pool: Rc<Pool>,
    pub caller: Caller,
    pub era: Era,
    /// What its legs share provenance under.
    pub client: String,
    /// The parameters of `initialize`, or their like.
    pub hello: Object,
    pub log_level: RefCell<Option<String>>,
    legs: RefCell<Option<Vec<Rc<Leg>>>>,
    /// For messages that belong to no request. They wait here until the caller opens a stream.
    pub standalone: Sink,
    pub unsent: Arc<Mutex<mpsc::Receiver<Bytes>>>,
    pub streams: Streams,
    running: RefCell<Vec<(Option<Bytes>, AbortHandle)>>,
    pub asked: RefCell<HashMap<u64, Asked>>,
    pub parked: RefCell<HashMap<String, Parked>>,
    pub listeners: RefCell<Vec<Listener>>,
    pub last_used: Cell<Instant>,
    has_ended: watch::Sender<bool>,
}

impl Session {
    pub fn new(pool: Rc<Pool>, caller: Caller, era: Era, hello: Object) -> Rc<Self> {
        let (standalone, unsent) = mpsc::channel(QUEUED_MESSAGES);
        let client = match era {
            Era::Handshake => format!("session {}", pool.next_serial()),
            Era::Stateless => format!("caller {}", caller.key),
        };
        Rc::new(Self {
            pool,
            caller,
            era,
            client,
            streams: Streams::new(hello.text("protocolVersion").as_deref() == Some(LAST_HANDSHAKE)),
            hello,
            log_level: RefCell::default(),
            legs: RefCell::default(),
            standalone,
            unsent: Arc::new(Mutex::new(unsent)),
            running: RefCell::default(),
            asked: RefCell::default(),
            parked: RefCell::default(),
            listeners: RefCell::default(),
            last_used: Cell::new(Instant::now()),
            has_ended: watch::Sender::new(false),
        })
    }

    /// One for each upstream of the policy in force, in its order.
    pub fn legs(self: &Rc<Self>) -> Vec<Rc<Leg>> {
        if *self.has_ended.borrow() {
            return Vec::new();
        }
        let (policy, old) = (self.pool.shared.policy(), self.legs.take());
        let (is_late, mut old) = (old.is_some(), old.unwrap_or_default());
        let upstreams = policy.gateway().into_iter().flat_map(|it| &it.upstreams);
        let legs = Vec::from_iter(upstreams.map(|upstream| {
            let is_denied = self.pool.shared.denies_launch(&upstream.name);
            let kept =
                (old.iter()).position(|it| it.upstream == *upstream && it.is_denied == is_denied);
            kept.map_or_else(
                || Leg::start(self, upstream, is_late),
                |at| old.swap_remove(at),
            )
        }));
        self.legs.replace(Some(legs.clone()));
        if !old.is_empty() {
            old.iter().for_each(|leg| leg.end());
            self.announce_changes();
        }
        legs
    }

    pub fn end(&self) {
        self.has_ended.send_replace(true);
        self.legs.take().iter().flatten().for_each(|leg| leg.end());
        drop((self.asked.take(), self.parked.take(), self.listeners.take()));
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

    pub fn has_one_upstream(&self) -> bool {
        (self.legs.borrow().as_ref()).is_some_and(|legs| legs.len() == 1)
    }

    /// The audience of what belongs to no request.
    pub fn audience(&self) -> Audience {
        let level = self.log_level.borrow().as_deref().and_then(severity);
        Audience {
            sink: self.standalone.clone(),
            progress_token: None,
            log_level: (self.era == Era::Handshake).then_some(level.unwrap_or(0)),
        }
    }

    /// How the gateway introduces itself to an upstream that speaks `era`.
    pub fn hello_for(&self, upstream: &Upstream, era: Era) -> Object {
        // A shared process's requests could not be told apart by caller, so it is offered nothing.
        let is_anonymous = upstream.is_shared && era == Era::Handshake;
        let mut hello = if is_anonymous {
            Object::default()
        } else {
            self.hello.clone()
        };
        hello.set_default("capabilities", "{}");
        hello.set_default("clientInfo", own_info());
        if era != self.era || !self.has_one_upstream() {
            // With it, one upstream could read what the caller did for another.
            hello.edit("capabilities", |it| drop(it.remove("tasks")));
        }
        hello
    }

    /// Gives a request the `_meta` that a stateless upstream needs.
    pub fn stamp(&self, upstream: &Upstream, meta: &mut Object) {
        if !meta.has(VERSION_KEY) {
            let hello = self.hello_for(upstream, Era::Stateless);
            meta.set(VERSION_KEY, raw(STATELESS));
            meta.set(CAPABILITIES_KEY, hello.object("capabilities"));
            meta.set(CLIENT_KEY, hello.object("clientInfo"));
            if let Some(level) = self.log_level.borrow().as_deref() {
                meta.set(LEVEL_KEY, raw(level));
            }
        }
    }

    /// Takes one message from the caller. What belongs to a request goes to `sink` meanwhile.
    pub fn receive(self: &Rc<Self>, message: Object, sink: &Sink) -> Option<Answer> {
        self.last_used.set(Instant::now());
        let refuse = |code, text| {
            let reply = answering(&message, failure(code, text)).into();
            Some(spawn_local(async { Some(reply) }))
        };
        let (method, id) = (message.text("method"), message.get("id").cloned());
        let is_reply = !message.has("method") && (message.has("result") || message.has("error"));
        match (method, id) {
            _ if is_reply => self.take_answer(message),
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
                    replies.extend(answer.await.ok().flatten());
                }
                (!replies.is_empty()).then(|| array(replies))
            })
        })
    }

    async fn answer(self: Rc<Self>, method: String, request: Object, sink: Sink) -> Option<Bytes> {
        let meta = request.meta();
        let audience = Audience {
            sink,
            progress_token: meta
                .get("progressToken")
                .map(|it| Bytes::copy_from_slice(it)),
            log_level: match self.era {
                Era::Handshake => self.audience().log_level,
                Era::Stateless => meta.text(LEVEL_KEY).as_deref().and_then(severity),
            },
        };
        let mut reply = tokio::select! {
            biased;
            () = self.ended() => failure(INTERNAL_ERROR, "the session has ended"),
            reply = self.route(&method, request.clone(), audience) => reply.unwrap_or_else(|it| it),
        };
        if self.era == Era::Stateless && reply.has("result") {
            reply.edit("result", |result| {
                protocol::complete_result(&method, result)
            });
        }
        self.last_used.set(Instant::now());
        Some(answering(&request, reply).into())
    }

    fn take_notice(self: &Rc<Self>, method: &str, notice: Object) {
        match method {
            "notifications/cancelled" => {
                let id = notice.object("params").get("requestId").cloned();
                let running = self.running.borrow();
                (running.iter().filter(|(it, _)| *it == id)).for_each(|(_, task)| task.abort());
            }
            "notifications/progress" => self.take_progress(notice),
            // Each link has had its own.
            "notifications/initialized" => {}
            // A call with no id is not among these: its name would not have been routed.
            _ if method.starts_with("notifications/")
                && self.requests_under_way() < MAX_REQUESTS =>
            {
                let is_for_all =
                    method == "notifications/roots/list_changed" || self.has_one_upstream();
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
