//! Puts new policies in force, and records each change.

use std::{
    io,
    path::PathBuf,
    rc::Rc,
    sync::{Arc, Mutex},
};

use guard_engine::{printable, receipt::Event};
use guard_host::{
    identity::Identity,
    policy_file::{
        Loaded, Loader, Reloader, Update, UserFiles, UserPolicy, UserPolicyPath, UserPolicySink,
    },
    receipts::note,
    sync::lock,
};
use nix::unistd::Pid;
use tokio::sync::{mpsc, mpsc::UnboundedSender};

use super::SharedState;
use crate::sandbox::outside;

enum Change {
    Host(Update),
    User(u32, UserPolicy),
}

struct Inbox {
    host: Mutex<Loaded>,
    changes: UnboundedSender<Change>,
}

impl UserPolicySink for Inbox {
    fn host_source(&self) -> Arc<guard_host::policy_file::PolicySource> {
        Arc::clone(&lock(&self.host).source)
    }

    fn is_locked(&self) -> bool {
        lock(&self.host).policy.is_locked()
    }

    fn has_sessions(&self, _: u32) -> bool {
        true
    }

    fn deliver(&self, uid: u32, policy: &UserPolicy) {
        let _ = self.changes.send(Change::User(uid, policy.clone()));
    }
}

/// Keeps the policy up to date for a command that runs its sessions in its own process.
///
/// Must be called on the runtime. The caller's `own_file` is in force when it returns.
pub fn follow_policy(
    shared: &Rc<SharedState>,
    loader: Loader,
    own_file: Option<PathBuf>,
) -> io::Result<Reloader> {
    let (changes, mut arrived) = mpsc::unbounded_channel();
    let host = Mutex::new(loader.in_force());
    let inbox = Arc::new(Inbox { host, changes });
    let own = own_file.map(|path| UserFiles::new(UserPolicyPath::Own(path), inbox.clone()));
    let uid = nix::unistd::getuid().as_raw();
    own.iter().for_each(|own| own.refresh(uid));
    while let Ok(change) = arrived.try_recv() {
        take_up(shared, change);
    }
    let shared = Rc::clone(shared);
    tokio::task::spawn_local(async move {
        while let Some(change) = arrived.recv().await {
            take_up(&shared, change);
        }
    });
    loader.follow(move |update| {
        let Update::Loaded(host) = &update else {
            return drop(inbox.changes.send(Change::Host(update)));
        };
        *lock(&inbox.host) = host.clone();
        let _ = inbox.changes.send(Change::Host(update));
        // A file may fit the new policy that did not fit the old.
        own.iter().for_each(|own| own.refresh(uid));
    })
}

fn take_up(shared: &SharedState, change: Change) {
    match change {
        Change::User(uid, policy) => apply_user_policy(shared, uid, policy),
        Change::Host(update) => {
            if let Update::Loaded(host) = &update {
                log::info!("reloaded {}", host.source.name);
            }
            apply_host_policy(shared, update);
        }
    }
}

/// Sessions take up a new policy with their next frame.
pub fn apply_host_policy(shared: &SharedState, update: Update) {
    match update {
        Update::Loaded(host) => {
            if let Some(deliveries) = shared.deliveries.borrow().clone() {
                let sinks = host.policy.sinks().to_vec();
                outside(move || deliveries.configure(&sinks));
            }
            shared.inventory.rename_all(&host.policy);
            shared.policies.set_host(host);
            record_policy_load(shared);
        }
        Update::Rejected => {
            shared.metrics.policy.count_rejection();
            let draft = note(Event::PolicyLoad, shared.policy_subject()).denied();
            shared.record(draft.saying("a bad policy was not loaded; this one stays"));
        }
        Update::Polled(outcome) => shared.metrics.policy.count_poll(outcome),
    }
}

/// Notes in the metrics and the receipts which of the host's policies is in force.
pub fn record_policy_load(shared: &SharedState) {
    shared.metrics.set_mode(shared.policy().mode());
    shared
        .metrics
        .policy
        .set_loaded(&shared.policies.host().digest);
    let draft = note(Event::PolicyLoad, shared.policy_subject());
    shared.record(draft.saying(&shared.policies.loaded().source.name));
}

pub fn apply_user_policy(shared: &SharedState, uid: u32, given: UserPolicy) {
    let mut subject = shared.policy_subject();
    let user = printable(&Identity::bare(Pid::this(), uid, "").user);
    subject.user = Some(user.clone());
    if let Some(layer) = &given.layer {
        subject.policy_digest = Some(shared.policies.loaded().source.digest_with(layer));
    }
    let draft = note(Event::PolicyLoad, subject);
    shared.record(match (&given.error, &given.layer) {
        (Some(error), _) => {
            log::warn!("not loading the policy of {user}: {error}");
            shared.metrics.policy.user_rejections.inc();
            let words = "the user's bad policy was not loaded; this one stays";
            draft.denied().saying(words)
        }
        (None, Some(_)) => draft.saying("the user's own policy"),
        (None, None) => draft.saying("the user has no policy of their own any more"),
    });
    shared.policies.set_user(uid, given);
}
