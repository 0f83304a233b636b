//! One listening server: which of its routes carry MCP, and which session a request belongs to.

mod snapshot;

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    rc::{Rc, Weak},
    time::Duration,
};

use bytes::Bytes;
use guard_engine::{
    Frame, Recognition,
    http::{SESSION_ID, has_mcp_header, is_for_mcp, route},
    is_initialize, is_json_message, is_reply,
    receipt::Event,
    recognise, recognise_strictly,
};
use guard_host::{identity::Identity, messages::Coverage, receipts::note};
use hyper::{
    HeaderMap, Method, StatusCode, Uri,
    header::{ACCEPT, HeaderValue},
    http::{request, response},
};
use serde::{Deserialize, Serialize};
pub use snapshot::SavedSite;
use tokio::time::Instant;

use super::Outlet;
use crate::session::{Conversation, Entry, Judge, Resolver, Shared};

const MAX_ROUTES: usize = 64;
const MAX_SESSIONS_PER_USER: usize = 256;
/// HTTP has no end of input, and few clients say that they are leaving.
const IDLE_SESSION: Duration = Duration::from_secs(60 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// Each user has their own, so another's session id brings none of that session's standing.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Key {
    Session(Bytes),
    /// The older SSE transport names a session by the address that it posts to.
    Endpoint(String),
    /// With no sessions on the wire, one client process stands for one.
    Client(Option<i32>),
}

pub struct Talk {
    pub conversation: Rc<Conversation>,
    /// Under the older SSE transport: where the client posts, and the stream that it reads.
    pub endpoint: RefCell<Option<(Uri, Option<Outlet>)>>,
    uid: u32,
    key: RefCell<Option<Key>>,
    last_used: Cell<Instant>,
}

pub struct Site {
    pub shared: Rc<Shared>,
    coverage: Coverage,
    resolver: Resolver,
    routes: RefCell<HashSet<String>>,
    talks: RefCell<HashMap<(u32, Key), Rc<Talk>>>,
    is_swept: Cell<bool>,
    on_recognised: Cell<Option<Box<dyn FnOnce()>>>,
}

impl Talk {
    /// Whether a reply can come on another connection than its request's.
    pub fn outlives_requests(&self) -> bool {
        matches!(*self.key.borrow(), Some(Key::Session(_) | Key::Endpoint(_)))
    }
}

impl Site {
    /// `on_recognised` runs when the server first shows that it serves MCP.
    pub fn new(
        shared: Rc<Shared>,
        coverage: Coverage,
        resolver: Resolver,
        on_recognised: impl FnOnce() + 'static,
    ) -> Rc<Self> {
        Rc::new(Self {
            shared,
            coverage,
            resolver,
            routes: RefCell::default(),
            talks: RefCell::default(),
            is_swept: Cell::new(false),
            on_recognised: Cell::new(Some(Box::new(on_recognised))),
        })
    }

    pub fn has_served_mcp(&self) -> bool {
        !self.routes.borrow().is_empty()
    }

    /// Refuses everything that is held, in every session.
    pub fn interrupt_holds(&self) {
        (self.talks.borrow().values()).for_each(|talk| talk.conversation.interrupt_holds());
    }

    pub(super) fn note_gap(&self, who: &Identity, words: &str) {
        let name = who.name_under(&self.shared.policy()).name;
        (self.shared).record(note(Event::Gap, self.shared.subject_of(who, &name)).saying(words));
    }

    /// Whether a request is meant for MCP, going by its head alone.
    pub(super) fn claims(&self, head: &request::Parts) -> bool {
        has_mcp_header(&head.headers) || self.knows_route(head)
    }

    /// Whether any body would be MCP's. A client may name its revision to an OAuth route too.
    pub(super) fn claims_body(&self, head: &request::Parts) -> bool {
        let has = |name| head.headers.contains_key(name);
        has(SESSION_ID) || has("mcp-method") || self.knows_route(head)
    }

    fn knows_route(&self, head: &request::Parts) -> bool {
        self.routes.borrow().contains(&route(head.uri.path()))
    }

    /// Whether a request's body is to be judged.
    pub(super) fn takes(&self, head: &request::Parts, frame: &Frame) -> bool {
        self.claims_body(head)
            || (carries_mcp(&head.headers, frame) && (self.claims(head) || !self.doubts(frame)))
    }

    /// Whether a message, such as a ping, could as well be another protocol's, and nothing else
    /// says that this is an MCP server.
    pub(super) fn doubts(&self, frame: &Frame) -> bool {
        let is_plain = |line: &Bytes| {
            recognise(line) == Recognition::Mcp && recognise_strictly(line) != Recognition::Mcp
        };
        self.coverage != Coverage::Enforced
            && !self.has_served_mcp()
            && frame.bytes().is_some_and(is_plain)
    }

