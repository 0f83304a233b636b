//! A session's event streams. They outlive their connections, so that a caller can resume them.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use guard_engine::{Cleared, Unjudged};
use guard_worker::http::{BodySender, OutgoingBody};
use hyper::Response;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use super::recipient::Sink;

/// Proxies close a silent stream, and only a write shows that a caller has gone.
pub const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: &[u8] = b":\n\n";
/// The stream for messages that belong to no request.
pub const STANDALONE: u64 = 0;
/// Gives the caller an id to resume from, and says how soon.
const PRIMING: &[u8] = b"retry: 500\ndata: \n\n";
const MAX_KEPT_EVENTS: usize = 1024;
const MAX_KEPT_BYTES: usize = 4 << 20;
const KEPT_FOR: Duration = Duration::from_secs(300);

/// An event that says nothing.
pub fn keep_alive() -> Cleared {
    Cleared::unjudged(COMMENT, Unjudged::Framing)
}

/// An event's id, written `{stream}-{serial}`. It means nothing in another session.
#[derive(Clone, Copy)]
pub struct EventId {
    pub stream: u64,
    serial: u64,
}

impl EventId {
    pub fn parse(text: &str) -> Option<Self> {
        let (stream, serial) = text.split_once('-')?;
        Some(Self {
            stream: stream.parse().ok()?,
            serial: serial.parse().ok()?,
        })
    }
}

/// An event that has been sent, and can be sent again.
struct ReplayEvent {
    id: EventId,
    event: Bytes,
    is_priming: bool,
    since: Instant,
}

/// A stream that may have more to say.
struct OpenStream {
    /// What feeds it, if it is a request's.
    sink: Option<mpsc::WeakSender<Cleared>>,
    connection: watch::Sender<Option<BodySender>>,
}

/// A session's event streams, with their recent events kept for a caller that resumes one.
#[derive(Default)]
pub struct Streams {
    /// Clients of earlier revisions fail on an event with no data, and do not poll.
    can_poll: bool,
    last_serial: Cell<u64>,
    live: RefCell<HashMap<u64, OpenStream>>,
    kept: RefCell<VecDeque<ReplayEvent>>,
    kept_bytes: Cell<usize>,
}

impl Streams {
    pub fn new(can_poll: bool) -> Self {
        Self {
            can_poll,
            ..Self::default()
        }
    }

    fn next_serial(&self) -> u64 {
        self.last_serial.update(|last| last + 1);
        self.last_serial.get()
    }

    /// Starts the stream of the request that `sink` belongs to, or else the standalone one.
    pub fn open(&self, sink: Option<&Sink>) -> u64 {
        let stream = sink.map_or(STANDALONE, |_| self.next_serial());
        let live = OpenStream {
            sink: sink.map(Sink::downgrade),
            connection: watch::Sender::new(None),
        };
        self.live.borrow_mut().insert(stream, live);
        stream
    }

    /// Ends its response. What it has sent can still be replayed.
    pub fn close(&self, stream: u64) {
        if let Some(live) = self.live.borrow_mut().remove(&stream) {
            live.connection.send_replace(None);
        }
    }

    /// Ends the response to a request but not its stream, so that the caller polls.
    pub fn pause(&self, sink: &Sink) {
        for live in self.live.borrow().values().filter(|_| self.can_poll) {
            let own = live.sink.as_ref().and_then(mpsc::WeakSender::upgrade);
            if own.is_some_and(|own| own.same_channel(sink)) {
                live.connection.send_replace(None);
            }
        }
    }

    /// Whether it is under way, or its end is still kept.
    pub fn knows(&self, stream: u64) -> bool {
        self.live.borrow().contains_key(&stream)
            || self
                .kept
                .borrow()
                .iter()
                .any(|kept| kept.id.stream == stream)
    }

