//! Reads a caller's request, and tells MCP from the port's other routes.

use std::{fmt::Display, rc::Rc};

use bytes::Bytes;
use guard_engine::{
    Cleared, Frame, MAX_FRAME_BYTES, Mode, Unjudged,
    http::{Unreadable, decode, frame_of, is_encoded, is_for_mcp, may_be_json},
    receipt::Event,
};
use guard_host::receipts::note;
use hyper::{
    HeaderMap, Request, Response, StatusCode,
    body::Incoming,
    header,
    header::{CONTENT_LENGTH, HeaderValue, TRANSFER_ENCODING},
    http::request::Parts,
};
use tokio::{sync::Semaphore, task::spawn_blocking};

use super::{
    BODY_TIMEOUT, NOT_PASSED_ON, RelayedConnection,
    exchange::Exchange,
    passing,
    shutdown::{closing, try_again},
};
use crate::http::{
    BodyReader, OutgoingBody, ReadError,
    server::{accepts_events, carries_mcp},
};

/// A larger or compressed body is read on another thread, so that it delays no other caller.
const INLINE_BYTES: usize = 256 << 10;
/// Each may inflate a few kilobytes to the largest frame.
static READERS: Semaphore = Semaphore::const_new(2);

/// Why a request is turned away before the engine sees it.
struct Refusal(StatusCode, String);

impl Refusal {
    fn new(status: StatusCode, why: impl Display) -> Self {
        Self(status, why.to_string())
    }
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Self {
        Self::new(error.status(), error)
    }
}

impl From<Unreadable> for Refusal {
    fn from(why: Unreadable) -> Self {
        match why {
            Unreadable::Oversize => Self::new(StatusCode::PAYLOAD_TOO_LARGE, why),
            _ => Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why),
        }
    }
}

pub async fn answer(
    connection: Rc<RelayedConnection>,
    request: Request<Incoming>,
) -> Response<OutgoingBody> {
    let Refusal(status, why) = match route(Rc::clone(&connection), request).await {
        Ok(response) => return response,
        Err(refusal) => refusal,
    };
    let shared = &connection.state.shared;
    let server = connection.identity.name_under(&shared.policy()).name;
    shared.metrics.count_unreadable_request(&server);
    let mut subject = shared.subject_of(&connection.identity, &server);
    // The relay cannot carry it for a caller who is only observed, either.
    subject.mode = Some(Mode::Enforce.as_str().into());
    let receipt = note(Event::Message, subject)
        .under_rule("frame.http")
        .denied();
    shared.record(receipt.saying(&format!("a request was refused, since {why}")));
    // The rest of the request may be unread, so nothing after it can be trusted to be one.
    let refusal = guard_engine::Refusal::uninspectable(format!("{NOT_PASSED_ON}: {why}"));
    let reply = refusal
        .with_contact(shared.policy().contact())
        .answer_unknown();
    closing(OutgoingBody::json(
        status,
        Cleared::unjudged(Bytes::from(reply), Unjudged::OwnMessage),
    ))
}

async fn route(
    connection: Rc<RelayedConnection>,
    request: Request<Incoming>,
) -> Result<Response<OutgoingBody>, Refusal> {
    let (mut head, body) = request.into_parts();
    if connection.is_misdirected(&head) {
        let why = "it is for another host than its connection";
        return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, why));
    }
    prepare(&mut head.headers)?;
    let expects_mcp = connection.state.expects_mcp_body(&head);
    let mut body = BodyReader::new(body, &connection.quota, BODY_TIMEOUT);
    let reading = async {
        if is_inspectable(&head, expects_mcp, &mut body).await? {
            body.read_all(MAX_FRAME_BYTES).await.map(Some)
        } else {
            Ok(None)
        }
    };
    let sent = match connection.shutdown.in_time(reading).await.transpose()? {
        Some(None) => return Ok(passing::pass(connection, head, body.pass()).await),
        Some(Some(sent)) if !connection.shutdown.has_begun() => sent,
        _ => return Ok(try_again(&head.uri)),
    };
    let Some(message) = find_message(&head.headers, expects_mcp, &sent).await? else {
        let body = OutgoingBody::whole(Cleared::unjudged(sent, Unjudged::NotMcp));
        return Ok(passing::pass(connection, head, body).await);
    };
    let mut inflated = connection.quota.reserve();
    inflated.resize(message.len().saturating_sub(sent.len()))?;
    let frame = Frame::Line(message.clone());
    let session = (connection.state).session_for(&connection.identity, &head, Some(&frame));
    if let Some(refusal) = connection.refuse_if_denied(&session) {
        return Ok(refusal);
    }
    let exchange = Exchange {
        session,
        connection,
        head: Rc::new(head),
        message,
    };
    Ok(exchange.judge(sent).await)
}

