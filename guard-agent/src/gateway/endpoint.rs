//! `/mcp`, as Streamable HTTP has it in both kinds of revision.

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use guard_engine::http::{SESSION_ID, event_of, frame_of};
use hyper::{
    HeaderMap, Method, Response, StatusCode,
    header::{ACCEPT, ALLOW, HeaderValue},
    http::request,
};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, spawn_local},
    time::{sleep, timeout},
};

use super::{
    Gateway,
    front::{Caller, Handler},
    json::{Object, elements},
    mirror::{self, VERSION_HEADER},
    names,
    protocol::{
        self, HANDSHAKES, HEADER_MISMATCH, INVALID_REQUEST, MAX_BATCH, METHOD_NOT_FOUND,
        MISSING_CAPABILITY, STATELESS, UNSUPPORTED_VERSION, answering, failure,
    },
    session::{Answer, QUEUED_MESSAGES, Session},
};
use crate::http::{Outflow, Outlet};

/// Proxies close a silent stream, and only a write shows that a caller has gone.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long a new stream waits for the one that its caller has just dropped.
const HANDOVER: Duration = Duration::from_millis(500);

type Refusal = (StatusCode, Object);

pub fn handler(gateway: Rc<Gateway>) -> Handler {
    Rc::new(move |caller, head, body| Box::pin(handle(Rc::clone(&gateway), caller, head, body)))
}

async fn handle(
    gateway: Rc<Gateway>,
    caller: Caller,
    head: request::Parts,
    body: Bytes,
) -> Response<Outflow> {
    let headers = &head.headers;
    let handled = match head.method {
        Method::POST => post(&gateway, &caller, headers, &body).await,
        Method::GET if headers.contains_key(SESSION_ID) => listen(&gateway, &caller, headers).await,
        Method::DELETE if headers.contains_key(SESSION_ID) => {
            session_of(&gateway, &caller, headers).map(|it| {
                gateway.end(&it);
                Response::default()
            })
        }
        _ => Err(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "use POST, or GET or DELETE with an Mcp-Session-Id",
        )),
    };
    handled.unwrap_or_else(|(status, reply)| {
        let mut response = Outflow::json(status, reply.into());
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response
                .headers_mut()
                .insert(ALLOW, HeaderValue::from_static("GET, POST, DELETE"));
        }
        response
    })
}

fn refusal(status: StatusCode, text: &str) -> Refusal {
    (status, failure(INVALID_REQUEST, text))
}

