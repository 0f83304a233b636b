//! The memory of one direction of a relayed session. What does not fit waits unread in its pipe.
//!
//! Half-read frames could fill a share, so that none could end. So a direction that runs out asks
//! for a berth: room for a whole frame, which it gives back once that frame has gone. Once the frame
//! is judged its size is known, and the berth shrinks to that, so a slow reader holds no more.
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

use super::{Draw, Host, Pool, User};

/// Each direction has this much of its own, so a small message never waits.
const OWN_BYTES: usize = 16 * 1024;
/// No read is larger.
const STEP_BYTES: usize = 256 * 1024;
/// A berth that another direction waits for is lost if its frame moves more slowly than this.
const PACE: (usize, Duration) = (4 << 20, Duration::from_secs(10));
/// How many are told at once that a share has room again.
const MAX_WOKEN: usize = 8;

#[derive(Default)]
pub(super) struct Berths {
    taken: Held,
    /// How many berths are too short for a frame of any size. Two could wait for each other.
    short: Held,
    waiting: RefCell<Vec<Weak<Claim>>>,
}

/// A sum for each direction, by who sends.
#[derive(Default)]
pub(super) struct Held(Cell<usize>, Cell<usize>);

impl Held {
    fn of(&self, from: Side) -> &Cell<usize> {
        match from {
            Side::Client => &self.0,
            Side::Server => &self.1,
        }
    }
}

impl Berths {
    pub fn bytes(&self) -> usize {
        self.taken.0.get() + self.taken.1.get()
    }
}

/// A berth, or a place in the queue for one.
struct Claim {
    user: Rc<User>,
    from: Side,
    /// 0 until it is granted.
    bytes: Cell<usize>,
    is_short: Cell<bool>,
    /// Absent unless it is in the queue.
    waker: RefCell<Option<Waker>>,
    waits_since: Cell<Instant>,
}

