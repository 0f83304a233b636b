//! The HTTP response to a caller's POST: plain JSON, or a stream of events.

use std::{rc::Rc, time::Duration};

use guard_engine::{
    Cleared, Era,
    mcp::error::{HEADER_MISMATCH, METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_VERSION},
};
use guard_worker::http::OutgoingBody;
use hyper::{HeaderMap, Response, StatusCode, header::ACCEPT};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, spawn_local},
    time::sleep,
};

use crate::{
    downstream::{KEEP_ALIVE, Sink, keep_alive},
    json::Object,
    route::{Answer, Session},
};

/// A reply that takes longer comes on a stream, which the caller can resume.
const PROMPT: Duration = Duration::from_secs(1);

/// Cancels a stateless request whose caller has hung up.
struct Hangup(Option<AbortHandle>);

impl Drop for Hangup {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

/// Plain JSON if the reply comes first and soon, and otherwise a stream.
pub async fn respond(
    session: Rc<Session>,
    headers: &HeaderMap,
    answer: Option<Answer>,
    (sink, mut related): (Sink, mpsc::Receiver<Cleared>),
) -> Response<OutgoingBody> {
    let is_stateless = session.downstream.era == Era::Stateless;
    let Some(mut answer) = answer else {
        return OutgoingBody::accepted();
    };
    let hangup = Hangup(is_stateless.then(|| answer.abort_handle()));
    let accept = headers.get(ACCEPT).and_then(|header| header.to_str().ok());
    let accept = accept.unwrap_or("*/*").to_ascii_lowercase();
    let takes_stream = accept.contains("text/event-stream") || accept.contains("*/*");
    if !takes_stream {
        related.close();
    }
    let mut first = None;
    let time_limit = if is_stateless { KEEP_ALIVE } else { PROMPT };
    if is_stateless || !accept.starts_with("text/event-stream") {
        tokio::select! {
            biased;
            Some(message) = related.recv() => first = Some(message),
            reply = &mut answer => return match reply.ok().flatten() {
                Some(reply) => OutgoingBody::json(status_of(&reply, is_stateless), reply),
                None if takes_stream => OutgoingBody::event_stream().1,
                None => OutgoingBody::accepted(),
            },
            () = sleep(time_limit), if takes_stream => {}
        }
    }
    if is_stateless {
        return stream_once(first, related, answer, hangup);
    }
    let stream = session.downstream.streams.open(Some(&sink));
    let response = session.downstream.streams.connect(stream, None);
    spawn_local(async move {
        let streams = &session.downstream.streams;
        if let Some(message) = first {
            streams.send(stream, &message).await;
        }
        if let Ok(Some(reply)) = streams.carry(stream, &mut related, answer).await {
            streams.send(stream, &reply).await;
        }
        streams.close(stream);
    });
    response.unwrap_or_default()
}

/// A stateless request's stream ends with its connection.
fn stream_once(
    first: Option<Cleared>,
    mut related: mpsc::Receiver<Cleared>,
    mut answer: Answer,
    hangup: Hangup,
) -> Response<OutgoingBody> {
    let (sender, response) = OutgoingBody::event_stream();
    spawn_local(async move {
        let _hangup = hangup;
        let mut event = first.map_or_else(keep_alive, |message| message.to_event());
        while sender.send(Ok(event)).await.is_ok() {
            event = tokio::select! {
                biased;
                () = sender.closed() => return,
                Some(message) = related.recv() => message.to_event(),
                reply = &mut answer => {
                    if let Ok(Some(reply)) = reply {
                        let _ = sender.send(Ok(reply.to_event())).await;
                    }
                    return;
                }
                () = sleep(KEEP_ALIVE) => keep_alive(),
            };
        }
    });
    response
}

fn status_of(reply: &Cleared, is_stateless: bool) -> StatusCode {
    // The gateway has written the keys itself, so a plain search spares most results a parse.
    let may_be_error = is_stateless && memchr::memmem::find(reply, br#""error":"#).is_some();
    let reply = may_be_error
        .then(|| Object::parse(reply.as_bytes()))
        .flatten();
    match reply.and_then(|reply| reply.object("error").read("code")) {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}
