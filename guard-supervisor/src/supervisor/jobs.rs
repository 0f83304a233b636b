//! Runs the work on processes on threads, one piece at a time for each process.
//!
//! Each user has threads of their own. A process that is slow to stop, or a user's slow file
//! system, then delays nobody else.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use guard_host::{process, sync::lock};
use nix::unistd::Pid;

const THREADS_EACH: usize = 32;
/// Beyond this, an owner who has none still gets one.
const THREADS: usize = 256;
/// Of one owner's. Work that a user can cause at will is not queued beyond this.
const MAX_WAITING: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Agent,
    Processes(u32),
    /// Apart from the user's processes, which may be stopped and waiting.
    Questions(u32),
    /// Work that need never stop coming, so nobody waits for it to settle.
    Background(u32),
    /// The same, for work that waits on the user's connections.
    Connections(u32),
}

/// A process and one of its descriptors. One run serves all who ask for it while it waits.
pub type Errand = (Pid, i32);

type Job = (Option<Pid>, Box<dyn FnOnce() + Send>);

/// It exists while it has a thread, and its last thread ends only when nothing is left.
#[derive(Default)]
struct Queue {
    threads: usize,
    waiting: VecDeque<Job>,
    /// Calls of [`Jobs::stalled`] in which work has waited, and no thread has come for it.
    beats_without_progress: u32,
}

#[derive(Default)]
struct State {
    queues: HashMap<Owner, Queue>,
    claimed: HashSet<Pid>,
    errands: HashSet<Errand>,
}

#[derive(Default)]
pub struct Jobs {
    state: Mutex<State>,
    changed: Condvar,
}

impl Owner {
    pub fn of(pid: Option<Pid>) -> Self {
        let status = pid.and_then(|pid| process::status(pid).ok());
        status.map_or(Self::Agent, |status| Self::Processes(status.ruid))
    }
}

