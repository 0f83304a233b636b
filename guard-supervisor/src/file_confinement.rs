//! Confines a server's files at its exec, and accounts for each one that escapes that.

use std::{fs, sync::Mutex};

use anyhow::{Context, ensure};
use guard_common::State;
use guard_engine::{FileGrant, Mode, OnFailure, sanitised};
use guard_host::{
    confine,
    confine::{Plan, status as confine_status},
    lookup, process,
    sync::lock,
    sys::landlock,
};
use nix::unistd::Pid;
use rustix::process::Signal;

use crate::{
    candidate::{Candidate, Examiner},
    egress::Egress,
    jobs::Jobs,
    policy::PolicyInForce,
    probes::Probes,
    scope::Scope,
    splice,
    splice::{Error, Result, Seized},
    store::{Contents, Record, Store},
    target::Target,
    worker_link::WorkerLink,
};

impl Candidate {
    /// Whether it runs a named server's own code. A launcher is left free to fetch that.
    fn is_to_be_confined(&self) -> bool {
        let is_launched = self.naming.in_policy && self.identity.is_under_package_launcher();
        (self.naming.is_program || is_launched) && !self.identity.only_passes_on()
    }
}

/// Applies the policy's Landlock rulesets to servers.
pub struct FileConfinement {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub egress: &'static Egress,
    pub examiner: &'static Examiner,
}

impl FileConfinement {
    fn grants_of(&self, candidate: &Candidate) -> Vec<FileGrant> {
        let (policy, identity) = (self.policy.get(), &candidate.identity);
        if candidate.mode == Mode::Observe {
            return Vec::new();
        }
        (policy.confinement(&candidate.naming.name, &identity.user, &identity.groups)).files
    }

    /// For a process that is held at exec. It is left in `seized` if it had to be seized.
    pub(super) fn confine(
        &self,
        candidate: &mut Candidate,
        seized: &mut Option<Seized>,
    ) -> Result<()> {
        let (pid, name) = (candidate.target.pid, candidate.naming.name.clone());
        if !candidate.is_to_be_confined() || !self.policy.get().may_confine(&name) {
            return Ok(());
        }
        let grants = self.grants_of(candidate);
        // Each ruleset uses up one of the kernel's 16 layers, so a server's helpers get no more.
        if !grants.is_empty() && confine_status::confined_as(pid).as_ref() != Some(&name) {
            match restrict(candidate, grants, seized) {
                Ok(()) => {
                    confine_status::note_confined(pid, &name);
                    self.store_statuses();
                    candidate.identity.files_confined = true;
                    candidate.identity.unconfined = None;
                }
                Err(_) if candidate.target.has_exited() => return Err(Error::Gone),
                Err(error) => self.note_unconfined(candidate, &format!("{error:#}"))?,
            }
        }
        self.egress.confine_egress(&candidate.identity);
        Ok(())
    }

    /// For a process that is past its exec. It fails if the process has been killed.
    pub(super) fn check_confined(&self, candidate: &mut Candidate, reason: &str) -> Result<()> {
        if candidate.is_to_be_confined() {
            self.check_server_confined(candidate, reason)?;
        }
        Ok(())
    }

    /// The same for one that is known to be a server, however it was named.
    pub(super) fn check_server_confined(
        &self,
        candidate: &mut Candidate,
        reason: &str,
    ) -> Result<()> {
        if candidate.identity.files_confined || self.grants_of(candidate).is_empty() {
            return Ok(());
        }
        let in_container = candidate
            .identity
            .runs_container
            .then_some(confine::IN_CONTAINER);
        self.note_unconfined(candidate, in_container.unwrap_or(reason))
    }

    /// Looks for servers that are older than the agent, or than the policy that confines them.
    pub fn find_unconfined(&'static self) {
        let policy = self.policy.get();
        if policy.servers().any(|it| policy.may_confine(it.name())) {
            self.jobs
                .run_for_each(&self.scope.processes(), |pid| self.check_running(pid));
        }
    }

    fn check_running(&self, pid: Pid) -> Result<()> {
        let mut candidate = self.examiner.examine(&Target::bare(pid)?)?;
        // It may be waiting for its confinement.
        if (self.probes.process(pid)).is_some_and(|it| it.state == State::HELD) {
            return Ok(());
        }
        self.check_confined(&mut candidate, confine::NOT_AT_START)
    }

    /// Does what `on_failure` says. A process that lives on is reported once.
    fn note_unconfined(&self, candidate: &mut Candidate, reason: &str) -> Result<()> {
        let kill = self.policy.get().on_failure() == OnFailure::Kill;
        let (pid, identity) = (candidate.target.pid, &mut candidate.identity);
        if identity.unconfined.is_some() && !kill {
            return Ok(());
        }
        let reason = identity.unconfined.get_or_insert_with(|| reason.into());
        confine_status::note_unconfined(pid, reason);
        self.store_statuses();
        let outcome = if kill { "killing it" } else { "it goes on" };
        let cause = format!("its files are not confined: {reason}; {outcome}");
        log::warn!(
            "{} (process {pid}): {cause}",
            sanitised(&candidate.naming.name)
        );
        self.worker.tell_unconfined(identity, cause);
        if kill {
            candidate.target.signal(Signal::KILL);
            return Err(Error::Gone);
        }
        Ok(())
    }

    fn store_statuses(&self) {
        // So that an older snapshot never replaces a newer.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);
        self.store
            .put(0, &confine_status::snapshot(), Contents::new());
    }

    /// Takes up the last supervisor's list of confined processes.
    pub fn restore(&self) {
        if let Some(stored) = self.store.get(0) {
            confine_status::restore(stored.record);
        }
    }
}

fn restrict(
    candidate: &Candidate,
    grants: Vec<FileGrant>,
    seized: &mut Option<Seized>,
) -> anyhow::Result<()> {
    let (target, identity) = (&candidate.target, &candidate.identity);
    ensure!(!identity.runs_container, confine::IN_CONTAINER);
    ensure!(!identity.is_setuid, "it is a setuid program");
    ensure!(landlock::handled_rights().is_ok(), confine::NO_LANDLOCK);
    // Seized first, so that nobody's SIGCONT lets it run while its paths are looked up.
    let seized = seized.insert(Seized::after_stop(target.pid, target.pid)?);
    let environment = process::environment(target.pid, confine::reads_variable)?;
    let name = &candidate.naming.name;
    let mut plan = Plan::new(
        name,
        grants,
        identity.words().into(),
        identity.uid,
        environment,
    );
    plan.executable = fs::read_link(format!("/proc/{}/exe", target.pid)).ok();
    let rulesets =
        lookup::rulesets(target.pid, plan).context("its paths could not be looked up")?;
    rulesets.warn_of_omissions(name);
    // It must be confined even if it then lacks a temporary folder.
    if let Err(error) = splice::set_variables(seized, &rulesets.variables) {
        log::warn!("cannot set the environment of {}: {error}", sanitised(name));
    }
    Ok(splice::restrict(seized, &*target.pidfd, &rulesets.layers)?)
}

impl Record for confine_status::Snapshot {
    const KIND: &str = "list of confined processes";
}