pub struct Tab {
    from: Side,
    draw: Draw,
    incoming: usize,
    outgoing: usize,
    /// A buffer is freed only when the last of it has been written.
    outgoing_peak: usize,
    /// For the frame that is being read, and for one that is being written.
    claim: Option<Rc<Claim>>,
    written_from: Option<Rc<Claim>>,
    moved: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Tab {
    pub fn new(user: &Rc<User>, from: Side) -> Self {
        Self {
            from,
            draw: user.draw(Pool::Relay),
            incoming: 0,
            outgoing: 0,
            outgoing_peak: 0,
            claim: None,
            written_from: None,
            moved: 0,
            timer: None,
        }
    }

    /// Apart from a frame that is being written from its berth.
    fn held(&self) -> usize {
        match self.written_from {
            Some(_) => self.incoming,
            None => self.incoming + self.outgoing_peak,
        }
    }

    fn berth_bytes(&self) -> usize {
        self.claim.as_ref().map_or(0, |it| it.bytes.get())
    }

    fn has_room_in_berth(&self) -> bool {
        let covered = OWN_BYTES + self.draw.amount + self.berth_bytes();
        (self.claim.as_ref())
            .is_some_and(|it| it.is_granted() && (!it.is_short.get() || self.held() < covered))
    }

    /// Whether the user's share is so full that only small reads are made.
    pub fn is_tight(&self) -> bool {
        !self.draw.user.has_room(Pool::Relay, STEP_BYTES)
    }

    /// True, and noted, if the agent has too little memory for a frame that the engine would take.
    pub fn is_over_budget(&self, incoming: usize) -> bool {
        let largest = self.draw.user.host.budget.largest_frame();
        let is_over = incoming > largest && largest < MAX_FRAME_BYTES;
        if is_over {
            self.draw.user.note(Limit::MemoryCap);
        }
        is_over
    }

    /// The most that the next read may take.
    pub fn room(&self) -> usize {
        if !self.is_tight() {
            STEP_BYTES
        } else if self.has_room_in_berth() {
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
        let (user, is_new) = (&self.draw.user, self.claim.is_none());
        let claim = self.claim.get_or_insert_with(|| {
            Rc::new(Claim {
                user: Rc::clone(user),
                from: self.from,
                bytes: Cell::new(0),
                is_short: Cell::new(false),
                waker: RefCell::default(),
                waits_since: Cell::new(Instant::now()),
            })
        });
        if claim.waker.replace(Some(context.waker().clone())).is_none() {
            claim.waits_since.set(Instant::now());
            (user.host.berths.waiting.borrow_mut()).push(Rc::downgrade(claim));
            user.host.review();
        }
        if self.has_room_in_berth() {
            return Poll::Ready(());
        }
        if is_new {
            user.note(Limit::RelayMemory);
        }
        Poll::Pending
    }

    /// Takes note of the bytes that have yet to be judged, and of those yet to be written.
    pub fn settle(&mut self, incoming: usize, outgoing: usize) {
        let (before, drawn) = (self.held(), self.draw.amount);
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
        if let Some(claim) = self.claim.take_if(|_| is_done || has_frame_left) {
            has_freed = true;
            if claim.is_granted() && self.outgoing_peak > STEP_BYTES {
                claim.resize(self.outgoing_peak, false);
                self.written_from = Some(claim);
            }
        }
        let beyond = self.held().saturating_sub(OWN_BYTES + self.berth_bytes());
        self.draw.force(beyond);
        if has_freed || self.draw.amount < drawn {
            self.timer.take_if(|_| has_freed);
            self.draw.user.host.review();
        }
    }

    /// Ready, and noted, if the frame must go to make way for another.
    pub fn poll_stalled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while self.berth_bytes() > 0 || self.written_from.is_some() {
            let timer = self.timer.get_or_insert_with(|| {
                self.moved = 0;
                Box::pin(sleep(PACE.1))
            });
            std::task::ready!(timer.as_mut().poll(context));
            self.timer = None;
            if self.moved < PACE.0 && self.is_in_the_way() {
                self.draw.user.note(Limit::StalledFrame);
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }

    /// A frame that is half written can go only with its session. That is too much to ask for the
    /// same user's other messages, which wait as they would behind a full pipe, for those of a
    /// user who has another berth, or for a short wait.
    fn is_in_the_way(&self) -> bool {
        let (user, is_half_written) = (&self.draw.user, self.written_from.is_some());
        let is_kept_waiting = (self.claim.as_ref()).is_some_and(|it| it.waker.borrow().is_some());
        let quota = user.host.budget.berths();
        let waiting = user.host.berths.waiting.borrow();
        let others = waiting.iter().filter_map(Weak::upgrade);
        others.filter(|other| other.from == self.from).any(|other| {
            let theirs = other.user.berths.of(other.from).get();
            match Rc::ptr_eq(&other.user, user) {
                true => !is_half_written && !is_kept_waiting,
                false if is_half_written => {
                    theirs == other.bytes.get() && other.waits_since.get().elapsed() >= PACE.1
                }
                false if is_kept_waiting => theirs == 0,
                false => theirs + quota.modest <= quota.each,
            }
        })
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        (self.claim, self.written_from) = (None, None);
        self.draw.force(0);
        self.draw.user.host.review();
    }
}

impl Claim {
    fn is_granted(&self) -> bool {
        self.bytes.get() > 0
    }

    fn sums(&self) -> [&Cell<usize>; 2] {
        [&self.user.berths, &self.user.host.berths.taken].map(|held| held.of(self.from))
    }

    fn resize(&self, bytes: usize, is_short: bool) {
        let was_short = usize::from(self.is_short.replace(is_short));
        let short = self.user.host.berths.short.of(self.from);
        short.update(|count| count - was_short + usize::from(is_short));
        let before = self.bytes.replace(bytes);
        (self.sums().iter()).for_each(|sum| sum.update(|sum| sum - before + bytes));
    }

    /// Says whether the berth is new or has grown.
    fn try_grant(&self) -> bool {
        let (host, own) = (&self.user.host, self.bytes.get());
        let frame = host.budget.largest_frame();
        let [mine, total] = self.sums().map(|sum| sum.get() - own);
        let mut bytes = host.budget.berths().room(mine, total).min(frame);
        // HTTP and the tap must not be able to keep all relayed messages waiting.
        if host.berths.bytes() > own {
            bytes = bytes.min(own + host.large_room());
        }
        let may_be_short = self.is_short.get() || host.berths.short.of(self.from).get() == 0;
        let fits = bytes == frame || (may_be_short && bytes >= own + STEP_BYTES);
        if fits {
            self.resize(bytes, bytes < frame);
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.resize(0, false);
    }
}

impl Host {
    /// Wakes those who can go on. A user who gets a berth goes behind the other users.
    pub(super) fn review(&self) {
        let mut waiting = self.berths.waiting.borrow_mut();
        let (mut served, mut woken) = (Vec::new(), 0);
        waiting.retain(|claim| {
            let Some(claim) = claim.upgrade() else {
                return false;
            };
            if claim.try_grant() {
                served.push(claim.user.uid);
            } else if woken < MAX_WOKEN && claim.user.has_room(Pool::Relay, STEP_BYTES) {
                woken += 1;
            } else {
                return true;
            }
            claim.waker.take().into_iter().for_each(Waker::wake);
            false
        });
        if !served.is_empty() {
            waiting.sort_by_key(|it| it.upgrade().is_some_and(|it| served.contains(&it.user.uid)));
        }
    }
}
