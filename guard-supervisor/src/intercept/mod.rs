//! Deals with a process that the probes have reported, and usually stopped.

mod bind;
mod first_frame;
mod hold;
mod overload;
mod unstopped;

use std::thread;

use guard_common::{Event, Moment, Restraint, State};
use guard_engine::{Mode, OnFailure};
use guard_host::messages::{Handover, Presumption, Tapping};
use hold::HeldProcess;
use nix::unistd::Pid;

use crate::{
    candidate::{Candidate, Examiner},
    failure::{Certainty, Failures},
    file_confinement::FileConfinement,
    jobs::{JOB_TIMEOUT, Jobs, Owner},
    listeners::Listeners,
    named_only::NamedOnly,
    policy::PolicyInForce,
    probe_handover::ProbeHandover,
    probes::{PROBE_GRACE, Probes},
    scope::Scope,
    sentinel::Sentinel,
    sessions::Sessions,
    splice::{Error, Result},
    splicer::Splicer,
    start_refusal::Stopped,
    target::Target,
    worker_link::WorkerLink,
};

/// Decides what becomes of each process that the probes report.
pub struct Interceptor {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub sentinel: &'static Sentinel,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
    pub examiner: &'static Examiner,
    pub failures: &'static Failures,
    pub splicer: &'static Splicer,
    pub file_confinement: &'static FileConfinement,
    pub listeners: &'static Listeners,
    pub named_only: &'static NamedOnly,
    pub probe_handover: &'static ProbeHandover,
}

impl Interceptor {
    /// Starts a job for each event that waits in the probes' ring.
    pub fn dispatch_events(&'static self) {
        self.probes.drain_events(|event| self.dispatch(event));
    }

    pub fn dispatch(&'static self, event: Event) {
        let pid = Pid::from_raw(event.pid as i32);
        let owner = Owner::Processes(event.uid as u32);
        if self.jobs.is_full(owner) {
            return self.shed(&event);
        }
        self.jobs
            .run_as(owner, Some(pid), move || self.intercept(&event));
    }

    /// Deals with every process that the probes reported under their previous settings.
    pub fn finish_interceptions(&'static self) {
        if !self.scope.processes().is_empty() {
            thread::sleep(PROBE_GRACE);
        }
        self.dispatch_events();
        self.jobs.settle(JOB_TIMEOUT);
    }

    fn intercept(&self, event: &Event) {
        if event.moment == Moment::BIND {
            return self.at_bind(event);
        }
        let target = Target::of_event(event);
        if event.restraint != Restraint::STOPPED {
            return self.note_unstopped(event, target);
        }
        let mut hold = HeldProcess::new(self, event, target.ok());
        if !hold.is_current() && !hold.reclaim() {
            hold.abandon();
            return self.failures.note_overtaken(event);
        }
        if event.moment == Moment::FIRST_FRAME {
            return self.at_first_frame(&mut hold);
        }
        match hold.attempt(|hold, target| self.at_exec(hold, target)) {
            Ok(()) | Err(Error::Gone) => {}
            Err(Error::Frozen) if self.probe_handover.postpone(event) => hold.is_postponed = true,
            Err(error) => self.failures.exec_failed(event, &error),
        }
    }

    fn at_exec(&self, hold: &mut HeldProcess<'_>, target: &Target) -> Result<()> {
        let mut candidate = self.examiner.examine(target)?;
        let is_enforced = candidate.mode == Mode::Enforce;
        if is_enforced && candidate.is_denied && candidate.naming.is_program {
            self.failures
                .refuse_launch(&candidate, hold.seize().ok().map(Stopped::at_exec));
            return Ok(());
        }
        self.examiner.check_identified(&candidate)?;
        self.named_only.follow(&candidate);
        if !is_enforced {
            // It is tapped from its first frame.
            return Ok(());
        }
        self.file_confinement
            .confine(&mut candidate, &mut hold.seized)?;
        if !self.is_to_be_spliced_at_exec(&candidate) || !candidate.naming.is_program {
            return Ok(());
        }
        let (id, presumption) = (hold.event.process.stream, Presumption::Known);
        let handover = Handover {
            presumption,
            ..Handover::default()
        };
        let spliced =
            (hold.seize()).and_then(|seized| self.splicer.relay(id, &candidate, seized, handover));
        let Err(error) = spliced else { return Ok(()) };
        hold.is_server = true;
        let is_final = self.policy.get().on_failure() == OnFailure::Kill
            || matches!(error, Error::ForeignCode);
        // Otherwise it is tried again at its first frame, when there is a request to answer.
        if is_final
            && let Some(coverage) =
                self.failures
                    .splice_failed(&candidate, &error, Certainty::Proven, None)
        {
            self.splicer
                .tap(id, &candidate, Tapping::new(coverage, presumption));
        }
        Ok(())
    }

    /// Whether nothing but its being a server is left to decide.
    fn is_to_be_spliced_at_exec(&self, candidate: &Candidate) -> bool {
        // Once it is spliced, the probes would not stop the server that it goes on to run.
        let is_step = candidate.identity.only_passes_on()
            && self.policy.get().may_confine(&candidate.naming.name);
        let is_piped = candidate.target.watched(false).state == State::WATCHED;
        is_piped && !is_step && !candidate.identity.is_launcher && !candidate.identity.is_setuid
    }
}
