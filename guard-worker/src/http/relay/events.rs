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
    Link,
    exchange::{Exchange, Opened},
    response::failures,
    shutdown::CUT_SHORT,
};
use crate::{
    http::{
        Outlet,
        server::Talk,
        stream::{EventStream, Reading},
    },
    session::Wait,
};

/// How often a stream that is to close looks whether its session's calls have ended.
const CALLS_INTERVAL: Duration = Duration::from_millis(20);

pub struct Filter {
    link: Rc<Link>,
    head: Rc<request::Parts>,
    stream: EventStream,
    /// The requests that this stream has yet to answer.
    opened: Option<Opened>,
}

impl Filter {
    pub fn new(link: Rc<Link>, head: Rc<request::Parts>, talk: Option<Rc<Talk>>) -> Self {
        Self {
            stream: EventStream::new(&link.site, &link.who, &head, talk),
            link,
            head,
            opened: None,
        }
    }

    /// Returns when either end has gone, which drops the connection to the other.
    pub async fn run(mut self, body: Incoming, outlet: &Outlet, opened: Option<Opened>) {
        self.opened = opened;
        let outcome = tokio::select! {
            outcome = self.pump(body, outlet) => outcome,
            () = outlet.closed() => return,
        };
        if let Err(error) = outcome {
            let _ = outlet.send(Err(error)).await;
        }
    }

    async fn pump(&mut self, mut body: Incoming, outlet: &Outlet) -> io::Result<()> {
        let (mut reader, mut share) = (EventReader::default(), self.link.allowance.share());
        loop {
            let piece = tokio::select! {
                biased;
                () = self.time_to_close() => return self.close(outlet).await,
                piece = body.frame() => piece.transpose().map_err(io::Error::other)?,
            };
            let piece = piece.map(|frame| frame.into_data().unwrap_or_default());
            match &piece {
                Some(piece) => reader.push(piece),
                None => reader.end(),
            }
            share.resize(reader.buffered()).map_err(io::Error::other)?;
            while let Some(event) = reader.next_event() {
                let bytes = match (event, self.unanswered()) {
                    (Ok(event), _) => self.judge(event, outlet).await?,
                    (Err(why), Some(opened)) => {
                        let words = format!("the reply was withheld, since {why}");
                        return put(outlet, failures(opened, &words).to_event()).await;
                    }
                    (Err(why), None) => return Err(io::Error::other(why)),
                };
                put(outlet, bytes).await?;
            }
            if piece.is_none() {
                return Ok(());
            }
        }
    }

    /// A subscription is never answered: its caller opens another when the stream ends.
    fn unanswered(&self) -> Option<&Opened> {
        let awaits = |it: &Pending| it.method != "subscriptions/listen";
        (self.opened.as_ref()).filter(|opened| opened.requests.iter().any(awaits))
    }

    /// Returns once the worker is leaving, and no reply is due here or can be waited for.
    async fn time_to_close(&self) {
        let notice = &self.link.notice;
        notice.leaving().await;
        // A stream that the caller has opened by itself may bring the reply to any call.
        let shared = self.stream.talk.as_ref().filter(|_| self.opened.is_none());
        let is_due = || {
            self.unanswered().is_some() || shared.is_some_and(|talk| talk.conversation.is_busy())
        };
        while is_due() && !notice.is_overdue() {
            tokio::time::sleep(CALLS_INTERVAL).await;
        }
    }

    async fn close(&self, outlet: &Outlet) -> io::Result<()> {
        let errors = match (self.unanswered(), self.stream.own_talk()) {
            (Some(opened), _) => vec![failures(opened, CUT_SHORT)],
            (None, Some(talk)) => talk.conversation.abandon().await.unwrap_or_default(),
            (None, None) => Vec::new(),
        };
        for line in errors {
            put(outlet, line.to_event()).await?;
        }
        Ok(())
    }

    async fn judge(&mut self, event: Event, outlet: &Outlet) -> io::Result<Cleared> {
        let (talk, frame) = match self.stream.read(&event, Some(outlet)) {
            Reading::Pass if self.stream.talk.is_none() => {
                return Ok(Cleared::unjudged(event.raw, Unjudged::NotMcp));
            }
            Reading::Pass => return Ok(Cleared::unjudged(event.unchanged(), Unjudged::Framing)),
            Reading::Judge(talk, frame) => (talk, frame),
        };
        let mut passage = talk
            .conversation
            .pass(Side::Server, frame)
            .await
            .map_err(io::Error::other)?;
        // One that is held is still owed to the caller.
        if let Some(opened) = self.opened.as_mut().filter(|_| passage.held.is_empty()) {
            (opened.requests).retain(|it| !passage.closed.contains(&it.key));
        }
        let exchange = Exchange {
            link: Rc::clone(&self.link),
            head: Rc::clone(&self.head),
            talk,
            message: Bytes::new(),
        };
        send_back(&exchange, passage.delivery.reply.take());
        for wait in passage.held {
            spawn_local(deliver_later(exchange.clone(), wait, outlet.clone()));
        }
        Ok(event.delivered(&passage.delivery))
    }
}

async fn put(outlet: &Outlet, bytes: Cleared) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    outlet
        .send(Ok(bytes))
        .await
        .map_err(|_| io::ErrorKind::BrokenPipe.into())
}

/// Sends a server's held message on once it has its ruling.
async fn deliver_later(exchange: Exchange, wait: Wait, outlet: Outlet) {
    let mut waits = vec![wait];
    while let Some(wait) = waits.pop() {
        let ruling = tokio::select! {
            ruling = wait.ruling(async |line| send_back(&exchange, Some(line))) => ruling,
            () = outlet.closed() => return,
        };
        if let Ok(Some(passage)) = ruling {
            send_back(&exchange, passage.delivery.reply);
            waits.extend(passage.held);
            if let Some(line) = passage.delivery.onward {
                let _ = put(&outlet, line.to_event()).await;
            }
        }
    }
}

/// Posts the guard's answer to a server's own request, as the caller would have posted its own.
pub fn send_back(exchange: &Exchange, line: Option<Cleared>) {
    let Some(line) = line else { return };
    let mut request = exchange.request(line, true);
    *request.method_mut() = Method::POST;
    if let Some((endpoint, _)) = &*exchange.talk.endpoint.borrow() {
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
    let link = Rc::clone(&exchange.link);
    // Bounded, since a server could ask without end and never read the answers.
    let Ok(turn) = std::sync::Arc::clone(&link.answers).try_acquire_owned() else {
        return;
    };
    spawn_local(async move {
        let _ = tokio::time::timeout(super::BODY_PATIENCE, link.send(request)).await;
        drop(turn);
    });
}
