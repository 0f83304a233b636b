//! Each user's share of the memory, time and threads on which all sessions run.

mod buffers;
mod schedule;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

pub use buffers::BufferBudget;
use guard_host::quota::{Budget, Limit, Quota, budget};
use prometheus::IntCounterVec;
use tokio::sync::Semaphore;

/// How often the log repeats that one user is at one limit.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// An eighth of the queue, and of the resolver's threads.
const RECEIPTS_EACH: usize = 512;
const LOOKUPS_EACH: usize = 16;
/// A user who has no more than this in a pool is not refused for what is in the others.
const SMALL_BYTES: usize = 1 << 20;

/// One of a user's receipts or look-ups in progress. Any thread can give it back by dropping it.
pub type Permit = tokio::sync::OwnedSemaphorePermit;

/// The resource that a [`Reservation`] is taken from.
#[derive(Clone, Copy)]
pub enum Pool {
    Relay,
    Http,
    Tap,
    Sessions,
    Connections,
    Control,
}

#[derive(Default)]
struct Usage([Cell<usize>; 6]);

impl Usage {
    #[expect(clippy::indexing_slicing, reason = "there is a cell for each pool")]
    fn of(&self, pool: Pool) -> &Cell<usize> {
        &self.0[pool as usize]
    }
}

/// What all users have together.
struct Host {
    budget: Budget,
    usage: Usage,
    connections: Quota,
    limited: Option<IntCounterVec>,
    large_frames: buffers::LargeFramePermits,
    turns: schedule::HostSchedule,
}

/// Every user's quota.
pub struct Quotas {
    host: Rc<Host>,
    users: RefCell<HashMap<u32, Rc<UserQuota>>>,
    /// One task reads all tapped sessions in order, so it takes its turns as one user.
    pub tap: Rc<UserQuota>,
}

/// What one user has in use of the worker's memory, time and threads.
pub struct UserQuota {
    /// The tap has none.
    uid: Option<u32>,
    host: Rc<Host>,
    usage: Usage,
    large_frames: buffers::BySender,
    turns: schedule::UserSchedule,
    logged: RefCell<HashMap<Limit, Instant>>,
    receipts: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
}

impl Host {
    /// How much more large messages of all kinds can take.
    fn large_room(&self) -> usize {
        let pools = [Pool::Http, Pool::Tap].map(|pool| self.usage.of(pool).get());
        let taken = pools.iter().sum::<usize>() + self.large_frames.bytes();
        self.budget.large_messages().saturating_sub(taken)
    }

    fn new(budget: Budget, limited: Option<IntCounterVec>) -> Rc<Self> {
        Rc::new(Self {
            budget,
            usage: Usage::default(),
            connections: Quota::connections(),
            limited,
            large_frames: buffers::LargeFramePermits::default(),
            turns: schedule::HostSchedule::new(budget),
        })
    }
}

impl Quotas {
    pub fn new(limited: IntCounterVec) -> Self {
        Self::within(budget(), limited)
    }

    fn within(budget: Budget, limited: IntCounterVec) -> Self {
        let host = Host::new(budget, Some(limited));
        Self {
            tap: UserQuota::new(None, &host),
            users: RefCell::default(),
            host,
        }
    }

    pub fn of(&self, uid: u32) -> Rc<UserQuota> {
        let mut users = self.users.borrow_mut();
        if !users.contains_key(&uid) {
            users.retain(|_, user| Rc::strong_count(user) > 1 || user.has_work_out());
        }
        Rc::clone((users.entry(uid)).or_insert_with(|| UserQuota::new(Some(uid), &self.host)))
    }
}

impl UserQuota {
    fn new(uid: Option<u32>, host: &Rc<Host>) -> Rc<Self> {
        Rc::new(Self {
            uid,
            host: Rc::clone(host),
            usage: Usage::default(),
            large_frames: buffers::BySender::default(),
            turns: schedule::UserSchedule::default(),
            logged: RefCell::default(),
            receipts: Arc::new(Semaphore::new(RECEIPTS_EACH)),
            lookups: Arc::new(Semaphore::new(LOOKUPS_EACH)),
        })
    }

