//! Runs the work on processes on threads, one piece at a time for each process.
//!
//! Each user has threads of their own. A process that is slow to stop, or a user's slow file
//! system, then delays nobody else.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use guard_host::{process, sync::lock};
use nix::unistd::Pid;

use crate::{
    spare_thread::SpareThread,
    splice::{Error, Result},
};

const THREADS_EACH: usize = 32;
/// Beyond this, an owner who has none still gets one.
const THREADS: usize = 256;
/// Of one owner's. Work that a user can cause at will is not queued beyond this.
const MAX_WAITING: usize = 4096;

/// How many processes are examined at once, so that a busy host does not get a thread for each.
const BATCH: usize = 8;

/// For all jobs to end. Undoing a splice takes longest, with three waits of five seconds.
pub const JOB_TIMEOUT: Duration = Duration::from_secs(15);

/// Whose threads a job runs on.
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
pub type JobKey = (Pid, i32);

struct Job {
    pid: Option<Pid>,
    may_trace: bool,
    work: Box<dyn FnOnce() + Send>,
}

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
    waiting_keys: HashSet<JobKey>,
}

/// The supervisor's thread pool, shared out by user.
pub struct Jobs {
    state: Mutex<State>,
    changed: Condvar,
    spare: SpareThread<Owner>,
    /// Told of each user whose work has to wait for a thread.
    on_limit: Box<dyn Fn(u32) + Send + Sync>,
}

impl Owner {
    pub fn of(pid: Option<Pid>) -> Self {
        let status = pid.and_then(|pid| process::status(pid).ok());
        status.map_or(Self::Agent, |status| Self::Processes(status.ruid))
    }
}

