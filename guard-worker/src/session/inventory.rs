//! The live sessions, for `status` and the sessions gauge.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::{Rc, Weak},
    time::Instant,
};

use guard_engine::{Digest, Mode, Policy, RemoteUrl, Scheme};
use guard_host::{
    identity::{Identity, Naming},
    messages::Coverage,
};

use super::{Moment, chain::PassedFrames, egress::Calls};

/// One session's identity and counters, which others may read while its driver is busy.
pub struct SessionInfo {
    /// Its place in the inventory, which it keeps across a restart.
    pub(super) key: u64,
    /// The process whose streams are guarded.
    pub process: Identity,
    /// The server behind it, if that process only copies messages to another.
    pub behind: RefCell<Option<Identity>>,
    pub naming: RefCell<Naming>,
    /// The host policy's mode for that name and this user. No user's own file can change it.
    mode: Cell<Mode>,
    /// The name that `wrap` or the gateway was given. Only an entry for its URL changes it.
    declared: Option<String>,
    is_over_http: bool,
    /// What the client of a listening server has called it. No rule reads it.
    pub(crate) called_url: RefCell<Option<RemoteUrl>>,
    /// What it shares provenance under, where that is not its client's process.
    pub(super) client: Option<String>,
    pub(super) instance: Cell<Digest>,
    /// What its tools are pinned under, where that is not `instance`.
    pub(super) versionless_instance: Cell<Option<Digest>>,
    /// What the session gets when the mode is enforce.
    pub(super) best_coverage: Coverage,
    /// False while the stream may be something else, and for the inner link of a chain.
    pub listed: Cell<bool>,
    /// What the server says of itself. No rule reads it.
    pub server_info: RefCell<Option<String>>,
    pub started: Instant,
    pub messages: Cell<u64>,
    pub blocked: Cell<u64>,
    pub lost_bytes: Cell<u64>,
    pub(super) passed_frames: RefCell<PassedFrames>,
    pub(super) calls: Calls,
}

impl SessionInfo {
    pub fn new(process: Identity, naming: Naming, coverage: Coverage) -> Self {
        Self {
            key: 0,
            instance: Cell::new(process.instance()),
            versionless_instance: Cell::new(process.versionless_instance()),
            process,
            behind: RefCell::default(),
            naming: RefCell::new(naming),
            mode: Cell::default(),
            declared: None,
            is_over_http: false,
            called_url: RefCell::default(),
            client: None,
            best_coverage: coverage,
            listed: Cell::new(false),
            server_info: RefCell::default(),
            started: Instant::now(),
            messages: Cell::new(0),
            blocked: Cell::new(0),
            lost_bytes: Cell::new(0),
            passed_frames: RefCell::default(),
            calls: Calls::default(),
        }
    }

    /// For a server that is guarded under a name that its user gave.
    pub fn declared(process: Identity, name: &str) -> Self {
        let naming = Naming {
            name: name.into(),
            in_policy: true,
            is_program: true,
        };
        Self {
            declared: Some(name.into()),
            ..Self::new(process, naming, Coverage::Enforced)
        }
    }

    pub fn of_client(self, client: &str) -> Self {
        Self {
            client: Some(client.into()),
            ..self
        }
    }

    pub fn over_http(self) -> Self {
        Self {
            is_over_http: true,
            ..self
        }
    }

    /// `stdio`, `http` or `https`.
    pub fn transport(&self) -> &'static str {
        let remote = self.process.remote.as_ref().map(RemoteUrl::scheme);
        let scheme = remote.or(self.is_over_http.then_some(Scheme::Http));
        scheme.map_or("stdio", Scheme::as_str)
    }

    /// A remote server's URL, or that of the server which this one is a bridge to.
    pub fn remote_url(&self) -> Option<RemoteUrl> {
        (self.process.url()).or_else(|| self.behind.borrow().as_ref()?.url())
    }

    pub fn url(&self) -> Option<RemoteUrl> {
        (self.remote_url()).or_else(|| self.called_url.borrow().clone())
    }

    pub fn mode(&self) -> Mode {
        self.mode.get()
    }

    pub fn coverage(&self) -> Coverage {
        match (&self.best_coverage, self.mode()) {
            (Coverage::Enforced, Mode::Observe) => Coverage::observe_mode(),
            (coverage, _) => coverage.clone(),
        }
    }

    /// A declared name has yet to meet the policy, so this settles it first.
    pub(super) fn choose_mode(&self, policy: &Policy) {
        if let Some(declared) = &self.declared {
            self.naming.borrow_mut().name = self.process.name_as_declared(policy, declared);
        }
        (self.mode).set(self.process.mode_as(policy, &self.naming.borrow().name));
    }

    pub(super) fn inner_pid(&self) -> Option<i32> {
        self.behind.borrow().as_ref().map(|server| server.pid)
    }

    /// Takes the name that the policy gives it now, and the mode that goes with that.
    pub(super) fn rename(&self, policy: &Policy) {
        if self.declared.is_none() {
            self.naming.replace(self.name_under(policy));
        }
        self.choose_mode(policy);
    }

    /// A name that the policy gives the outer process wins over the name of the server behind it.
    fn name_under(&self, policy: &Policy) -> Naming {
        let own = self.process.name_under(policy);
        let behind = self.behind.borrow();
        let inner = behind
            .as_ref()
            .filter(|_| !own.in_policy)
            .and_then(|server| {
                let naming = server.name_under(policy);
                // An image's name says more than that of a bare program in it.
                let has_image = self.process.runs_container && self.process.package.is_some();
                (naming.in_policy || server.package.is_some() || !has_image).then_some(naming)
            });
        inner.unwrap_or(own)
    }
}

/// The live sessions. Each is here for as long as its driver lives.
#[derive(Default)]
pub struct Inventory {
    entries: RefCell<BTreeMap<u64, Weak<SessionInfo>>>,
    last_key: Cell<u64>,
    /// Suspended, and kept for the sessions of their chains that still run.
    parked: RefCell<BTreeMap<u64, Rc<SessionInfo>>>,
}

impl Inventory {
    /// Taken from the host's clock, so that no earlier worker has given it out.
    pub(super) fn new_key(&self) -> u64 {
        let now = Moment::now().nanoseconds();
        self.last_key.update(|last| now.max(last + 1));
        self.last_key.get()
    }

    pub(super) fn add(&self, info: &Rc<SessionInfo>) {
        self.parked.borrow_mut().remove(&info.key);
        (self.entries.borrow_mut()).insert(info.key, Rc::downgrade(info));
    }

    pub(super) fn get(&self, key: u64) -> Option<Rc<SessionInfo>> {
        self.entries.borrow().get(&key)?.upgrade()
    }

    pub(super) fn park(&self, info: &Rc<SessionInfo>) {
        self.parked.borrow_mut().insert(info.key, Rc::clone(info));
    }

    pub(super) fn remove(&self, key: u64) {
        if !self.parked.borrow().contains_key(&key) {
            self.entries.borrow_mut().remove(&key);
        }
    }

    pub(super) fn all(&self) -> Vec<Rc<SessionInfo>> {
        self.entries
            .borrow()
            .values()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// The sessions to report, oldest first.
    pub fn listed(&self) -> impl Iterator<Item = Rc<SessionInfo>> {
        self.all().into_iter().filter(|info| info.listed.get())
    }

    pub(super) fn rename_all(&self, policy: &Policy) {
        self.all().iter().for_each(|info| info.rename(policy));
    }
}
