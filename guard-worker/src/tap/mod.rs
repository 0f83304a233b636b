//! Reads the tap ring and hands each record to its stream.
//!
//! Records are taken strictly in order, even if that means waiting to hear what a new stream is, so
//! that a wrapper's copy of a message always comes before the server's.

mod connection;
mod early;
mod stream;

use std::{
    collections::{HashMap, VecDeque},
    future::poll_fn,
    os::fd::OwnedFd,
    task::Poll,
    time::Duration,
};

use aya::maps::{Map, MapData, RingBuf};
use connection::Connection;
use guard_common::TapHeader;
use guard_host::messages::{Report, Tapping};
use stream::Stream;
use tokio::{
    sync::{
        mpsc,
        mpsc::{UnboundedReceiver, UnboundedSender},
    },
    task::{spawn_local, yield_now},
    time,
};

use crate::{http::Watcher, readiness::Readable, session::SessionDriver};

/// How long a record waits for the supervisor to say whose it is.
const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a connection that has more records than can be kept aside.
const OVERFLOW_TIMEOUT: Duration = Duration::from_millis(250);
/// Lets another CPU finish a record that stands ahead of a stream's last one.
const LAST_RECORD_TIMEOUT: Duration = Duration::from_millis(20);
/// On a busy host the ring may never be empty, and a stream must close all the same.
/// This is far longer than a full ring takes to judge, so that its last records are not lost.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(120);
const REMEMBERED_CLOSED_STREAMS: usize = 1024;
const RECORDS_PER_TURN: usize = 16;

/// What the worker's main loop tells the tap.
pub enum Command {
    Ring(OwnedFd),
    RetireRing,
    /// With no pidfd, the process has already exited.
    Open {
        session: u64,
        driver: Box<SessionDriver>,
        tapping: Tapping,
        pidfd: Option<OwnedFd>,
    },
    /// A `Watch` or a `Close` will follow.
    Expect {
        session: u64,
    },
    Watch {
        session: u64,
        watcher: Box<Watcher>,
    },
    /// Takes effect once the records that are in the ring have been read.
    Close {
        session: u64,
    },
}

struct Ring {
    records: RingBuf<MapData>,
    waker: Readable,
}

/// The one task that reads the kernel's copies of all observed traffic.
struct Tap {
    /// Oldest first, which is the order of their records.
    rings: VecDeque<Ring>,
    /// How many of them the probes have stopped writing to.
    retired_rings: usize,
    streams: HashMap<u64, Stream>,
    connections: HashMap<u64, Connection>,
    early: early::Early,
    closing: Vec<(u64, time::Instant)>,
    closed: VecDeque<u64>,
    commands: UnboundedReceiver<Command>,
    command_sender: UnboundedSender<Command>,
    reports: UnboundedSender<Report>,
    record: Vec<u8>,
}

pub fn start(reports: UnboundedSender<Report>) -> UnboundedSender<Command> {
    let (command_sender, commands) = mpsc::unbounded_channel();
    let tap = Tap {
        rings: VecDeque::new(),
        retired_rings: 0,
        streams: HashMap::new(),
        connections: HashMap::new(),
        early: Default::default(),
        closing: Vec::new(),
        closed: VecDeque::new(),
        commands,
        command_sender: command_sender.clone(),
        reports,
        record: Vec::new(),
    };
    spawn_local(tap.run());
    command_sender
}

impl Tap {
    async fn run(mut self) {
        loop {
            while let Ok(command) = self.commands.try_recv() {
                self.handle(command).await;
            }
            let asked_before = self.closing.len();
            let is_empty = self.read_some().await;
            let is_overdue = |(_, asked): &&(u64, time::Instant)| asked.elapsed() > CLOSE_TIMEOUT;
            let closing = if is_empty {
                asked_before
            } else {
                self.closing.iter().take_while(is_overdue).count()
            };
            for (session, _) in self.closing.drain(..closing).collect::<Vec<_>>() {
                self.close(session).await;
            }
            if !is_empty || !self.closing.is_empty() {
                yield_now().await;
                continue;
            }
            tokio::select! {
                Some(command) = self.commands.recv() => self.handle(command).await,
                () = wait_for_records(&self.rings) => {}
            }
        }
    }

