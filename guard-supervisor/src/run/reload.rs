//! Puts a new policy in force for the probes, the worker and every session.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use guard_engine::{Mode, ProcessPolicy};
use guard_host::{
    delivery::Deliveries,
    messages::Order,
    policy_file::{Loaded, Loader, PolicySource, Reloader, Update, UserPolicy, UserPolicySink},
    sync::lock,
    wakeup::Wakeup,
};
use sd_notify::NotifyState;

use crate::{
    adopt::Adopter,
    egress::Egress,
    intercept::Interceptor,
    jobs::{JOB_TIMEOUT, Jobs},
    listeners::Listeners,
    named_only::NamedOnly,
    phase::Phase,
    policy::PolicyInForce,
    probes::Probes,
    remotes::Remotes,
    sessions::Sessions,
    signer::Signer,
    store::Store,
    systemd,
    tap_ring::TapRing,
    unsplice::Unsplicer,
    user_policies::UserPolicies,
    worker_link::WorkerLink,
};

/// Follows the policy's files.
pub struct Reloads {
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub signer: &'static Signer,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub phase: &'static Phase,
    pub upkeep_wakeup: &'static Wakeup,
    pub egress: &'static Egress,
    pub user_policies: &'static UserPolicies,
    pub sessions: &'static Sessions,
    pub tap_ring: &'static TapRing,
    pub unsplicer: &'static Unsplicer,
    pub listeners: &'static Listeners,
    pub remotes: &'static Remotes,
    pub named_only: &'static NamedOnly,
    pub adopter: &'static Adopter,
    pub interceptor: &'static Interceptor,
    pub deliveries: &'static Deliveries,
    pub reloader: OnceLock<Reloader>,
    /// systemd has been told of a reload, and waits for its end.
    pub is_reloading: AtomicBool,
}

impl Reloads {
    pub fn configure_probes(&self) -> anyhow::Result<()> {
        let policy = self.policy.get();
        let enforced = policy.uses_mode(Mode::Enforce).then_some(&*policy);
        self.upkeep_wakeup.wake();
        self.probes.follow_syscalls(true)?;
        self.probes
            .enforce(enforced)
            .context("cannot configure the probes")
    }

    pub fn apply(&'static self, update: Update<ProcessPolicy>) {
        let leaving = lock(&self.phase.leaving);
        let ends_reload = !*leaving && !matches!(update, Update::Polled(_));
        match update {
            _ if *leaving => {}
            Update::Loaded(new) => self.put_in_force(new),
            Update::Rejected => {
                self.policy.set_last_load_failed(true);
                self.worker.tell(&Order::PolicyRejected, &[]);
            }
            Update::Polled(outcome) => {
                self.worker.tell(&Order::BasePolled(outcome), &[]);
            }
        }
        if ends_reload && self.is_reloading.swap(false, Ordering::SeqCst) {
            systemd::notify(&[NotifyState::Ready]);
        }
    }

    fn put_in_force(&'static self, new: Loaded<ProcessPolicy>) {
        self.policy.set_last_load_failed(false);
        let name = new.source.name.clone();
        self.store.put(0, &*new.source, Default::default());
        self.deliveries.configure(new.policy.sinks());
        {
            let mut policy = self.policy.lock();
            self.worker
                .tell(&Order::Policy(PolicySource::clone(&new.source)), &[]);
            self.signer.configure(new.policy.audit());
            *policy = new;
        }
        self.refresh_users();
        self.egress.reconsider_egress();
        self.tap_ring.fit_tap_ring();
        if let Err(error) = self.configure_probes() {
            log::error!("{error:#}");
        }
        self.listeners.reconsider_servers(Some(self.policy.get()));
        self.remotes.reconsider();
        self.interceptor.finish_interceptions();
        if self.policy.get().uses_mode(Mode::Enforce) {
            self.adopter.enforce_on_tapped();
            self.adopter.adopt_running();
        } else if self.probes.is_named_only {
            // They may have begun to listen while the probe was detached.
            self.named_only.find_named();
        }
        self.unsplicer.release_observed();
        self.jobs.settle(JOB_TIMEOUT);
        self.tap_ring.fit_tap_ring();
        self.worker.sync();
        log::info!("reloaded {name}");
    }

    /// A file may fit the new policy that did not fit the old. Nobody waits for a slow home.
    pub fn refresh_users(&'static self) {
        let mut users = self.listeners.lock().users();
        users.extend(self.sessions.lock().values().map(|it| it.identity.uid));
        users.extend(self.remotes.usages.users());
        for uid in users {
            let _ = std::thread::Builder::new().spawn(move || self.user_policies.refresh_user(uid));
        }
    }

    pub fn follow(&'static self, loader: Loader<ProcessPolicy>) -> anyhow::Result<()> {
        let reloader = loader.follow(move |update| self.apply(update))?;
        self.reloader.get_or_init(|| reloader);
        Ok(())
    }

    /// For SIGHUP. systemd is told when the reload has ended.
    pub fn request(&self) {
        systemd::notify_reloading();
        self.is_reloading.store(true, Ordering::SeqCst);
        self.reloader.get().into_iter().for_each(Reloader::reload);
    }
}

impl UserPolicySink for &'static Reloads {
    fn host_source(&self) -> Arc<PolicySource> {
        Arc::clone(&self.policy.lock().source)
    }

    fn is_locked(&self) -> bool {
        self.policy.get().is_locked()
    }

    fn has_sessions(&self, uid: u32) -> bool {
        !(self
            .sessions
            .sessions_where(|session| session.identity.uid == uid))
        .is_empty()
            || self.listeners.lock().users().contains(&uid)
            || self.remotes.usages.users().contains(&uid)
    }

    fn deliver(&self, uid: u32, policy: &UserPolicy) {
        self.user_policies.deliver(uid, policy);
    }
}
