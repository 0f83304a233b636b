//! Judges a server's event stream on its way to the caller, one event at a time.

use std::{io, rc::Rc, time::Duration};

use bytes::Bytes;
use guard_engine::{
    Cleared, Pending, Side, Unjudged,
    http::{Event, EventReader},
};
use http_body_util::BodyExt;
use hyper::{Method, body::Incoming, header, header::HeaderValue, http::request};
use tokio::task::spawn_local;

use super::{
    RelayedConnection,
    exchange::{Exchange, Opened},
    response::failures,
    shutdown::CUT_SHORT,
};
use crate::{
    http::{
        BodySender,
        server::HttpSession,
        stream::{EventStream, Reading},
    },
    session::PendingRuling,
};

/// How often a stream that is to close looks whether its session's calls have ended.
const CALLS_INTERVAL: Duration = Duration::from_millis(20);

/// Judges each event of a server's stream, and sends on what is cleared.
pub struct EventFilter {
    connection: Rc<RelayedConnection>,
    head: Rc<request::Parts>,
    stream: EventStream,
    /// The requests that this stream has yet to answer.
    opened: Option<Opened>,
}

impl EventFilter {
    pub fn new(
        connection: Rc<RelayedConnection>,
        head: Rc<request::Parts>,
        session: Option<Rc<HttpSession>>,
    ) -> Self {
        Self {
            stream: EventStream::new(&connection.state, &connection.identity, &head, session),
            connection,
            head,
            opened: None,
        }
    }

    /// Returns when either end has gone, which drops the connection to the other.
    pub async fn run(mut self, body: Incoming, sender: &BodySender, opened: Option<Opened>) {
        self.opened = opened;
        let outcome = tokio::select! {
            outcome = self.pump(body, sender) => outcome,
            () = sender.closed() => return,
        };
        if let Err(error) = outcome {
            let _ = sender.send(Err(error)).await;
        }
    }

    async fn pump(&mut self, mut body: Incoming, sender: &BodySender) -> io::Result<()> {
        let mut reader = EventReader::default();
        let mut reservation = self.connection.quota.reserve();
        loop {
            let piece = tokio::select! {
                biased;
                () = self.time_to_close() => return self.close(sender).await,
                piece = body.frame() => piece.transpose().map_err(io::Error::other)?,
            };
            let piece = piece.map(|frame| frame.into_data().unwrap_or_default());
            match &piece {
                Some(piece) => reader.push(piece),
                None => reader.end(),
            }
            reservation
                .resize(reader.buffered())
                .map_err(io::Error::other)?;
            while let Some(event) = reader.next_event() {
                let bytes = match (event, self.unanswered()) {
                    (Ok(event), _) => self.judge(event, sender).await?,
                    (Err(why), Some(opened)) => {
                        let words = format!("the reply was withheld, since {why}");
                        return put(sender, failures(opened, &words).to_event()).await;
                    }
                    (Err(why), None) => return Err(io::Error::other(why)),
                };
                put(sender, bytes).await?;
            }
            if piece.is_none() {
                return Ok(());
            }
        }
    }

    /// A subscription is never answered: its caller opens another when the stream ends.
    fn unanswered(&self) -> Option<&Opened> {
        let awaits = |request: &Pending| request.method != "subscriptions/listen";
        (self.opened.as_ref()).filter(|opened| opened.requests.iter().any(awaits))
    }

    /// Returns once the worker is leaving, and no reply is due here or can be waited for.
    async fn time_to_close(&self) {
        let shutdown = &self.connection.shutdown;
        shutdown.begun().await;
        // A stream that the caller has opened by itself may bring the reply to any call.
        let shared = self
            .stream
            .session
            .as_ref()
            .filter(|_| self.opened.is_none());
        let is_due = || {
            self.unanswered().is_some() || shared.is_some_and(|session| session.driver.is_busy())
        };
        while is_due() && !shutdown.is_overdue() {
            tokio::time::sleep(CALLS_INTERVAL).await;
        }
    }

    async fn close(&self, sender: &BodySender) -> io::Result<()> {
        let errors = match (self.unanswered(), self.stream.own_session()) {
            (Some(opened), _) => vec![failures(opened, CUT_SHORT)],
            (None, Some(session)) => session.driver.abandon().await.unwrap_or_default(),
            (None, None) => Vec::new(),
        };
        for line in errors {
            put(sender, line.to_event()).await?;
        }
        Ok(())
    }

    async fn judge(&mut self, event: Event, sender: &BodySender) -> io::Result<Cleared> {
        let (session, frame) = match self.stream.read(&event, Some(sender)) {
            Reading::Pass if self.stream.session.is_none() => {
                return Ok(Cleared::unjudged(event.raw, Unjudged::NotMcp));
            }
            Reading::Pass => return Ok(Cleared::unjudged(event.unchanged(), Unjudged::Framing)),
            Reading::Judge(session, frame) => (session, frame),
        };
        let mut dispatch = session
            .driver
            .pass(Side::Server, frame)
            .await
            .map_err(io::Error::other)?;
        // One that is held is still owed to the caller.
        if let Some(opened) = self.opened.as_mut().filter(|_| dispatch.held.is_empty()) {
            (opened.requests).retain(|request| !dispatch.closed.contains(&request.key));
        }
        let exchange = Exchange {
            connection: Rc::clone(&self.connection),
            head: Rc::clone(&self.head),
            session,
            message: Bytes::new(),
        };
        send_back(&exchange, dispatch.delivery.reply.take());
        for wait in dispatch.held {
            spawn_local(deliver_later(exchange.clone(), wait, sender.clone()));
        }
        Ok(event.delivered(&dispatch.delivery))
    }
}

async fn put(sender: &BodySender, bytes: Cleared) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    sender
        .send(Ok(bytes))
        .await
        .map_err(|_| io::ErrorKind::BrokenPipe.into())
}

/// Sends a server's held message on once it has its ruling.
async fn deliver_later(exchange: Exchange, wait: PendingRuling, sender: BodySender) {
    let mut waits = vec![wait];
    while let Some(wait) = waits.pop() {
        let ruling = tokio::select! {
            ruling = wait.ruling(async |line| send_back(&exchange, Some(line))) => ruling,
            () = sender.closed() => return,
        };
        if let Ok(Some(dispatch)) = ruling {
            send_back(&exchange, dispatch.delivery.reply);
            waits.extend(dispatch.held);
            if let Some(line) = dispatch.delivery.onward {
                let _ = put(&sender, line.to_event()).await;
            }
        }
    }
}

/// Posts the guard's answer to a server's own request, as the caller would have posted its own.
pub fn send_back(exchange: &Exchange, line: Option<Cleared>) {
    let Some(line) = line else { return };
    let mut request = exchange.request(line, true);
    *request.method_mut() = Method::POST;
    if let Some((endpoint, _)) = &*exchange.session.endpoint.borrow() {
        request.uri_mut().clone_from(endpoint);
    }
    let headers = request.headers_mut();
    for name in ["last-event-id", "mcp-method", "mcp-name"] {
        headers.remove(name);
    }
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    headers.insert(
        header::ACCEPT,
        HeaderValue::from_static("application/json, text/event-stream"),
    );
    let connection = Rc::clone(&exchange.connection);
    // Bounded, since a server could ask without end and never read the answers.
    let Ok(turn) = std::sync::Arc::clone(&connection.answers).try_acquire_owned() else {
        return;
    };
    spawn_local(async move {
        let _ = tokio::time::timeout(super::BODY_TIMEOUT, connection.send(request)).await;
        drop(turn);
    });
}
