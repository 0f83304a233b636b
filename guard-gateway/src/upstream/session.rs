//! One caller session's use of one upstream. It outlives the upstream's restarts.

use std::{
    cell::RefCell,
    collections::HashMap,
    ffi::OsString,
    rc::{Rc, Weak},
    time::Duration,
};

use guard_engine::{
    Era, Refusal, RemoteUrl, Upstream, UpstreamTransport, mcp::error::INTERNAL_ERROR,
};
use guard_host::{
    identity::{Client, Identity},
    program::bridge,
};
use guard_worker::{
    resolver,
    sandbox::outside,
    session::{AsyncDriver, SessionDriver, SessionInfo, refuse_launch},
};
use nix::unistd::Pid;
use tokio::{
    sync::watch,
    task::spawn_local,
    time::{Instant, sleep, timeout_at},
};

use super::{
    catalogue::Catalogue,
    connection::{Transport, UpstreamConnection},
    handshake::connect,
    pool::Pool,
    request::UpstreamRequest,
    server_requests::ServerRequests,
    watches::{Watch, restore},
};
use crate::{
    caller::Caller,
    downstream::{Downstream, Recipient},
    json::Object,
    mirror::Mirror,
    protocol::{
        CAPABILITIES_KEY, CLIENT_KEY, LEVEL_KEY, Replied, VERSION_KEY, failure, refused, result_of,
    },
};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// A connection that has lasted this long resets the back-off.
const STEADY: Duration = Duration::from_secs(30);

/// One caller's session with one upstream. Its driver sees each message as the upstream does,
/// and it reconnects whenever the connection ends.
pub struct UpstreamSession {
    pub config: Upstream,
    pub is_denied: bool,
    pub downstream: Rc<Downstream>,
    /// Gone once the caller's session has.
    pub server_requests: Weak<ServerRequests>,
    pub pool: Rc<Pool>,
    pub driver: Rc<AsyncDriver>,
    pub catalogue: RefCell<Catalogue>,
    pub watched: RefCell<HashMap<String, Watch>>,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    /// Lists wait for it until then.
    Starting(Instant),
    Up(Rc<UpstreamConnection>),
    Down(String),
    Ended,
}

/// The upstream's URL, or the one that its command is a bridge to.
pub fn url_of(config: &Upstream) -> Option<RemoteUrl> {
    match &config.reach {
        UpstreamTransport::Command(words) => bridge::url(words, None),
        UpstreamTransport::Url { url, .. } => RemoteUrl::parse(url),
    }
}

fn identity(pid: Pid, config: &Upstream, caller: &Caller) -> Identity {
    let words: Vec<OsString> = match &config.reach {
        UpstreamTransport::Command(words) => words.iter().map(Into::into).collect(),
        // A path or a query may hold a token.
        UpstreamTransport::Url { url, .. } => {
            vec![url.split('/').nth(2).unwrap_or_default().into()]
        }
    };
    let mut identity = outside(move || Identity::wrapped(pid, &words));
    if let UpstreamTransport::Url { url, .. } = &config.reach {
        identity.remote = RemoteUrl::parse(url);
    }
    (identity.user, identity.groups) = (caller.user.clone(), caller.groups.clone());
    identity.client = caller.pid.map(|pid| Client {
        uid: caller.uid,
        ..outside(move || Client::of(Pid::from_raw(pid)))
    });
    identity
}

impl UpstreamSession {
    /// It does not connect until [`Self::start`].
    pub fn new(
        pool: &Rc<Pool>,
        downstream: &Rc<Downstream>,
        server_requests: &Rc<ServerRequests>,
        config: &Upstream,
    ) -> Rc<Self> {
        let name = &config.name;
        let own = identity(Pid::this(), config, &downstream.caller);
        let is_denied = refuse_launch(&pool.shared, &own, name).is_err();
        let info = SessionInfo::declared(own, name).of_client(&downstream.client);
        let driver = SessionDriver::new(Rc::clone(&pool.shared), info);
        let resolver = Rc::new(|question, _| Box::pin(resolver::answer_here(question, None)) as _);
        Rc::new(Self {
            config: config.clone(),
            is_denied,
            downstream: Rc::clone(downstream),
            server_requests: Rc::downgrade(server_requests),
            driver: AsyncDriver::new(driver, resolver),
            pool: Rc::clone(pool),
            catalogue: RefCell::default(),
            watched: RefCell::default(),
            state: watch::Sender::new(State::Starting(Instant::now() + config.list_timeout)),
        })
    }

    /// Connects to the upstream, and again whenever it goes down. `is_late` says that the caller may
    /// have listed without it.
    pub fn start(self: &Rc<Self>, is_late: bool) {
        if self.is_denied {
            self.driver.info.listed.set(false);
            return self.end();
        }
        let upstream = Rc::clone(self);
        spawn_local(async move {
            let mut state = upstream.state.subscribe();
            tokio::select! {
                biased;
                () = async { drop(state.wait_for(|state| matches!(state, State::Ended)).await) } => {}
                () = upstream.keep_connected(is_late) => {}
            }
        });
    }

    pub fn end(&self) {
        self.state.send_replace(State::Ended);
        self.driver.interrupt_holds();
        self.watched.take();
    }

