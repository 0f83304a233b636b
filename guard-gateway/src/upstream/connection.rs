//! One connection to an upstream: a process, or a session over HTTP.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
};

use guard_engine::{Cleared, Era, Reach, Upstream};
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
    request::{Awaited, Event},
    session::Leg,
};
use crate::{json::Object, task::Task};

const QUEUED_LINES: usize = 16;

pub struct Link {
    pub upstream: Upstream,
    pub transport: Transport,
    pub greeting: OnceCell<Greeting>,
    /// The requests in flight, by the id that the gateway gave them. No other link can answer one.
    pub awaited: RefCell<BTreeMap<u64, Awaited>>,
    members: RefCell<Vec<Weak<Leg>>>,
    pub last_heard: Cell<Instant>,
    end: watch::Sender<Option<String>>,
}

pub enum Transport {
    Child(Pid, mpsc::Sender<Cleared>),
    Remote(Rc<Remote>),
}

/// What the upstream said of itself.
pub struct Greeting {
    pub era: Era,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

impl Link {
    pub fn open(pool: &Pool, upstream: &Upstream) -> anyhow::Result<Rc<Self>> {
        let over = |transport| {
            Rc::new(Self {
                upstream: upstream.clone(),
                transport,
                greeting: OnceCell::new(),
                awaited: RefCell::default(),
                members: RefCell::default(),
                last_heard: Cell::new(Instant::now()),
                end: watch::Sender::new(None),
            })
        };
        let running = pool.running.subscribe();
        match &upstream.reach {
            UpstreamTransport::Command(words) => {
                let process = child::spawn(&pool.shared, upstream, words)?;
                let (sender, lines) = mpsc::channel(QUEUED_LINES);
                let link = over(Transport::Child(process.1, sender));
                spawn_local(child::attend(Rc::clone(&link), process, lines, running));
                Ok(link)
            }
            UpstreamTransport::Url { url, ca_file } => {
                let remote = Remote::new(pool.client(url, ca_file.as_deref())?, url, upstream)?;
                let link = over(Transport::Remote(Rc::clone(&remote)));
                spawn_local(remote.attend(Rc::clone(&link), running));
                Ok(link)
            }
        }
    }

    pub fn is_stateless(&self) -> bool {
        (self.greeting.get()).is_some_and(|it| it.era == Era::Stateless)
    }

    /// Whether requests to it need headers that mirror their bodies.
    pub fn mirrors(&self) -> bool {
        self.is_stateless() && matches!(self.transport, Transport::Remote(_))
    }

    pub fn capability(&self, name: &str) -> Option<Object> {
        self.greeting.get()?.capabilities.get_object(name)
    }

    pub fn join(&self, leg: &Rc<Leg>) {
        let mut members = self.members.borrow_mut();
        members.retain(|it| it.strong_count() > 0 && it.as_ptr() != Rc::as_ptr(leg));
        members.push(Rc::downgrade(leg));
    }

    pub fn members(&self) -> Vec<Rc<Leg>> {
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
                    timeout(self.upstream.call_timeout, lines.send(line)).await,
                    Ok(Ok(()))
                ) {
                    self.close("its process has stopped reading");
                }
                None
            }
            (Transport::Remote(remote), None) => {
                let post = Box::pin(remote.post(self, line, mirrored, None));
                let _ = timeout(self.upstream.list_timeout, post).await;
                None
            }
            (Transport::Remote(remote), Some(id)) => {
                let (link, remote) = (Rc::clone(self), Rc::clone(remote));
                Some(Task::spawn(async move {
                    let ended = remote.post(&link, line, mirrored, request).await;
                    if let Some(error) = ended.err().filter(|_| link.awaits(id)) {
                        link.finish(id, Event::Lost(format!("{error:#}")));
                    }
                }))
            }
        }
    }

    /// Whether the upstream has yet to reply.
    pub fn awaits(&self, id: u64) -> bool {
        (self.awaited.borrow().get(&id)).is_some_and(|it| !it.is_answered)
    }

    /// The upstream wants to be polled for a request's reply, so the caller is told the same.
    pub fn pause(&self, id: u64) {
        if let Some(awaited) = self.awaited.borrow().get(&id)
            && let Some(audience) = &awaited.audience
            && let Some(leg) = awaited.leg.upgrade()
        {
            leg.downstream.streams.pause(&audience.sink);
        }
    }

    pub fn finish(&self, id: u64, event: Event) {
        if let Some(awaited) = self.awaited.borrow_mut().remove(&id) {
            let _ = awaited.events.try_send(event);
        }
    }

    /// Fails every request whose reply has not come. Callers see the reason.
    pub fn close(&self, reason: &str) {
        if self.end_reason().is_none() {
            self.end.send_replace(Some(reason.into()));
            let ids = Vec::from_iter(self.awaited.borrow().keys().copied());
            for id in ids.into_iter().filter(|id| self.awaits(*id)) {
                self.finish(id, Event::Lost(reason.into()));
            }
        }
    }

    pub fn end_reason(&self) -> Option<String> {
        self.end.borrow().clone()
    }

    pub async fn closed(&self) {
        let _ = self.end.subscribe().wait_for(Option::is_some).await;
    }
}
