//! Remote MCP servers: which connections lead to one, and whether each is listed, refused or
//! inspected. The probes give the host's name. Nothing here reads what a connection carries.

mod configured;
mod decision;
mod held_hosts;
mod hook;
mod routes;
mod socket;
mod usages;

use std::{
    os::fd::AsFd,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

pub use configured::ConfiguredHosts;
use guard_common::{Hello, Passage};
use guard_engine::RemoteUrl;
use guard_host::{sync::lock, trust, trust::Trust};
pub use held_hosts::HeldHosts;
pub use hook::Hook;
use nix::unistd::Pid;
pub use routes::Routes;
pub use usages::Usages;

use crate::{
    jobs::{Jobs, Owner},
    policy::PolicyInForce,
    probes::Probes,
    scope::Scope,
    sessions::Sessions,
    user_policies::UserPolicies,
    waiting::first_readable,
    worker_link::WorkerLink,
};

/// Acts on each outgoing TLS connection that the probes report.
pub struct Remotes {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
    pub user_policies: &'static UserPolicies,
    pub hook: Hook,
    pub held_hosts: HeldHosts,
    pub configured: ConfiguredHosts,
    pub usages: Usages,
    pub routes: Routes,
    pub state_dir: PathBuf,
    pub trust: Mutex<Arc<Trust>>,
    /// Locked for reading while a client is held still, so that the supervisor's exit waits for that.
    pub is_leaving: RwLock<bool>,
}

impl Remotes {
    /// Takes over from the last supervisor. The worker must be running.
    pub fn start(&'static self) -> std::io::Result<()> {
        self.usages.restore();
        trust::follow(&self.state_dir, |trust| {
            let count = trust.hosts().count();
            let last = std::mem::replace(&mut *lock(&self.trust), Arc::new(trust));
            self.update_held_hosts();
            if last.hosts().count() != count {
                log::info!("remote hosts with a root: {count}");
            }
        })?;
        self.attach_if_needed();
        let inherited = self.hook.replace_last();
        inherited.into_iter().for_each(|hello| self.dispatch(hello));
        Ok(())
    }

    /// Never returns.
    pub fn follow_hellos(&'static self) {
        let maps = &self.probes.hellos;
        loop {
            first_readable([maps.waker.as_fd()], None);
            std::iter::from_fn(|| maps.next_event()).for_each(|hello| self.dispatch(hello));
        }
    }

    /// For a new policy.
    pub fn reconsider(&'static self) {
        self.update_held_hosts();
        self.attach_if_needed();
        self.hook.store();
        for hello in self.usages.passed_connections() {
            let (owner, pid) = (Owner::Processes(hello.caller.uid), pid_of(&hello));
            (self.jobs).run_as(owner, Some(pid), move || self.refuse_if_forbidden(&hello));
        }
    }

    /// Connections that are held from now on wait for a successor.
    pub fn hand_over(&self) {
        *(self.is_leaving.write()).unwrap_or_else(PoisonError::into_inner) = true;
    }

    /// Those that are held go on, when TCP next tries to send.
    pub fn stop(&self) {
        self.hand_over();
        self.hook.detach();
    }

    fn attach_if_needed(&self) {
        if !self.probes.is_named_only || self.policy.get().url_patterns().next().is_some() {
            self.hook.attach();
        }
    }

    fn update_held_hosts(&self) {
        self.held_hosts.update(|| {
            let trust = Arc::clone(&lock(&self.trust));
            (self.policy.get(), trust, self.configured.all())
        });
    }

    fn dispatch(&'static self, hello: Hello) {
        let (uid, url) = (hello.caller.uid, url_of(&hello));
        let may_be_known =
            |url: &RemoteUrl| self.is_known_to_all(&hello, url) || self.configured.has(uid, url);
        if hello.passage == Passage::HELD || url.as_ref().is_some_and(may_be_known) {
            self.decide_soon(hello);
        } else if hello.caller.pid != 0
            && !self.probes.is_named_only
            && self.configured.ask_about(hello)
        {
            (self.jobs).spawn(Owner::Background(uid), None, move || {
                self.await_listings(uid)
            });
        }
    }

    fn await_listings(&'static self, uid: u32) {
        let is_urgent = || held_hosts::may_refuse_unnamed(&self.policy.get());
        while let Some(found) = self.configured.answer_next(uid, is_urgent()) {
            self.update_held_hosts();
            for hello in found {
                self.decide_soon(hello);
            }
        }
    }

    /// Whether the policy or the host's own name says that it serves MCP.
    fn is_known_to_all(&self, hello: &Hello, url: &RemoteUrl) -> bool {
        self.policy.get().names_url(url)
            || (hello.reader.destination.has_mcp_prefix() && !self.probes.is_named_only)
    }

    /// A connection that waits is never left out.
    fn decide_soon(&'static self, hello: Hello) {
        let owner = Owner::Connections(hello.caller.uid);
        if hello.passage == Passage::HELD || !self.jobs.is_full(owner) {
            self.jobs
                .run_as(owner, Some(pid_of(&hello)), move || self.decide(&hello));
        }
    }
}

fn url_of(hello: &Hello) -> Option<RemoteUrl> {
    let destination = &hello.reader.destination;
    RemoteUrl::of_connection(destination.name(), destination.port.try_into().ok()?)
}

fn pid_of(hello: &Hello) -> Pid {
    Pid::from_raw(hello.caller.pid as i32)
}
