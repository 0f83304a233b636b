//! Sets a relay up: for a new splice, for `wrap`, or where another worker left off.

use std::{os::fd::OwnedFd, rc::Rc, time::Duration};

use guard_engine::Side;
use guard_host::messages::{Handover, Presumption, Report};
use tokio::{
    sync::{mpsc, mpsc::UnboundedSender},
    time::sleep,
};

use super::{
    Command, Directions, Journal, Relay, SavedRelay,
    direction::Direction,
    journal::{Field, StagingPipe},
    recognition::StreamRecognition,
    recovery::recover,
    snapshot::SavedTraffic,
};
use crate::{
    quota::BufferBudget,
    session::{Expect, SessionDriver, SessionInfo, SharedState, SniffingFramer},
};

/// How long a server that was joined late gets to show that it was in the middle of a frame.
const LATE_JOIN_TIMEOUT: Duration = Duration::from_millis(50);

/// The source and the sink of each direction that is open.
pub struct Ends {
    pub from_client: Option<[OwnedFd; 2]>,
    pub from_server: Option<[OwnedFd; 2]>,
}

/// What a relay needs to take over a process that the supervisor has spliced.
pub struct Spliced {
    pub handover: Handover,
    pub journal: OwnedFd,
    pub staging_pipe: Rc<StagingPipe>,
    pub saved: Option<SavedRelay>,
}

type Started = (Relay, UnboundedSender<Command>);

impl Relay {
    /// For a stream that the user has said is MCP.
    pub fn declared(
        ends: Ends,
        driver: SessionDriver,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Started> {
        Self::new(0, ends, &Handover::default(), true, driver, reports)
    }

    pub(crate) fn spliced(
        session: u64,
        ends: Ends,
        spliced: Spliced,
        (shared, info): (Rc<SharedState>, SessionInfo),
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Started> {
        let mut journal = Journal::open(spliced.journal, spliced.staging_pipe)?;
        let (driver, traffic) = match spliced
            .saved
            .filter(|saved| saved.traffic.epoch == journal.epoch())
        {
            Some(saved) => (
                SessionDriver::restored(shared, info, saved.driver),
                Some(saved.traffic),
            ),
            None => (SessionDriver::new(shared, info), None),
        };
        let handover = &spliced.handover;
        let strict = journal.is_recognised();
        let (mut relay, command_sender) =
            Self::new(session, ends, handover, strict, driver, reports)?;
        relay.take_up(&mut journal, handover, traffic)?;
        journal.begin();
        relay.journal = Some(journal);
        Ok((relay, command_sender))
    }

    fn take_up(
        &mut self,
        journal: &mut Journal,
        handover: &Handover,
        saved: Option<SavedTraffic>,
    ) -> anyhow::Result<()> {
        if let Some(saved) = saved {
            self.restore(journal, saved);
        } else if journal.is_new() {
            self.seed(journal, Side::Client, &handover.from_client);
            self.seed(journal, Side::Server, &handover.from_server);
        } else {
            recover(journal, &mut self.directions, &mut self.driver)?;
        }
        if self
            .directions
            .0
            .iter()
            .flatten()
            .any(|direction| !direction.framer.is_recognised() && direction.framer.is_holding())
        {
            self.opening_timer = Some(Box::pin(sleep(super::OPENING_TIMEOUT)));
        }
        Ok(())
    }

    fn new(
        session: u64,
        ends: Ends,
        handover: &Handover,
        strict: bool,
        driver: SessionDriver,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Started> {
        let direction = |ends: Option<[OwnedFd; 2]>, from, expect| {
            let framer = if strict {
                SniffingFramer::strict()
            } else {
                SniffingFramer::expecting(expect)
            };
            ends.map(|ends| Direction::new(ends, framer, BufferBudget::new(&driver.user, from)))
                .transpose()
        };
        let presumed = handover.presumption == Presumption::Known;
        let from_server = if presumed {
            Expect::Message
        } else {
            Expect::Nothing
        };
        let directions = [
            direction(
                ends.from_client,
                Side::Client,
                Expect::first_request(handover.presumption),
            )?,
            direction(ends.from_server, Side::Server, from_server)?,
        ];
        if handover.presumption > Presumption::None || strict {
            driver.list();
        }
        let (command_sender, commands) = mpsc::unbounded_channel();
        let mut relay = Self {
            session,
            directions: Directions(directions),
            driver,

            journal: None,
            commands,
            reports,
            recognition: StreamRecognition::new(handover),
            quiesced: false,
            reply_after: None,
            asking: Default::default(),
            opening_timer: None,
            late_join_timer: handover
                .joined_late
                .then(|| Box::pin(sleep(LATE_JOIN_TIMEOUT))),
            trim_timer: None,
            server_gone: None,
        };
        if relay.directions.get(Side::Server).is_none() {
            relay.watch_for_server_exit();
        }
        Ok((relay, command_sender))
    }

    fn seed(&mut self, journal: &mut Journal, from: Side, bytes: &[u8]) {
        if let Some(direction) = self.directions.get_mut(from).filter(|_| !bytes.is_empty()) {
            journal.seed(from, bytes);
            journal.set(from, Field::Passing, self.driver.is_observing());
            direction.accept(bytes, self.driver.is_observing());
        }
    }
}
