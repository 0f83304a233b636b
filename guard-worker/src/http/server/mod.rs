//! One listening server: which of its routes carry MCP, and which session a request belongs to.

mod snapshot;

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    future::ready,
    rc::{Rc, Weak},
    time::Duration,
};

use bytes::Bytes;
use guard_engine::{
    Answer, Frame, Question, Recognition, RemoteUrl,
    http::{SESSION_ID, has_mcp_header, is_for_mcp, route},
    is_initialize, is_json_message, is_reply,
    receipt::Event,
    recognise, recognise_strictly,
};
use guard_host::{identity::Identity, messages::Coverage, receipts::note};
use hyper::{
    HeaderMap, Method, StatusCode, Uri,
    header::{ACCEPT, HOST, HeaderValue},
    http::{request, response},
};
use serde::{Deserialize, Serialize};
pub use snapshot::SavedHttpServer;
use tokio::time::Instant;

use super::BodySender;
use crate::session::{AsyncDriver, Resolver, SessionDriver, SessionInfo, SharedState};

const MAX_ROUTES: usize = 64;
const MAX_SESSIONS_PER_USER: usize = 256;
/// HTTP has no end of input, and few clients say that they are leaving.
const IDLE_SESSION: Duration = Duration::from_secs(60 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// What names a session. Keys are kept for each user, so one user's id opens no other's session.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Key {
    Session(Bytes),
    /// The older SSE transport names a session by the address that it posts to.
    Endpoint(String),
    /// With no sessions on the wire, one client process stands for one.
    Client(Option<i32>),
    /// The same on one route of a remote host, each of which may be another server.
    ClientOfRoute(Option<i32>, String),
}

/// One MCP session of an HTTP server. It may span many connections.
pub struct HttpSession {
    pub driver: Rc<AsyncDriver>,
    /// Under the older SSE transport: where the client posts, and the stream that it reads.
    pub endpoint: RefCell<Option<(Uri, Option<BodySender>)>>,
    uid: u32,
    key: RefCell<Option<Key>>,
    last_used: Cell<Instant>,
}

/// What has been learnt of one listening server: the routes that carry MCP, and its sessions.
pub struct HttpServerState {
    pub shared: Rc<SharedState>,
    coverage: Coverage,
    resolver: Resolver,
    routes: RefCell<HashSet<String>>,
    sessions: RefCell<HashMap<(u32, Key), Rc<HttpSession>>>,
    is_swept: Cell<bool>,
    on_recognised: Cell<Option<Box<dyn FnOnce()>>>,
}

impl HttpSession {
    /// Whether a reply can come on another connection than its request's.
    pub fn outlives_requests(&self) -> bool {
        matches!(*self.key.borrow(), Some(Key::Session(_) | Key::Endpoint(_)))
    }
}

impl HttpServerState {
    /// `on_recognised` runs when the server first shows that it serves MCP.
    pub fn new(
        shared: Rc<SharedState>,
        coverage: Coverage,
        resolver: Resolver,
        on_recognised: impl FnOnce() + 'static,
    ) -> Rc<Self> {
        Rc::new(Self {
            shared,
            coverage,
            resolver,
            routes: RefCell::default(),
            sessions: RefCell::default(),
            is_swept: Cell::new(false),
            on_recognised: Cell::new(Some(Box::new(on_recognised))),
        })
    }

    pub fn has_served_mcp(&self) -> bool {
        !self.routes.borrow().is_empty()
    }

    /// Refuses everything that is held, in every session.
    pub fn interrupt_holds(&self) {
        (self.sessions.borrow().values()).for_each(|session| session.driver.interrupt_holds());
    }

    pub(crate) fn note_gap(&self, identity: &Identity, words: &str) {
        let name = identity.name_under(&self.shared.policy()).name;
        (self.shared)
            .record(note(Event::Gap, self.shared.subject_of(identity, &name)).saying(words));
    }

    /// Whether a request is meant for MCP, going by its head alone.
    pub(super) fn head_is_mcp(&self, head: &request::Parts) -> bool {
        has_mcp_header(&head.headers) || self.knows_route(head)
    }

    /// Whether any body would be MCP's. A client may name its revision to an OAuth route too.
    pub(super) fn expects_mcp_body(&self, head: &request::Parts) -> bool {
        let has = |name| head.headers.contains_key(name);
        has(SESSION_ID) || has("mcp-method") || self.knows_route(head)
    }

    fn knows_route(&self, head: &request::Parts) -> bool {
        self.routes.borrow().contains(&route(head.uri.path()))
    }

