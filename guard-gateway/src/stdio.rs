//! The gateway over its own standard streams, for the one client that has started it.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use guard_engine::mcp::error::UNINSPECTABLE;
use tokio::{
    net::unix::pipe,
    sync::mpsc,
    task::{JoinSet, spawn_local},
    time::timeout,
};

use crate::{
    Gateway,
    caller::Caller,
    downstream::{QUEUED_MESSAGES, Sink},
    json::Object,
    lines::{Lines, write_lines},
    protocol,
    protocol::{Replied, answering, failure, for_caller},
    route::{Answer, Session},
    task::Task,
};

/// How long the replies that are owed may take after the end of the input.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The one client on the gateway's standard input.
struct Client<'a> {
    gateway: &'a Gateway,
    caller: Caller,
    sink: Sink,
    /// Its session, if it has shaken hands, and the task that passes on what belongs to no request.
    handshake: Option<(String, Task)>,
    /// The session of its last request, which is where a cancellation goes.
    last: Option<Rc<Session>>,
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
    };
    let mut input = Lines::new(input);
    let mut replies = JoinSet::new();
    loop {
        let frame = tokio::select! {
            frame = input.next() => frame,
            _ = &mut writer => return,
        };
        let Some(frame) = frame else { break };
        let message = frame.bytes().and_then(Object::parse);
        let method = message.as_ref().and_then(|message| message.text("method"));
        let taken = match (frame.bytes(), message) {
            (_, Some(message)) => client
                .take(message.clone())
                .map_err(|reply| answering(&message, reply)),
            (Some(line), None) => client.take_other(line),
            (None, None) => Err(failure(UNINSPECTABLE, "the message is larger than 64 MiB")),
        };
        match taken {
            Err(reply) => drop(client.sink.send(for_caller(&reply)).await),
            // It has no reply to wait for.
            Ok(_) if method.as_deref() == Some("subscriptions/listen") => {}
            Ok(Some(answer)) => drop(replies.spawn_local(pass_on(answer, client.sink.clone()))),
            Ok(None) => {}
        }
        while replies.try_join_next().is_some() {}
        // A client that does not read is not read either.
        drop(client.sink.reserve().await);
    }
    let _ = timeout(DRAIN_TIMEOUT, replies.join_all()).await;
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
