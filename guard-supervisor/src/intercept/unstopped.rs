//! Deals with a process that the probes have reported, and could not or need not stop.

use guard_common::{Event, Moment, Restraint, State};
use guard_engine::Mode;
use guard_host::messages::{Coverage, Handover, Presumption, Reply, Request, Tapping};

use super::{Interceptor, first_frame::CLASSIFY_TIMEOUT};
use crate::{
    candidate::{Candidate, identity_of},
    sessions::{Interception, Session},
    splice::{Descriptors, Result, Seized},
    start_refusal::Stopped,
    target::Target,
};

impl Interceptor {
    pub(super) fn note_unstopped(&self, event: &Event, target: Result<Target>) {
        let mut candidate =
            target.and_then(|target| self.examiner.examine_reported(event, &target));
        let mode = (candidate.as_ref()).map_or(self.policy.get().mode(), |found| found.mode);
        let enforcing = event.restraint != Restraint::OBSERVING && mode == Mode::Enforce;
        if let Ok(candidate) = &candidate
            && candidate.is_denied
            && candidate.naming.is_program
        {
            self.deny_unstopped(event, candidate, enforcing);
        }
        let hindrance = match event.restraint {
            Restraint::TRACED => "a debugger or tracer is attached to it",
            Restraint::JOB_CONTROL => "it is a shell's job, which a stop would suspend",
            Restraint::PIPELINE => Coverage::UNPROVEN,
            _ => "the kernel refused to stop it",
        };
        if enforcing
            && let Ok(candidate) = &mut candidate
            && self
                .file_confinement
                .check_confined(candidate, hindrance)
                .is_err()
        {
            return;
        }
        if event.moment == Moment::EXEC {
            if let Ok(candidate) = &candidate {
                self.named_only.follow_running(candidate);
                if enforcing
                    && event.restraint == Restraint::JOB_CONTROL
                    && let Err(error) = self.splice_job(event, candidate)
                {
                    // Its first frame is reported in any case.
                    log::debug!("process {} is not spliced at its start: {error}", event.pid);
                }
            }
            return;
        }
        let coverage = match enforcing {
            true => Coverage::Observed(hindrance.into()),
            false => Coverage::observe_mode(),
        };
        let (id, tapping) = (
            event.process.stream,
            Tapping::new(coverage, Presumption::None),
        );
        let Ok(candidate) = candidate else {
            // It has exited, but its traffic is in the ring.
            let interception = Interception::Tap(Tapping {
                needs_reply: true,
                ..tapping
            });
            let session = Session {
                target: None,
                identity: identity_of(event),
                interception,
                recognised: false,
            };
            return self.sessions.open_session(id, session);
        };
        if candidate.is_passed_over {
            self.probes.ignore(candidate.target.pid, event.process);
            return self.sessions.forget(id);
        }
        // What it has read is in its memory by now, so only an answer can show that it serves.
        let is_server =
            candidate.is_known() || (candidate.has_client && candidate.is_published_server());
        let needs_reply = !is_server && (enforcing || candidate.may_be_filter());
        self.splicer.announce_tap(
            id,
            &candidate,
            Tapping {
                needs_reply,
                ..tapping
            },
        );
        if is_server {
            self.splicer.retry_splice(id, None);
        }
    }

    fn deny_unstopped(&self, event: &Event, candidate: &Candidate, enforcing: bool) {
        if enforcing {
            // At exec its client's request is still unread, and so can be answered.
            let seize = || Seized::running(candidate.target.pid).ok();
            let mut seized = (event.moment == Moment::EXEC).then(seize).flatten();
            (self.failures).refuse_launch(candidate, seized.as_mut().map(Stopped::at_exec));
        } else if event.moment == Moment::FIRST_FRAME {
            self.failures
                .record_denied_launch(&candidate.identity, false);
        }
    }

    /// A seize is hidden from the shell. It has to come before the runtime has started and read.
    fn splice_job(&self, event: &Event, candidate: &Candidate) -> Result<()> {
        let (id, target) = (event.process.stream, &candidate.target);
        let has_request_waiting = || {
            let input = target
                .waiting_input(&Descriptors::of(target.pid).ok()?)
                .ok()?;
            self.worker
                .ask(id, Request::Classify(input), CLASSIFY_TIMEOUT)
        };
        let presumption = match candidate {
            _ if !self.is_to_be_spliced_at_exec(candidate) || candidate.is_passed_over => {
                return Ok(());
            }
            known if known.is_known() => Presumption::Known,
            published if published.is_published_server() => Presumption::Likely,
            other if !other.identity.depends_on_mcp_sdk || !other.has_client => return Ok(()),
            _ if has_request_waiting() == Some(Reply::Mcp) => Presumption::None,
            _ => return Ok(()),
        };
        let mut seized = Seized::running(target.pid)?;
        // It may have read a request, or run another program.
        if (self.probes.process(target.pid))
            .is_none_or(|it| it.state != State::WATCHED || it.stream != id)
        {
            return Ok(());
        }
        let handover = Handover {
            presumption,
            ..Handover::default()
        };
        self.splicer.relay(id, candidate, &mut seized, handover)
    }
}
