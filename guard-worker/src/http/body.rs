//! The bodies that the agent sends.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use guard_engine::{Cleared, Unjudged};
use hyper::{
    Response, StatusCode,
    body::{Body, Frame, Incoming, SizeHint},
    header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue},
};
use tokio::sync::mpsc;

/// Feeds a streamed body, one piece ahead of the reader. An error breaks the connection off.
pub type BodySender = mpsc::Sender<io::Result<Cleared>>;

/// The body of a request or a response to a peer. It is made only of [`Cleared`] bytes, or of
/// a body that is not MCP.
#[derive(Default)]
pub struct OutgoingBody {
    start: Bytes,
    rest: Rest,
}

#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Passed(Incoming),
    Channel(mpsc::Receiver<io::Result<Cleared>>),
}

impl OutgoingBody {
    pub(crate) fn whole(body: Cleared) -> Self {
        Self {
            start: body.into_bytes(),
            ..Self::default()
        }
    }

    /// A body that is not MCP, and goes on as it arrives after the part that has been read.
    pub(super) fn passing(start: Bytes, rest: Incoming) -> Self {
        Self {
            rest: Rest::Passed(rest),
            ..Self::whole(Cleared::unjudged(start, Unjudged::NotMcp))
        }
    }

    pub fn channel() -> (BodySender, Self) {
        let (sender, pieces) = mpsc::channel(1);
        (
            sender,
            Self {
                rest: Rest::Channel(pieces),
                ..Self::default()
            },
        )
    }

    pub fn json(status: StatusCode, message: Cleared) -> Response<Self> {
        let mut response = Self::whole(message).typed("application/json");
        *response.status_mut() = status;
        response
    }

    /// A JSON-RPC error of the guard's own that answers no particular request.
    pub fn error(status: StatusCode, code: i32, text: &str) -> Response<Self> {
        let reply = guard_engine::mcp::error::reply(None, code, text);
        Self::json(status, Cleared::unjudged(reply, Unjudged::OwnMessage))
    }

    pub fn event_stream() -> (BodySender, Response<Self>) {
        let (sender, body) = Self::channel();
        let mut response = body.typed("text/event-stream");
        (response.headers_mut()).insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        // nginx would otherwise hold events back until its buffer is full.
        (response.headers_mut()).insert("x-accel-buffering", HeaderValue::from_static("no"));
        (sender, response)
    }

    pub fn accepted() -> Response<Self> {
        let mut response = Response::new(Self::default());
        *response.status_mut() = StatusCode::ACCEPTED;
        response
    }

    fn typed(self, content_type: &'static str) -> Response<Self> {
        let mut response = Response::new(self);
        (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}

impl Body for OutgoingBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        match &mut self.rest {
            Rest::Nothing => Poll::Ready(None),
            Rest::Passed(body) => Pin::new(body).poll_frame(context).map_err(io::Error::other),
            Rest::Channel(pieces) => pieces
                .poll_recv(context)
                .map_ok(|piece| Frame::data(piece.into_bytes())),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::Nothing => Some(0),
            Rest::Passed(body) => body.size_hint().exact(),
            Rest::Channel(_) => None,
        };
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(self.start.len() as u64 + rest)
        })
    }
}