impl Jobs {
    /// `work` starts once no other job has claimed `pid`. False if it has to wait for a thread.
    pub fn spawn(
        self: &Arc<Self>,
        owner: Owner,
        pid: Option<Pid>,
        work: impl FnOnce() + Send + 'static,
    ) -> bool {
        let mut state = lock(&self.state);
        let total: usize = state.queues.values().map(|queue| queue.threads).sum();
        let queue = state.queues.entry(owner).or_default();
        queue.waiting.push_back((pid, Box::new(work)));
        if queue.threads >= THREADS_EACH || (queue.threads > 0 && total >= THREADS) {
            return false;
        }
        queue.threads += 1;
        queue.beats_without_progress = 0;
        drop(state);
        // A process may be stopped and waiting, so the work is never dropped for want of a thread.
        loop {
            let jobs = Arc::clone(self);
            let thread = thread::Builder::new().name("guard-job".into());
            match thread.spawn(move || jobs.serve(owner)) {
                Ok(_) => return true,
                Err(error) => log::error!("cannot start a thread, and will try again: {error}"),
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Like [`Self::spawn`], unless the same errand waits already or the owner's queue is full.
    pub fn spawn_errand(
        self: &Arc<Self>,
        owner: Owner,
        errand @ (pid, _): Errand,
        work: impl FnOnce() + Send + 'static,
    ) {
        if !self.is_full(owner) && lock(&self.state).errands.insert(errand) {
            let jobs = Arc::clone(self);
            self.spawn(owner, Some(pid), move || {
                lock(&jobs.state).errands.remove(&errand);
                work();
            });
        }
    }

    pub fn is_full(&self, owner: Owner) -> bool {
        (lock(&self.state).queues.get(&owner)).is_some_and(|it| it.waiting.len() >= MAX_WAITING)
    }

    /// The processes that wait in a queue which has not moved in this many calls.
    pub fn stalled(&self, beats: u32) -> Vec<Pid> {
        let State {
            queues, claimed, ..
        } = &mut *lock(&self.state);
        let mut found = HashSet::new();
        for queue in queues.values_mut() {
            queue.beats_without_progress = match queue.waiting.is_empty() {
                true => 0,
                false => queue.beats_without_progress.saturating_add(1),
            };
            if queue.beats_without_progress > beats {
                found.extend(queue.waiting.iter().filter_map(|(pid, _)| *pid));
            }
        }
        found.difference(claimed).copied().collect()
    }

    /// Waits until no job runs or waits, and says whether that came in time.
    pub fn settle(&self, patience: Duration) -> bool {
        let is_busy = |state: &mut State| {
            (state.queues.keys())
                .any(|owner| !matches!(owner, Owner::Background(_) | Owner::Connections(_)))
        };
        let waited = (self.changed).wait_timeout_while(lock(&self.state), patience, is_busy);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn serve(&self, owner: Owner) {
        while let Some((pid, work)) = self.next(owner) {
            if let Some(pid) = pid {
                let is_taken = |state: &mut State| !state.claimed.insert(pid);
                drop(self.changed.wait_while(lock(&self.state), is_taken));
            }
            // The panic has been logged, and the jobs behind it must still run.
            let _ = catch_unwind(AssertUnwindSafe(work));
            if let Some(pid) = pid {
                lock(&self.state).claimed.remove(&pid);
                self.changed.notify_all();
            }
        }
    }

    /// With `None`, the calling thread no longer counts.
    fn next(&self, owner: Owner) -> Option<Job> {
        let mut state = lock(&self.state);
        let queue = state.queues.get_mut(&owner)?;
        let job = queue.waiting.pop_front();
        queue.beats_without_progress = 0;
        queue.threads -= usize::from(job.is_none());
        if queue.threads == 0 {
            state.queues.remove(&owner);
            self.changed.notify_all();
        }
        job
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{RwLock, mpsc};

    use super::*;

    #[test]
    fn one_user_s_stuck_jobs_take_few_threads_and_all_run_in_the_end() {
        let (jobs, gate) = (Arc::<Jobs>::default(), Arc::new(RwLock::new(())));
        let (closed, (done, finished)) = (gate.write().unwrap(), mpsc::channel());
        let stuck = |n| {
            let (gate, done) = (Arc::clone(&gate), done.clone());
            jobs.spawn(Owner::Processes(1), Some(Pid::from_raw(n)), move || {
                drop(gate.read());
                done.send(1).unwrap();
                assert!(n > 40, "on purpose");
            })
        };
        assert_eq!((0..500).filter(|n| stuck(*n)).count(), THREADS_EACH);
        assert!(jobs.spawn(Owner::Processes(2), None, move || done.send(2).unwrap()));
        assert_eq!(finished.recv(), Ok(2));
        assert!(!jobs.settle(Duration::ZERO));
        drop(closed);
        assert_eq!(finished.iter().count(), 500);
        assert!(jobs.settle(Duration::from_secs(60)));
    }

    #[test]
    fn errands_wait_once_each_and_only_so_many() {
        let (jobs, gate) = (Arc::<Jobs>::default(), Arc::new(RwLock::new(())));
        let (closed, (done, finished)) = (gate.write().unwrap(), mpsc::channel());
        let (owner, pid) = (Owner::Processes(1), Pid::from_raw(7));
        let (started, starts) = mpsc::channel();
        for _ in 0..THREADS_EACH {
            let (gate, started) = (Arc::clone(&gate), started.clone());
            jobs.spawn(owner, None, move || drop((started.send(()), gate.read())));
            starts.recv().unwrap();
        }
        for number in (0..2 * MAX_WAITING as i32).flat_map(|it| [it, it]) {
            let (errand, done) = ((pid, number), done.clone());
            jobs.spawn_errand(owner, errand, move || done.send(number).unwrap());
        }
        assert_eq!([jobs.stalled(1), jobs.stalled(1)], [vec![], vec![pid]]);
        drop((closed, done));
        let mut ran = Vec::from_iter(finished);
        ran.sort_unstable();
        assert_eq!(ran, Vec::from_iter(0..MAX_WAITING as i32));
    }
}