    async fn keep_connected(self: &Rc<Self>, mut is_late: bool) {
        let slot = self.pool.slot(&self.config);
        let name = &self.config.name;
        let mut back_off = FIRST_BACK_OFF;
        loop {
            let started = Instant::now();
            let reason = match connect(self, &slot, back_off).await {
                Ok(connection) => {
                    if let Transport::Child(pid, _) = connection.transport {
                        let behind = identity(pid, &self.config, &self.downstream.caller);
                        self.driver.info.behind.replace(Some(behind));
                    }
                    let _changes = restore(self, &connection).await;
                    let up_since = Instant::now();
                    connection.was_up.set(true);
                    self.state.send_replace(State::Up(Rc::clone(&connection)));
                    if is_late || started.elapsed() >= self.config.list_timeout {
                        self.downstream.announce_changes();
                    }
                    connection.closed().await;
                    let last_heard = connection.last_heard.get();
                    // A server may end sessions as often as it likes, and is no less healthy for it.
                    if (started.elapsed() >= STEADY && last_heard > started)
                        || (connection.has_expired() && last_heard > up_since)
                    {
                        back_off = FIRST_BACK_OFF;
                    }
                    connection.end_reason().unwrap_or_default()
                }
                Err(reason) => reason,
            };
            log::warn!("upstream {name} is down: {reason}; trying again in {back_off:?}");
            let is_first = back_off == FIRST_BACK_OFF;
            let time_limit = if is_first {
                self.config.list_timeout
            } else {
                Duration::ZERO
            };
            let starting = State::Starting(Instant::now() + time_limit);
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

    /// The connection, once it has started.
    pub async fn connection(&self) -> Replied<Rc<UpstreamConnection>> {
        let mut state = self.state.subscribe();
        let is_settled = |state: &State| match state {
            State::Starting(_) => false,
            State::Up(connection) => connection.end_reason().is_none(),
            _ => true,
        };
        let settled = timeout_at(
            Instant::now() + self.config.call_timeout,
            state.wait_for(is_settled),
        );
        match settled.await.map(|state| state.map(|state| state.clone())) {
            Ok(Ok(State::Up(connection))) => Ok(connection),
            Ok(Ok(State::Down(reason))) => Err(self.unavailable(&reason)),
            Err(_) => Err(self.unavailable("it has not started")),
            _ if self.is_denied => {
                let refusal = Refusal::of_launch(&self.config.name);
                Err(refused(
                    &refusal.with_contact(self.pool.shared.policy().contact()),
                ))
            }
            _ => Err(self.unavailable("it has been removed")),
        }
    }

    /// The connection, for a request that can do without it.
    pub async fn connection_soon(&self) -> Option<Rc<UpstreamConnection>> {
        let deadline = match *self.state.borrow() {
            State::Starting(deadline) => deadline,
            _ => Instant::now() + self.config.list_timeout,
        };
        timeout_at(deadline, self.connection()).await.ok()?.ok()
    }

    pub fn connection_now(&self) -> Option<Rc<UpstreamConnection>> {
        match &*self.state.borrow() {
            State::Up(connection) => Some(Rc::clone(connection)),
            _ => None,
        }
    }

    pub fn unavailable(&self, reason: &str) -> Object {
        let name = &self.config.name;
        let text = format!("upstream {name} is unavailable: {reason}. The request did not run.");
        failure(INTERNAL_ERROR, &text)
    }

    /// An update may be about a part of the resource.
    pub fn watches(&self, uri: &str) -> bool {
        self.watched
            .borrow()
            .keys()
            .any(|watched| uri.starts_with(watched))
    }

    /// Puts a request in the upstream's revision.
    pub fn adapt(&self, connection: &UpstreamConnection, mut request: Object) -> Object {
        request.edit("params", |params| {
            if connection.is_stateless() != (self.downstream.era == Era::Stateless) {
                params.remove("task");
            }
            params.edit("_meta", |meta| {
                if connection.is_stateless() {
                    return self.downstream.stamp(&connection.config, meta);
                }
                for key in [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LEVEL_KEY] {
                    meta.remove(key);
                }
            });
        });
        request
    }

    /// Sends a request that should be quick and needs no input, and gives its result.
    pub async fn query(
        self: &Rc<Self>,
        connection: &Rc<UpstreamConnection>,
        request: Object,
    ) -> Replied {
        let reply =
            match UpstreamRequest::start(self, connection, self.adapt(connection, request), None)
                .await
            {
                Ok(in_flight) => in_flight.reply(self.config.list_timeout).await,
                Err(reply) => reply,
            };
        result_of(reply)
    }

    pub fn task_recipient(&self, request: u64) -> Option<Recipient> {
        self.catalogue
            .borrow()
            .task_recipients
            .get(&request)
            .cloned()
    }

    pub fn mirrors_of(&self, request: &Object, tool: &str) -> Vec<Mirror> {
        let is_call = request.text("method").as_deref() == Some("tools/call");
        let mirrors = self.catalogue.borrow().mirrors.get(tool).cloned();
        mirrors.filter(|_| is_call).unwrap_or_default()
    }
}
