//! Carries one session between a client and a server, and acts on each verdict.
//!
//! Each direction has its own back-pressure and ends on its own, as a pipe would.

mod direction;
mod draining;
mod endpoint;
mod journal;
mod outbox;
mod recognition;
mod recovery;
mod snapshot;
mod start;
mod verdicts;
mod waking;

use std::{future::poll_fn, io, pin::Pin, time::Duration};

use direction::Direction;
use guard_engine::{Answer, Side};
use guard_host::messages::Report;
use journal::Field;
pub(crate) use journal::{Journal, StagingPipe};
use recognition::StreamRecognition;
pub(crate) use snapshot::SavedRelay;
pub use start::Ends;
pub(crate) use start::Spliced;
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender},
        oneshot,
    },
    time::{Sleep, sleep},
};
use waking::Wake;

use crate::session::{HoldEvent, SessionDriver};

const SIDES: [Side; 2] = [Side::Client, Side::Server];

/// How long the start of a line is held, on a stream that may not be MCP, once no more comes.
const OPENING_TIMEOUT: Duration = Duration::from_millis(100);
/// After a read this large the other sessions get a turn.
const YIELD_AFTER_BYTES: usize = 32 * 1024;
/// How long a journal keeps the pages of a large frame for the next one.
const TRIM_AFTER: Duration = Duration::from_secs(1);

fn side_index(from: Side) -> usize {
    usize::from(from == Side::Server)
}

/// What the owner of a running [`Relay`] can tell it.
pub enum Command {
    Answer(Answer),
    /// See [`guard_host::messages::Request`] for these three.
    Quiesce,
    Drain,
    Resume,
    /// The splice has been undone.
    Stop,
    /// The worker is leaving, and the next one takes the session up.
    Suspend(oneshot::Sender<SavedRelay>),
}

/// The directions that are still open, by who sends on them.
struct Directions([Option<Direction>; 2]);

impl Directions {
    fn get(&self, from: Side) -> Option<&Direction> {
        self.0.get(side_index(from))?.as_ref()
    }

    fn get_mut(&mut self, from: Side) -> Option<&mut Direction> {
        self.0.get_mut(side_index(from))?.as_mut()
    }

    fn take(&mut self, from: Side) -> Option<Direction> {
        self.0.get_mut(side_index(from))?.take()
    }
}

type Signal = Pin<Box<dyn Future<Output = io::Result<()>>>>;

/// Carries one stdio session: reads each side, has each frame judged, and writes what is cleared.
pub struct Relay {
    session: u64,
    directions: Directions,
    driver: SessionDriver,

    journal: Option<Journal>,
    commands: UnboundedReceiver<Command>,
    reports: UnboundedSender<Report>,
    recognition: StreamRecognition,
    /// The client's side is no longer read, because the splice is being undone.
    quiesced: bool,
    /// The direction that must settle before the supervisor gets its reply.
    reply_after: Option<Side>,
    /// The directions whose questions are out, in the order that the answers will come.
    asking: std::collections::VecDeque<Side>,
    /// Fires when the start of a line, on a stream that may not be MCP, has stopped growing.
    opening_timer: Option<Pin<Box<Sleep>>>,
    /// Until this fires, the client may hold the first part of a frame that the relay never saw.
    late_join_timer: Option<Pin<Box<Sleep>>>,
    /// Fires when the journal is to give back the pages of a large frame.
    trim_timer: Option<Pin<Box<Sleep>>>,
    server_gone: Option<Signal>,
}

impl Relay {
    pub async fn run(mut self) {
        match self.carry().await {
            Ok(Some(receiver)) => return drop(receiver.send(self.suspend())),
            Ok(None) => {}
            Err(error) => {
                let pid = self.driver.info.process.pid;
                log::error!("closing the session of process {pid}: {error}");
            }
        }
        self.report(Report::Ended {
            session: self.session,
        });
    }

