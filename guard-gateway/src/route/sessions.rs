//! All the sessions: whose each is, how many a caller may have, and when one expires.

use std::{cell::RefCell, collections::HashMap, path::PathBuf, rc::Rc, time::Duration};

use anyhow::Context;
use guard_engine::{Era, UpstreamTransport, mcp::error::INTERNAL_ERROR};
use guard_worker::session::SharedState;
use tokio::time::{Instant, sleep};

use super::session::Session;
use crate::{
    caller::Caller,
    json::{Object, raw},
    protocol::{
        APPS_EXTENSION, CAPABILITIES_KEY, CLIENT_KEY, HANDSHAKES, LAST_HANDSHAKE, Replied, failure,
    },
    upstream::{Pool, random_token, value_of},
};

const MAX_SESSIONS: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What each caller may have of the gateway.
pub struct Limits {
    pub sessions: usize,
    pub processes: usize,
    pub idle: Duration,
}

/// What a caller's session is found by.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Id(String),
    /// Stateless requests share a session if they offer the same, since a handshake fixes that.
    Capabilities([bool; 4]),
}

/// Every caller's sessions, and the upstream processes that they share.
pub struct Gateway {
    pool: Rc<Pool>,
    limits: Limits,
    /// The caller is part of the key, so an id means nothing from anyone else.
    sessions: RefCell<HashMap<(String, Name), Rc<Session>>>,
}

impl Gateway {
    /// Fails if there is no upstream, or a secret is missing.
    pub fn new(
        shared: Rc<SharedState>,
        limits: Limits,
        state_dir: Option<PathBuf>,
    ) -> anyhow::Result<Rc<Self>> {
        let policy = shared.policy();
        let gateway = policy
            .gateway()
            .filter(|gateway| !gateway.upstreams.is_empty());
        let configs = &gateway
            .context("the policy has no gateway.upstreams")?
            .upstreams;
        for config in configs {
            for setting in &config.settings {
                value_of(setting).with_context(|| format!("upstream {}", config.name))?;
            }
        }
        Ok(Rc::new(Self {
            pool: Pool::new(shared, state_dir),
            limits,
            sessions: RefCell::default(),
        }))
    }

    /// Opens a session for the parameters of an `initialize`, and gives its id.
    pub(crate) fn open(&self, caller: &Caller, params: Object) -> Replied<(String, Rc<Session>)> {
        let id = random_token().ok_or_else(|| failure(INTERNAL_ERROR, "no randomness"))?;
        let asked = params.text("protocolVersion");
        let version = HANDSHAKES
            .into_iter()
            .find(|version| asked.as_deref() == Some(version));
        let hello = params.with("protocolVersion", raw(version.unwrap_or(LAST_HANDSHAKE)));
        Ok((
            id.clone(),
            self.add(caller, Name::Id(id), Era::Handshake, hello)?,
        ))
    }

    pub(crate) fn find(&self, caller: &Caller, id: &str) -> Option<Rc<Session>> {
        self.get(caller, Name::Id(id.into()))
    }

    /// A session ends when its caller's roles change, since its rules were chosen by them.
    fn get(&self, caller: &Caller, name: Name) -> Option<Rc<Session>> {
        let session = self
            .sessions
            .borrow()
            .get(&(caller.key.clone(), name))
            .cloned()?;
        if (
            &session.downstream.caller.user,
            &session.downstream.caller.groups,
        ) != (&caller.user, &caller.groups)
        {
            self.end(&session);
            return None;
        }
        Some(session)
    }

    pub(crate) fn for_stateless(&self, caller: &Caller, meta: &Object) -> Replied<Rc<Session>> {
        let offered = meta.object(CAPABILITIES_KEY);
        let name = Name::Capabilities([
            offered.has("sampling"),
            offered.has("elicitation"),
            offered.has("roots"),
            offered.object("extensions").has(APPS_EXTENSION),
        ]);
        if let Some(session) = self.get(caller, name.clone()) {
            return Ok(session);
        }
        let mut hello = Object::default().with("capabilities", offered);
        if meta.has(CLIENT_KEY) {
            hello.set("clientInfo", meta.object(CLIENT_KEY));
        }
        self.add(caller, name, Era::Stateless, hello)
    }

    fn add(&self, caller: &Caller, name: Name, era: Era, hello: Object) -> Replied<Rc<Session>> {
        self.make_room(caller)?;
        let session = Session::new(Rc::clone(&self.pool), caller.clone(), era, hello);
        (self.sessions.borrow_mut()).insert((caller.key.clone(), name), Rc::clone(&session));
        Ok(session)
    }

    /// Few clients say that they are leaving, so the caller's stalest idle session gives way.
    fn make_room(&self, caller: &Caller) -> Replied<()> {
        let policy = self.pool.shared.policy();
        let configs = policy
            .gateway()
            .into_iter()
            .flat_map(|gateway| &gateway.upstreams);
        let processes = configs.filter(|config| {
            matches!(config.reach, UpstreamTransport::Command(_)) && !config.is_shared
        });
        let by_processes = self.limits.processes.checked_div(processes.count());
        let most = self.limits.sessions.min(by_processes.unwrap_or(usize::MAX));
        let full = || failure(INTERNAL_ERROR, "too many sessions or processes are in use");
        let mut own = self.all();
        own.retain(|session| session.downstream.caller.key == caller.key);
        if own.len() >= most {
            let idle = own.iter().filter(|session| !is_in_use(session));
            self.end(
                idle.min_by_key(|session| session.last_used.get())
                    .ok_or_else(full)?,
            );
        }
        (self.sessions.borrow().len() < MAX_SESSIONS)
            .then_some(())
            .ok_or_else(full)
    }

    fn all(&self) -> Vec<Rc<Session>> {
        self.sessions.borrow().values().cloned().collect()
    }

    pub(crate) fn end(&self, session: &Rc<Session>) {
        self.sessions
            .borrow_mut()
            .retain(|_, other| !Rc::ptr_eq(other, session));
        session.end();
    }

    /// Expires what is idle, and brings each session into line with a reloaded policy.
    pub async fn sweep(&self) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            for session in self.all() {
                if is_in_use(&session) {
                    session.last_used.set(Instant::now());
                } else if session.last_used.get().elapsed() > self.limits.idle {
                    self.end(&session);
                }
                session.upstreams();
                session.server_requests.expire_questions();
                session.parked.expire();
                session.downstream.streams.expire();
            }
        }
    }

    /// Ends every session, and waits for the children.
    pub async fn shut_down(&self) {
        self.sessions
            .take()
            .values()
            .for_each(|session| session.end());
        self.pool.await_idle().await;
    }
}

fn is_in_use(session: &Session) -> bool {
    session.requests_under_way() > 0 || session.has_open_stream()
}
