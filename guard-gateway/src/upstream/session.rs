//! One caller session's use of one upstream. It outlives the upstream's restarts.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, HashSet},
    ffi::OsString,
    rc::{Rc, Weak},
    time::Duration,
};

use guard_engine::{Upstream, UpstreamTransport};
use guard_host::identity::{Client, Identity};
use guard_worker::{
    resolver,
    session::{Conversation, Entry, Judge},
};
use nix::unistd::Pid;
use tokio::{
    sync::watch,
    task::spawn_local,
    time::{Instant, sleep, timeout_at},
};

use super::{
    connection::{Link, Transport},
    pool::Pool,
    request::Audience,
};
use crate::{
    front::Caller,
    json::Object,
    mirror::Mirror,
    protocol::{DENIED, INTERNAL_ERROR, Replied, failure},
    route::{Session, Watch},
};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// A link that has lasted this long has its earlier failures forgiven.
const STEADY: Duration = Duration::from_secs(30);
const MAX_REMEMBERED_BYTES: usize = 4 << 20;

pub struct Leg {
    pub upstream: Upstream,
    pub is_denied: bool,
    pub session: Weak<Session>,
    pub pool: Rc<Pool>,
    pub conversation: Rc<Conversation>,
    pub known: RefCell<Known>,
    pub watched: RefCell<HashMap<String, Watch>>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    /// Lists wait for it until then.
    Starting(Instant),
    Up(Rc<Link>),
    Down(String),
    Ended,
}

/// What routing has learnt from the upstream.
#[derive(Default)]
pub struct Known {
    pub resources: Names,
    pub templates: Names,
    /// The resources that its results have pointed to.
    pub links: Names,
    pub has_all_resources: bool,
    pub tasks: Names,
    /// A task's progress comes after the reply to the request that made it.
    pub task_audiences: BTreeMap<u64, Audience>,
    pub mirrors: HashMap<String, Vec<Mirror>>,
    pub has_all_tools: bool,
}

/// A set that starts afresh when it is full.
#[derive(Default)]
pub struct Names {
    names: HashSet<String>,
    bytes: usize,
}

impl Names {
    pub fn insert(&mut self, name: String) {
        if self.bytes > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        }
        let bytes = name.len() + size_of::<String>();
        self.bytes += usize::from(bytes < MAX_REMEMBERED_BYTES && self.names.insert(name)) * bytes;
    }
}

impl std::ops::Deref for Names {
    type Target = HashSet<String>;

    fn deref(&self) -> &Self::Target {
        &self.names
    }
}

fn identity(pid: Pid, upstream: &Upstream, caller: &Caller) -> Identity {
    let words: Vec<OsString> = match &upstream.reach {
        UpstreamTransport::Command(words) => words.iter().map(Into::into).collect(),
        // A path or a query may hold a token.
        UpstreamTransport::Url { url, .. } => {
            vec![url.split('/').nth(2).unwrap_or_default().into()]
        }
    };
    let mut identity = Identity::wrapped(pid, &words);
    (identity.user, identity.groups) = (caller.user.clone(), caller.groups.clone());
    identity.client = caller.pid.map(|pid| Client {
        uid: caller.uid,
        ..Client::of(Pid::from_raw(pid))
    });
    identity
}

impl Leg {
    /// One that has not reached for its upstream.
    pub fn new(session: &Rc<Session>, upstream: &Upstream) -> Rc<Self> {
        let (pool, name) = (Rc::clone(&session.pool), &upstream.name);
        let own = identity(Pid::this(), upstream, &session.caller);
        let is_denied = pool.shared.refuse_launch(&own, name).is_err();
        let entry = Entry::declared(own, name).of_client(&session.client);
        let judge = Judge::new(Rc::clone(&pool.shared), entry);
        let resolver = Rc::new(|question, _| Box::pin(resolver::answer_here(question, None)) as _);
        Rc::new(Self {
            upstream: upstream.clone(),
            is_denied,
            session: Rc::downgrade(session),
            conversation: Conversation::new(judge, resolver),
            pool,
            known: RefCell::default(),
            watched: RefCell::default(),
            state: watch::Sender::new(State::Starting(Instant::now() + upstream.list_timeout)),
        })
    }

    /// `is_late` says that the caller may have listed without it.
    pub fn start(session: &Rc<Session>, upstream: &Upstream, is_late: bool) -> Rc<Self> {
        let leg = Self::new(session, upstream);
        if leg.is_denied {
            leg.conversation.entry.listed.set(false);
            leg.end();
            return leg;
        }
        let (kept, session) = (Rc::clone(&leg), Rc::clone(session));
        spawn_local(async move {
            let mut state = kept.state.subscribe();
            tokio::select! {
                biased;
                () = async { drop(state.wait_for(|it| matches!(it, State::Ended)).await) } => {}
                () = kept.keep_up(&session, is_late) => {}
            }
        });
        leg
    }

