//! Tries again and again to splice a server that is only observed, for as long as its mode is enforce.

use std::{
    collections::HashMap,
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use guard_common::State;
use guard_host::{
    messages::{Handover, Presumption},
    process,
    sync::lock,
};

use super::Splicer;
use crate::{
    sessions,
    sessions::{Interception, Session},
    splice::{Error, Result, Seized},
};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// The tapped sessions that wait for their next try.
#[derive(Default)]
pub struct Retries {
    schedule: Mutex<Schedule>,
    changed: Condvar,
}

#[derive(Default)]
struct Schedule {
    /// When each session is due, and the pause that has led up to that.
    due: HashMap<u64, (Instant, Duration)>,
    is_closed: bool,
}

impl Retries {
    /// For when the agent is leaving.
    pub fn close(&self) {
        lock(&self.schedule).is_closed = true;
    }

    pub fn add(&self, id: u64) {
        self.add_after(id, FIRST_PAUSE);
    }

    fn add_after(&self, id: u64, pause: Duration) {
        (lock(&self.schedule).due).insert(id, (Instant::now() + pause, pause));
        self.changed.notify_one();
    }

    fn await_due(&self) -> Vec<(u64, Duration)> {
        let mut schedule = lock(&self.schedule);
        loop {
            let now = Instant::now();
            let due = schedule.due.extract_if(|_, (at, _)| *at <= now);
            let due = Vec::from_iter(due.map(|(id, (_, pause))| (id, pause)));
            if !due.is_empty() {
                return due;
            }
            let next = schedule.due.values().map(|(at, _)| *at - now).min();
            let waited = self
                .changed
                .wait_timeout(schedule, next.unwrap_or(Duration::MAX));
            schedule = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Splicer {
    /// Starts a job for each session as its next try comes due. Never returns.
    pub fn keep_retrying(&'static self) {
        loop {
            for (id, pause) in self.retries.await_due() {
                let pid = self.sessions.lock().get(&id).map(Session::pid);
                if pid.is_some() {
                    self.jobs
                        .run(pid, move || self.try_splice(id, None, pause * 2));
                }
            }
        }
    }

    /// For a tapped session that is known to be a server's. It must run in that process's job.
    pub fn retry_splice(&self, id: u64, seized: Option<&mut Seized>) {
        self.try_splice(id, seized, FIRST_PAUSE);
    }

    fn try_splice(&self, id: u64, seized: Option<&mut Seized>, next_pause: Duration) {
        if lock(&self.retries.schedule).is_closed {
            return;
        }
        match self.splice_tapped(id, seized) {
            Ok(())
            | Err(Error::Gone | Error::ForeignCode | Error::UnsupportedStream | Error::Setuid) => {}
            Err(error) => {
                log::debug!("a splice failed again: {error}");
                self.retries.add_after(id, next_pause.min(LONGEST_PAUSE));
            }
        }
    }

    /// The tap goes on until the relay has replaced it.
    fn splice_tapped(&self, id: u64, seized: Option<&mut Seized>) -> Result<()> {
        let tapped = (self.sessions.lock().get(&id))
            .filter(|session| matches!(session.interception, Interception::Tap(_)))
            .and_then(|session| Some((session.target.clone()?, session.identity.clone())));
        let (target, identity) = tapped.ok_or(Error::Gone)?;
        if !self.sessions.needs_relay(&self.policy.get(), &identity) {
            return Ok(());
        }
        let pid = target.pid;
        let candidate = match identity.lookup_failure {
            Some(_) => self.examiner.examine(&target)?,
            None => self.examiner.candidate(target, identity, true),
        };
        self.check_spliceable(&candidate)?;
        let mut seized_here = None;
        let seized = match seized {
            Some(seized) => seized,
            None if process::status(pid)?.tracerpid != 0 => return Err(Error::Traced),
            None if Seized::is_writing(pid) => return Err(Error::Busy),
            None => seized_here.insert(Seized::running(pid)?),
        };
        // Otherwise the probes have reported it anew, and that report deals with it.
        let is_unclaimed = self.probes.process(pid).is_some_and(|entry| {
            entry.state == State::WATCHED || (entry.state == State::TAPPED && entry.stream == id)
        });
        if !is_unclaimed || candidate.target.has_exited() {
            return Ok(());
        }
        let handover = Handover {
            presumption: Presumption::Known,
            joined_late: true,
            ..Handover::default()
        };
        self.relay(sessions::new_id(pid), &candidate, seized, handover)
    }
}
