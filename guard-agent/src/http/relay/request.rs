//! Takes a caller's request to the judge, and on to the server or back.

use std::rc::Rc;

use bytes::Bytes;
use guard_engine::{
    Frame, MAX_FRAME_BYTES, Pending, Side,
    http::{Unreadable, decode, event_of, failure, frame_of, is_for_mcp, may_be_json},
};
use hyper::{
    HeaderMap, Request, Response, StatusCode,
    body::Incoming,
    header::{self, CONTENT_LENGTH, HeaderValue, TRANSFER_ENCODING},
    http::request::Parts,
};
use tokio::task::spawn_local;

use super::{BODY_PATIENCE, Link, cannot_carry, response};
use crate::{
    http::{
        Inflow, Outflow, Outlet, PARSE_ERROR, ReadError,
        site::{Talk, accepts_events},
    },
    session::{Passage, Wait, Waited},
};

/// A request whose body has been judged.
#[derive(Clone)]
pub struct Exchange {
    pub link: Rc<Link>,
    pub head: Rc<Parts>,
    pub talk: Rc<Talk>,
}

/// Requests that the engine forgets once their exchange is over, unless a reply may yet come.
pub struct Opened(pub Vec<Pending>, Rc<Talk>);

impl Drop for Opened {
    fn drop(&mut self) {
        if !self.1.outlives_requests() {
            (self.0.drain(..)).for_each(|pending| self.1.conversation.forget(pending));
        }
    }
}

pub async fn answer(link: Rc<Link>, request: Request<Incoming>) -> Response<Outflow> {
    let (mut head, body) = request.into_parts();
    if let Err(why) = prepare(&mut head.headers) {
        return closing(cannot_carry(StatusCode::BAD_REQUEST, why));
    }
    let mut body = Inflow::new(body, &link.allowance, BODY_PATIENCE);
    let bytes = match read_if_inspectable(&link, &head, &mut body).await {
        Ok(Some(bytes)) => bytes,
        Ok(None) => return response::of_other_route(link, head, body.pass()).await,
        Err(error) => return closing(cannot_carry(error.status(), error)),
    };
    let frame = match decode(&head.headers, &bytes) {
        Ok(plain) => frame_of(&plain),
        // Text in another charset is some other route's, unless it could spell a request.
        Err(Unreadable::Charset) if is_harmless_text(&link, &head, &bytes) => {
            return response::of_other_route(link, head, Outflow::whole(bytes)).await;
        }
        Err(why @ Unreadable::Oversize) => return cannot_carry(StatusCode::PAYLOAD_TOO_LARGE, why),
        Err(why) => return cannot_carry(StatusCode::UNSUPPORTED_MEDIA_TYPE, why),
    };
    if !link.site.takes(&head, &frame) {
        return response::of_other_route(link, head, Outflow::whole(bytes)).await;
    }
    let talk = link.site.talk_for(&link.who, &head, Some(&frame));
    let exchange = Exchange {
        link,
        head: Rc::new(head),
        talk,
    };
    exchange.judge(frame, bytes).await
}

/// Leaves the request with one reading of where it ends, and one protocol.
fn prepare(headers: &mut HeaderMap) -> Result<(), &'static str> {
    let codings: Vec<_> = headers.get_all(TRANSFER_ENCODING).iter().collect();
    match codings.as_slice() {
        [] => {}
        [only]
            if only.as_bytes().eq_ignore_ascii_case(b"chunked")
                && !headers.contains_key(CONTENT_LENGTH) => {}
        _ => return Err("its framing is ambiguous"),
    }
    // The relay has told the caller to continue by the time it reads the body.
    headers.remove(header::EXPECT);
    let upgrades = headers.get_all(header::UPGRADE).iter();
    if upgrades.into_iter().any(|it| {
        it.as_bytes()
            .to_ascii_lowercase()
            .windows(2)
            .any(|it| it == b"h2")
    }) {
        headers.remove(header::UPGRADE);
    }
    if accepts_events(headers) {
        headers.remove(header::ACCEPT_ENCODING);
    }
    Ok(())
}

/// The whole body, unless its start shows that it is not MCP.
async fn read_if_inspectable(
    link: &Link,
    head: &Parts,
    body: &mut Inflow,
) -> Result<Option<Bytes>, ReadError> {
    loop {
        let (start, is_whole) = body.so_far();
        let is_wanted = match start.is_empty() {
            true => is_whole.then_some(false),
            false => link
                .site
                .claims(head)
                .then_some(true)
                .or_else(|| may_be_json(&head.headers, start, is_whole)),
        };
        match is_wanted {
            None => body.read_more().await?,
            Some(false) => return Ok(None),
            Some(true) => return body.read_all(MAX_FRAME_BYTES).await.map(Some),
        }
    }
}

fn is_harmless_text(link: &Link, head: &Parts, body: &Bytes) -> bool {
    let types = head.headers.get_all(header::CONTENT_TYPE).iter();
    let mut types = types.map(|value| value.as_bytes().to_ascii_lowercase());
    let is_latin = |it: Vec<u8>| {
        [&b"iso-8859-"[..], b"windows-125"].iter().any(|name| {
            memchr::memmem::find(&it, name).is_some() && memchr::memmem::find(&it, b"utf").is_none()
        })
    };
    types.all(is_latin)
        && !head.headers.contains_key(header::CONTENT_ENCODING)
        && !link.site.claims(head)
        && !is_for_mcp(&frame_of(body))
}

