//! Takes one request through every check, and to the handler.

use std::sync::Arc;

use bytes::Bytes;
use guard_engine::{
    GatewayAccess, GatewayLimits,
    http::{Unreadable, decode},
    mcp::error::INVALID_REQUEST,
};
use guard_worker::http::{BodyReader, OutgoingBody, ReadError};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode, body::Incoming, header, header::HeaderValue,
    http::request::Parts,
};
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    FrontState,
    connection::Connection,
    credentials::{Basis, authenticate},
    discovery,
    discovery::METADATA_PATH,
    origin,
    refusal::Reason,
};

/// Tokens are short-lived, so a call that began in time has this many seconds more to end.
const CALL_GRACE: u64 = 10 * 60;

pub async fn answer(connection: &Connection, request: Request<Incoming>) -> Response<OutgoingBody> {
    let front = &connection.front;
    let (head, body) = request.into_parts();
    let access = &front.settings().access;
    let checked = check_framing(&head.headers).and_then(|()| {
        let host = origin::check_host(&head, access, front.reach)?;
        Ok((origin::check_origin(&head, access, &host)?, host))
    });
    let (page, host) = match checked {
        Ok(checked) => checked,
        Err(reason) => return refuse(connection, reason),
    };
    let scheme = if front.tls.is_some() { "https" } else { "http" };
    let reached = format!("{scheme}://{host}/mcp");
    let asked = head
        .headers
        .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
        .cloned();
    let mut response = match (head.uri.path(), &access.oauth) {
        _ if head.method == Method::OPTIONS && page.is_some() => Response::default(),
        ("/mcp" | "/mcp/", _) => match call(connection, access, head, body).await {
            Ok(response) => response,
            Err(reason) => {
                let mut response = refuse(connection, reason);
                let challenge = discovery::challenge(reason, access, &reached);
                (response.headers_mut())
                    .extend(challenge.map(|value| (header::WWW_AUTHENTICATE, value)));
                response
            }
        },
        (path, Some(oauth)) if path.starts_with(METADATA_PATH) && head.method == Method::GET => {
            discovery::metadata(oauth, &reached)
        }
        _ => closing(StatusCode::NOT_FOUND, "the endpoint is /mcp"),
    };
    if let Some(page) = page {
        origin::share_with(page, asked, response.headers_mut());
    }
    response
}

async fn call(
    connection: &Connection,
    access: &GatewayAccess,
    mut head: Parts,
    body: Incoming,
) -> Result<Response<OutgoingBody>, Reason> {
    let front = &connection.front;
    let limits = &access.limits;
    let mut grant = authenticate(connection, access, &head.headers).await?;
    if head.method == Method::POST && matches!(grant.basis, Basis::Token(_)) {
        grant.until = grant.until.map(|until| until.saturating_add(CALL_GRACE));
    }
    let caller = grant.caller.clone();
    let permit = (front.callers.take(&caller.key, limits.per_caller)).ok_or(Reason::Busy)?;
    let mut reader = BodyReader::new(body, &permit.quota, limits.body_time);
    let mut inflated = permit.quota.reserve();
    connection.note_admitted(grant, permit);
    let sent = timeout(limits.body_time, reader.read_all(limits.body_bytes)).await;
    let sent = sent.map_err(|_| Reason::Slow)??;
    let plain = plain(front, limits, &head.headers, sent.clone()).await?;
    inflated.resize(plain.len().saturating_sub(sent.len()))?;
    for name in [
        header::AUTHORIZATION,
        header::PROXY_AUTHORIZATION,
        header::COOKIE,
        header::CONTENT_ENCODING,
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
        header::EXPECT,
    ] {
        head.headers.remove(name);
    }
    // A client may put its token in the query too.
    head.uri = hyper::Uri::from_static("/mcp");
    Ok((front.handler)(caller, head, plain).await)
}

/// hyper refuses lengths that disagree. Beside chunks it drops the length, and closes afterwards.
fn check_framing(headers: &HeaderMap) -> Result<(), Reason> {
    match Vec::from_iter(headers.get_all(header::TRANSFER_ENCODING))[..] {
        [] => Ok(()),
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => Ok(()),
        _ => Err(Reason::Framing),
    }
}

async fn plain(
    front: &FrontState,
    limits: &GatewayLimits,
    headers: &HeaderMap,
    sent: Bytes,
) -> Result<Bytes, Reason> {
    let decoded = if headers.contains_key(header::CONTENT_ENCODING) {
        let turn = Arc::clone(&front.inflating).acquire_owned().await;
        let headers = headers.clone();
        let inflating = spawn_blocking(move || (decode(&headers, &sent), turn));
        inflating.await.map_err(|_| Reason::Encoding)?.0
    } else {
        decode(headers, &sent)
    };
    match decoded {
        Ok(plain) if plain.len() <= limits.body_bytes => Ok(plain),
        Ok(_) | Err(Unreadable::Oversize) => Err(Reason::Oversize),
        Err(Unreadable::Encoding | Unreadable::Charset) => Err(Reason::Encoding),
    }
}

impl From<ReadError> for Reason {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Oversize => Self::Oversize,
            ReadError::OverQuota => Self::Busy,
            ReadError::Stalled => Self::Slow,
            ReadError::Broken => Self::Framing,
        }
    }
}

fn refuse(connection: &Connection, reason: Reason) -> Response<OutgoingBody> {
    connection.note(reason);
    closing(reason.status(), reason.words())
}

/// The body may be unread, and a stranger has no claim to keep a connection.
fn closing(status: StatusCode, words: &str) -> Response<OutgoingBody> {
    let mut response = OutgoingBody::error(status, INVALID_REQUEST, words);
    (response.headers_mut()).insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}
