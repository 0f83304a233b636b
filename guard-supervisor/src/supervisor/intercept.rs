//! Deals with a process that the probes have reported, and usually stopped.

mod files;
mod first_frame;
mod unstopped;

use guard_common::{Event, Moment, Restraint, State};
use guard_engine::OnFailure;
use guard_host::messages::{Handover, Presumption, Tapping};

use super::{Supervisor, candidate::Candidate, failure::Proof, hold::Hold, target::Target};
use crate::splice::{Error, Result};

impl Supervisor {
    pub(super) fn intercept(&self, event: &Event) {
        if event.moment == Moment::BIND {
            return self.at_bind(event);
        }
        let target = Target::of_event(event);
        if event.restraint != Restraint::STOPPED {
            return self.note_unstopped(event, target);
        }
        let mut hold = Hold::new(self, event, target.ok());
        if !hold.is_current() {
            hold.target = None;
            hold.is_postponed = true;
            return self.note_overtaken(event);
        }
        if event.moment == Moment::FIRST_FRAME {
            return self.at_first_frame(&mut hold);
        }
        match hold.attempt(|hold, target| self.at_exec(hold, target)) {
            Ok(()) | Err(Error::Gone) => {}
            Err(Error::Frozen) if self.postponed.add(event) => hold.is_postponed = true,
            Err(error) => self.exec_failed(event, &error),
        }
    }

    fn at_exec(&self, hold: &mut Hold<'_>, target: &Target) -> Result<()> {
        let mut candidate = self.examine(target)?;
        if candidate.is_denied && candidate.naming.is_program {
            self.refuse_launch(&candidate, true);
            return Ok(());
        }
        self.check_identified(&candidate)?;
        self.follow_lead(&candidate);
        self.confine(&mut candidate, &mut hold.seized)?;
        if !self.is_to_be_spliced_at_exec(&candidate) || !candidate.naming.is_program {
            return Ok(());
        }
        let (id, presumption) = (hold.event.process.stream, Presumption::Known);
        let handover = Handover {
            presumption,
            ..Handover::default()
        };
        let spliced =
            (hold.seize()).and_then(|seized| self.relay(id, &candidate, seized, None, handover));
        let Err(error) = spliced else { return Ok(()) };
        hold.is_server = true;
        let is_final = self.current_policy().on_failure() == OnFailure::Kill
            || matches!(error, Error::ForeignCode);
        // Otherwise it is tried again at its first frame, when there is a request to answer.
        if is_final
            && let Some(coverage) = self.splice_failed(&candidate, &error, Proof::Proven, None)
        {
            self.tap(id, &candidate, Tapping::new(coverage, presumption));
        }
        Ok(())
    }

    /// Whether nothing but its being a server is left to decide.
    fn is_to_be_spliced_at_exec(&self, candidate: &Candidate) -> bool {
        // Once it is spliced, the probes would not stop the server that it goes on to run.
        let is_step = candidate.identity.only_passes_on()
            && self.current_policy().may_confine(&candidate.naming.name);
        let is_piped = candidate.target.watched(false).state == State::WATCHED;
        is_piped && !is_step && !candidate.identity.is_launcher && !candidate.identity.is_setuid
    }
}