    /// Moves a stream to a new response, which starts with the events after `last`.
    /// There is none if the caller has had all that the stream will ever say.
    pub fn connect(&self, stream: u64, last: Option<EventId>) -> Option<Response<OutgoingBody>> {
        let mut start = Vec::new();
        if let Some(last) = last {
            let is_missed = |kept: &&ReplayEvent| {
                kept.id.stream == stream && kept.id.serial > last.serial && !kept.is_priming
            };
            (self.kept.borrow().iter().filter(is_missed))
                .for_each(|kept| start.extend_from_slice(&kept.event));
        }
        let (sender, response) = OutgoingBody::event_stream();
        if let Some(live) = self.live.borrow().get(&stream) {
            // Some clients do not see the head until a byte of the body comes.
            if self.can_poll {
                start.extend_from_slice(&self.keep(stream, PRIMING));
            } else {
                start.extend_from_slice(COMMENT);
            }
            live.connection.send_replace(Some(sender.clone()));
        }
        let start = Cleared::unjudged(start, Unjudged::Routed);
        (!start.is_empty() && sender.try_send(Ok(start)).is_ok()).then_some(response)
    }

    /// Gives an event its id. Room is made first, so a reply of any size is kept.
    fn keep(&self, stream: u64, fields: &[u8]) -> Bytes {
        let serial = self.next_serial();
        let event = Bytes::from([format!("id: {stream}-{serial}\n").as_bytes(), fields].concat());
        self.drop_while(|_, count| {
            count >= MAX_KEPT_EVENTS || self.kept_bytes.get() > MAX_KEPT_BYTES
        });
        self.kept_bytes.update(|bytes| bytes + event.len());
        self.kept.borrow_mut().push_back(ReplayEvent {
            id: EventId { stream, serial },
            event: event.clone(),
            is_priming: fields == PRIMING,
            since: Instant::now(),
        });
        event
    }

    pub fn expire(&self) {
        self.drop_while(|oldest, _| oldest.since.elapsed() > KEPT_FOR);
    }

    fn drop_while(&self, is_due: impl Fn(&ReplayEvent, usize) -> bool) {
        let mut kept = self.kept.borrow_mut();
        while let Some(oldest) = kept.front().filter(|oldest| is_due(oldest, kept.len())) {
            self.kept_bytes.update(|bytes| bytes - oldest.event.len());
            kept.pop_front();
        }
    }

    fn connection(&self, stream: u64) -> Option<(BodySender, watch::Receiver<Option<BodySender>>)> {
        let changes = self.live.borrow().get(&stream)?.connection.subscribe();
        let sender = changes.borrow().clone()?;
        Some((sender, changes))
    }

    /// Waits for a caller that reads slowly, but not for one that has gone or has moved on.
    async fn write(&self, stream: u64, bytes: Cleared) {
        if let Some((sender, mut changes)) = self.connection(stream) {
            tokio::select! {
                biased;
                _ = sender.send(Ok(bytes)) => {}
                _ = changes.changed() => {}
            }
        }
    }

    pub async fn send(&self, stream: u64, message: &Cleared) {
        let event = self.keep(stream, &message.to_event());
        self.write(stream, Cleared::unjudged(event, Unjudged::Routed))
            .await;
    }

    /// Sends messages as events until `end`, whether or not the caller is connected.
    pub async fn carry<T>(
        &self,
        stream: u64,
        messages: &mut mpsc::Receiver<Cleared>,
        end: impl Future<Output = T>,
    ) -> T {
        let mut end = std::pin::pin!(end);
        loop {
            tokio::select! {
                biased;
                Some(message) = messages.recv() => self.send(stream, &message).await,
                output = &mut end => return output,
                () = sleep(KEEP_ALIVE) => self.write(stream, keep_alive()).await,
            }
        }
    }

    /// Waits until the stream's present connection is broken or is taken from it.
    pub async fn disconnected(&self, stream: u64) {
        if let Some((sender, mut changes)) = self.connection(stream) {
            tokio::select! {
                () = sender.closed() => {}
                _ = changes.changed() => {}
            }
        }
    }
}
