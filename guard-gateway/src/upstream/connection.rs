//! One connection to an upstream: a process, or a session over HTTP.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
};

use guard_engine::{Cleared, Era, Upstream, UpstreamTransport};
use hyper::HeaderMap;
use nix::unistd::Pid;
use tokio::{
    sync::{mpsc, watch},
    task::spawn_local,
    time::{Instant, timeout},
};

use super::{
    child,
    pool::Pool,
    remote::Remote,
    request::{PendingReply, RequestEvent},
    session::UpstreamSession,
};
use crate::{json::Object, task::Task};

const QUEUED_LINES: usize = 16;
const EXPIRED: &str = "it has ended the session";

/// One running process or remote session, with the requests that it has yet to answer.
/// A shared upstream has one for all callers.
pub struct UpstreamConnection {
    pub config: Upstream,
    pub transport: Transport,
    pub server_hello: OnceCell<ServerHello>,
    /// The requests in flight, by the id that the gateway gave them. No other connection can answer one.
    pub pending: RefCell<BTreeMap<u64, PendingReply>>,
    members: RefCell<Vec<Weak<UpstreamSession>>>,
    pub last_heard: Cell<Instant>,
    /// Whether it has been offered for callers' requests.
    pub was_up: Cell<bool>,
    end: watch::Sender<Option<String>>,
}

/// How lines reach the upstream.
pub enum Transport {
    Child(Pid, mpsc::Sender<Cleared>),
    Remote(Rc<Remote>),
}

/// What the upstream said of itself.
pub struct ServerHello {
    pub era: Era,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl UpstreamConnection {
    pub fn open(pool: &Pool, config: &Upstream) -> anyhow::Result<Rc<Self>> {
        let over = |transport| {
            Rc::new(Self {
                config: config.clone(),
                transport,
                server_hello: OnceCell::new(),
                pending: RefCell::default(),
                members: RefCell::default(),
                last_heard: Cell::new(Instant::now()),
                was_up: Cell::new(false),
                end: watch::Sender::new(None),
            })
        };
        let running = pool.running.subscribe();
        match &config.reach {
            UpstreamTransport::Command(words) => {
                let process = child::spawn(pool, config, words)?;
                let (sender, lines) = mpsc::channel(QUEUED_LINES);
                let connection = over(Transport::Child(process.group, sender));
                spawn_local(child::supervise(
                    Rc::clone(&connection),
                    process,
                    lines,
                    running,
                ));
                Ok(connection)
            }
            UpstreamTransport::Url { url, ca_file } => {
                let remote = Remote::new(pool.client(url, ca_file.as_deref())?, url, config)?;
                let connection = over(Transport::Remote(Rc::clone(&remote)));
                spawn_local(remote.supervise(Rc::clone(&connection), running));
                Ok(connection)
            }
        }
    }

    pub fn is_stateless(&self) -> bool {
        (self.server_hello.get()).is_some_and(|hello| hello.era == Era::Stateless)
    }

    /// Whether requests to it need headers that mirror their bodies.
    pub fn mirrors(&self) -> bool {
        self.is_stateless() && matches!(self.transport, Transport::Remote(_))
    }

    /// A capability or an extension, whose names cannot be alike.
    pub fn capability(&self, name: &str) -> Option<Object> {
        let offered = &self.server_hello.get()?.capabilities;
        (offered.get_object(name)).or_else(|| offered.object("extensions").get_object(name))
    }

    pub fn join(&self, upstream: &Rc<UpstreamSession>) {
        let mut members = self.members.borrow_mut();
        members
            .retain(|member| member.strong_count() > 0 && member.as_ptr() != Rc::as_ptr(upstream));
        members.push(Rc::downgrade(upstream));
    }

    pub fn members(&self) -> Vec<Rc<UpstreamSession>> {
        (self.members.borrow().iter().filter_map(Weak::upgrade)).collect()
    }

    /// Sends a line that the engine has passed. Over HTTP, the task reads a request's reply.
    pub async fn send(
        self: &Rc<Self>,
        line: Cleared,
        mirrored: HeaderMap,
        request: Option<u64>,
    ) -> Option<Task> {
        match (&self.transport, request) {
            (Transport::Child(_, lines), _) => {
                if !matches!(
                    timeout(self.config.call_timeout, lines.send(line)).await,
                    Ok(Ok(()))
                ) {
                    self.close("its process has stopped reading");
                }
                None
            }
            (Transport::Remote(remote), None) => {
                let post = Box::pin(remote.post(self, line, mirrored, None));
                let _ = timeout(self.config.list_timeout, post).await;
                None
            }
            (Transport::Remote(remote), Some(id)) => {
                let connection = Rc::clone(self);
                let remote = Rc::clone(remote);
                Some(Task::spawn(async move {
                    let ended = remote.post(&connection, line, mirrored, request).await;
                    if let Some(error) = ended.err().filter(|_| connection.awaits(id)) {
                        connection.finish(id, RequestEvent::Lost(format!("{error:#}")));
                    }
                }))
            }
        }
    }

    /// Whether the upstream has yet to reply.
    pub fn awaits(&self, id: u64) -> bool {
        (self.pending.borrow().get(&id)).is_some_and(|pending| !pending.is_answered)
    }

    /// The upstream wants to be polled for a request's reply, so the caller is told the same.
    pub fn pause(&self, id: u64) {
        if let Some(pending) = self.pending.borrow().get(&id)
            && let Some(recipient) = &pending.recipient
            && let Some(upstream) = pending.upstream.upgrade()
        {
            upstream.downstream.streams.pause(&recipient.sink);
        }
    }

    pub fn finish(&self, id: u64, event: RequestEvent) {
        if let Some(pending) = self.pending.borrow_mut().remove(&id) {
            let _ = pending.events.try_send(event);
        }
    }

    /// Fails every request whose reply has not come. Callers see the reason.
    pub fn close(&self, reason: &str) {
        if self.end_reason().is_none() {
            self.end.send_replace(Some(reason.into()));
            let ids = Vec::from_iter(self.pending.borrow().keys().copied());
            for id in ids.into_iter().filter(|id| self.awaits(*id)) {
                self.finish(id, RequestEvent::Lost(reason.into()));
            }
        }
    }

    /// The server does not know the session, and so has not run `request`. Each other request under
    /// way has a response of its own to come, which says whether it ran.
    pub fn expire(&self, request: Option<u64>) {
        if self.end_reason().is_none() {
            self.end.send_replace(Some(EXPIRED.into()));
        }
        let pending = self.pending.borrow();
        if let Some(pending) = request.and_then(|id| pending.get(&id)) {
            let _ = pending.events.try_send(RequestEvent::Expired);
        }
    }

    pub fn has_expired(&self) -> bool {
        self.end.borrow().as_deref() == Some(EXPIRED)
    }

    pub fn end_reason(&self) -> Option<String> {
        self.end.borrow().clone()
    }

    pub async fn closed(&self) {
        let _ = self.end.subscribe().wait_for(Option::is_some).await;
    }
}
