//! The memory of one direction of a relayed session. What does not fit waits unread in its pipe.
//!
//! Half-read frames could fill a share, so that none could end. So a direction that runs out asks
//! for a permit: room for a whole frame, which it gives back once that frame has gone. Once the frame
//! is judged its size is known, and the permit shrinks to that, so a slow reader holds no more.
//! One frame in each direction may start in what such readers leave, and grow as they go on.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker},
    time::Duration,
};

use guard_engine::{MAX_FRAME_BYTES, Side};
use guard_host::quota::Limit;
use tokio::time::{Instant, Sleep, sleep};

use super::{Host, Pool, Reservation, UserQuota};

/// Each direction has this much of its own, so a small message never waits.
const OWN_BYTES: usize = 16 * 1024;
/// No read is larger.
const STEP_BYTES: usize = 256 * 1024;
/// A permit that another direction waits for is lost if its frame moves more slowly than this.
const PACE: (usize, Duration) = (4 << 20, Duration::from_secs(10));
/// How many are told at once that a share has room again.
const MAX_WOKEN: usize = 8;

/// The permits for large frames that have been granted, and the queue for more.
#[derive(Default)]
pub(super) struct LargeFramePermits {
    taken: BySender,
    /// How many permits are too short for a frame of any size. Two could wait for each other.
    short: BySender,
    waiting: RefCell<Vec<Weak<LargeFramePermit>>>,
}

/// A sum for each direction, by who sends.
#[derive(Default)]
pub(super) struct BySender(Cell<usize>, Cell<usize>);

impl BySender {
    fn of(&self, from: Side) -> &Cell<usize> {
        match from {
            Side::Client => &self.0,
            Side::Server => &self.1,
        }
    }
}

impl LargeFramePermits {
    pub fn bytes(&self) -> usize {
        self.taken.0.get() + self.taken.1.get()
    }
}

/// Room for one large frame, or a place in the queue for that.
struct LargeFramePermit {
    user: Rc<UserQuota>,
    from: Side,
    /// 0 until it is granted.
    bytes: Cell<usize>,
    is_short: Cell<bool>,
    /// Absent unless it is in the queue.
    waker: RefCell<Option<Waker>>,
    waits_since: Cell<Instant>,
}

/// Charges one direction's buffers to its user, and says how much more it may read.
pub struct BufferBudget {
    from: Side,
    reservation: Reservation,
    incoming: usize,
    outgoing: usize,
    /// A buffer is freed only when the last of it has been written.
    outgoing_peak: usize,
    /// For the frame that is being read, and for one that is being written.
    permit: Option<Rc<LargeFramePermit>>,
    written_from: Option<Rc<LargeFramePermit>>,
    /// These two count from the start of the timer.
    moved: usize,
    was_kept_waiting: bool,
    timer: Option<Pin<Box<Sleep>>>,
}

impl BufferBudget {
    pub fn new(user: &Rc<UserQuota>, from: Side) -> Self {
        Self {
            from,
            reservation: user.reserve(Pool::Relay),
            incoming: 0,
            outgoing: 0,
            outgoing_peak: 0,
            permit: None,
            written_from: None,
            moved: 0,
            was_kept_waiting: false,
            timer: None,
        }
    }

    /// Apart from a frame that is being written from its permit.
    fn held(&self) -> usize {
        match self.written_from {
            Some(_) => self.incoming,
            None => self.incoming + self.outgoing_peak,
        }
    }

    fn permit_bytes(&self) -> usize {
        self.permit.as_ref().map_or(0, |permit| permit.bytes.get())
    }

    fn has_room_in_permit(&self) -> bool {
        let covered = OWN_BYTES + self.reservation.amount + self.permit_bytes();
        (self.permit.as_ref()).is_some_and(|permit| {
            permit.is_granted() && (!permit.is_short.get() || self.held() < covered)
        })
    }

