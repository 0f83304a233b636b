//! `/mcp`, as Streamable HTTP has it in both kinds of revision.

mod respond;

use std::{rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use guard_engine::{
    http::{SESSION_ID, frame_of},
    mcp::error::INVALID_REQUEST,
};
use guard_worker::http::OutgoingBody;
use hyper::{
    HeaderMap, Method, Response, StatusCode,
    header::{ALLOW, HeaderValue},
    http::request,
};
use respond::respond;
use tokio::{
    sync::mpsc,
    task::spawn_local,
    time::{Instant, timeout},
};

use crate::{
    Gateway,
    caller::Caller,
    downstream::{EventId, QUEUED_MESSAGES, STANDALONE},
    front::Handler,
    json::Object,
    mirror,
    mirror::VERSION_HEADER,
    protocol,
    protocol::{HANDSHAKES, STATELESS, answering, failure, for_caller},
    route::Session,
    upstream::names,
};

/// How long a new stream waits for the one that its caller has just dropped.
const HANDOVER: Duration = Duration::from_millis(500);

/// An HTTP status, and the JSON-RPC error that goes with it.
type Refusal = (StatusCode, Object);

pub fn handler(gateway: Rc<Gateway>) -> Handler {
    Rc::new(move |caller, head, body| Box::pin(handle(Rc::clone(&gateway), caller, head, body)))
}

async fn handle(
    gateway: Rc<Gateway>,
    caller: Caller,
    head: request::Parts,
    body: Bytes,
) -> Response<OutgoingBody> {
    let headers = &head.headers;
    let handled = match head.method {
        Method::POST => post(&gateway, &caller, headers, &body).await,
        Method::GET if headers.contains_key(SESSION_ID) => listen(&gateway, &caller, headers).await,
        Method::DELETE if headers.contains_key(SESSION_ID) => {
            session_of(&gateway, &caller, headers).map(|session| {
                gateway.end(&session);
                Response::default()
            })
        }
        _ => Err(refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "use POST, or GET or DELETE with an Mcp-Session-Id",
        )),
    };
    handled.unwrap_or_else(|(status, reply)| {
        let mut response = OutgoingBody::json(status, for_caller(&reply));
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
        .is_some_and(|given| HANDSHAKES.iter().all(|version| given != version))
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
) -> Result<Response<OutgoingBody>, Refusal> {
    let body = frame_of(body).bytes().cloned().unwrap_or_default();
    let (sink, related) = mpsc::channel(QUEUED_MESSAGES);
    let Some(message) = Object::parse(&body) else {
        let batch = protocol::batch_in(&body);
        let batch = batch.ok_or_else(|| (StatusCode::BAD_REQUEST, protocol::unreadable()))?;
        let session = session_of(gateway, caller, headers)?;
        let answer = session.receive_batch(&batch, &sink);
        return Ok(respond(session, headers, answer, (sink, related)).await);
    };
    let refuse = |status| {
        let message = &message;
        move |reply| (status, answering(message, reply))
    };
    let is_request = message.has("method") && message.has("id");
    let is_stateless = protocol::is_stateless(&message)
        || headers
            .get(VERSION_HEADER)
            .is_some_and(|version| version == STATELESS);
    let mut new_id = None;
    let bad = refuse(StatusCode::BAD_REQUEST);
    let full = refuse(StatusCode::TOO_MANY_REQUESTS);
    let session = if is_stateless && !is_request {
        // Such a caller cancels by closing its stream, and is never asked anything.
        return Ok(OutgoingBody::accepted());
    } else if is_stateless {
        let meta = message.meta();
        let version = protocol::check_envelope(&meta).map_err(bad)?;
        mirror::check(headers, &message, &[]).map_err(bad)?;
        protocol::check_version(&version).map_err(bad)?;
        let session = gateway.for_stateless(caller, &meta).map_err(full)?;
        let name = message.object("params").text("name").unwrap_or_default();
        if let Some((upstream, tool)) = names::resolve(&session.upstreams(), &name) {
            let tool = upstream.uncut_tool(&name).unwrap_or(tool);
            mirror::check(headers, &message, &upstream.mirrors_of(&message, &tool)).map_err(bad)?;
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
    let mut response = respond(session, headers, answer, (sink, related)).await;
    if let Some(id) = new_id {
        response.headers_mut().insert(SESSION_ID, id);
    }
    Ok(response)
}

async fn listen(
    gateway: &Gateway,
    caller: &Caller,
    headers: &HeaderMap,
) -> Result<Response<OutgoingBody>, Refusal> {
    let session = session_of(gateway, caller, headers)?;
    let lost = || {
        refusal(
            StatusCode::BAD_REQUEST,
            "Last-Event-ID names no stream that this session still has",
        )
    };
    let last = headers
        .get("last-event-id")
        .filter(|header| !header.is_empty());
    let last = last.map(|header| {
        header
            .to_str()
            .ok()
            .and_then(EventId::parse)
            .ok_or_else(lost)
    });
    let last = last.transpose()?;
    let streams = &session.downstream.streams;
    session.last_used.set(Instant::now());
    match last.map(|id| id.stream) {
        None => {}
        // The caller knows that the old connection is broken, though the gateway may not.
        Some(STANDALONE) => streams.close(STANDALONE),
        Some(stream) if streams.knows(stream) => {
            return Ok(streams.connect(stream, last).unwrap_or_else(nothing_more));
        }
        Some(_) => return Err(lost()),
    }
    let unsent = timeout(HANDOVER, Arc::clone(&session.unsent).lock_owned()).await;
    let mut unsent =
        unsent.map_err(|_| refusal(StatusCode::CONFLICT, "this session has a stream already"))?;
    let response = streams.connect(streams.open(None), last);
    spawn_local(async move {
        let streams = &session.downstream.streams;
        tokio::select! {
            biased;
            () = streams.disconnected(STANDALONE) => {}
            () = streams.carry(STANDALONE, &mut unsent, session.ended()) => {}
        }
        streams.close(STANDALONE);
    });
    Ok(response.unwrap_or_default())
}

/// Tells a client of event streams not to reconnect.
fn nothing_more() -> Response<OutgoingBody> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}