/// Leaves the request with one reading of where it ends, and one protocol.
fn prepare(headers: &mut HeaderMap) -> Result<(), Refusal> {
    let codings: Vec<_> = headers.get_all(TRANSFER_ENCODING).iter().collect();
    match codings.as_slice() {
        [] => {}
        // hyper has dropped any Content-Length beside it, and will close the connection.
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {
            drop(headers.remove(CONTENT_LENGTH))
        }
        _ => {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "its framing is ambiguous",
            ));
        }
    }
    // The relay has told the caller to continue by the time it reads the body.
    headers.remove(header::EXPECT);
    let is_http2 = |value: &HeaderValue| lower_case(value).contains("h2");
    if headers.get_all(header::UPGRADE).iter().any(is_http2) {
        headers.remove(header::UPGRADE);
    }
    if accepts_events(headers) {
        headers.remove(header::ACCEPT_ENCODING);
    }
    Ok(())
}

fn lower_case(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase()
}

/// Reads just enough of a body to tell whether it could be MCP.
async fn is_inspectable(
    head: &Parts,
    expects_mcp: bool,
    body: &mut BodyReader,
) -> Result<bool, ReadError> {
    loop {
        let verdict = match body.so_far() {
            ([], is_whole) => is_whole.then_some(false),
            _ if expects_mcp => Some(true),
            (start, is_whole) => may_be_json(&head.headers, start, is_whole),
        };
        match verdict {
            Some(verdict) => return Ok(verdict),
            None => body.read_more().await?,
        }
    }
}

/// The line to judge, unless the body is some other route's.
async fn find_message(
    headers: &HeaderMap,
    expects_mcp: bool,
    sent: &Bytes,
) -> Result<Option<Bytes>, Refusal> {
    if sent.len() <= INLINE_BYTES && !is_encoded(headers) {
        return Ok(message_in(headers, expects_mcp, sent)?);
    }
    let headers = headers.clone();
    let sent = sent.clone();
    let turn = READERS.acquire().await;
    let found = spawn_blocking(move || {
        let _turn = turn;
        message_in(&headers, expects_mcp, &sent)
    });
    let failed = |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "it could not be read");
    Ok(found.await.map_err(failed)??)
}

fn message_in(
    headers: &HeaderMap,
    expects_mcp: bool,
    sent: &Bytes,
) -> Result<Option<Bytes>, Unreadable> {
    let frame = match decode(headers, sent) {
        Err(Unreadable::Charset) if !expects_mcp && is_harmless_text(headers, sent) => {
            return Ok(None);
        }
        plain => frame_of(&plain?),
    };
    let is_mcp = expects_mcp || carries_mcp(headers, &frame);
    Ok(frame.bytes().filter(|_| is_mcp).cloned())
}

/// These charsets spell ASCII as UTF-8 does, so a request in one could be seen.
fn is_harmless_text(headers: &HeaderMap, body: &Bytes) -> bool {
    let is_latin = |content_type: String| {
        content_type.matches("charset").count() == 1
            && ["charset=iso-8859-", "charset=windows-125"]
                .iter()
                .any(|name| content_type.replace('"', "").contains(name))
    };
    let types = headers.get_all(header::CONTENT_TYPE).iter();
    types.map(lower_case).all(is_latin) && !is_encoded(headers) && !is_for_mcp(&frame_of(body))
}