    /// Whether a request's body is to be judged.
    pub(super) fn should_judge(&self, head: &request::Parts, frame: &Frame) -> bool {
        self.expects_mcp_body(head)
            || (carries_mcp(&head.headers, frame)
                && (self.head_is_mcp(head) || !self.is_ambiguous(frame)))
    }

    /// Whether a message, such as a ping, could as well be another protocol's, and nothing else
    /// says that this is an MCP server.
    pub(super) fn is_ambiguous(&self, frame: &Frame) -> bool {
        let is_plain = |line: &Bytes| {
            recognise(line) == Recognition::Mcp && recognise_strictly(line) != Recognition::Mcp
        };
        self.coverage != Coverage::Enforced
            && !self.has_served_mcp()
            && frame.bytes().is_some_and(is_plain)
    }

    /// The session of a request that carries `frame`, or else opens a stream.
    pub(super) fn session_for(
        self: &Rc<Self>,
        identity: &Identity,
        head: &request::Parts,
        frame: Option<&Frame>,
    ) -> Rc<HttpSession> {
        let known = |key: Key| self.sessions.borrow().get(&(identity.uid, key)).cloned();
        let key = match head.headers.get(SESSION_ID) {
            Some(id) => session_key(id, identity, head),
            None if known(endpoint_key(&head.uri)).is_some() => endpoint_key(&head.uri),
            // The response says what it is called.
            None if frame
                .and_then(Frame::bytes)
                .is_some_and(|line| is_initialize(line)) =>
            {
                return self.open(identity, head);
            }
            None => client_key(identity, head),
        };
        let session =
            known(key.clone()).unwrap_or_else(|| self.keep(self.open(identity, head), key));
        session.last_used.set(Instant::now());
        session
    }

    /// Learns from the head of the response to a request that `session` has judged.
    pub(super) fn note_response(
        self: &Rc<Self>,
        identity: &Identity,
        session: &Rc<HttpSession>,
        request: &request::Parts,
        response: &response::Parts,
    ) {
        let is_named = session.key.borrow().is_some();
        match response.headers.get(SESSION_ID) {
            Some(id) if !is_named => {
                drop(self.keep(Rc::clone(session), session_key(id, identity, request)))
            }
            None if !is_named => drop(self.keep(Rc::clone(session), client_key(identity, request))),
            _ => {}
        }
        // A 404 from some other path says nothing of the session, whose memory must last.
        let is_gone = response.status == StatusCode::NOT_FOUND && self.knows_route(request);
        if is_gone && request.headers.contains_key(SESSION_ID) {
            self.end(session);
        }
    }

    /// Learns from a message that the server has sent in answer to a request.
    pub(super) fn note_message(&self, request: &request::Parts, line: &[u8]) {
        if !self.knows_route(request) && is_json_message(line) {
            self.add_route(route(request.uri.path()));
        }
    }

    /// Learns from the response to a request with no body to judge, which may end a session.
    pub(super) fn note_other_response(
        &self,
        identity: &Identity,
        request: &request::Parts,
        status: StatusCode,
    ) {
        let has_ended =
            request.method == Method::DELETE && status.is_success() && self.knows_route(request);
        if let Some(id) = request.headers.get(SESSION_ID).filter(|_| has_ended) {
            let key = (identity.uid, session_key(id, identity, request));
            let session = self.sessions.borrow().get(&key).cloned();
            session.iter().for_each(|session| self.end(session));
        }
    }

    /// Starts a session of the older SSE transport, from the data of its `endpoint` event.
    pub(super) fn open_endpoint(
        self: &Rc<Self>,
        identity: &Identity,
        stream: &request::Parts,
        data: &[u8],
        sender: Option<BodySender>,
    ) -> Option<Rc<HttpSession>> {
        let base = reqwest::Url::parse("http://site")
            .ok()?
            .join(stream.uri.path())
            .ok()?;
        let url = base.join(str::from_utf8(data).ok()?.trim()).ok()?;
        let query = url
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let uri: Uri = format!("{}{query}", url.path()).parse().ok()?;
        self.add_route(route(uri.path()));
        let session = self.open(identity, stream);
        let key = endpoint_key(&uri);
        session.endpoint.replace(Some((uri, sender)));
        self.sessions
            .borrow_mut()
            .remove(&(identity.uid, key.clone()));
        Some(self.keep(session, key))
    }

    pub(super) fn end(&self, session: &Rc<HttpSession>) {
        session.driver.interrupt_holds();
        session.endpoint.take();
        (self.sessions.borrow_mut()).retain(|_, other| !Rc::ptr_eq(other, session));
    }

    fn add_route(&self, route: String) {
        if self.routes.borrow().len() < MAX_ROUTES {
            self.routes.borrow_mut().insert(route);
        }
        self.on_recognised
            .take()
            .into_iter()
            .for_each(|tell| tell());
    }