    /// A quota with a user's limits that is part of no host's totals, and of no metric.
    pub fn standalone() -> Rc<Self> {
        Self::new(None, &Host::new(budget(), None))
    }

    fn has_work_out(&self) -> bool {
        self.receipts.available_permits() < RECEIPTS_EACH
            || self.lookups.available_permits() < LOOKUPS_EACH
    }

    /// Counts that the user has reached a limit, and logs that now and then.
    pub fn note(&self, limit: Limit) {
        let Some(limited) = &self.host.limited else {
            return;
        };
        let (label, effect) = limit.words();
        let now = Instant::now();
        limited.with_label_values(&[label]).inc();
        let mut logged = self.logged.borrow_mut();
        if (logged.get(&limit)).is_none_or(|last| now.duration_since(*last) > LOG_INTERVAL) {
            logged.insert(limit, now);
            let who = (self.uid).map_or("the tap".into(), |uid| format!("user {uid}"));
            log::warn!("{who} is at the limit `{label}`: {effect}");
        }
    }

    pub async fn receipt_permit(&self) -> Option<Permit> {
        self.acquire(&self.receipts, Limit::Receipts).await
    }

    pub fn uid(&self) -> Option<u32> {
        self.uid
    }

    pub async fn lookup_permit(&self) -> Option<Permit> {
        self.acquire(&self.lookups, Limit::Lookups).await
    }

    async fn acquire(&self, permits: &Arc<Semaphore>, limit: Limit) -> Option<Permit> {
        if let Ok(permit) = Arc::clone(permits).try_acquire_owned() {
            return Some(permit);
        }
        self.note(limit);
        Arc::clone(permits).acquire_owned().await.ok()
    }

    /// An empty reservation, to be resized.
    pub fn reserve(self: &Rc<Self>, pool: Pool) -> Reservation {
        Reservation {
            user: Rc::clone(self),
            pool,
            amount: 0,
        }
    }

    /// `None`, noted, if the user's share does not allow it.
    pub fn take(self: &Rc<Self>, pool: Pool, amount: usize) -> Option<Reservation> {
        let mut reservation = self.reserve(pool);
        reservation.resize(amount).then_some(reservation)
    }

    fn limits_of(&self, pool: Pool) -> (Quota, Limit) {
        match pool {
            Pool::Relay => (self.host.budget.relay(), Limit::RelayMemory),
            Pool::Http => (self.host.budget.http(), Limit::HttpMemory),
            Pool::Tap => (self.host.budget.tap(), Limit::TapMemory),
            Pool::Sessions => (self.host.budget.session_memory(), Limit::SessionMemory),
            Pool::Connections => (self.host.connections, Limit::Connections),
            Pool::Control => (Quota::CONTROL, Limit::Control),
        }
    }

    fn has_room(&self, pool: Pool, more: usize) -> bool {
        let [mine, total] =
            [&self.usage, &self.host.usage].map(|usage| usage.of(pool).get() + more);
        let is_large = matches!(pool, Pool::Http | Pool::Tap) && mine > SMALL_BYTES;
        self.limits_of(pool).0.admits(mine, total) && (!is_large || more <= self.host.large_room())
    }
}

/// A part of one user's share, until it is dropped.
pub struct Reservation {
    user: Rc<UserQuota>,
    pool: Pool,
    amount: usize,
}

impl Reservation {
    /// False, noted and with nothing changed, if it would grow beyond the share.
    pub fn resize(&mut self, amount: usize) -> bool {
        if amount > self.amount && !self.user.has_room(self.pool, amount - self.amount) {
            self.user.note(self.user.limits_of(self.pool).1);
            return false;
        }
        self.force(amount);
        true
    }

    /// Resizes it whatever the limit, for bytes that are in memory already.
    pub fn force(&mut self, amount: usize) {
        for usage in [&self.user.usage, &self.user.host.usage] {
            usage.of(self.pool).update(|sum| sum - self.amount + amount);
        }
        let has_shrunk = amount < std::mem::replace(&mut self.amount, amount);
        if has_shrunk && matches!(self.pool, Pool::Http | Pool::Tap) {
            self.user.host.wake_waiters();
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force(0);
    }
}

#[cfg(test)]
mod tests;
