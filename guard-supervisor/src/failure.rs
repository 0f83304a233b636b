//! What becomes of a process that could not be put behind the relay.

use std::time::Duration;

use guard_common::{Event, Process, State};
use guard_engine::{Mode, OnFailure, sanitised};
use guard_host::{
    identity::Identity,
    messages::{Coverage, Order, Reply, Request},
};
use nix::unistd::Pid;
use rustix::process::Signal;

use crate::{
    candidate::{Candidate, identity_of},
    policy::PolicyInForce,
    probes::Probes,
    splice,
    splice::{Descriptors, Error, Seized},
    target::Target,
    worker_link::WorkerLink,
};

const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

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
        final_text: Option<(&mut Seized, &[u8])>,
    ) -> Option<Coverage> {
        if matches!(error, Error::Gone) || candidate.target.has_exited() {
            return None;
        }
        // The tap is all that it needs.
        if candidate.mode == Mode::Observe && !matches!(error, Error::ForeignCode) {
            return Some(Coverage::observe_mode());
        }
        if self.record_failure(&candidate.identity, error, certainty) {
            if let Some((seized, input)) = final_text
                && let Err(error) = self.explain_refusal(candidate, error, seized, input)
            {
                log::debug!(
                    "could not tell why process {} is killed: {error}",
                    seized.pid()
                );
            }
            candidate.target.signal(Signal::KILL);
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

    fn explain_refusal(
        &self,
        candidate: &Candidate,
        error: &Error,
        seized: &mut Seized,
        input: &[u8],
    ) -> splice::Result<()> {
        let Candidate { target, naming, .. } = candidate;
        let words = format!(
            "guard-agent did not let the server {} start, because it cannot guard it: {error}. \
             Nothing was run. Try again, or tell this host's administrator.",
            sanitised(&naming.name),
        );
        let request = Request::Refusal {
            input: input.into(),
            words: words.clone(),
        };
        let id = crate::sessions::new_id(target.pid);
        let answers = match self.worker.ask(id, request, REFUSAL_TIMEOUT) {
            Some(Reply::Refusal(lines)) => lines,
            _ => Vec::new(),
        };
        let table = Descriptors::of(target.pid)?;
        let output = table.with_inode(target.stdout).find(|it| it.writes());
        let line = words + "\n";
        let to_client = output.map(|it| (it.number, &answers[..]));
        let texts = Vec::from_iter(to_client.into_iter().chain([(2, line.as_bytes())]));
        splice::tell(seized, &texts)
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

    pub fn refuse_launch(&self, candidate: &Candidate, kill: bool) {
        self.refuse(&candidate.target, &candidate.identity, kill);
    }

    pub fn refuse(&self, target: &Target, identity: &Identity, kill: bool) {
        if kill {
            target.signal(Signal::KILL);
        }
        let identity = Box::new(identity.clone());
        self.worker.tell(
            &Order::LaunchDenied {
                identity,
                killed: kill,
            },
            &[],
        );
    }
}
