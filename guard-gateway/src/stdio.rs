//! The gateway over its own standard streams, for the one client that has started it.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use guard_engine::mcp::error::UNINSPECTABLE;
use tokio::{
    net::unix::pipe,
    sync::mpsc,
    task::{JoinSet, spawn_local},
    time::{sleep, timeout},
};

use crate::{
    Gateway,
    backlog::{Backlog, Incoming},
    caller::Caller,
    downstream::{QUEUED_MESSAGES, Sink},
    json::Object,
    lines::{Lines, write_lines},
    protocol,
    protocol::{Replied, answering, failure, for_caller},
    route::{Answer, MAX_REQUESTS, Session},
    task::Task,
};

/// How long the replies that are owed may take after the end of the input.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// The rest of what a session may run is left for notifications.
const MAX_AT_ONCE: usize = MAX_REQUESTS / 2;

/// The one client on the gateway's standard input.
struct Client<'a> {
    gateway: &'a Gateway,
    caller: Caller,
    sink: Sink,
    /// Its session, if it has shaken hands, and the task that passes on what belongs to no request.
    handshake: Option<(String, Task)>,
    /// The session of its last request, which is where a cancellation goes.
    last: Option<Rc<Session>>,
    replies: JoinSet<()>,
    /// Apart from the replies, since nobody waits for these at the end.
    subscriptions: JoinSet<()>,
}

pub async fn serve(gateway: &Gateway, caller: Caller, input: pipe::Receiver, output: pipe::Sender) {
    let (sink, lines) = mpsc::channel(QUEUED_MESSAGES);
    let mut writer = spawn_local(write_lines(output, lines));
    let mut client = Client {
        gateway,
        caller,
        sink,
        handshake: None,
        last: None,
        replies: JoinSet::new(),
        subscriptions: JoinSet::new(),
    };
    let mut input = Lines::new(input);
    let mut backlog = Backlog::default();
    let mut is_open = true;
    while is_open || !backlog.is_empty() {
        tokio::select! {
            frame = input.next(), if is_open && !backlog.is_full() => match frame.map(Incoming::new) {
                Some(line) if line.requests > 0 => backlog.push(line),
                Some(line) => {
                    if let Some(notice) = &line.message
                        && line.method().as_deref() == Some("notifications/cancelled")
                    {
                        backlog.cancel(notice);
                    }
                    client.start(line).await;
                }
                None => is_open = false,
            },
            Some(_) = client.replies.join_next() => {}
            Some(_) = client.subscriptions.join_next() => {}
            () = sleep(DRAIN_TIMEOUT), if !backlog.is_empty() => if !is_open { break },
            _ = &mut writer => return,
        }
        while let Some(line) = backlog.pop_if(|requests| client.has_room_for(requests)) {
            client.start(line).await;
        }
        // A client that does not read is not read either.
        drop(client.sink.reserve().await);
    }
    let _ = timeout(
        DRAIN_TIMEOUT,
        std::mem::take(&mut client.replies).join_all(),
    )
    .await;
    drop(client);
    gateway.shut_down().await;
    let _ = timeout(DRAIN_TIMEOUT, writer).await;
}

async fn pass_on(answer: Answer, sink: Sink) {
    if let Ok(Some(reply)) = answer.await {
        let _ = sink.send(reply).await;
    }
}

impl Client<'_> {
    fn has_room_for(&self, requests: usize) -> bool {
        let session = self.last.as_ref();
        let running = session.map_or(0, |session| session.requests_under_way());
        let running = running.max(self.replies.len());
        // A batch may be larger than the usual share.
        running + requests <= MAX_AT_ONCE || self.replies.is_empty()
    }

    async fn start(&mut self, line: Incoming) {
        let is_subscription = line.method().as_deref() == Some("subscriptions/listen");
        let taken = match (line.frame.bytes(), line.message) {
            (_, Some(message)) => {
                (self.take(message.clone())).map_err(|reply| answering(&message, reply))
            }
            (Some(line), None) => self.take_other(line),
            (None, None) => Err(failure(UNINSPECTABLE, "the message is larger than 64 MiB")),
        };
        let owed = if is_subscription {
            &mut self.subscriptions
        } else {
            &mut self.replies
        };
        match taken {
            Err(reply) => drop(self.sink.send(for_caller(&reply)).await),
            Ok(Some(answer)) => drop(owed.spawn_local(pass_on(answer, self.sink.clone()))),
            Ok(None) => {}
        }
    }

    fn take(&mut self, message: Object) -> Replied<Option<Answer>> {
        let session = if !message.has("id") || !message.has("method") {
            self.last.clone()
        } else if protocol::is_stateless(&message) {
            let meta = message.meta();
            protocol::check_version(&protocol::check_envelope(&meta)?)?;
            Some(self.gateway.for_stateless(&self.caller, &meta)?)
        } else {
            let is_hello = message.text("method").as_deref() == Some("initialize");
            Some(self.session(is_hello.then(|| message.object("params")))?)
        };
        self.last.clone_from(&session);
        Ok(session.and_then(|session| session.receive(message, &self.sink)))
    }

    fn take_other(&mut self, line: &Bytes) -> Replied<Option<Answer>> {
        if line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let batch = protocol::batch_in(line).ok_or_else(protocol::unreadable)?;
        Ok(self.session(None)?.receive_batch(&batch, &self.sink))
    }

    /// Like most servers, it also serves a client that skips the handshake.
    fn session(&mut self, hello: Option<Object>) -> Replied<Rc<Session>> {
        let open = self
            .handshake
            .as_ref()
            .and_then(|(id, _)| self.gateway.find(&self.caller, id));
        if let Some(session) = open {
            return Ok(session);
        }
        let (id, session) = self.gateway.open(&self.caller, hello.unwrap_or_default())?;
        let unsent = session.unsent.clone();
        let sink = self.sink.clone();
        let copier = Task::spawn(async move {
            let mut unsent = unsent.lock().await;
            while let Some(message) = unsent.recv().await {
                let _ = sink.send(message).await;
            }
        });
        self.handshake = Some((id, copier));
        Ok(session)
    }
}
