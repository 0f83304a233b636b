//! Sets a relay up: for a new splice, for `wrap`, or where another worker left off.

use std::{os::fd::OwnedFd, rc::Rc, time::Duration};

use guard_engine::Side;
use guard_host::messages::{Handover, Presumption, Report};
use tokio::{
    sync::{mpsc, mpsc::UnboundedSender},
    time::sleep,
};

use super::{
    Command, Journal, Lanes, Relay, SavedRelay,
    direction::Lane,
    journal::{Field, Stage},
    recognition::StreamRecognition,
    recovery::recover,
    snapshot::SavedTraffic,
};
use crate::{
    quota::Tab,
    session::{Entry, Expect, Judge, Shared, Sieve},
};

/// How long a server that was joined late gets to show that it was in the middle of a frame.
const LATE_JOIN_PATIENCE: Duration = Duration::from_millis(50);

/// The source and the sink of each direction that is open.
pub struct Ends {
    pub from_client: Option<[OwnedFd; 2]>,
    pub from_server: Option<[OwnedFd; 2]>,
}

pub struct Spliced {
    pub handover: Handover,
    pub journal: OwnedFd,
    pub stage: Rc<Stage>,
    pub saved: Option<SavedRelay>,
}

type Started = (Relay, UnboundedSender<Command>);

impl Relay {
    /// For a stream that the user has said is MCP.
    pub fn declared(
        ends: Ends,
        judge: Judge,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Started> {
        Self::new(0, ends, &Handover::default(), true, judge, reports)
    }

    pub fn spliced(
        session: u64,
        ends: Ends,
        spliced: Spliced,
        (shared, entry): (Rc<Shared>, Entry),
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Started> {
        let mut journal = Journal::open(spliced.journal, spliced.stage)?;
        let (judge, traffic) = match spliced
            .saved
            .filter(|it| it.traffic.epoch == journal.epoch())
        {
            Some(saved) => (
                Judge::restored(shared, entry, saved.judge),
                Some(saved.traffic),
            ),
            None => (Judge::new(shared, entry), None),
        };
        let (handover, strict) = (&spliced.handover, journal.is_recognised());
        let (mut relay, commander) = Self::new(session, ends, handover, strict, judge, reports)?;
        relay.take_up(&mut journal, handover, traffic)?;
        journal.begin();
        relay.journal = Some(journal);
        Ok((relay, commander))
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
            recover(journal, &mut self.lanes, &mut self.judge)?;
        }
        if self
            .lanes
            .0
            .iter()
            .flatten()
            .any(|lane| !lane.sieve.is_recognised() && lane.sieve.is_holding())
        {
            self.opening_timer = Some(Box::pin(sleep(super::OPENING_PATIENCE)));
        }
        Ok(())
    }

    fn new(
        session: u64,
        ends: Ends,
        handover: &Handover,
        strict: bool,
        judge: Judge,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Started> {
        let lane = |ends: Option<[OwnedFd; 2]>, from, expect| {
            let sieve = if strict {
                Sieve::strict()
            } else {
                Sieve::expecting(expect)
            };
            ends.map(|ends| Lane::new(ends, sieve, Tab::new(&judge.user, from)))
                .transpose()
        };
        let presumed = handover.presumption == Presumption::Known;
        let from_server = if presumed {
            Expect::Message
        } else {
            Expect::Nothing
        };
        let lanes = [
            lane(
                ends.from_client,
                Side::Client,
                Expect::first_request(handover.presumption),
            )?,
            lane(ends.from_server, Side::Server, from_server)?,
        ];
        if handover.presumption > Presumption::None || strict {
            judge.list();
        }
        let (commander, commands) = mpsc::unbounded_channel();
        let mut relay = Self {
            session,
            lanes: Lanes(lanes),
            judge,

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
                .then(|| Box::pin(sleep(LATE_JOIN_PATIENCE))),
            trim_timer: None,
            server_gone: None,
        };
        if relay.lanes.get(Side::Server).is_none() {
            relay.watch_for_server_exit();
        }
        Ok((relay, commander))
    }

    fn seed(&mut self, journal: &mut Journal, from: Side, bytes: &[u8]) {
        if let Some(lane) = self.lanes.get_mut(from).filter(|_| !bytes.is_empty()) {
            journal.seed(from, bytes);
            journal.set(from, Field::Passing, self.judge.is_observing());
            lane.accept(bytes, self.judge.is_observing());
        }
    }
}