    /// The session of a request that carries `frame`, or else opens a stream.
    pub(super) fn talk_for(
        self: &Rc<Self>,
        who: &Identity,
        head: &request::Parts,
        frame: Option<&Frame>,
    ) -> Rc<Talk> {
        let known = |key: Key| self.talks.borrow().get(&(who.uid, key)).cloned();
        let key = match head.headers.get(SESSION_ID) {
            Some(id) => session_key(id),
            None if known(endpoint_key(&head.uri)).is_some() => endpoint_key(&head.uri),
            // The response says what it is called.
            None if frame
                .and_then(Frame::bytes)
                .is_some_and(|line| is_initialize(line)) =>
            {
                return self.open(who);
            }
            None => client_key(who),
        };
        let talk = known(key.clone()).unwrap_or_else(|| self.keep(self.open(who), key));
        talk.last_used.set(Instant::now());
        talk
    }

    /// Learns from the head of the response to a request that `talk` has judged.
    pub(super) fn note_response(
        self: &Rc<Self>,
        who: &Identity,
        talk: &Rc<Talk>,
        request: &request::Parts,
        response: &response::Parts,
    ) {
        let is_named = talk.key.borrow().is_some();
        match response.headers.get(SESSION_ID) {
            Some(id) if !is_named => drop(self.keep(Rc::clone(talk), session_key(id))),
            None if !is_named => drop(self.keep(Rc::clone(talk), client_key(who))),
            _ => {}
        }
        // A 404 from some other path says nothing of the session, whose memory must last.
        let is_gone = response.status == StatusCode::NOT_FOUND && self.knows_route(request);
        if is_gone && request.headers.contains_key(SESSION_ID) {
            self.end(talk);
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
        who: &Identity,
        request: &request::Parts,
        status: StatusCode,
    ) {
        let has_ended =
            request.method == Method::DELETE && status.is_success() && self.knows_route(request);
        if let Some(id) = request.headers.get(SESSION_ID).filter(|_| has_ended) {
            let key = (who.uid, session_key(id));
            let talk = self.talks.borrow().get(&key).cloned();
            talk.iter().for_each(|talk| self.end(talk));
        }
    }

    /// Starts a session of the older SSE transport, from the data of its `endpoint` event.
    pub(super) fn open_endpoint(
        self: &Rc<Self>,
        who: &Identity,
        stream: &request::Parts,
        data: &[u8],
        outlet: Option<Outlet>,
    ) -> Option<Rc<Talk>> {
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
        let (talk, key) = (self.open(who), endpoint_key(&uri));
        talk.endpoint.replace(Some((uri, outlet)));
        self.talks.borrow_mut().remove(&(who.uid, key.clone()));
        Some(self.keep(talk, key))
    }

    pub(super) fn end(&self, talk: &Rc<Talk>) {
        talk.conversation.interrupt_holds();
        talk.endpoint.take();
        (self.talks.borrow_mut()).retain(|_, other| !Rc::ptr_eq(other, talk));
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

    fn open(&self, who: &Identity) -> Rc<Talk> {
        self.open_with(who, Judge::new)
    }

    fn open_with(
        &self,
        who: &Identity,
        judge: impl FnOnce(Rc<Shared>, Entry) -> Judge,
    ) -> Rc<Talk> {
        let naming = who.name_under(&self.shared.policy());
        let entry = Entry::new(who.clone(), naming, self.coverage.clone());
        let mut judge = judge(Rc::clone(&self.shared), entry);
        judge.set_observing(self.coverage != Coverage::Enforced);
        Rc::new(Talk {
            conversation: Conversation::new(judge, Rc::clone(&self.resolver)),
            endpoint: RefCell::default(),
            uid: who.uid,
            key: RefCell::default(),
            last_used: Cell::new(Instant::now()),
        })
    }

    /// A session that has the key already keeps it.
    fn keep(self: &Rc<Self>, talk: Rc<Talk>, key: Key) -> Rc<Talk> {
        let mut talks = self.talks.borrow_mut();
        let own = || talks.iter().filter(|((uid, _), _)| *uid == talk.uid);
        if own().count() >= MAX_SESSIONS_PER_USER {
            let stalest =
                own().min_by_key(|(_, it)| (Rc::strong_count(it) > 1, it.last_used.get()));
            let stalest = stalest.map(|(key, _)| key.clone());
            stalest.and_then(|key| talks.remove(&key));
        }
        talk.key.replace(Some(key.clone()));
        talks
            .entry((talk.uid, key))
            .or_insert_with(|| Rc::clone(&talk));
        if !self.is_swept.replace(true) {
            tokio::task::spawn_local(sweep(Rc::downgrade(self)));
        }
        talk
    }
}

/// Runs for as long as there are sessions.
async fn sweep(site: Weak<Site>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(site) = site.upgrade() else { return };
        let mut talks = site.talks.borrow_mut();
        talks.retain(|_, it| {
            Rc::strong_count(it) > 1 || it.last_used.get().elapsed() < IDLE_SESSION
        });
        if talks.is_empty() {
            return site.is_swept.set(false);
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

fn session_key(id: &HeaderValue) -> Key {
    Key::Session(Bytes::copy_from_slice(id.as_bytes()))
}

fn client_key(who: &Identity) -> Key {
    Key::Client(who.client.as_ref().map(|client| client.pid))
}

fn endpoint_key(uri: &Uri) -> Key {
    Key::Endpoint(format!(
        "{}?{}",
        route(uri.path()),
        uri.query().unwrap_or_default()
    ))
}
