//! Acts on the verdict on a caller's message: sends it on, answers it, or waits.

use std::rc::Rc;

use bytes::Bytes;
use guard_engine::{
    Cleared, Delivery, Frame, Pending, Side, Unjudged,
    http::{answer_to_removed_method, mirror_edits},
    is_json_message,
    mcp::error::PARSE_ERROR,
};
use hyper::{
    Request, Response, StatusCode, header,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
    http::request::Parts,
};
use tokio::task::spawn_local;

use super::{RelayedConnection, cannot_carry, response};
use crate::{
    http::{
        BodySender, OutgoingBody,
        server::{HttpSession, accepts_events},
    },
    session::{Dispatch, PendingRuling},
};

/// A request whose body has been judged.
#[derive(Clone)]
pub struct Exchange {
    pub connection: Rc<RelayedConnection>,
    pub head: Rc<Parts>,
    pub session: Rc<HttpSession>,
    /// The caller's message before any edit.
    pub message: Bytes,
}

/// Requests that the engine forgets once their exchange is over, unless a reply may yet come.
pub struct Opened {
    pub requests: Vec<Pending>,
    session: Rc<HttpSession>,
    /// The server has taken them. A client may send the others again, as after a 401 or a 307.
    pub were_taken: bool,
}

impl Drop for Opened {
    fn drop(&mut self) {
        if !(self.were_taken && self.session.outlives_requests()) {
            (self.requests.drain(..)).for_each(|pending| self.session.driver.forget(pending));
        }
    }
}

impl Exchange {
    /// `sent` is the body as it came, which may be compressed.
    pub async fn judge(self, sent: Bytes) -> Response<OutgoingBody> {
        let frame = Frame::Line(self.message.clone());
        let mut dispatch = match self.session.driver.pass(Side::Client, frame).await {
            Ok(dispatch) => dispatch,
            Err(lost) => return cannot_carry(StatusCode::INTERNAL_SERVER_ERROR, lost),
        };
        let stream = self
            .session
            .endpoint
            .borrow()
            .as_ref()
            .and_then(|(_, sender)| sender.clone());
        // With no notices to send, a wait needs no stream, and the server's own answer gets through.
        let needs_stream =
            |wait: &PendingRuling| wait.reports_progress() && accepts_events(&self.head.headers);
        while let (None, None, None, [_]) = (
            &stream,
            &dispatch.delivery.onward,
            &dispatch.delivery.reply,
            &*dispatch.held,
        ) && let Some(wait) = dispatch.held.pop_if(|wait| !needs_stream(wait))
        {
            dispatch = match wait.ruling(async |_| {}).await {
                Ok(Some(ruled)) => ruled,
                Ok(None) => return OutgoingBody::accepted(),
                Err(lost) => return cannot_carry(StatusCode::INTERNAL_SERVER_ERROR, lost),
            };
        }
        let is_simple = dispatch.held.is_empty();
        let Delivery {
            onward,
            is_original,
            reply,
        } = dispatch.delivery.clone();
        match (onward, reply, stream) {
            (Some(line), None, _) if is_simple => {
                let opened = self.opened(dispatch.opened);
                let request = if is_original {
                    self.request(Cleared::unjudged(sent, Unjudged::SameMessage), false)
                } else {
                    self.request(line, true)
                };
                response::of_exchange(self, request, opened).await
            }
            (None, None, _) if is_simple => {
                let words =
                    "guard-agent did not pass this on: it is malformed, or the policy refuses it";
                OutgoingBody::error(StatusCode::BAD_REQUEST, PARSE_ERROR, words)
            }
            (_, _, Some(stream)) => {
                spawn_local(self.stream(dispatch, stream));
                OutgoingBody::accepted()
            }
            (None, Some(refusal), None) if is_simple => {
                match answer_to_removed_method(&self.head.headers, &self.message) {
                    Some(answer) => OutgoingBody::json(
                        StatusCode::NOT_FOUND,
                        Cleared::unjudged(answer, Unjudged::OwnMessage),
                    ),
                    None => OutgoingBody::json(self.refusal_status(), refusal),
                }
            }
            _ => {
                let (sender, response) = OutgoingBody::event_stream();
                spawn_local(self.stream(dispatch, sender));
                response
            }
        }
    }

    /// A client of the older transport reads no body of a success. Its stream is out of reach if
    /// that was opened before the port was steered.
    fn refusal_status(&self) -> StatusCode {
        let query = self
            .head
            .uri
            .query()
            .unwrap_or_default()
            .to_ascii_lowercase();
        if !is_json_message(&self.message) {
            StatusCode::BAD_REQUEST
        } else if query.contains("session") && !accepts_events(&self.head.headers) {
            StatusCode::FORBIDDEN
        } else {
            StatusCode::OK
        }
    }

    fn opened(&self, requests: Vec<Pending>) -> Opened {
        Opened {
            requests,
            session: Rc::clone(&self.session),
            were_taken: false,
        }
    }

    /// The caller's request with this body.
    pub fn request(&self, body: Cleared, is_edited: bool) -> Request<OutgoingBody> {
        let mut head = (*self.head).clone();
        let headers = &mut head.headers;
        headers.remove(TRANSFER_ENCODING);
        headers.remove(header::ACCEPT_ENCODING);
        headers.remove(header::UPGRADE);
        headers.insert(CONTENT_LENGTH, body.len().into());
        if is_edited {
            headers.remove(header::CONTENT_ENCODING);
            mirror_edits(headers, &self.message, &body);
        }
        Request::from_parts(head, OutgoingBody::whole(body))
    }

    /// Sends the caller, as events, whatever comes of a frame that has several fates or must wait.
    async fn stream(self, dispatch: Dispatch, sender: BodySender) {
        for wait in dispatch.held {
            spawn_local(self.clone().stream_wait(wait, sender.clone()));
        }
        if let Some(refusal) = dispatch.delivery.reply {
            let _ = sender.send(Ok(refusal.to_event())).await;
        }
        if let Some(line) = dispatch.delivery.onward {
            let request = self.request(line, true);
            let opened = self.opened(dispatch.opened);
            tokio::select! {
                () = response::into_stream(self, request, opened, &sender) => {}
                () = sender.closed() => {}
            }
        }
    }

    async fn stream_wait(self, wait: PendingRuling, sender: BodySender) {
        // A caller that is not reading needs no more notices.
        let on_progress = async |line: Cleared| drop(sender.try_send(Ok(line.to_event())));
        let ruling = tokio::select! {
            ruling = wait.ruling(on_progress) => ruling,
            () = sender.closed() => return,
        };
        if let Ok(Some(dispatch)) = ruling {
            Box::pin(self.stream(dispatch, sender)).await;
        }
    }
}