impl Jobs {
    pub fn new(on_limit: impl Fn(u32) + Send + Sync + 'static) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            spare: SpareThread::new(),
            on_limit: Box::new(on_limit),
        }
    }

    /// Runs `work` on a thread of the process's user, or of the agent's if there is no process.
    pub fn run(&'static self, pid: Option<Pid>, work: impl FnOnce() + Send + 'static) {
        self.run_as(Owner::of(pid), pid, work);
    }

    /// Work on a process may trace it.
    pub fn run_as(
        &'static self,
        owner: Owner,
        pid: Option<Pid>,
        work: impl FnOnce() + Send + 'static,
    ) {
        let job = Job {
            pid,
            may_trace: pid.is_some(),
            work: Box::new(work),
        };
        if !self.enqueue(owner, job)
            && let Owner::Processes(uid) | Owner::Questions(uid) = owner
        {
            (self.on_limit)(uid);
        }
    }

    /// Runs `work` for each process, a few at a time, and logs its failures.
    pub fn run_for_each(
        &'static self,
        processes: &[Pid],
        work: impl Fn(Pid) -> Result<()> + Copy + Send + 'static,
    ) {
        for batch in processes.chunks(BATCH) {
            // Nothing is sent: the channel closes when the batch's last job ends.
            let (unfinished, finished) = mpsc::channel::<()>();
            for &pid in batch {
                let unfinished = unfinished.clone();
                self.run(Some(pid), move || {
                    log_failure(pid, work(pid));
                    drop(unfinished);
                });
            }
            drop(unfinished);
            let _ = finished.recv_timeout(Duration::from_secs(1));
        }
    }

    /// `work` starts once no other job has claimed `pid`. It must not trace, since its thread may
    /// live on. False if it has to wait for a thread.
    pub fn spawn(
        &'static self,
        owner: Owner,
        pid: Option<Pid>,
        work: impl FnOnce() + Send + 'static,
    ) -> bool {
        let job = Job {
            pid,
            may_trace: false,
            work: Box::new(work),
        };
        self.enqueue(owner, job)
    }

    fn enqueue(&'static self, owner: Owner, job: Job) -> bool {
        let mut state = lock(&self.state);
        let total: usize = state.queues.values().map(|queue| queue.threads).sum();
        let queue = state.queues.entry(owner).or_default();
        queue.waiting.push_back(job);
        if queue.threads >= THREADS_EACH || (queue.threads > 0 && total >= THREADS) {
            return false;
        }
        queue.threads += 1;
        queue.beats_without_progress = 0;
        drop(state);
        // A process may be stopped and waiting, so the work is never dropped for want of a thread.
        while let Err(error) = self.add_thread(owner) {
            log::error!("cannot start a thread, and will try again: {error}");
            thread::sleep(Duration::from_millis(100));
        }
        true
    }

    /// The owner's queue counts the thread already.
    fn add_thread(&'static self, owner: Owner) -> io::Result<()> {
        if self.spare.wake(owner) {
            return Ok(());
        }
        let work = move || {
            let mut next = Some(owner);
            while next.is_some_and(|owner| self.serve(owner)) {
                next = self.spare.wait();
            }
        };
        let thread = thread::Builder::new().name("guard-job".into());
        thread.spawn(work).map(drop)
    }

    /// Like [`Self::spawn`], unless the same key waits already or the owner's queue is full.
    pub fn spawn_once(
        &'static self,
        owner: Owner,
        key @ (pid, _): JobKey,
        work: impl FnOnce() + Send + 'static,
    ) {
        if !self.is_full(owner) && lock(&self.state).waiting_keys.insert(key) {
            self.spawn(owner, Some(pid), move || {
                lock(&self.state).waiting_keys.remove(&key);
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
                found.extend(queue.waiting.iter().filter_map(|job| job.pid));
            }
        }
        found.difference(claimed).copied().collect()
    }

    /// Waits until no job runs or waits, and says whether that came in time.
    pub fn settle(&self, timeout: Duration) -> bool {
        let is_busy = |state: &mut State| {
            (state.queues.keys())
                .any(|owner| !matches!(owner, Owner::Background(_) | Owner::Connections(_)))
        };
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.state), timeout, is_busy);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Runs an owner's jobs. After one that may have traced, it has another thread take its place
    /// and returns false. Only a tracer's end lets go of a thread that has not stopped, or has died.
    fn serve(&'static self, owner: Owner) -> bool {
        let mut may_have_traced = false;
        while let Some(job) = self.next(owner) {
            if let Some(pid) = job.pid {
                let is_taken = |state: &mut State| !state.claimed.insert(pid);
                drop(self.changed.wait_while(lock(&self.state), is_taken));
            }
            // The panic has been logged, and the jobs behind it must still run.
            let _ = catch_unwind(AssertUnwindSafe(job.work));
            may_have_traced |= job.may_trace;
            // Done while the claim is held, so that the next job has less to wait for this thread.
            let is_relieved = may_have_traced && self.add_thread(owner).is_ok();
            if let Some(pid) = job.pid {
                lock(&self.state).claimed.remove(&pid);
                self.changed.notify_all();
            }
            if is_relieved {
                break;
            }
        }
        !may_have_traced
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

pub fn log_failure(pid: Pid, result: Result<()>) {
    match result {
        Ok(()) | Err(Error::Gone) => {}
        Err(error) => log::warn!("cannot adopt process {pid}: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use std::{
        cell::RefCell,
        sync::{Arc, RwLock},
    };

    use super::*;

    #[test]
    fn one_user_s_stuck_jobs_take_few_threads_and_all_run_in_the_end() {
        let (jobs, gate) = (
            &*Box::leak(Box::new(Jobs::new(drop))),
            Arc::new(RwLock::new(())),
        );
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
    fn a_thread_that_may_have_traced_ends_and_runs_nothing_else() {
        thread_local!(static UNTIL_END: RefCell<Option<mpsc::Sender<()>>> = RefCell::default());
        let (jobs, (done, finished)) = (&*Box::leak(Box::new(Jobs::new(drop))), mpsc::channel());
        for _ in 0..4 * THREADS_EACH {
            let done = done.clone();
            jobs.run_as(Owner::Agent, Some(Pid::from_raw(7)), move || {
                if UNTIL_END.replace(Some(done.clone())).is_none() {
                    done.send(()).unwrap();
                }
            });
        }
        drop(done);
        assert_eq!(finished.iter().count(), 4 * THREADS_EACH);
        assert!(jobs.settle(Duration::from_secs(60)));
    }

    #[test]
    fn keyed_jobs_wait_once_each_and_only_so_many() {
        let (jobs, gate) = (
            &*Box::leak(Box::new(Jobs::new(drop))),
            Arc::new(RwLock::new(())),
        );
        let (closed, (done, finished)) = (gate.write().unwrap(), mpsc::channel());
        let (owner, pid) = (Owner::Processes(1), Pid::from_raw(7));
        let (started, starts) = mpsc::channel();
        for _ in 0..THREADS_EACH {
            let (gate, started) = (Arc::clone(&gate), started.clone());
            jobs.spawn(owner, None, move || drop((started.send(()), gate.read())));
            starts.recv().unwrap();
        }
        for number in (0..2 * MAX_WAITING as i32).flat_map(|it| [it, it]) {
            let (key, done) = ((pid, number), done.clone());
            jobs.spawn_once(owner, key, move || done.send(number).unwrap());
        }
        assert_eq!([jobs.stalled(1), jobs.stalled(1)], [vec![], vec![pid]]);
        drop((closed, done));
        let mut ran = Vec::from_iter(finished);
        ran.sort_unstable();
        assert_eq!(ran, Vec::from_iter(0..MAX_WAITING as i32));
    }
}