    pub fn end(&self) {
        self.state.send_replace(State::Ended);
        self.conversation.interrupt_holds();
        self.watched.take();
    }

    async fn keep_up(self: &Rc<Self>, session: &Rc<Session>, mut is_late: bool) {
        let (berth, name) = (self.pool.berth(&self.upstream), &self.upstream.name);
        let mut back_off = FIRST_BACK_OFF;
        loop {
            let started = Instant::now();
            let reason = match self.connect(session, &berth, back_off).await {
                Ok(link) => {
                    if let Transport::Child(pid, _) = link.transport {
                        let behind = identity(pid, &self.upstream, &session.caller);
                        self.conversation.entry.behind.replace(Some(behind));
                    }
                    let _changes = self.restore(session, &link).await;
                    self.state.send_replace(State::Up(Rc::clone(&link)));
                    if is_late || started.elapsed() >= self.upstream.list_timeout {
                        session.announce_changes();
                    }
                    link.closed().await;
                    if started.elapsed() >= STEADY && link.last_heard.get() > started {
                        back_off = FIRST_BACK_OFF;
                    }
                    link.end_reason().unwrap_or_default()
                }
                Err(reason) => reason,
            };
            log::warn!("upstream {name} is down: {reason}; trying again in {back_off:?}");
            let is_first = back_off == FIRST_BACK_OFF;
            let patience = if is_first {
                self.upstream.list_timeout
            } else {
                Duration::ZERO
            };
            let starting = State::Starting(Instant::now() + patience);
            // Requests wait for the first restart, which is quick.
            if !is_first {
                self.state.send_replace(State::Down(reason));
                sleep(back_off).await;
            }
            self.state.send_replace(starting);
            if is_first {
                sleep(back_off).await;
            }
            (back_off, is_late) = (MAX_BACK_OFF.min(back_off * 2), true);
        }
    }

    /// The link, once it has started.
    pub async fn link(&self) -> Replied<Rc<Link>> {
        let mut state = self.state.subscribe();
        let is_settled = |state: &State| match state {
            State::Starting(_) => false,
            State::Up(link) => link.end_reason().is_none(),
            _ => true,
        };
        let settled = timeout_at(
            Instant::now() + self.upstream.call_timeout,
            state.wait_for(is_settled),
        );
        match settled.await.map(|it| it.map(|it| it.clone())) {
            Ok(Ok(State::Up(link))) => Ok(link),
            Ok(Ok(State::Down(reason))) => Err(self.unavailable(&reason)),
            Err(_) => Err(self.unavailable("it has not started")),
            _ if self.is_denied => {
                let text = "guard-agent refused this request (rule launch.deny): the policy denies this server.";
                Err(failure(DENIED, text))
            }
            _ => Err(self.unavailable("it has been removed")),
        }
    }

    /// The link, for a request that can do without it.
    pub async fn link_soon(&self) -> Option<Rc<Link>> {
        let deadline = match *self.state.borrow() {
            State::Starting(deadline) => deadline,
            _ => Instant::now() + self.upstream.list_timeout,
        };
        timeout_at(deadline, self.link()).await.ok()?.ok()
    }

    pub fn link_now(&self) -> Option<Rc<Link>> {
        match &*self.state.borrow() {
            State::Up(link) => Some(Rc::clone(link)),
            _ => None,
        }
    }

    pub fn unavailable(&self, reason: &str) -> Object {
        let name = &self.upstream.name;
        let text = format!("upstream {name} is unavailable: {reason}. The request did not run.");
        failure(INTERNAL_ERROR, &text)
    }

    pub fn note_change(&self, method: &str) {
        let mut known = self.known.borrow_mut();
        known.has_all_resources &= method != "notifications/resources/list_changed";
        known.has_all_tools &= method != "notifications/tools/list_changed";
    }

    pub fn task_audience(&self, request: u64) -> Option<Audience> {
        self.known.borrow().task_audiences.get(&request).cloned()
    }

    pub fn mirrors_of(&self, request: &Object, tool: &str) -> Vec<Mirror> {
        let is_call = request.text("method").as_deref() == Some("tools/call");
        let mirrors = self.known.borrow().mirrors.get(tool).cloned();
        mirrors.filter(|_| is_call).unwrap_or_default()
    }
}
