//! Sets a relay up: for a new splice, for `wrap`, or after a worker has died.

use std::{os::fd::OwnedFd, time::Duration};

use bytes::Bytes;
use guard_engine::Side;
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    time::sleep,
};

use super::{
    Command, Journal, Lanes, Relay, SIDES,
    journal::{Progress, Recovered},
    lane::Lane,
};
use crate::{
    link::{Handover, Presumption, Report},
    session::{Expect, Judge, Sieve},
};

/// How long a server that was joined late gets to show that it was in the middle of a frame.
const LATE_JOIN_PATIENCE: Duration = Duration::from_millis(50);

/// The source and the sink of each direction that is open.
pub struct Ends {
    pub from_client: Option<[OwnedFd; 2]>,
    pub from_server: Option<[OwnedFd; 2]>,
}

pub enum Start {
    /// The user has said that the stream is MCP.
    Declared,
    Spliced {
        handover: Handover,
        journal: OwnedFd,
    },
}

impl Relay {
    pub fn new(
        session: u64,
        ends: Ends,
        start: Start,
        judge: Judge,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<(Self, UnboundedSender<Command>)> {
        let (handover, journal, recovered) = match start {
            Start::Declared => (Handover::default(), None, None),
            Start::Spliced { handover, journal } => {
                let (journal, recovered) = Journal::open(journal)?;
                (handover, Some(journal), recovered)
            }
        };
        let strict = journal.is_none() || recovered.as_ref().is_some_and(|left| left.recognised);
        let lane = |ends: Option<[OwnedFd; 2]>, expect| {
            let sieve = if strict {
                Sieve::strict()
            } else {
                Sieve::expecting(expect)
            };
            ends.map(|ends| Lane::new(ends, sieve)).transpose()
        };
        let presumed = handover.presumption == Presumption::Known;
        let from_server = if presumed {
            Expect::Message
        } else {
            Expect::Nothing
        };
        let lanes = [
            lane(ends.from_client, Expect::Request)?,
            lane(ends.from_server, from_server)?,
        ];
        if handover.presumption > Presumption::None || strict {
            judge.list();
        }
        let (commander, commands) = mpsc::unbounded_channel();
        let mut relay = Self {
            session,
            lanes: Lanes(lanes),
            judge,
            holds: Vec::new(),
            journal,
            commands,
            reports,
            presumed,
            joined_late: handover.joined_late,
            recognised: false,
            given_up: false,
            quiesced: false,
            reply_after: None,
            asking: Default::default(),
            opening_timer: None,
            late_join_timer: handover
                .joined_late
                .then(|| Box::pin(sleep(LATE_JOIN_PATIENCE))),
            server_gone: None,
        };
        if relay.lanes.get(Side::Server).is_none() {
            relay.watch_for_server_exit();
        }
        if let Some(recovered) = recovered {
            relay.recover(recovered)?;
        } else {
            relay.seed(Side::Client, &handover.from_client);
            relay.seed(Side::Server, &handover.from_server);
        }
        Ok((relay, commander))
    }

    fn seed(&mut self, from: Side, bytes: &[u8]) {
        if let Some(lane) = self.lanes.get_mut(from).filter(|_| !bytes.is_empty()) {
            lane.accept(bytes, self.judge.is_observing());
            self.opening_timer = Some(Box::pin(sleep(super::OPENING_PATIENCE)));
        }
    }

    /// If bytes were lost with the last worker, any pending request or its reply may be among them.
    fn recover(&mut self, left: Recovered) -> anyhow::Result<()> {
        let engine = self.judge.engine()?;
        let restored: Vec<_> = (left.pending.iter())
            .filter_map(|(from, method, id)| engine.restore_pending(*from, method, id))
            .collect();
        if left.progress == [Progress::Idle; 2] || !left.recognised {
            if let Some(journal) = &mut self.journal {
                restored
                    .iter()
                    .for_each(|pending| journal.open_request(pending));
            }
            return Ok(());
        }
        let errors = SIDES.map(|from| engine.abandon_pending(from.opposite()));
        self.judge
            .note_gap("a worker died while it held bytes of this session");
        for ((from, progress), errors) in SIDES.into_iter().zip(left.progress).zip(errors) {
            let Some(lane) = self.lanes.get_mut(from) else {
                continue;
            };
            // A cut line is then invalid, and after a whole one this is only a blank line.
            if progress == Progress::Writing {
                lane.outbox.push(Bytes::from_static(b"\n"));
            }
            errors
                .into_iter()
                .for_each(|error| lane.outbox.interject(error));
        }
        Ok(())
    }
}
