//! Shares out the main thread's time, and the threads that judge large frames, by user.

use std::{cell::Cell, sync::Arc, time::Duration};

use guard_engine::MAX_BRIEF_FRAME_BYTES;
use guard_host::quota::{Budget, Limit};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    task::yield_now,
};

use super::UserQuota;
use crate::{runtime, runtime::JUDGING_THREADS};

/// What a user may take of the main thread before all the others have had their turn.
const SLICE: Duration = Duration::from_micros(200);
/// An estimate for a read and a write, with a nanosecond more for each byte.
const PASSING: Duration = Duration::from_micros(5);
const MAX_PASSING_BYTES: usize = 32 * 1024;
/// The clock also runs while the kernel gives the CPU to another process.
const MAX_OVERRUN: Duration = Duration::from_millis(4);

/// A larger frame is judged on another thread, if the user's last one took longer than [`COSTLY`].
const INLINE_BYTES_IF_COSTLY: usize = 2 * 1024;
const COSTLY: Duration = Duration::from_millis(1);
/// Larger frames can take seconds, and have threads of their own.
const MEDIUM_BYTES: usize = 1 << 20;

struct Threads {
    medium: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Threads {
    fn new(medium: usize, large: usize) -> Self {
        let [medium, large] = [medium, large].map(|count| Arc::new(Semaphore::new(count)));
        Self { medium, large }
    }

    fn for_frame(&self, len: usize) -> Arc<Semaphore> {
        Arc::clone(if len > MEDIUM_BYTES {
            &self.large
        } else {
            &self.medium
        })
    }
}

/// The judging threads that all users share.
pub(super) struct HostSchedule {
    threads: Threads,
    /// Who was charged last.
    latest: Cell<Option<u32>>,
}

impl HostSchedule {
    pub fn new(budget: Budget) -> Self {
        Self {
            threads: Threads::new(
                *JUDGING_THREADS,
                budget.large_threads().min(*JUDGING_THREADS),
            ),
            latest: Cell::default(),
        }
    }
}

/// One user's part of the main thread's time and of the judging threads.
pub(super) struct UserSchedule {
    threads: Threads,
    spent: Cell<Duration>,
    /// The [`runtime::idle_count`] that `spent` counts from.
    since: Cell<u64>,
    /// However many of the user's sessions wait, only its holder is ready to run.
    queue: Mutex<()>,
    is_costly: Cell<bool>,
}

impl Default for UserSchedule {
    fn default() -> Self {
        Self {
            threads: Threads::new(*JUDGING_THREADS / 2, *JUDGING_THREADS / 2),
            spent: Cell::default(),
            since: Cell::default(),
            queue: Mutex::default(),
            is_costly: Cell::default(),
        }
    }
}

impl UserQuota {
    /// Returns at once, unless the user has had their slice since the thread was last idle.
    pub async fn turn(&self) {
        let own = &self.turns;
        if own.since.replace(runtime::idle_count()) != runtime::idle_count() {
            own.spent.set(Duration::ZERO);
        }
        if own.spent.get() < SLICE {
            return;
        }
        let _first_in_line = own.queue.lock().await;
        let latest = &self.host.turns.latest;
        while own.spent.get() >= SLICE {
            latest.set(self.uid);
            yield_now().await;
            own.spent.update(|spent| spent.saturating_sub(SLICE));
            if latest.get() != self.uid {
                self.note(Limit::Turns);
            }
        }
    }

    /// For time spent on the main thread.
    pub fn charge(&self, time: Duration) {
        (self.turns.spent).update(|spent| (spent + time).min(MAX_OVERRUN));
        self.host.turns.latest.set(self.uid);
    }

    /// For moving bytes, which is too quick to be worth timing.
    pub fn charge_for_passing(&self, len: usize) {
        self.charge(PASSING + Duration::from_nanos(len.min(MAX_PASSING_BYTES) as u64));
    }

    pub fn may_judge_inline(&self, len: usize) -> bool {
        len <= INLINE_BYTES_IF_COSTLY
            || (len <= MAX_BRIEF_FRAME_BYTES && !self.turns.is_costly.get())
    }

    /// How long a frame took to judge, on whichever thread.
    pub fn learn_cost(&self, len: usize, time: Duration) {
        if (INLINE_BYTES_IF_COSTLY + 1..=MAX_BRIEF_FRAME_BYTES).contains(&len) {
            self.turns.is_costly.set(time > COSTLY);
        }
    }

    /// The right to a thread. Both queues are in order of arrival, so users take turns.
    pub async fn thread_for(&self, len: usize) -> impl Send + use<> {
        let mut permits: [Option<OwnedSemaphorePermit>; 2] = [None, None];
        let queues =
            [&self.turns.threads, &self.host.turns.threads].map(|threads| threads.for_frame(len));
        if queues.iter().any(|queue| queue.available_permits() == 0) && len > MEDIUM_BYTES {
            self.note(Limit::JudgingThreads);
        }
        for (permit, queue) in permits.iter_mut().zip(queues) {
            *permit = queue.acquire_owned().await.ok();
        }
        permits
    }
}