    /// Whether the user's share is so full that only small reads are made.
    pub fn is_tight(&self) -> bool {
        !self.reservation.user.has_room(Pool::Relay, STEP_BYTES)
    }

    /// True, and noted, if the agent has too little memory for a frame that the engine would take.
    pub fn is_over_budget(&self, incoming: usize) -> bool {
        let largest = self.reservation.user.host.budget.largest_frame();
        let is_over = incoming > largest && largest < MAX_FRAME_BYTES;
        if is_over {
            self.reservation.user.note(Limit::MemoryCap);
        }
        is_over
    }

    /// The most that the next read may take.
    pub fn room(&self) -> usize {
        if !self.is_tight() {
            STEP_BYTES
        } else if self.has_room_in_permit() {
            OWN_BYTES
        } else {
            OWN_BYTES.saturating_sub(self.held())
        }
    }

    /// For when there is input. Ready once some of it may be read.
    pub fn poll_room(&mut self, context: &Context<'_>) -> Poll<()> {
        if self.room() > 0 {
            return Poll::Ready(());
        }
        let user = &self.reservation.user;
        let is_new = self.permit.is_none();
        let permit = self.permit.get_or_insert_with(|| {
            Rc::new(LargeFramePermit {
                user: Rc::clone(user),
                from: self.from,
                bytes: Cell::new(0),
                is_short: Cell::new(false),
                waker: RefCell::default(),
                waits_since: Cell::new(Instant::now()),
            })
        });
        if permit
            .waker
            .replace(Some(context.waker().clone()))
            .is_none()
        {
            permit.waits_since.set(Instant::now());
            (user.host.large_frames.waiting.borrow_mut()).push(Rc::downgrade(permit));
            user.host.wake_waiters();
        }
        if self.has_room_in_permit() {
            return Poll::Ready(());
        }
        if is_new {
            user.note(Limit::RelayMemory);
        }
        self.was_kept_waiting = true;
        Poll::Pending
    }

    /// Takes note of the bytes that have yet to be judged, and of those yet to be written.
    pub fn update(&mut self, incoming: usize, outgoing: usize) {
        let before = self.held();
        let reserved = self.reservation.amount;
        let moved = incoming.abs_diff(self.incoming) + outgoing.abs_diff(self.outgoing);
        self.moved = self.moved.saturating_add(moved);
        self.outgoing_peak = match outgoing {
            0 => 0,
            _ => self.outgoing_peak + outgoing.saturating_sub(self.outgoing),
        };
        let has_frame_left = incoming < self.incoming && incoming <= OWN_BYTES + STEP_BYTES;
        (self.incoming, self.outgoing) = (incoming, outgoing);
        let mut has_freed = self.written_from.take_if(|_| outgoing == 0).is_some();
        let is_done = self.held() < before && self.held() <= OWN_BYTES + STEP_BYTES;
        if let Some(permit) = self.permit.take_if(|_| is_done || has_frame_left) {
            has_freed = true;
            if permit.is_granted() && self.outgoing_peak > STEP_BYTES {
                permit.resize(self.outgoing_peak, false);
                self.written_from = Some(permit);
            }
        }
        let beyond = self.held().saturating_sub(OWN_BYTES + self.permit_bytes());
        self.reservation.force(beyond);
        if has_freed || self.reservation.amount < reserved {
            self.timer.take_if(|_| has_freed);
            self.reservation.user.host.wake_waiters();
        }
    }

