//! Decides whether a process that is held at a read is a server, and splices it if so.

use std::time::Duration;

use guard_common::{Event, Flow, Process, State};
use guard_engine::Mode;
use guard_host::{
    confine,
    messages::{Coverage, Handover, Presumption, Reply, Request, Tapping},
};

use super::{Interceptor, hold::HeldProcess};
use crate::{
    candidate::Candidate,
    evidence::could_answer,
    failure::Certainty,
    lineage::Lineage,
    splice::{Descriptors, Error, Result, Within},
    start_refusal::Stopped,
    target::Target,
};

pub(super) const CLASSIFY_TIMEOUT: Duration = Duration::from_secs(2);
/// A stream that keeps looking like MCP, and is not, is stopped this many times.
const FALSE_ALARMS: u32 = 4;

/// What has been found out so far, for when a step fails.
#[derive(Default)]
struct Findings {
    first_read: Vec<u8>,
    candidate: Option<Candidate>,
    certainty: Option<Certainty>,
}

impl Interceptor {
    pub(super) fn at_first_frame(&self, hold: &mut HeldProcess<'_>) {
        let (event, mut findings) = (hold.event, Findings::default());
        let error =
            match hold.attempt(|hold, target| self.splice_if_server(hold, target, &mut findings)) {
                Ok(()) | Err(Error::Gone) => return,
                Err(Error::Frozen) if self.probe_handover.postpone(event) => {
                    return hold.is_postponed = true;
                }
                Err(error) => error,
            };
        let examined = || {
            self.examiner
                .examine_reported(event, hold.target.as_ref()?)
                .ok()
        };
        let candidate = findings.candidate.or_else(examined);
        let Some(candidate) =
            candidate.or_else(|| self.examiner.bare_candidate(event, hold.target.clone()))
        else {
            return self.failures.unexamined(event, &error);
        };
        let certainty = findings.certainty.unwrap_or(match event.has_mcp_word != 0 {
            _ if candidate.is_known() => Certainty::Proven,
            true if !candidate.may_be_filter() => Certainty::Likely,
            _ => Certainty::None,
        });
        let first_read = &findings.first_read;
        let stopped = (hold.seized.as_mut()).map(|seized| Stopped { seized, first_read });
        let is_new = event.process.joined_late == 0;
        let to_kill = if is_new {
            certainty
        } else {
            certainty.min(Certainty::Likely)
        };
        let Some(coverage) = self
            .failures
            .splice_failed(&candidate, &error, to_kill, stopped)
        else {
            return;
        };
        if !hold.is_current() {
            return;
        }
        let id = event.process.stream;
        let tapping = Tapping {
            from_client: findings.first_read,
            needs_reply: certainty != Certainty::Proven,
            ..Tapping::new(coverage, Presumption::None)
        };
        self.splicer.tap(id, &candidate, tapping);
        if certainty == Certainty::Proven {
            // One that ran on can still be caught before its next message.
            let seized = hold
                .seized
                .as_mut()
                .filter(|_| matches!(error, Error::RanOn));
            self.splicer.retry_splice(id, seized);
        }
    }

