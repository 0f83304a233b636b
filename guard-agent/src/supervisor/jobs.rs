//! Runs each piece of work on a process on a thread of its own, one at a time for each process.
//!
//! A process that is slow to stop, or a user's slow file system, then delays nobody else.

use std::{
    collections::HashSet,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use nix::unistd::Pid;

use crate::runtime::lock;

#[derive(Default)]
struct State {
    running: usize,
    claimed: HashSet<Pid>,
}

#[derive(Default)]
pub struct Jobs {
    state: Mutex<State>,
    changed: Condvar,
}

struct Ticket {
    jobs: Arc<Jobs>,
    claim: Option<Pid>,
}

impl Jobs {
    /// `work` starts once no other job has claimed `pid`.
    pub fn spawn(self: &Arc<Self>, pid: Option<Pid>, work: impl FnOnce() + Send + 'static) {
        lock(&self.state).running += 1;
        let mut ticket = Ticket {
            jobs: Arc::clone(self),
            claim: None,
        };
        let job = Arc::new(Mutex::new(Some(move || {
            ticket.claim(pid);
            work();
        })));
        // A process may be stopped and waiting, so the work is never dropped for want of a thread.
        loop {
            let job = Arc::clone(&job);
            let run = move || lock(&job).take().map(|job| job());
            match thread::Builder::new().name("guard-job".into()).spawn(run) {
                Ok(_) => return,
                Err(error) => log::error!("cannot start a thread, and will try again: {error}"),
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Waits until no job runs, and says whether that came in time.
    pub fn settle(&self, patience: Duration) -> bool {
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.state), patience, |state| state.running > 0);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl Ticket {
    fn claim(&mut self, pid: Option<Pid>) {
        let Some(pid) = pid else { return };
        drop(
            self.jobs
                .changed
                .wait_while(lock(&self.jobs.state), |state| !state.claimed.insert(pid)),
        );
        self.claim = Some(pid);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = lock(&self.jobs.state);
        state.running -= 1;
        self.claim.map(|pid| state.claimed.remove(&pid));
        self.jobs.changed.notify_all();
    }
}
