//! The policy in force: the host's, and over it the layer of each user who has one.

use std::{
    cell::{Ref, RefCell},
    collections::HashMap,
    sync::Arc,
    thread,
    time::Duration,
};

use guard_engine::{Layer, Policy};
use guard_host::{
    policy_file,
    policy_file::{Loaded, UserPolicy},
};
use tokio::{sync::watch, time::Instant};

/// Observed sessions share one task, so they wait no longer than this for a user's layer.
const TAP_TIMEOUT: Duration = Duration::from_millis(200);

/// A compiled policy, and the digest that receipts name it by.
#[derive(Clone)]
pub struct InForce {
    pub policy: Arc<Policy>,
    pub digest: Arc<str>,
}

impl InForce {
    pub fn of(host: &Loaded) -> Self {
        Self {
            policy: Arc::clone(&host.policy),
            digest: host.source.digest().into(),
        }
    }
}

/// A user's own policy file, and its compilation over the host's policy.
struct OwnLayer {
    given: UserPolicy,
    compiling: Option<Compiling>,
}

#[derive(Clone)]
struct Compiling {
    since: Instant,
    result: watch::Receiver<Option<Result<InForce, String>>>,
}

impl Compiling {
    /// On a thread of its own, so that only this user's sessions wait.
    fn start(host: &Loaded, layer: Option<&Layer>) -> Option<Self> {
        let layer = layer.filter(|_| !host.policy.is_locked())?.clone();
        let host = host.clone();
        let (sender, result) = watch::channel(None);
        let compile = move || {
            let compiled = host.policy.with_user_layer(&layer).map(|policy| InForce {
                policy: Arc::new(policy),
                digest: host.source.digest_with(&layer).into(),
            });
            let _ = sender.send(Some(compiled.map_err(|error| error.to_string())));
        };
        let thread = thread::Builder::new().stack_size(4 * policy_file::TRIAL_STACK_BYTES);
        if let Err(error) = thread.name("guard-compile".into()).spawn(compile) {
            log::error!("cannot compile a user's policy: {error}");
        }
        let since = Instant::now();
        Some(Self { since, result })
    }
}

/// The host's policy, and each user's own layer compiled over it.
pub struct Policies {
    host: RefCell<(Loaded, InForce)>,
    users: RefCell<HashMap<u32, OwnLayer>>,
}

impl Policies {
    pub fn new(host: Loaded) -> Self {
        let in_force = InForce::of(&host);
        Self {
            host: RefCell::new((host, in_force)),
            users: RefCell::default(),
        }
    }

    /// The host's policy, without any user's layer.
    pub fn host(&self) -> InForce {
        self.host.borrow().1.clone()
    }

    /// The host's policy, with where it came from.
    pub fn loaded(&self) -> Ref<'_, Loaded> {
        Ref::map(self.host.borrow(), |(loaded, _)| loaded)
    }

    /// Starts to compile each user's layer over the new policy.
    pub fn set_host(&self, host: Loaded) {
        for own in self.users.borrow_mut().values_mut() {
            own.compiling = Compiling::start(&host, own.given.layer.as_ref());
        }
        let in_force = InForce::of(&host);
        self.host.replace((host, in_force));
    }

    pub fn set_user(&self, uid: u32, given: UserPolicy) {
        let mut users = self.users.borrow_mut();
        let compiling = match users.remove(&uid) {
            Some(old) if old.given.layer == given.layer => old.compiling,
            _ => Compiling::start(&self.loaded(), given.layer.as_ref()),
        };
        users.insert(uid, OwnLayer { given, compiling });
    }

    /// How many users have a file that is not in force as it stands.
    pub fn failing_users(&self) -> usize {
        let users = self.users.borrow();
        users.keys().filter_map(|uid| self.user_error(*uid)).count()
    }

    /// Why a user's file is not in force as it stands. Safe to print.
    pub fn user_error(&self, uid: u32) -> Option<String> {
        let users = self.users.borrow();
        let own = users
            .get(&uid)
            .filter(|_| !self.loaded().policy.is_locked())?;
        let unfit = || own.compiling.as_ref()?.result.borrow().clone()?.err();
        own.given.error.clone().or_else(unfit)
    }

    /// The host's policy stands in for a user's layer that is not ready, or no longer fits it.
    pub fn of_user(&self, uid: u32) -> InForce {
        let users = self.users.borrow();
        let own = || users.get(&uid)?.compiling.as_ref()?.result.borrow().clone();
        (own().and_then(Result::ok)).unwrap_or_else(|| self.host.borrow().1.clone())
    }

    /// Waits until the user's layer is compiled over the host's newest policy.
    pub async fn await_user(&self, uid: u32, is_tapped: bool) {
        let unfinished = || {
            let users = self.users.borrow();
            let compiling = users.get(&uid)?.compiling.as_ref()?;
            let is_done = compiling.result.borrow().is_some();
            (!is_done).then(|| compiling.clone())
        };
        while let Some(Compiling { since, mut result }) = unfinished() {
            let done = async { result.wait_for(Option::is_some).await.is_ok() };
            if is_tapped {
                let _ = tokio::time::timeout_at(since + TAP_TIMEOUT, done).await;
                return;
            }
            if !done.await {
                return;
            }
        }
    }
}
