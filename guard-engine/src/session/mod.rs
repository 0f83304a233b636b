//! One conversation between a client and a server.
//!
//! A frame is judged in two steps. `assess` reads it and changes nothing, so it can be repeated
//! once a question is answered. `settle` then updates the session and builds the verdict.

mod amend;
mod assess;
mod catalogue;
mod confined;
mod economy;
mod hidden;
mod holding;
mod inputs;
mod lines;
mod passed;
mod pending;
mod placeholders;
mod questions;
mod receipts;
mod saving;
mod settle;

use std::sync::Arc;

use bytes::Bytes;

pub use confined::Egress;
pub(crate) use hidden::HiddenTools;
pub(crate) use passed::Passed;
pub use pending::{MAX_ID_BYTES, MAX_PENDING};

use crate::inspect::ChangedTools;
use crate::json::{Document, Value, is_blank, without_terminator};
use crate::mcp::{Method, Salvage, refusal};
use crate::policy::Rules;
use crate::{
    Digest, Facts, Frame, Ledger, MAX_FRAME_BYTES, Mode, Pending, Policy, RawId, Side, Step, rule,
};
use assess::Assessed;
use catalogue::{Catalogue, Tool};
use inputs::Inputs;
use pending::{Request, Requests, Standing};

/// Who is talking.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    /// The server's name in the policy. Any other name gets the defaults.
    pub server: String,
    pub user: String,
    /// The same for all sessions of one running client.
    pub client: String,
}

/// What is known of the user besides their name.
#[derive(Debug, Default)]
pub(crate) struct Principal {
    pub groups: Vec<String>,
    pub roles: Vec<String>,
    /// The user's prompt, which only a replay can know.
    pub request: Option<String>,
}

#[derive(Debug)]
pub struct Session {
    policy: Arc<Policy>,
    rules: Arc<Rules>,
    peers: Peers,
    principal: Principal,
    gate: crate::gate::Memory,
    provenance: crate::provenance::Memory,
    ledger: Ledger,
    observing: bool,
    client_requests: Requests,
    server_requests: Requests,
    /// When the frame that is being judged came.
    now_ms: u64,
    last_key: u64,
    /// The latest requests that were refused. A recording may hold their replies.
    stopped: std::collections::VecDeque<RawId>,
    catalogue: Catalogue,
    /// Made when compression or the cache is first on.
    economy: Option<Box<economy::Economy>>,
    is_inner: bool,
    confined: confined::Confined,
    inputs: Inputs,
    receipts: Option<receipts::Receipts>,
    instance: Digest,
    /// A keyed hash of the server's name and instance, made when it is first needed.
    server_digest: std::sync::OnceLock<u64>,
    changed_tools: ChangedTools,
    hidden_tools: HiddenTools,
    server_info: Option<String>,
}

impl Session {
    pub fn new(policy: Arc<Policy>, peers: Peers, ledger: Ledger) -> Self {
        let principal = Principal {
            roles: policy.roles_of(&peers.user, &[]),
            ..Principal::default()
        };
        Self {
            rules: policy.rules_for(&peers.server, &principal.roles),
            principal,
            gate: Default::default(),
            provenance: Default::default(),
            policy,
            peers,
            ledger,
            observing: false,
            client_requests: Requests::default(),
            server_requests: Requests::default(),
            now_ms: 0,
            last_key: 0,
            stopped: Default::default(),
            catalogue: Catalogue::default(),
            economy: None,
            is_inner: false,
            confined: Default::default(),
            inputs: Inputs::default(),
            receipts: None,
            instance: Digest::default(),
            server_digest: Default::default(),
            changed_tools: ChangedTools::default(),
            hidden_tools: HiddenTools::default(),
            server_info: None,
        }
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    /// The name and version that the server gives itself, safe to print. No rule reads them.
    pub fn server_info(&self) -> Option<&str> {
        self.server_info.as_deref()
    }

    /// Changes the policy from the next frame on. Pending requests stay.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.policy = policy;
        self.choose_rules();
    }

    pub fn set_server(&mut self, server: String) {
        self.peers.server = server;
        self.server_digest.take();
        self.choose_rules();
    }

    /// Names the user's groups, for roles and Cedar.
    pub fn set_groups(&mut self, groups: Vec<String>) {
        self.principal.groups = groups;
        self.choose_rules();
    }

    /// Gives the user's prompt, which only a replay can know.
    pub fn set_request(&mut self, request: String) {
        self.principal.request = Some(request);
    }

    fn choose_rules(&mut self) {
        let Principal { groups, roles, .. } = &mut self.principal;
        *roles = self.policy.roles_of(&self.peers.user, groups);
        let rules = self.policy.rules_for(&self.peers.server, roles);
        if !Arc::ptr_eq(&std::mem::replace(&mut self.rules, rules), &self.rules) {
            self.economy
                .iter_mut()
                .for_each(|economy| economy.outdate());
        }
    }

    /// Says that another session of a chain is nearer the client, and compresses and caches for both.
    pub fn set_inner(&mut self, is_inner: bool) {
        self.is_inner = is_inner;
    }

    /// Says which version of the server this is, with which arguments. Each has pins of its own.
    pub fn set_instance(&mut self, instance: Digest) {
        if std::mem::replace(&mut self.instance, instance) != instance {
            self.server_digest.take();
        }
    }