    /// Ready, and noted, if the frame must go to make way for another.
    pub fn poll_stalled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while self.permit_bytes() > 0 || self.written_from.is_some() {
            if self.timer.is_none() {
                self.start_measuring_pace();
            }
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(PACE.1)));
            std::task::ready!(timer.as_mut().poll(context));
            self.timer = None;
            if self.moved < PACE.0 && self.is_in_the_way() {
                self.reservation.user.note(Limit::StalledFrame);
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    pub(super) fn start_measuring_pace(&mut self) {
        self.moved = 0;
        self.was_kept_waiting =
            (self.permit.as_ref()).is_some_and(|permit| permit.waker.borrow().is_some());
    }

    /// A frame that has had to wait for room is not to blame for its pace, even if it has room now.
    ///
    /// A frame that is half written can go only with its session. That is too much to ask for the
    /// same user's other messages, which wait as they would behind a full pipe, for those of a
    /// user who has another permit, or for a short wait.
    pub(super) fn is_in_the_way(&self) -> bool {
        let user = &self.reservation.user;
        let is_half_written = self.written_from.is_some();
        let quota = user.host.budget.large_frames();
        let waiting = user.host.large_frames.waiting.borrow();
        let others = waiting.iter().filter_map(Weak::upgrade);
        others.filter(|other| other.from == self.from).any(|other| {
            let theirs = other.user.large_frames.of(other.from).get();
            if Rc::ptr_eq(&other.user, user) {
                !is_half_written && !self.was_kept_waiting
            } else if is_half_written {
                theirs == other.bytes.get() && other.waits_since.get().elapsed() >= PACE.1
            } else if self.was_kept_waiting {
                theirs == 0
            } else {
                theirs + quota.modest <= quota.each
            }
        })
    }
}

impl Drop for BufferBudget {
    fn drop(&mut self) {
        (self.permit, self.written_from) = (None, None);
        self.reservation.force(0);
        self.reservation.user.host.wake_waiters();
    }
}

impl LargeFramePermit {
    fn is_granted(&self) -> bool {
        self.bytes.get() > 0
    }

    fn sums(&self) -> [&Cell<usize>; 2] {
        [&self.user.large_frames, &self.user.host.large_frames.taken].map(|held| held.of(self.from))
    }

    fn resize(&self, bytes: usize, is_short: bool) {
        let was_short = usize::from(self.is_short.replace(is_short));
        let short = self.user.host.large_frames.short.of(self.from);
        short.update(|count| count - was_short + usize::from(is_short));
        let before = self.bytes.replace(bytes);
        (self.sums().iter()).for_each(|sum| sum.update(|sum| sum - before + bytes));
    }

    /// Says whether the permit is new or has grown.
    fn try_grant(&self) -> bool {
        let host = &self.user.host;
        let own = self.bytes.get();
        let frame = host.budget.largest_frame();
        let [mine, total] = self.sums().map(|sum| sum.get() - own);
        let mut bytes = host.budget.large_frames().room(mine, total).min(frame);
        // HTTP and the tap must not be able to keep all relayed messages waiting.
        if host.large_frames.bytes() > own {
            bytes = bytes.min(own + host.large_room());
        }
        let may_be_short = self.is_short.get() || host.large_frames.short.of(self.from).get() == 0;
        let fits = bytes == frame || (may_be_short && bytes >= own + STEP_BYTES);
        if fits {
            self.resize(bytes, bytes < frame);
        }
        fits
    }
}

impl Drop for LargeFramePermit {
    fn drop(&mut self) {
        self.resize(0, false);
    }
}

impl Host {
    /// Wakes those who can go on. A user who gets a permit goes behind the other users.
    pub(super) fn wake_waiters(&self) {
        let mut waiting = self.large_frames.waiting.borrow_mut();
        let mut served = Vec::new();
        let mut woken = 0;
        waiting.retain(|permit| {
            let Some(permit) = permit.upgrade() else {
                return false;
            };
            if permit.try_grant() {
                served.push(permit.user.uid);
            } else if woken < MAX_WOKEN && permit.user.has_room(Pool::Relay, STEP_BYTES) {
                woken += 1;
            } else {
                return true;
            }
            permit.waker.take().into_iter().for_each(Waker::wake);
            false
        });
        if !served.is_empty() {
            waiting.sort_by_key(|permit| {
                permit
                    .upgrade()
                    .is_some_and(|permit| served.contains(&permit.user.uid))
            });
        }
    }
}