fn session_of(
    gateway: &Gateway,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Rc<Session>, Refusal> {
    let id = headers.get(SESSION_ID);
    let id = id.ok_or_else(|| {
        refusal(
            StatusCode::BAD_REQUEST,
            "Mcp-Session-Id is missing: send initialize first",
        )
    })?;
    if headers
        .get(VERSION_HEADER)
        .is_some_and(|given| HANDSHAKES.iter().all(|it| given != it))
    {
        return Err(refusal(
            StatusCode::BAD_REQUEST,
            "Unsupported MCP-Protocol-Version",
        ));
    }
    let session = id.to_str().ok().and_then(|id| gateway.find(caller, id));
    session.ok_or_else(|| refusal(StatusCode::NOT_FOUND, "Session not found"))
}

async fn post(
    gateway: &Gateway,
    caller: &Caller,
    headers: &HeaderMap,
    body: &Bytes,
) -> Result<Response<Outflow>, Refusal> {
    let body = frame_of(body).bytes().cloned().unwrap_or_default();
    let (sink, related) = mpsc::channel(QUEUED_MESSAGES);
    let Some(message) = Object::parse(&body) else {
        let batch = elements(&body).filter(|it| (1..=MAX_BATCH).contains(&it.len()));
        let batch = batch.ok_or_else(|| (StatusCode::BAD_REQUEST, protocol::unreadable()))?;
        let answer = session_of(gateway, caller, headers)?.receive_batch(&batch, &sink);
        return Ok(respond(headers, answer, related, false).await);
    };
    let refuse = |status| {
        let message = &message;
        move |reply| (status, answering(message, reply))
    };
    let is_request = message.has("method") && message.has("id");
    let is_stateless = protocol::is_stateless(&message)
        || headers
            .get(VERSION_HEADER)
            .is_some_and(|it| it == STATELESS);
    let (mut new_id, bad, full) = (
        None,
        refuse(StatusCode::BAD_REQUEST),
        refuse(StatusCode::TOO_MANY_REQUESTS),
    );
    let session = if is_stateless && !is_request {
        // Such a caller cancels by closing its stream, and is never asked anything.
        return Ok(Outflow::accepted());
    } else if is_stateless {
        let meta = message.meta();
        let version = protocol::check_envelope(&meta).map_err(bad)?;
        mirror::check(headers, &message, &[]).map_err(bad)?;
        protocol::check_version(&version).map_err(bad)?;
        let session = gateway.for_stateless(caller, &meta).map_err(full)?;
        let name = message.object("params").text("name");
        if let Some((leg, tool)) = name.and_then(|it| names::resolve(&session.legs(), &it)) {
            mirror::check(headers, &message, &leg.mirrors_of(&message, &tool)).map_err(bad)?;
        }
        session
    } else if is_request && message.text("method").as_deref() == Some("initialize") {
        let (id, session) = gateway
            .open(caller, message.object("params"))
            .map_err(full)?;
        new_id = HeaderValue::try_from(id).ok();
        session
    } else {
        session_of(gateway, caller, headers)?
    };
    let answer = session.receive(message, &sink);
    let mut response = respond(headers, answer, related, is_stateless).await;
    if let Some(id) = new_id {
        response.headers_mut().insert(SESSION_ID, id);
    }
    Ok(response)
}

/// Cancels a stateless request whose caller has hung up.
struct Hangup(Option<AbortHandle>);

impl Drop for Hangup {
    fn drop(&mut self) {
        self.0.iter().for_each(AbortHandle::abort);
    }
}

/// Plain JSON if the reply comes first and soon, and otherwise a stream.
async fn respond(
    headers: &HeaderMap,
    answer: Option<Answer>,
    mut related: mpsc::Receiver<Bytes>,
    is_stateless: bool,
) -> Response<Outflow> {
    let Some(mut answer) = answer else {
        return Outflow::accepted();
    };
    let hangup = Hangup(is_stateless.then(|| answer.abort_handle()));
    let accept = headers.get(ACCEPT).and_then(|it| it.to_str().ok());
    let accept = accept.unwrap_or("*/*").to_ascii_lowercase();
    let takes_stream = accept.contains("text/event-stream") || accept.contains("*/*");
    if !takes_stream {
        related.close();
    }
    let mut first = None;
    if is_stateless || !accept.starts_with("text/event-stream") {
        tokio::select! {
            biased;
            Some(message) = related.recv() => first = Some(message),
            reply = &mut answer => return match reply.ok().flatten() {
                Some(reply) => Outflow::json(status_of(&reply, is_stateless), reply),
                None if takes_stream => Outflow::event_stream().1,
                None => Outflow::accepted(),
            },
            () = sleep(KEEP_ALIVE), if takes_stream => {}
        }
    }
    let (outlet, response) = Outflow::event_stream();
    spawn_local(async move {
        let _hangup = hangup;
        if let Some(message) = first {
            let _ = outlet.send(Ok(event_of(&message))).await;
        }
        if let Some(Ok(Some(reply))) = stream(&outlet, &mut related, answer).await {
            let _ = outlet.send(Ok(event_of(&reply))).await;
        }
    });
    response
}

fn status_of(reply: &Bytes, is_stateless: bool) -> StatusCode {
    let reply = is_stateless.then(|| Object::parse(reply)).flatten();
    match reply.and_then(|it| it.object("error").read("code")) {
        Some(METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(HEADER_MISMATCH | MISSING_CAPABILITY | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// Sends messages as events until `end`, or until the caller hangs up.
async fn stream<T>(
    outlet: &Outlet,
    messages: &mut mpsc::Receiver<Bytes>,
    end: impl Future<Output = T>,
) -> Option<T> {
    let mut end = std::pin::pin!(end);
    loop {
        let event = tokio::select! {
            biased;
            () = outlet.closed() => return None,
            Some(message) = messages.recv() => event_of(&message),
            output = &mut end => return Some(output),
            () = sleep(KEEP_ALIVE) => Bytes::from_static(b":\n\n"),
        };
        outlet.send(Ok(event)).await.ok()?;
    }
}

async fn listen(
    gateway: &Gateway,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Response<Outflow>, Refusal> {
    let session = session_of(gateway, caller, headers)?;
    let unsent = timeout(HANDOVER, Arc::clone(&session.unsent).lock_owned()).await;
    let mut unsent =
        unsent.map_err(|_| refusal(StatusCode::CONFLICT, "this session has a stream already"))?;
    let (outlet, response) = Outflow::event_stream();
    spawn_local(async move {
        // Some clients do not see the head until a byte of the body comes.
        let _ = outlet.send(Ok(Bytes::from_static(b":\n\n"))).await;
        stream(&outlet, &mut unsent, session.ended()).await;
    });
    Ok(response)
}