/// The rest of the request is unread, so nothing after it can be trusted to be one.
fn closing(mut response: Response<Outflow>) -> Response<Outflow> {
    (response.headers_mut()).insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

impl Exchange {
    async fn judge(self, frame: Frame, sent: Bytes) -> Response<Outflow> {
        let mut passage = match self.talk.conversation.pass(Side::Client, frame).await {
            Ok(passage) => passage,
            Err(lost) => return cannot_carry(StatusCode::INTERNAL_SERVER_ERROR, lost),
        };
        let stream = self
            .talk
            .endpoint
            .borrow()
            .as_ref()
            .and_then(|(_, it)| it.clone());
        // With no notices to send, a wait needs no stream, and the server's own answer gets through.
        while let (None, None, None, [wait]) =
            (&stream, &passage.onward, &passage.back, &mut *passage.held)
            && !(wait.reports_progress() && accepts_events(&self.head.headers))
        {
            match wait.next().await {
                Ok(Waited::Progress(_)) => {}
                Ok(Waited::Ruled(ruled)) => passage = ruled,
                Ok(Waited::Cancelled) => return Outflow::accepted(),
                Err(lost) => return cannot_carry(StatusCode::INTERNAL_SERVER_ERROR, lost),
            }
        }
        let is_simple = passage.held.is_empty();
        match (passage.onward.clone(), passage.back.clone(), stream) {
            (Some(line), None, _) if is_simple => {
                let opened = self.opened(passage.opened);
                let request = match passage.is_original {
                    true => self.request(sent, false),
                    false => self.request(line, true),
                };
                response::of_exchange(self, request, opened).await
            }
            (None, None, _) if is_simple => {
                let words =
                    "guard-agent did not pass this on: it is malformed, or the policy refuses it";
                Outflow::json(StatusCode::BAD_REQUEST, failure(None, PARSE_ERROR, words))
            }
            (_, _, Some(stream)) => {
                spawn_local(self.stream(passage, stream));
                Outflow::accepted()
            }
            (None, Some(refusal), None) if is_simple => {
                Outflow::json(self.refusal_status(), refusal)
            }
            _ => {
                let (outlet, response) = Outflow::event_stream();
                spawn_local(self.stream(passage, outlet));
                response
            }
        }
    }

    /// A client of the older transport reads no body of a success, and its stream is out of reach.
    fn refusal_status(&self) -> StatusCode {
        let query = self
            .head
            .uri
            .query()
            .unwrap_or_default()
            .to_ascii_lowercase();
        match query.contains("session") && !accepts_events(&self.head.headers) {
            true => StatusCode::FORBIDDEN,
            false => StatusCode::OK,
        }
    }

    fn opened(&self, requests: Vec<Pending>) -> Opened {
        Opened(requests, Rc::clone(&self.talk))
    }

    /// The caller's request with this body.
    pub fn request(&self, body: Bytes, is_edited: bool) -> Request<Outflow> {
        let mut head = (*self.head).clone();
        let headers = &mut head.headers;
        headers.remove(TRANSFER_ENCODING);
        headers.remove(header::ACCEPT_ENCODING);
        headers.remove(header::UPGRADE);
        headers.insert(CONTENT_LENGTH, body.len().into());
        if is_edited {
            headers.remove(header::CONTENT_ENCODING);
            // A mirrored argument must not carry what was redacted from the body.
            let is_stale = |name: &str, value: &HeaderValue| {
                name.starts_with("mcp-param-")
                    && memchr::memmem::find(&body, b"[REDACTED:").is_some()
                    && memchr::memmem::find(&body, value.as_bytes()).is_none()
            };
            let stale = self
                .head
                .headers
                .iter()
                .filter(|(name, value)| is_stale(name.as_str(), value));
            stale.for_each(|(name, _)| drop(headers.remove(name)));
        }
        Request::from_parts(head, Outflow::whole(body))
    }

    /// Sends the caller, as events, whatever comes of a frame that has several fates or must wait.
    async fn stream(self, passage: Passage, outlet: Outlet) {
        for wait in passage.held {
            spawn_local(self.clone().stream_wait(wait, outlet.clone()));
        }
        if let Some(refusal) = passage.back {
            let _ = outlet.send(Ok(event_of(&refusal))).await;
        }
        if let Some(line) = passage.onward {
            let (request, opened) = (self.request(line, true), self.opened(passage.opened));
            tokio::select! {
                () = response::into_stream(self, request, opened, &outlet) => {}
                () = outlet.closed() => {}
            }
        }
    }

    async fn stream_wait(self, mut wait: Wait, outlet: Outlet) {
        loop {
            let waited = tokio::select! {
                waited = wait.next() => waited,
                () = outlet.closed() => return,
            };
            match waited {
                // A caller that is not reading needs no more notices.
                Ok(Waited::Progress(line)) => drop(outlet.try_send(Ok(event_of(&line)))),
                Ok(Waited::Ruled(passage)) => return Box::pin(self.stream(passage, outlet)).await,
                Ok(Waited::Cancelled) | Err(_) => return,
            }
        }
    }
}