    /// Has each message that is due a receipt get a stub, with an id that starts with `prefix`.
    pub fn keep_receipts(&mut self, prefix: String, digest_key: &[u8; 32]) {
        self.receipts = Some(receipts::Receipts::new(prefix, digest_key));
    }

    /// Has calls refused, or not, because their receipts cannot be stored.
    pub fn refuse_calls(&mut self, refuse: bool) {
        self.receipts
            .iter_mut()
            .for_each(|receipts| receipts.refuses_calls = refuse);
    }

    /// Forgets a request that was allowed, but that the driver did not forward after all.
    pub fn withdraw(&mut self, pending: &Pending) {
        self.requests_mut(pending.from).close(pending.key);
    }

    /// Says that the driver passes every frame whatever the verdict, as a tap does.
    pub fn set_observing(&mut self, observing: bool) {
        self.observing = observing;
    }

    /// Whether verdicts go unenforced, because of the policy's mode or the driver's word.
    pub fn is_observing(&self) -> bool {
        self.observing || self.policy.mode() == Mode::Observe
    }

    /// The mode to give [`Verdict::delivery`](crate::Verdict::delivery) for this session's verdicts.
    pub fn mode(&self) -> Mode {
        if self.is_observing() {
            Mode::Observe
        } else {
            Mode::Enforce
        }
    }

    /// Decides on one frame. `now_ms` is Unix time in milliseconds, from a clock that never jumps.
    pub fn judge(&mut self, from: Side, frame: &Frame, now_ms: u64, facts: &Facts) -> Step {
        self.now_ms = now_ms;
        let economises = self.economises();
        let mut step = match economises {
            true => self.judge_economically(from, frame, facts),
            false => self.judge_as_it_is(from, (frame, None), facts, &[]),
        };
        if let Step::Decided(verdict) = &mut step {
            verdict.original = frame.bytes().cloned();
            if !economises {
                self.note_changes(&verdict.messages);
            }
            if from == Side::Server {
                self.explain_failure(frame, verdict);
            }
        }
        step
    }

    /// Each of `objections` is to the message at that place in the frame, whose `root` is given if
    /// it has been parsed already.
    fn judge_as_it_is(
        &mut self,
        from: Side,
        (frame, root): (&Frame, Option<Value<'_>>),
        facts: &Facts,
        objections: &[(usize, rule::Cause)],
    ) -> Step {
        let unreadable = |salvage: &Salvage, cause| self.assess_unreadable(from, salvage, cause);
        let document;
        let mut assessed = match (root, frame) {
            (Some(root), _) => self.assess(from, root, facts),
            (_, Frame::Oversize(oversize)) => unreadable(&oversize.salvage, rule::FRAME_OVERSIZE),
            (_, Frame::Line(line)) if without_terminator(line).len() > MAX_FRAME_BYTES => {
                unreadable(&Salvage::of(line), rule::FRAME_OVERSIZE)
            }
            (_, Frame::Line(line)) if is_blank(line) => Assessed::default(),
            (_, Frame::Line(line)) => {
                document = Document::parse(line);
                match &document {
                    Ok(document) => self.assess(from, document.root(), facts),
                    Err(invalid) => unreadable(&Salvage::of(line), (*invalid).into()),
                }
            }
        };
        for (index, cause) in objections {
            if let Some(message) = assessed.messages.get_mut(*index) {
                message.report.hits.object(cause);
                message.report.questions.clear();
            }
        }
        let questions = self.questions(from, &mut assessed, facts);
        if !questions.is_empty() {
            return Step::Waiting(questions);
        }
        Step::Decided(self.settle(from, assessed))
    }

    /// After a restart: notes a request that was pending before, from its [`Pending`]'s method and
    /// id. `None` if the id is not a JSON string or number, or the side has no room left.
    pub fn restore_pending(&mut self, from: Side, method: &str, raw_id: &[u8]) -> Option<Pending> {
        let id = RawId::parse(raw_id)?;
        if !self.requests(from).has_room_for(&id) {
            return None;
        }
        let opened = self.open(from, id, Method::parse(method), None, Standing::Forwarded);
        opened.map(|(pending, _)| pending)
    }

    /// Gives up on every pending request of a side, and returns a line that answers each.
    /// They are no longer pending, and a real reply to one of them is dropped.
    pub fn abandon_pending(&mut self, from: Side) -> Vec<Bytes> {
        let requests = self.requests_mut(from).abandon();
        let answers = requests.map(|request| refusal::of_abandoned(&request.id, request.method));
        answers.map(lines::into_line).collect()
    }

    /// Notes a request. Returns it with the keys of those that it pushed out.
    fn open(
        &mut self,
        from: Side,
        id: RawId,
        method: Method,
        tool: Option<Tool>,
        standing: Standing,
    ) -> Option<(Pending, Vec<u64>)> {
        if id.as_ref().len() > MAX_ID_BYTES {
            return None;
        }
        self.last_key += 1;
        let key = self.last_key;
        let pending = Pending {
            key,
            from,
            method: method.label(),
            id: id.clone(),
        };
        let evicted = self.requests_mut(from).open(Request {
            key,
            id,
            method,
            tool,
            standing,
            access: None,
        });
        Some((pending, evicted))
    }

    fn requests(&self, from: Side) -> &Requests {
        match from {
            Side::Client => &self.client_requests,
            Side::Server => &self.server_requests,
        }
    }

    fn requests_mut(&mut self, from: Side) -> &mut Requests {
        match from {
            Side::Client => &mut self.client_requests,
            Side::Server => &mut self.server_requests,
        }
    }
}