    fn splice_if_server(
        &self,
        hold: &mut HeldProcess<'_>,
        target: &Target,
        findings: &mut Findings,
    ) -> Result<()> {
        let (event, thread) = (hold.event, hold.thread());
        let (id, joined_late) = (event.process.stream, event.process.joined_late != 0);
        // Seized even if it is not spliced, to restart the waits that the stop has broken off.
        let seized = hold.seize()?;
        let read = seized.unseen_read(thread, &event.syscall);
        findings.first_read = seized.memory().transferred(&event.syscall, Flow::READ)?;
        let table = Descriptors::of(target.pid)?;
        let waiting = target.waiting_input(&table).unwrap_or_default();
        let classify = Request::Classify([&findings.first_read[..], &waiting].concat());
        // With no worker to ask, the splice keeps the message until there is one.
        let asked = self.worker.start_asking(id, classify);
        // One that has a word of MCP's is nearly always a server, so the wait is put to use. The
        // others are held that much longer.
        let trace_lineage = || Lineage::of(target, &table, self.scope);
        let lineage = (event.has_mcp_word != 0).then(trace_lineage);
        let kind = asked.reply(CLASSIFY_TIMEOUT);
        // The buffer of one that ran on may hold anything by now.
        let goes_by_probes = kind.is_none() || read.is_err();
        let is_mcp = matches!(kind, Some(Reply::Mcp | Reply::Recording))
            || (goes_by_probes && event.has_mcp_word != 0);
        if kind == Some(Reply::NotMcp) && !is_mcp {
            self.watch_again(event, target, findings.first_read.ends_with(b"\n"));
            return Ok(());
        }
        let lineage = lineage.unwrap_or_else(trace_lineage)?;
        let candidate = findings
            .candidate
            .insert(self.examiner.identify_reported(event, target, lineage)?);
        let is_recording = kind == Some(Reply::Recording) && !joined_late && !candidate.is_known();
        if is_recording || candidate.is_passed_over {
            self.probes.ignore(target.pid, event.process);
            return Ok(());
        }
        let is_enforced = candidate.mode == Mode::Enforce;
        if !is_enforced && candidate.is_denied && candidate.naming.is_program {
            self.failures
                .record_denied_launch(&candidate.identity, false);
        }
        if !(self.sessions).needs_relay(&self.policy.get(), &candidate.identity) {
            let tapping = Tapping {
                from_client: std::mem::take(&mut findings.first_read),
                needs_reply: candidate.may_be_filter(),
                ..Tapping::new(Coverage::observe_mode(), Presumption::None)
            };
            self.splicer.tap(id, candidate, tapping);
            return Ok(());
        }
        // A client depends on an SDK too, and may be given a log to read.
        let has_sender = candidate.has_client || (is_mcp && candidate.is_published_server());
        // One that ran on may have copies of its input wherever it can write.
        let within = match read {
            Ok(_) => Within::AllBut(&event.syscall),
            Err(_) => Within::ReadOnlyFiles,
        };
        let is_plausible = candidate.is_known()
            || (read.is_err() && candidate.has_client && candidate.is_published_server())
            || (has_sender && could_answer(self.scope, seized, &table, within)?);
        if !is_plausible {
            let tapping = Tapping {
                from_client: std::mem::take(&mut findings.first_read),
                needs_reply: true,
                ..Tapping::new(Coverage::unproven(), Presumption::None)
            };
            self.splicer.tap(id, candidate, tapping);
            return Ok(());
        }
        let is_server = is_mcp || candidate.is_known();
        findings.certainty = Some(if is_server {
            Certainty::Proven
        } else {
            Certainty::None
        });
        if is_server && is_enforced && candidate.is_denied {
            let first_read = &findings.first_read;
            self.failures
                .refuse_launch(candidate, Some(Stopped { seized, first_read }));
            return Ok(());
        }
        if is_server {
            self.file_confinement
                .check_server_confined(candidate, confine::NOT_AT_START)?;
        }
        let handover = Handover {
            from_client: findings.first_read.clone(),
            joined_late,
            ..Handover::default()
        };
        self.splicer
            .relay_from(id, candidate, seized, &table, Some(read?), handover)
    }

    /// Other JSON-RPC may come ahead of MCP, so one false alarm does not end the watch.
    fn watch_again(&self, event: &Event, target: &Target, at_line_start: bool) {
        let false_alarms = event.process.false_alarms + 1;
        let state = if false_alarms < FALSE_ALARMS {
            State::WATCHED
        } else {
            State::IGNORED
        };
        let mid_line = (!at_line_start).into();
        self.probes.update(
            target.pid,
            Process {
                state,
                false_alarms,
                mid_line,
                ..event.process
            },
        );
    }
}
