//! The policy in force: the host's, and over it the layer of each user who has one.

use std::{sync::Arc, thread, time::Duration};

use guard_engine::{Layer, Mode, Policy, printable, receipt::Event};
use guard_host::{
    identity::Identity,
    policy_file,
    policy_file::{Loaded, Update, UserPolicy},
    receipts::note,
};
use nix::unistd::Pid;
use tokio::{sync::watch, time::Instant};

use super::Shared;

/// Observed sessions share one task, so they wait no longer than this for a user's layer.
const TAP_PATIENCE: Duration = Duration::from_millis(200);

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

pub struct OwnLayer {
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
        let (host, (sender, result)) = (host.clone(), watch::channel(None));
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

impl Shared {
    /// The host's policy, without any user's layer.
    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.host.borrow().1.policy)
    }

    pub fn mode(&self) -> Mode {
        self.host.borrow().1.policy.mode()
    }

    /// Sessions take up a new policy with their next frame.
    pub fn apply(&self, update: Update) {
        match update {
            Update::Loaded(host) => {
                self.inventory.rename_all(&host.policy);
                for own in self.users.borrow_mut().values_mut() {
                    own.compiling = Compiling::start(&host, own.given.layer.as_ref());
                }
                self.host.replace((host.clone(), InForce::of(&host)));
                self.record_policy_load();
            }
            Update::Rejected => {
                self.metrics.policy.count_rejection();
                let draft = note(Event::PolicyLoad, self.policy_subject()).denied();
                self.record(draft.saying("a bad policy was not loaded; this one stays"));
            }
            Update::Polled(outcome) => self.metrics.policy.count_poll(outcome),
        }
    }

    pub fn record_policy_load(&self) {
        let (host, in_force) = &*self.host.borrow();
        self.metrics.set_mode(host.policy.mode());
        self.metrics.policy.set_loaded(&in_force.digest);
        self.record(note(Event::PolicyLoad, self.policy_subject()).saying(&host.source.name));
    }

    pub fn set_user_policy(&self, uid: u32, given: UserPolicy) {
        let (host, _) = &*self.host.borrow();
        let mut subject = self.policy_subject();
        let user = printable(&Identity::bare(Pid::this(), uid, "").user);
        subject.user = Some(user.clone());
        if let Some(layer) = &given.layer {
            subject.policy_digest = Some(host.source.digest_with(layer));
        }
        let draft = note(Event::PolicyLoad, subject);
        self.record(match (&given.error, &given.layer) {
            (Some(error), _) => {
                log::warn!("not loading the policy of {user}: {error}");
                self.metrics.policy.user_rejections.inc();
                let words = "the user's bad policy was not loaded; this one stays";
                draft.denied().saying(words)
            }
            (None, Some(_)) => draft.saying("the user's own policy"),
            (None, None) => draft.saying("the user has no policy of their own any more"),
        });
        let mut users = self.users.borrow_mut();
        let compiling = match users.remove(&uid) {
            Some(old) if old.given.layer == given.layer => old.compiling,
            _ => Compiling::start(host, given.layer.as_ref()),
        };
        users.insert(uid, OwnLayer { given, compiling });
    }

    /// How many users have a file that is not in force as it stands.
    pub fn failing_users(&self) -> usize {
        let users = self.users.borrow();
        users
            .keys()
            .filter_map(|uid| self.user_policy_error(*uid))
            .count()
    }

    /// Why a user's file is not in force as it stands. Safe to print.
    pub fn user_policy_error(&self, uid: u32) -> Option<String> {
        let users = self.users.borrow();
        let own = users.get(&uid).filter(|_| !self.policy().is_locked())?;
        let unfit = || own.compiling.as_ref()?.result.borrow().clone()?.err();
        own.given.error.clone().or_else(unfit)
    }

    /// The host's policy stands in for a user's layer that is not ready, or no longer fits it.
    pub(super) fn policy_of(&self, uid: u32) -> InForce {
        let users = self.users.borrow();
        let own = || users.get(&uid)?.compiling.as_ref()?.result.borrow().clone();
        (own().and_then(Result::ok)).unwrap_or_else(|| self.host.borrow().1.clone())
    }

    /// Waits until the user's layer is compiled over the host's newest policy.
    pub(super) async fn await_policy_of(&self, uid: u32, is_tapped: bool) {
        let unfinished = || {
            let users = self.users.borrow();
            let compiling = users.get(&uid)?.compiling.as_ref()?;
            let is_done = compiling.result.borrow().is_some();
            (!is_done).then(|| compiling.clone())
        };
        while let Some(Compiling { since, mut result }) = unfinished() {
            let done = async { result.wait_for(Option::is_some).await.is_ok() };
            if is_tapped {
                let _ = tokio::time::timeout_at(since + TAP_PATIENCE, done).await;
                return;
            }
            if !done.await {
                return;
            }
        }
    }
}