    /// Handles a few records, and says whether that was all of them.
    async fn read_some(&mut self) -> bool {
        for _ in 0..RECORDS_PER_TURN {
            match self.next_record() {
                Some(header) => self.deliver(header).await,
                None => {
                    self.rings.drain(..std::mem::take(&mut self.retired_rings));
                    return true;
                }
            }
        }
        false
    }

    fn next_record(&mut self) -> Option<TapHeader> {
        let record = self.rings.iter_mut().find_map(|ring| ring.records.next())?;
        let (header, bytes) = record.split_at_checked(size_of::<TapHeader>())?;
        let header: TapHeader = bytemuck::pod_read_unaligned(header);
        self.record.clear();
        self.record
            .extend_from_slice(bytes.get(..header.len as usize)?);
        Some(header)
    }

    async fn deliver(&mut self, header: TapHeader) {
        let session = header.stream;
        let mut deadline = time::Instant::now() + ANNOUNCEMENT_TIMEOUT;
        let mut is_overflow = false;
        while !self.is_open(session) && !self.closed.contains(&session) {
            if !is_overflow && self.early.expects(session) {
                if self.early.keep(header, &self.record) {
                    return;
                }
                (deadline, is_overflow) = (time::Instant::now() + OVERFLOW_TIMEOUT, true);
            }
            match time::timeout_at(deadline, self.commands.recv()).await {
                Ok(Some(command)) => self.handle(command).await,
                _ if is_overflow => return,
                _ => self.remember_closed(session),
            }
        }
        if let Some(stream) = self.streams.get_mut(&session) {
            stream.feed(header.flow, header.offset, &self.record).await;
        } else if let Some(connection) = self.connections.get_mut(&session) {
            connection
                .feed(header.flow, header.offset, &self.record)
                .await;
        }
    }

    fn is_open(&self, session: u64) -> bool {
        self.streams.contains_key(&session) || self.connections.contains_key(&session)
    }

    async fn handle(&mut self, command: Command) {
        match command {
            Command::Ring(descriptor) => match open_ring(descriptor) {
                Ok(ring) => self.rings.push_back(ring),
                Err(error) => log::error!("cannot read the tap's ring: {error:#}"),
            },
            Command::RetireRing => self.retired_rings = self.rings.len().saturating_sub(1),
            Command::Open {
                session,
                driver,
                tapping,
                pidfd,
            } => {
                let command_sender = self.command_sender.clone();
                let exit_watch = spawn_local(async move {
                    if let Some(Ok(pidfd)) = pidfd.map(Readable::new) {
                        let _ = pidfd.wait().await;
                    }
                    time::sleep(LAST_RECORD_TIMEOUT).await;
                    let _ = command_sender.send(Command::Close { session });
                });
                let reports = self.reports.clone();
                let stream = Stream::open(session, *driver, tapping, exit_watch, reports).await;
                self.streams.insert(session, stream);
            }
            Command::Watch { session, watcher } => {
                let mut connection = Connection::new(*watcher);
                for (header, bytes) in self.early.take(session) {
                    connection.feed(header.flow, header.offset, &bytes).await;
                }
                self.connections.insert(session, connection);
            }
            Command::Expect { session } => self.early.expect(session),
            Command::Close { session } if self.is_open(session) => {
                self.closing.push((session, time::Instant::now()));
            }
            Command::Close { session } => self.remember_closed(session),
        }
    }

    async fn close(&mut self, session: u64) {
        if let Some(stream) = self.streams.remove(&session) {
            stream.finish().await;
        } else if let Some(connection) = self.connections.remove(&session) {
            connection.finish().await;
        }
        self.remember_closed(session);
    }

    fn remember_closed(&mut self, session: u64) {
        self.early.take(session);
        self.closed.truncate(REMEMBERED_CLOSED_STREAMS - 1);
        self.closed.push_front(session);
    }
}

fn open_ring(descriptor: OwnedFd) -> anyhow::Result<Ring> {
    let waker = Readable::new(descriptor.try_clone()?)?;
    Ok(Ring {
        records: Map::RingBuf(MapData::from_fd(descriptor)?).try_into()?,
        waker,
    })
}

async fn wait_for_records(rings: &VecDeque<Ring>) {
    poll_fn(|context| {
        for ring in rings {
            if let Poll::Ready(Ok(())) = ring.waker.poll(context) {
                ring.waker.clear();
                return Poll::Ready(());
            }
        }
        Poll::Pending
    })
    .await;
}
