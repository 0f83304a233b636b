//! Takes on servers that are already running.
//!
//! The probes catch any of them at its next request. This finds those that the probes cannot see
//! because their streams have moved, and splices the idle ones, so that their replies are guarded too.

use std::{fs, thread, time::Duration};

use guard_common::{Flow, State};
use guard_host::messages::{Coverage, Handover, Presumption, Tapping};
use nix::unistd::Pid;

use crate::{
    candidate::{Candidate, Examiner},
    evidence::could_answer,
    failure::{Certainty, Failures},
    file_confinement::FileConfinement,
    jobs::{Jobs, log_failure},
    named_only::NamedOnly,
    policy::PolicyInForce,
    probes::Probes,
    scope::Scope,
    sessions,
    sessions::{Interception, Session, Sessions},
    splice,
    splice::{Descriptor, Descriptors, Error, Kind, Result, Seized, Within},
    splicer::Splicer,
    target::Target,
};

const IDLE_CHECKS: usize = 100;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// Finds the servers that are older than the agent or its policy.
pub struct Adopter {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub policy: &'static PolicyInForce,
    pub sessions: &'static Sessions,
    pub examiner: &'static Examiner,
    pub failures: &'static Failures,
    pub splicer: &'static Splicer,
    pub file_confinement: &'static FileConfinement,
    pub named_only: &'static NamedOnly,
}

impl Adopter {
    /// Looks at every process in scope that has no session.
    pub fn adopt_running(&'static self) {
        self.file_confinement.find_unconfined();
        self.named_only.find_named();
        let known: Vec<_> = self
            .sessions
            .sessions_where(|_| true)
            .into_iter()
            .map(|(_, pid)| pid)
            .collect();
        let mut processes = self.scope.processes();
        processes.retain(|pid| !known.contains(pid) && may_have_streams(*pid));
        self.jobs.run_for_each(&processes, |pid| self.adopt(pid));
    }

    /// Splices the sessions that were tapped only because their mode was observe, if it is no longer.
    pub fn enforce_on_tapped(&'static self) {
        let is_due = |session: &Session, needs_relay| needs_relay && is_only_observed(session);
        for (id, pid) in self.sessions.sessions_under(&self.policy.get(), is_due) {
            self.jobs
                .run(Some(pid), move || log_failure(pid, self.upgrade(id)));
        }
    }

    fn upgrade(&self, id: u64) -> Result<()> {
        let found = self
            .sessions
            .lock()
            .get(&id)
            .and_then(|session| match &session.interception {
                Interception::Tap(tapping) => Some((session.target.clone()?, tapping.presumption)),
                Interception::Relay { .. } => None,
            });
        let (target, presumption) = found.ok_or(Error::Gone)?;
        // From here on its next request is stopped, even if it never becomes idle.
        self.probes.update(target.pid, target.watched(true));
        self.sessions.forget(id);
        match presumption {
            Presumption::None => self.adopt(target.pid),
            _ => self.take_on(&self.examiner.examine(&target)?, presumption),
        }
    }

    fn adopt(&self, pid: Pid) -> Result<()> {
        let probe = Target::bare(pid)?;
        let entry = self.probes.process(pid);
        if !self.scope.contains(pid)
            || entry.is_some_and(|entry| !matches!(entry.state, State::IGNORED | State::WATCHED))
        {
            return Ok(());
        }
        let Some((stdin, stdout)) = find_streams(&probe, &Descriptors::of(pid)?) else {
            return Ok(());
        };
        let target = Target {
            stdin,
            stdout,
            ..probe
        };
        if entry.is_none_or(|entry| (entry.stdin, entry.stdout) != (stdin, stdout)) {
            self.probes.watch(&target)?;
        }
        let candidate = self.examiner.examine(&target)?;
        let presumption = match &candidate {
            _ if candidate.identity.is_launcher || candidate.is_passed_over => return Ok(()),
            known if known.is_known() => Presumption::Known,
            likely if likely.identity.sounds_like_a_server() && !likely.may_be_filter() => {
                Presumption::Likely
            }
            _ => return Ok(()),
        };
        self.take_on(&candidate, presumption)
    }

