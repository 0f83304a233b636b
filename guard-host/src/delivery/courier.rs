//! The thread that serves one sink, and decides when to take a turn.

use std::{
    io,
    path::Path,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use guard_engine::{Sink, SinkKind};

use super::{
    progress::ProgressFile,
    status::Tallies,
    turn::{Turn, Turns, name_of},
    watch::ChainWatch,
};
use crate::{sync::lock, wakeup::Wakeup};

/// The least time between two turns, in which receipts gather for one request.
const PACE: Duration = Duration::from_millis(200);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// After an answer such as 401, for somebody to mend the cause. A reload ends it.
const MISCONFIGURED_PAUSE: Duration = Duration::from_secs(30);
/// How long an idle sender is kept, with its connection.
const LINGER: Duration = Duration::from_secs(30);
/// The least time between two lines of the log about drops.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Whether a courier is to go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    /// The process exits: deliver until nothing is left or an attempt fails.
    Finishing,
    /// The policy no longer has the sink.
    Removed,
}

struct Orders {
    sink: Sink,
    phase: Phase,
    /// Something has changed that makes an attempt worthwhile at once.
    ends_backoff: bool,
}

/// Directs a courier from another thread.
pub struct Handle {
    shared: Arc<(Mutex<Orders>, Wakeup)>,
    /// Disconnects as the thread ends.
    running: Receiver<()>,
}

impl Handle {
    pub fn start(directory: &Path, sink: &Sink, tallies: &Arc<Tallies>) -> io::Result<Self> {
        // The first turn meets the same error, and reports it.
        let _ = ProgressFile::begin(directory, sink);
        let orders = Orders {
            sink: sink.clone(),
            phase: Phase::Running,
            ends_backoff: false,
        };
        let shared = Arc::new((Mutex::new(orders), Wakeup::new()?));
        let (alive, running) = mpsc::channel();
        let (directory, tallies) = (directory.to_owned(), Arc::clone(tallies));
        let for_thread = Arc::clone(&shared);
        let thread = thread::Builder::new().name("guard-delivery".into());
        thread.spawn(move || {
            let watch = ChainWatch::new(&directory);
            let courier = Courier {
                turns: Turns::new(directory),
                tallies,
                backoff: None,
                is_failing: false,
                last_request: Instant::now(),
                last_warning: None,
            };
            courier.run(&for_thread.0, &for_thread.1, &watch);
            drop(alive);
        })?;
        Ok(Self { shared, running })
    }

    /// False if it serves another sink.
    pub fn take_up(&self, sink: &Sink) -> bool {
        let is_same = lock(&self.shared.0).sink.is_same_as(sink);
        if is_same {
            self.order(|orders| orders.sink = sink.clone());
        }
        is_same
    }

    pub fn enter(&self, phase: Phase) {
        self.order(|orders| orders.phase = phase);
    }

    pub fn await_end(&self, deadline: Instant) {
        let _ = (self.running).recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }

    fn order(&self, change: impl FnOnce(&mut Orders)) {
        let mut orders = lock(&self.shared.0);
        change(&mut orders);
        orders.ends_backoff = true;
        self.shared.1.wake();
    }
}

struct Courier {
    turns: Turns,
    tallies: Arc<Tallies>,
    /// The last pause after a failure, and when it ends.
    backoff: Option<(Duration, Instant)>,
    is_failing: bool,
    last_request: Instant,
    last_warning: Option<Instant>,
}

impl Courier {
    fn run(mut self, orders: &Mutex<Orders>, wakeup: &Wakeup, watch: &ChainWatch) {
        loop {
            let (sink, phase) = self.take_orders(orders);
            if phase == Phase::Removed {
                if let Err(error) = self.turns.retire(&sink) {
                    log::warn!("{error:#}");
                }
                return self.report(&sink, false);
            }
            let turn = self.turns.take(&sink, self.backoff_left().is_zero());
            let pause = self.conclude(&sink, &turn);
            let is_settled = matches!(turn, Ok(Turn::Settled));
            let is_behind = is_settled && self.turns.batches.is_behind();
            match phase {
                Phase::Finishing if !is_settled => return,
                Phase::Running if !is_behind => {
                    let until = Instant::now() + pause.unwrap_or_default();
                    ChainWatch::pause(wakeup, PACE);
                    let left = until.saturating_duration_since(Instant::now());
                    watch.wait(wakeup, pause.map(|_| left));
                }
                _ => {}
            }
        }
    }

    fn take_orders(&mut self, orders: &Mutex<Orders>) -> (Sink, Phase) {
        let mut orders = lock(orders);
        if std::mem::take(&mut orders.ends_backoff) {
            self.backoff = None;
        }
        (orders.sink.clone(), orders.phase)
    }

    fn backoff_left(&self) -> Duration {
        let left = |(_, end): (_, Instant)| end.saturating_duration_since(Instant::now());
        self.backoff.map_or(Duration::ZERO, left)
    }

    /// Returns how soon the next turn is due, even with no new receipt.
    fn conclude(&mut self, sink: &Sink, turn: &anyhow::Result<Turn>) -> Option<Duration> {
        match turn {
            Ok(Turn::Postponed(asked)) => {
                self.report(sink, self.is_failing || !asked.is_zero());
                Some(self.backoff_left().max(*asked))
            }
            Ok(Turn::Settled) => {
                if self.is_failing && self.turns.tally.delivered > 0 {
                    log::info!("delivering to {} again", name_of(sink));
                }
                (self.backoff, self.last_request) = (None, Instant::now());
                self.report(sink, false);
                Some(Duration::ZERO)
            }
            Ok(Turn::Idle) => {
                self.backoff = None;
                self.report(sink, false);
                let left = LINGER.checked_sub(self.last_request.elapsed());
                self.turns.sender.take_if(|_| left.is_none());
                left.filter(|_| self.turns.sender.is_some())
            }
            Ok(Turn::Misconfigured(error)) => Some(self.fail(sink, error, MISCONFIGURED_PAUSE)),
            Err(error) => {
                let doubled = self.backoff.map(|(last, _)| MAX_BACKOFF.min(2 * last));
                Some(self.fail(sink, error, doubled.unwrap_or(FIRST_BACKOFF)))
            }
        }
    }

    fn fail(&mut self, sink: &Sink, error: &anyhow::Error, pause: Duration) -> Duration {
        if !self.is_failing {
            log::warn!("cannot deliver to {} for now: {error:#}", name_of(sink));
        }
        // So that a fleet does not return all at once after an outage.
        let random = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        let jittered = pause.mul_f64(1.0 - random / 4.0);
        self.backoff = Some((pause, Instant::now() + jittered));
        self.turns.tally.failed_attempts += 1;
        self.report(sink, true);
        jittered
    }

    fn report(&mut self, sink: &Sink, is_failing: bool) {
        let tally = std::mem::take(&mut self.turns.tally);
        let is_due = (self.last_warning).is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        // A rejection has been logged with its cause.
        if tally.dropped() > tally.rejected && is_due {
            let what = match sink.kind {
                SinkKind::Webhook { .. } => "notices that waited too long or found no room",
                SinkKind::Otlp { .. } => "receipts that are no longer on disk",
            };
            log::warn!("{} will not get {what}", name_of(sink));
            self.last_warning = Some(Instant::now());
        }
        let was_failing = std::mem::replace(&mut self.is_failing, is_failing);
        (self.tallies).add(&sink.kind, &tally, [was_failing, is_failing]);
    }
}
