//! What becomes of a process that could not be put behind the relay.

use guard_common::{Event, Process, State};
use guard_engine::{Mode, OnFailure, Refusal, sanitised};
use guard_host::{
    identity::Identity,
    messages::{Coverage, Order},
};
use nix::unistd::Pid;
use rustix::process::Signal;

use crate::{
    candidate::{Candidate, identity_of},
    policy::PolicyInForce,
    probes::Probes,
    splice::Error,
    start_refusal::{self, Stopped},
    target::Target,
    worker_link::WorkerLink,
};

/// How sure it is that a process is a server which has yet to act on anything.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// It may be anything, so it is never harmed.
    None,
    /// Only the probes say so, or it has been serving for a while.
    Likely,
    Proven,
}

impl Certainty {
    /// For a process that nobody has examined.
    pub fn by_probes(entry: &Process) -> Self {
        match entry.state == State::HELD && entry.has_request != 0 {
            true => Self::Likely,
            false => Self::None,
        }
    }
}

/// Applies `on_failure` and `launch: deny`, and has the worker record it.
pub struct Failures {
    pub probes: &'static Probes,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
}

impl Failures {
    /// Does what `on_failure` says, and gives the coverage that is left. A process that is seized
    /// tells its user why it is killed, and answers the requests of its input with the same words.
    pub fn splice_failed(
        &self,
        candidate: &Candidate,
        error: &Error,
        certainty: Certainty,
        stopped: Option<Stopped<'_>>,
    ) -> Option<Coverage> {
        if matches!(error, Error::Gone) || candidate.target.has_exited() {
            return None;
        }
        // The tap is all that it needs.
        if candidate.mode == Mode::Observe && !matches!(error, Error::ForeignCode) {
            return Some(Coverage::observe_mode());
        }
        if self.record_failure(&candidate.identity, error, certainty) {
            let words = format!(
                "guard-agent did not let the server {} start, because it cannot guard it: {error}. \
                 Nothing was run. Try again, or tell this host's administrator.",
                sanitised(&candidate.naming.name),
            );
            self.kill_and_explain(&candidate.target, stopped, Refusal::uninspectable(words));
            return None;
        }
        let reason = format!("the splice failed: {error}");
        Some(match error {
            // The probes cannot read the syscalls of such a program either.
            Error::ForeignCode => Coverage::Missed(reason),
            Error::Setuid => Coverage::Observed(error.to_string()),
            _ => Coverage::Observed(reason),
        })
    }

    /// Says whether the process is to be killed.
    pub fn record_failure(&self, identity: &Identity, error: &Error, certainty: Certainty) -> bool {
        let policy = self.policy.get();
        let kill = match policy.on_failure() {
            _ if identity.mode_under(&policy) == Mode::Observe => false,
            // A debugger, a freeze and a SIGCONT are the user's own doing, and they pass.
            _ if matches!(error, Error::Traced | Error::Frozen | Error::RanOn) => false,
            // It may be `sudo`, passing the streams on to a server that is enforced.
            _ if matches!(error, Error::Setuid) => false,
            OnFailure::Observe => false,
            OnFailure::Refuse => certainty == Certainty::Proven,
            OnFailure::Kill => certainty >= Certainty::Likely,
        };
        let name = identity.name_under(&policy).name;
        let outcome = if kill {
            "killing it"
        } else {
            "it goes on unenforced"
        };
        log::warn!(
            "cannot splice {} (process {}): {error}; {outcome}",
            sanitised(&name),
            identity.pid
        );
        let (identity, cause) = (Box::new(identity.clone()), format!("{error}; {outcome}"));
        self.worker
            .tell(&Order::SpliceFailed { identity, cause }, &[]);
        kill
    }

    fn kill_and_explain(&self, target: &Target, stopped: Option<Stopped<'_>>, refusal: Refusal) {
        let refusal = refusal.with_contact(self.policy.get().contact());
        if let Some(stopped) = stopped
            && let Err(error) = start_refusal::explain(self.worker, target, stopped, &refusal)
        {
            log::debug!(
                "could not tell why process {} is killed: {error}",
                target.pid
            );
        }
        target.signal(Signal::KILL);
    }

    /// For a held process of which the agent cannot even get a pidfd. It stays stopped until this
    /// returns, so its pid is still its own.
    pub fn unexamined(&self, event: &Event, error: &Error) {
        let certainty = Certainty::by_probes(&event.process);
        if self.record_failure(&identity_of(event), error, certainty) {
            let pid = Pid::from_raw(event.pid as i32);
            let _ = nix::sys::signal::kill(pid, nix::sys::signal::SIGKILL);
        }
    }

    /// For a process that is not known to be a server, and is looked at again at its first frame.
    pub fn exec_failed(&self, event: &Event, error: &Error) {
        log::warn!("cannot examine process {} at its start: {error}", event.pid);
        let cause = format!("it could not be examined at its start: {error}");
        self.worker.tell_unconfined(&identity_of(event), cause);
    }

    /// For a hold that somebody else's SIGCONT has ended, and that a later one has replaced.
    pub fn note_overtaken(&self, event: &Event) {
        let has_run_on = self
            .probes
            .process(Pid::from_raw(event.pid as i32))
            .is_some();
        if has_run_on && event.process.has_request != 0 {
            self.record_failure(&identity_of(event), &Error::RanOn, Certainty::Likely);
        }
    }

    /// Kills a denied server. One that is stopped first tells its client why.
    pub fn refuse_launch(&self, candidate: &Candidate, stopped: Option<Stopped<'_>>) {
        let Candidate {
            target,
            identity,
            naming,
            ..
        } = candidate;
        // The agent runs no syscalls with ids that the user lacks.
        let stopped = stopped.filter(|_| !identity.is_setuid);
        if stopped.is_none() {
            // It may be running, and the worker may be slow to take the order.
            target.signal(Signal::KILL);
        }
        self.record_denied_launch(identity, true);
        self.kill_and_explain(target, stopped, Refusal::of_launch(&naming.name));
    }

    pub fn record_denied_launch(&self, identity: &Identity, killed: bool) {
        let identity = Box::new(identity.clone());
        self.worker
            .tell(&Order::LaunchDenied { identity, killed }, &[]);
    }
}