    fn take_on(&self, candidate: &Candidate, presumption: Presumption) -> Result<()> {
        let (pid, is_server) = (candidate.target.pid, presumption == Presumption::Known);
        let id = sessions::new_id(pid);
        let coverage = if !(self.sessions).needs_relay(&self.policy.get(), &candidate.identity) {
            Coverage::observe_mode()
        } else if let Some(obstacle) = passing_obstacle(pid) {
            let coverage =
                Coverage::Missed(format!("{obstacle}, and is spliced once that is over"));
            self.splicer
                .announce_tap(id, candidate, Tapping::new(coverage, presumption));
            if is_server {
                self.splicer.retries.add(id);
            }
            return Ok(());
        } else {
            let Err(error) = self.splice_running(id, candidate, presumption) else {
                return Ok(());
            };
            let certainty = if is_server {
                Certainty::Likely
            } else {
                Certainty::None
            };
            let Some(coverage) = self
                .failures
                .splice_failed(candidate, &error, certainty, None)
            else {
                return Ok(());
            };
            coverage
        };
        if self.is_unclaimed(pid) {
            self.splicer
                .tap(id, candidate, Tapping::new(coverage, presumption));
            if is_server {
                self.splicer.retries.add(id);
            }
        }
        Ok(())
    }

    fn splice_running(
        &self,
        id: u64,
        candidate: &Candidate,
        presumption: Presumption,
    ) -> Result<()> {
        let mut seized = Seized::running(candidate.target.pid)?;
        let is_plausible = presumption == Presumption::Known
            || could_answer(
                self.scope,
                &seized,
                &Descriptors::of(seized.pid())?,
                Within::All,
            )?;
        if !is_plausible || !self.is_unclaimed(candidate.target.pid) {
            return Ok(());
        }
        let handover = Handover {
            presumption,
            joined_late: true,
            ..Handover::default()
        };
        self.splicer.relay(id, candidate, &mut seized, handover)
    }

    /// False if a request has just made the probes report the process: that report deals with it.
    fn is_unclaimed(&self, pid: Pid) -> bool {
        self.probes
            .process(pid)
            .is_some_and(|entry| entry.state == State::WATCHED)
    }
}

/// Why a process is not to be seized just now. The probes still stop it at its next request.
fn passing_obstacle(pid: Pid) -> Option<&'static str> {
    if splice::is_frozen(pid) {
        Some("it is frozen")
    } else {
        (!becomes_idle(pid)).then_some("it is blocked in a write")
    }
}

fn becomes_idle(pid: Pid) -> bool {
    (0..IDLE_CHECKS).any(|attempt| {
        thread::sleep(IDLE_CHECK_INTERVAL * u32::from(attempt > 0));
        !Seized::is_writing(pid)
    })
}

/// A quick test that spares most of a host's processes the full reading of their descriptors.
fn may_have_streams(pid: Pid) -> bool {
    let link = |number| fs::read_link(format!("/proc/{pid}/fd/{number}")).unwrap_or_default();
    let is_stream = |number| {
        link(number)
            .to_str()
            .is_some_and(|link| link.starts_with("pipe:") || link.starts_with("socket:"))
    };
    (is_stream(0) && is_stream(1)) || (link(0).as_os_str() == "/dev/null" && link(1) == link(2))
}

/// The inodes of the streams that lead to a process's client.
fn find_streams(process: &Target, table: &Descriptors) -> Option<(u64, u64)> {
    let (stdin, stdout) = (table.get(0)?, table.get(1)?);
    if stdin.is_stream() && stdout.is_stream() {
        return Some((stdin.inode, stdout.inode));
    }
    // Python's SDK copies them, in order, to the lowest free numbers, then points 0 at /dev/null
    // and 1 at its standard error. Its own wake-up pipes and sockets may come before them.
    let is_foreign = |open: &&Descriptor| match open.kind {
        _ if open.number <= 2 || open.inode == stdout.inode => false,
        Kind::Pipe => table
            .with_inode(open.inode)
            .all(|other| other.reads() == open.reads()),
        Kind::Socket => (process.take(table, open.inode, Flow::READ).ok())
            .and_then(|socket| guard_host::sys::peer_pid(&socket))
            .is_some_and(|maker| maker != process.pid.as_raw()),
        _ => false,
    };
    let program = fs::read_link(format!("/proc/{}/exe", process.pid)).ok()?;
    let is_python = program.file_name()?.as_encoded_bytes().starts_with(b"py");
    let mut foreign = table.open.iter().filter(|_| is_python).filter(is_foreign);
    let (input, output) = (foreign.next()?, foreign.next()?);
    (input.reads() && output.writes()).then_some((input.inode, output.inode))
}

fn is_only_observed(session: &Session) -> bool {
    matches!(&session.interception, Interception::Tap(tapping) if tapping.coverage == Coverage::observe_mode())
}
