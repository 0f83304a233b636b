//! Winds the steered connections up, for a worker that is about to give way to another.
//!
//! What has not reached the server is redirected to its own address. The caller then connects again,
//! and waits in the listener's backlog for the next worker.

use std::{convert::Infallible, time::Duration};

use http_body_util::BodyExt;
use hyper::{
    Request, Response, StatusCode, Uri,
    body::Incoming,
    header::{CONNECTION, HeaderValue, LOCATION},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, sync::watch, time};

use super::{MAX_HEADERS, cannot_carry};
use crate::http::OutgoingBody;

/// For the requests under way.
const TIMEOUT: Duration = Duration::from_secs(3);
/// For the errors that answer the rest to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);
/// An idle connection stays open this long, since a busy caller's next request is on its way.
const LINGER: Duration = Duration::from_secs(1);

pub const CUT_SHORT: &str =
    "the guard restarted before the server answered, which may or may not have acted";

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Serving,
    Draining,
    Overdue,
}

/// Tells the steered connections to finish their requests, and waits for them.
#[derive(Default)]
pub struct Shutdown(watch::Sender<Phase>);

/// A connection's view of the [`Shutdown`], which waits until every one of these is dropped.
#[derive(Clone)]
pub struct ShutdownWatch(watch::Receiver<Phase>);

impl Shutdown {
    pub fn watch(&self) -> ShutdownWatch {
        ShutdownWatch(self.0.subscribe())
    }

    /// `interrupt` ends the waits that nobody can answer any more. It runs at each phase.
    pub async fn run(&self, interrupt: impl Fn()) {
        for (phase, time_limit) in [(Phase::Draining, TIMEOUT), (Phase::Overdue, FLUSH_TIMEOUT)] {
            self.0.send_replace(phase);
            interrupt();
            let _ = time::timeout(time_limit, self.0.closed()).await;
        }
    }
}

impl ShutdownWatch {
    pub fn has_begun(&self) -> bool {
        *self.0.borrow() >= Phase::Draining
    }

    pub(super) fn is_overdue(&self) -> bool {
        *self.0.borrow() >= Phase::Overdue
    }

    pub async fn begun(&self) {
        self.reached(Phase::Draining).await;
    }

    /// Returns when idle connections are to close.
    pub(super) async fn lingered(&self) {
        self.begun().await;
        time::sleep(LINGER).await;
    }

    /// `None` if the time is up first.
    pub(super) async fn in_time<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.reached(Phase::Overdue) => None,
            done = work => Some(done),
        }
    }

    async fn reached(&self, phase: Phase) {
        let _ = self.0.clone().wait_for(|now| *now >= phase).await;
    }

    /// Serves a connection that has no way to the server.
    pub async fn redirect_connection(&self, client: TcpStream) {
        let service = service_fn(async |request| Ok::<_, Infallible>(self.redirect(request).await));
        let _ = http1::Builder::new()
            .max_headers(MAX_HEADERS)
            .serve_connection(TokioIo::new(client), service)
            .await;
    }

    pub(super) async fn redirect(&self, request: Request<Incoming>) -> Response<OutgoingBody> {
        let (head, mut body) = request.into_parts();
        // To close with the body unread would reset the connection, and lose the answer.
        let discard = async { while let Some(Ok(_)) = body.frame().await {} };
        self.in_time(discard).await;
        try_again(&head.uri)
    }
}

/// For a request of which the server has seen nothing.
pub fn try_again(uri: &Uri) -> Response<OutgoingBody> {
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    // Any other would be read as the name of another host.
    let is_path =
        matches!(target.as_bytes(), [b'/', rest @ ..] if !matches!(rest, [b'/' | b'\\', ..]));
    let location = HeaderValue::from_str(target).ok().filter(|_| is_path);
    let status = match location {
        Some(_) => StatusCode::TEMPORARY_REDIRECT,
        None => StatusCode::SERVICE_UNAVAILABLE,
    };
    let mut response = closing(cannot_carry(status, "it is restarting, so send it again"));
    (response.headers_mut()).extend(location.map(|value| (LOCATION, value)));
    response
}

pub fn closing(mut response: Response<OutgoingBody>) -> Response<OutgoingBody> {
    (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_leads_to_another_host() {
        for (target, location) in [
            ("/mcp?a=1", Some("/mcp?a=1")),
            ("/", Some("/")),
            ("http://far.example/mcp", Some("/mcp")),
            ("//far.example/mcp", None),
            ("/\\far.example/mcp", None),
            ("*", None),
        ] {
            let response = try_again(&target.parse().unwrap());
            let given = response.headers().get(LOCATION);
            assert_eq!(
                given.map(|value| value.to_str().unwrap()),
                location,
                "{target}"
            );
            assert_eq!(response.status() == 307, location.is_some());
        }
    }
}