    /// Ends with the session, or with the order to suspend it.
    async fn carry(&mut self) -> anyhow::Result<Option<oneshot::Sender<SavedRelay>>> {
        let mut polled_first = Side::Client;
        loop {
            for from in SIDES {
                self.judge_input(from).await?;
            }
            self.follow_recognition();
            for from in SIDES {
                self.flush(from);
            }
            if SIDES.iter().all(|&from| self.is_flushed(from)) {
                self.driver.run_deferred();
            }
            if self.has_hold_to_resume() || self.drain_step() {
                continue;
            }
            if SIDES
                .iter()
                .all(|&from| self.directions.get(from).is_none())
            {
                return Ok(None);
            }
            polled_first = polled_first.opposite();
            match poll_fn(|context| self.poll_wake(context, polled_first)).await {
                Wake::Input(from) => self.take_input(from).await?,
                Wake::Stalled(from) => anyhow::ensure!(
                    self.directions
                        .get_mut(from)
                        .is_some_and(Direction::discard),
                    "a large message has stalled, and others wait for its memory"
                ),
                Wake::Room | Wake::Hold(HoldEvent::Ruled) => {}
                Wake::Hold(HoldEvent::Progress { to, line }) => self.send_progress(to, line),
                Wake::Broken(from) => self.close(from),
                Wake::Command(Command::Stop) => return Ok(None),
                Wake::Command(Command::Suspend(receiver)) => return Ok(Some(receiver)),
                Wake::Command(Command::Answer(answer)) => self.take_answer(answer).await?,
                Wake::Command(Command::Quiesce) => self.quiesce().await?,
                Wake::Command(Command::Drain) => self.reply_after = Some(Side::Server),
                Wake::Command(Command::Resume) => self.resume(),
                Wake::OpeningStalled => self.release_openings().await?,
            }
        }
    }

    async fn take_input(&mut self, from: Side) -> anyhow::Result<()> {
        self.driver.user.turn().await;
        let len = self.read(from);
        self.driver.user.charge_for_passing(len);
        if len >= YIELD_AFTER_BYTES {
            self.judge_input(from).await?;
            self.flush(from);
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn read(&mut self, from: Side) -> usize {
        let observing = self.driver.is_observing();
        let Some(direction) = self.directions.get_mut(from) else {
            return 0;
        };
        let len = direction.read(from, self.journal.as_mut(), observing);
        if self.trim_timer.is_none()
            && self
                .journal
                .as_ref()
                .is_some_and(|journal| journal.has_spare_pages)
        {
            self.trim_timer = Some(Box::pin(sleep(TRIM_AFTER)));
        }
        if !direction.framer.is_recognised() {
            self.opening_timer = Some(Box::pin(sleep(OPENING_TIMEOUT)));
        }
        len
    }

    fn flush(&mut self, from: Side) {
        let Some(direction) = self.directions.get_mut(from) else {
            return;
        };
        let is_waiting =
            direction.parked.is_some() || self.driver.holds.any(|hold| hold.from == from);
        let input_over = direction.source.is_none() && !is_waiting;
        if input_over {
            direction.outbox.end_line_for_interjections();
        }
        if input_over || from == Side::Client || self.late_join_timer.is_none() {
            direction.outbox.admit_interjections();
        }
        let flushed = direction
            .outbox
            .flush(from, &mut direction.sink, self.journal.as_mut());
        if direction.can_read() && direction.budget.is_over_budget(direction.framer.unjudged()) {
            direction.discard();
        }
        direction.update_budget();
        match &mut self.journal {
            Some(journal) if direction.is_discarding() => journal.cut(from),
            Some(journal) => journal.release_pages(from),
            None => {}
        }
        if flushed.is_err() || (input_over && direction.outbox.is_empty()) {
            self.close(from);
        } else if let Some(journal) = self
            .journal
            .as_mut()
            .filter(|_| !is_waiting && direction.is_drained())
        {
            journal.set(from, Field::Passing, false);
            // A relay further in passes frames with no record of them.
            let has_inner = self.driver.info.behind.borrow().is_some();
            journal.set(from, Field::Unaccounted, has_inner);
        }
    }

    fn is_flushed(&self, from: Side) -> bool {
        (self.directions.get(from)).is_none_or(|direction| direction.outbox.is_empty())
    }

    fn close(&mut self, from: Side) {
        let Some(direction) = self.directions.take(from) else {
            return;
        };
        match from {
            // The client's own socket is only closed, since a launcher may still write to it.
            Side::Client => direction.sink.shut_down(),
            Side::Server => {
                // No list of tools will come any more.
                self.driver
                    .holds
                    .interrupt(|hold| hold.from == Side::Client && !hold.awaits_approver());
                self.watch_for_server_exit();
            }
        }
        drop(direction);
        self.driver.holds.cancel_from(from);
        self.report(Report::Closed {
            session: self.session,
            from_client: from == Side::Client,
        });
    }

    /// Lets go of the client's input once the server has gone: what follows is not meant for it.
    fn watch_for_server_exit(&mut self) {
        let to_server = self
            .directions
            .get(Side::Client)
            .map(|direction| &direction.sink);
        self.server_gone = to_server.map(|sink| Box::pin(sink.abandoned()) as Signal);
    }

    fn report(&self, report: Report) {
        // With nobody listening, the session still goes on.
        let _ = self.reports.send(report);
    }
}
