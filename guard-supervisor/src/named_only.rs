//! `--named-only`: the probe on syscalls is attached only while something needs it.
//!
//! A followed process is a process that the policy names or mentions, or a descendant of one. It may yet read a
//! first frame or bind a port, until it exits or its input has proved to be a spliced MCP session.

use std::collections::HashSet;

use guard_common::{Process, State};
use guard_engine::Mode;
use guard_host::{sync::lock, wakeup::Wakeup};
use nix::unistd::Pid;

use crate::{
    candidate::{Candidate, Examiner},
    jobs::{Jobs, log_failure},
    listeners::Listeners,
    phase::Phase,
    policy::PolicyInForce,
    probes,
    probes::Probes,
    scope::Scope,
    sessions::{Session, Sessions},
    splice::Result,
    target::{Target, has_no_live_process},
    worker_link::WorkerLink,
};

/// Attaches and detaches the probe on syscalls.
pub struct NamedOnly {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub phase: &'static Phase,
    pub upkeep_wakeup: &'static Wakeup,
    pub sessions: &'static Sessions,
    pub examiner: &'static Examiner,
    pub listeners: &'static Listeners,
    /// The probe has been found needless once. Held to attach or detach it.
    pub seemed_needless: std::sync::Mutex<bool>,
}

impl NamedOnly {
    /// Has the probe attached for a process that the policy names. Says whether it is one.
    pub fn follow(&self, candidate: &Candidate) -> bool {
        if !self.probes.is_named_only || !candidate.naming.in_policy {
            return false;
        }
        if let Err(error) = self.add_followed(&candidate.target) {
            let cause = format!("its syscalls are not followed: {error:#}");
            log::error!("process {}: {cause}", candidate.target.pid);
            self.worker.tell_unconfined(&candidate.identity, cause);
        }
        true
    }

    /// The same for one that has not been stopped, and may have forked or be listening by now.
    pub fn follow_running(&self, candidate: &Candidate) {
        let mut family = Vec::from_iter(self.follow(candidate).then_some(candidate.target.pid));
        while let Some(pid) = family.pop() {
            let caught_up = Target::open(pid, candidate.target.stdin, 0).and_then(|member| {
                self.add_followed(&member).map_err(std::io::Error::other)?;
                self.listeners.adopt_sockets(&member)
            });
            log_failure(pid, caught_up);
            let children = self.scope.children(pid).into_iter();
            family.extend(children.filter(|it| self.scope.contains(*it)));
        }
    }

    fn add_followed(&self, target: &Target) -> anyhow::Result<()> {
        let mut seemed_needless = lock(&self.seemed_needless);
        *seemed_needless = false;
        self.upkeep_wakeup.wake();
        self.probes.follow_syscalls(true)?;
        let key = target.pid.as_raw() as u32;
        self.probes.followed.set(key, target.stdin)?;
        if target.has_exited() {
            self.probes.followed.remove(key);
        }
        Ok(())
    }

    /// Finds the followed processes that are older than the agent or its policy.
    pub fn find_named(&'static self) {
        if self.probes.is_named_only && self.policy.get().servers().next().is_some() {
            self.jobs
                .run_for_each(&self.scope.processes(), |pid| self.follow_if_named(pid));
        }
    }

    fn follow_if_named(&self, pid: Pid) -> Result<()> {
        let target = Target::open(pid, crate::target::stream_at(pid, 0).unwrap_or(0), 0)?;
        let candidate = self.examiner.examine(&target)?;
        self.follow_running(&candidate);
        // It may have been passed over under the last policy.
        if let Some(entry) = self
            .probes
            .process(pid)
            .filter(|_| candidate.naming.in_policy)
            && entry.state == State::IGNORED
        {
            let watched = Process::watched(pid.as_raw() as u32, entry.stdin, entry.stdout, true);
            self.probes.update(pid, watched);
        }
        Ok(())
    }

    /// A scan can miss a process that forks and exits, so it takes two. True if one more is due.
    pub fn detach_if_needless(&self) -> bool {
        if !self.probes.is_named_only {
            return false;
        }
        // A reload has it attached throughout.
        let Ok(_no_reload) = self.phase.leaving.try_lock() else {
            return true;
        };
        let mut seemed_needless = lock(&self.seemed_needless);
        let is_needless = !self.needs_syscalls();
        if !(std::mem::replace(&mut *seemed_needless, is_needless) && is_needless) {
            return is_needless;
        }
        self.probes.follow_syscalls(false).is_err()
    }

    fn needs_syscalls(&self) -> bool {
        let policy = self.policy.get();
        let has_followed = self.prune_followed();
        let has_taps = !self.sessions.sessions_where(Session::is_tapped).is_empty();
        let has_listeners = !self.listeners.lock().known().is_empty();
        has_followed
            || has_taps
            || has_listeners
            || !policy.uses_mode(Mode::Enforce)
            || !probes::reach_every_server(&policy)
    }

    /// Says whether any is left.
    fn prune_followed(&self) -> bool {
        let (mut streams, mut inputs) = (HashSet::new(), HashSet::new());
        for (id, session) in self.sessions.lock().iter() {
            if session.recognised && session.is_spliced() {
                streams.insert(*id);
                inputs.extend(session.target.as_ref().map(|it| it.stdin));
            }
        }
        let mut followed = self.probes.followed.entries();
        followed.retain(|(pid, input)| {
            let process = Pid::from_raw(*pid as i32);
            let entry = self.probes.process(process);
            let is_settled = inputs.contains(input)
                || has_no_live_process(process)
                || entry
                    .is_some_and(|it| it.state == State::RELAYED && streams.contains(&it.stream));
            if is_settled {
                self.probes.followed.remove(*pid);
            }
            !is_settled
        });
        !followed.is_empty()
    }
}