    fn open(&self, identity: &Identity, head: &request::Parts) -> Rc<HttpSession> {
        let session = self.open_with(&identity.at_path(head.uri.path()), SessionDriver::new);
        session.driver.info.called_url.replace(called_url(head));
        session
    }

    fn open_with(
        &self,
        identity: &Identity,
        make_driver: impl FnOnce(Rc<SharedState>, SessionInfo) -> SessionDriver,
    ) -> Rc<HttpSession> {
        let naming = identity.name_under(&self.shared.policy());
        let info = SessionInfo::new(identity.clone(), naming, self.coverage.clone()).over_http();
        let mut driver = make_driver(Rc::clone(&self.shared), info);
        driver.set_observing(self.coverage != Coverage::Enforced);
        let resolver = match identity.remote {
            Some(_) => for_remote(Rc::clone(&self.resolver)),
            None => Rc::clone(&self.resolver),
        };
        Rc::new(HttpSession {
            driver: AsyncDriver::new(driver, resolver),
            endpoint: RefCell::default(),
            uid: identity.uid,
            key: RefCell::default(),
            last_used: Cell::new(Instant::now()),
        })
    }

    /// A session that has the key already keeps it.
    fn keep(self: &Rc<Self>, session: Rc<HttpSession>, key: Key) -> Rc<HttpSession> {
        let mut sessions = self.sessions.borrow_mut();
        let own = || sessions.iter().filter(|((uid, _), _)| *uid == session.uid);
        if own().count() >= MAX_SESSIONS_PER_USER {
            let stalest =
                own().min_by_key(|(_, other)| (Rc::strong_count(other) > 1, other.last_used.get()));
            let stalest = stalest.map(|(key, _)| key.clone());
            stalest.and_then(|key| sessions.remove(&key));
        }
        session.key.replace(Some(key.clone()));
        sessions
            .entry((session.uid, key))
            .or_insert_with(|| Rc::clone(&session));
        if !self.is_swept.replace(true) {
            tokio::task::spawn_local(sweep(Rc::downgrade(self)));
        }
        session
    }
}

/// Runs for as long as there are sessions.
async fn sweep(state: Weak<HttpServerState>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(state) = state.upgrade() else { return };
        let mut sessions = state.sessions.borrow_mut();
        sessions.retain(|_, session| {
            Rc::strong_count(session) > 1 || session.last_used.get().elapsed() < IDLE_SESSION
        });
        if sessions.is_empty() {
            return state.is_swept.set(false);
        }
    }
}

/// Whether a body shows by itself that it is MCP, so that no spelling of a route can hide it.
pub fn carries_mcp(headers: &HeaderMap, frame: &Frame) -> bool {
    let line = frame.bytes().map_or(&[][..], |line| line);
    is_for_mcp(frame)
        || (has_mcp_header(headers) && is_json_message(line))
        || (accepts_events(headers) && is_reply(line))
}

pub fn accepts_events(headers: &HeaderMap) -> bool {
    let mut values = headers
        .get_all(ACCEPT)
        .into_iter()
        .flat_map(HeaderValue::to_str);
    values.any(|value| value.to_ascii_lowercase().contains("text/event-stream"))
}

fn called_url(head: &request::Parts) -> Option<RemoteUrl> {
    let host = head.headers.get(HOST)?.to_str().ok()?;
    Some(RemoteUrl::parse(&format!("http://{host}"))?.with_path(head.uri.path()))
}

fn session_key(id: &HeaderValue, identity: &Identity, head: &request::Parts) -> Key {
    let mut key = id.as_bytes().to_vec();
    // Each path of a remote host may have rules of its own, and an id must not carry them over.
    if identity.remote.is_some() {
        key.push(b'\n');
        key.extend(route(head.uri.path()).bytes());
    }
    Key::Session(key.into())
}

fn client_key(identity: &Identity, head: &request::Parts) -> Key {
    let pid = identity.client.as_ref().map(|client| client.pid);
    match identity.remote {
        Some(_) => Key::ClientOfRoute(pid, route(head.uri.path())),
        None => Key::Client(pid),
    }
}

/// A remote server's files and connections are on another host.
fn for_remote(local: Resolver) -> Resolver {
    Rc::new(move |question, asker| match question {
        _ if question.resolves_names() => local(question, asker),
        Question::FetcherConfined => Box::pin(ready(Answer::Done)),
        _ => Box::pin(ready(Answer::Unknowable)),
    })
}

fn endpoint_key(uri: &Uri) -> Key {
    Key::Endpoint(format!(
        "{}?{}",
        route(uri.path()),
        uri.query().unwrap_or_default()
    ))
}
