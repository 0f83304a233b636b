//! Takes receipts off the forwarding path. A draft that has been pushed survives this process.
//!
//! While the disk works, a full queue makes sessions wait. While it fails, drafts gather in the
//! ring, and those that do not fit are counted.

mod local;

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    thread::JoinHandle,
    time::Duration,
};

use guard_engine::receipt::Draft;
use guard_host::{
    receipts::{Fill, Producer, WriterStatus},
    sync::lock,
};
pub use local::LocalWriter;
use tokio::sync::oneshot;

use crate::quota::Permit;

/// How many drafts may be ahead of a signer that works.
const CAPACITY: usize = 4096;
/// A batch gathers for this long, so that a busy session does not wake a thread for every call.
const GATHER: Duration = Duration::from_millis(4);
const RETRY: Duration = Duration::from_millis(1);

/// Tells a waiting call whether its receipt was stored.
struct Waiter {
    stored: oneshot::Sender<bool>,
    refuses_on_failure: bool,
}

/// What is held for a draft until the signer has tried to store it.
#[derive(Default)]
struct Ticket {
    waiter: Option<Waiter>,
    /// Counts the draft against its user's limit on unsigned receipts.
    _permit: Option<Permit>,
}

struct State {
    ring: Producer,
    /// Each with the position at which its draft starts.
    tickets: VecDeque<(u64, Ticket)>,
    status: WriterStatus,
    is_pump_asleep: bool,
    is_closed: bool,
}

struct Channel {
    state: Mutex<State>,
    news: Condvar,
}

/// Closes the channel when the last queue is dropped.
struct Sender(Arc<Channel>);

/// Takes drafts of receipts from the sessions. A thread of its own has them signed and stored.
#[derive(Clone)]
pub struct ReceiptQueue {
    sender: Arc<Sender>,
    pub digest_key: [u8; 32],
}

impl ReceiptQueue {
    /// `store` has the signer go on towards the given end of the `ring`. The thread that calls it
    /// ends once every clone of the queue has been dropped, and all is stored or cannot be.
    pub fn start(
        digest_key: [u8; 32],
        (ring, status): (Producer, WriterStatus),
        store: impl FnMut(Fill) -> Option<WriterStatus> + Send + 'static,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let state = State {
            ring,
            tickets: VecDeque::new(),
            status,
            is_pump_asleep: false,
            is_closed: false,
        };
        let channel = Arc::new(Channel {
            state: Mutex::new(state),
            news: Condvar::new(),
        });
        let sender = Arc::new(Sender(Arc::clone(&channel)));
        let thread = thread::Builder::new().name("guard-receipts".into());
        let pump = thread.spawn(move || channel.pump(store))?;
        Ok((Self { sender, digest_key }, pump))
    }

    pub(crate) fn status(&self) -> WriterStatus {
        lock(&self.sender.0.state).status
    }

    /// For what happens outside a session's flow. If the queue is full, the whole thread waits.
    pub fn push_now(&self, draft: Draft) {
        while self.sender.0.offer(&draft, Ticket::default()).is_err() {
            thread::sleep(RETRY);
        }
    }

    pub async fn push(&self, draft: Draft, permit: Option<Permit>) {
        self.send(&draft, None, permit).await;
    }

    /// Says whether the receipt reached the disk. If not and `refuses_on_failure`, it never will.
    pub(crate) async fn push_and_wait(
        &self,
        draft: Draft,
        permit: Option<Permit>,
        refuses_on_failure: bool,
    ) -> bool {
        let (stored, outcome) = oneshot::channel();
        let waiter = Waiter {
            stored,
            refuses_on_failure,
        };
        self.send(&draft, Some(waiter), permit).await;
        outcome.await.unwrap_or(false)
    }

    async fn send(&self, draft: &Draft, waiter: Option<Waiter>, _permit: Option<Permit>) {
        let mut ticket = Ticket { waiter, _permit };
        while let Err(refused) = self.sender.0.offer(draft, ticket) {
            ticket = refused;
            tokio::time::sleep(RETRY).await;
        }
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.news.notify_one();
    }
}

impl Ticket {
    /// Whether the receipt would be untrue after a failure, since its call is then refused.
    fn lapses_on_failure(&self) -> bool {
        (self.waiter.as_ref()).is_some_and(|waiter| waiter.refuses_on_failure)
    }
}

impl Channel {
    /// Gives the ticket back if the caller has to wait.
    fn offer(&self, draft: &Draft, ticket: Ticket) -> Result<(), Ticket> {
        let mut state = lock(&self.state);
        let start = state.ring.fill().end;
        if state.tickets.len() >= CAPACITY {
            return Err(ticket);
        } else if state.ring.append(draft) {
            state.tickets.push_back((start, ticket));
        } else if !state.status.failing {
            return Err(ticket);
        } else if !ticket.lapses_on_failure() {
            state.ring.count_lost();
        }
        if std::mem::take(&mut state.is_pump_asleep) {
            drop(state);
            self.news.notify_one();
        }
        Ok(())
    }

    fn pump(&self, mut store: impl FnMut(Fill) -> Option<WriterStatus>) {
        // The last worker may have left drafts.
        let mut fill = lock(&self.state).ring.fill();
        loop {
            let answer = store(fill).inspect(WriterStatus::schedule_this_thread);
            let mut state = lock(&self.state);
            state.take_answer(answer, fill);
            let is_behind = !state.status.failing && state.status.position < fill.end;
            if !is_behind {
                state = self.await_work(state, fill);
                if state.is_closed && state.ring.fill() == fill {
                    return;
                }
                let is_awaited =
                    (state.tickets.front()).is_some_and(|front| front.1.waiter.is_some());
                if !is_awaited && !state.is_closed {
                    drop(state);
                    thread::sleep(GATHER);
                    state = lock(&self.state);
                }
            }
            fill = state.ring.fill();
        }
    }

    fn await_work<'a>(&self, state: MutexGuard<'a, State>, seen: Fill) -> MutexGuard<'a, State> {
        let time_limit = state.status.due_in.unwrap_or(Duration::MAX);
        let is_idle = |state: &mut State| {
            state.is_pump_asleep = !state.is_closed && state.ring.fill() == seen;
            state.is_pump_asleep
        };
        let waited = self.news.wait_timeout_while(state, time_limit, is_idle);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.is_pump_asleep = false;
        state
    }
}

impl State {
    /// With no answer the signer has gone, and the drafts stay for the next one.
    fn take_answer(&mut self, answer: Option<WriterStatus>, asked: Fill) {
        self.status = answer.unwrap_or(WriterStatus {
            failing: true,
            due_in: None,
            ..self.status
        });
        let WriterStatus {
            position, failing, ..
        } = self.status;
        self.ring.release(position);
        let tried = if failing { asked.end } else { position };
        while let Some((start, ticket)) = self.tickets.pop_front_if(|(start, _)| *start < tried) {
            let is_stored = start < position;
            if !is_stored && ticket.lapses_on_failure() {
                self.ring.withdraw(start);
            }
            if let Some(waiter) = ticket.waiter {
                let _ = waiter.stored.send(is_stored);
            }
        }
    }
}
