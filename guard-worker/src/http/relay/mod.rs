//! The transparent relay: carries one steered TCP connection, and acts on each verdict.

mod events;
mod exchange;
mod passing;
mod remote;
mod request;
mod response;
mod shutdown;
mod sniffing;
mod upstream;

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use guard_engine::mcp::error::UNINSPECTABLE;
use guard_host::identity::Identity;
use hyper::{
    Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
pub use shutdown::{Shutdown, ShutdownWatch};
use sniffing::FirstBytes;
use tokio::{net::TcpStream, sync::Semaphore};
pub use upstream::{Connector, Transport, Upstream};

use super::{BodyQuota, HttpServerState, OutgoingBody};

/// For a request's head to arrive, which is also how long a connection may idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
/// Between two pieces of a body that is being inspected.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_OWN_POSTS: usize = 32;
const MAX_HEADERS: usize = 256;

/// What the requests of one connection share.
pub struct RelayedConnection {
    state: Rc<HttpServerState>,
    identity: Rc<Identity>,
    quota: BodyQuota,
    upstream: Upstream,
    /// For the guard's own posts to the server.
    answers: Arc<Semaphore>,
    shutdown: ShutdownWatch,
}

/// Serves a connection until it ends, or until `retire` has fired and its request is answered.
///
/// `identity` is the server, with the user and client of the caller. `connect` must not be steered.
pub async fn carry(
    client: TcpStream,
    connect: Connector,
    state: Rc<HttpServerState>,
    identity: Identity,
    quota: BodyQuota,
    shutdown: ShutdownWatch,
    retire: impl Future<Output = ()>,
) {
    let Ok(mut server) = connect().await else {
        if shutdown.has_begun() {
            return shutdown.redirect_connection(client).await;
        }
        // The nearest thing to the refusal that the caller would have met.
        let _ = rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO));
        return;
    };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let mut client = client;
    let first_bytes = tokio::select! {
        biased;
        first_bytes = sniffing::await_first_bytes(&client, &server) => first_bytes,
        () = shutdown.lingered() => FirstBytes::Silent,
    };
    match first_bytes {
        FirstBytes::Silent => return,
        FirstBytes::Http => {}
        // A port that speaks MCP gets nothing that its server might read as HTTP after all.
        FirstBytes::Other | FirstBytes::Http2 if state.has_served_mcp() => {}
        first_bytes => {
            sniffing::note_unread(&state, &identity, first_bytes);
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
    let upstream = Upstream::local(connect, server).await;
    RelayedConnection::new(state, identity, quota, upstream, shutdown)
        .serve(client, retire)
        .await;
}

impl RelayedConnection {
    pub fn new(
        state: Rc<HttpServerState>,
        identity: Identity,
        quota: BodyQuota,
        upstream: Upstream,
        shutdown: ShutdownWatch,
    ) -> Self {
        Self {
            state,
            identity: Rc::new(identity),
            quota,
            upstream,
            answers: Arc::new(Semaphore::new(MAX_OWN_POSTS)),
            shutdown,
        }
    }

    /// Answers the client's requests, as [`carry`] says.
    pub async fn serve(self, client: impl Transport, retire: impl Future<Output = ()>) {
        let connection = Rc::new(self);
        let service = service_fn(|request| {
            let connection = Rc::clone(&connection);
            async move { Ok::<_, Infallible>(answer(connection, request).await) }
        });
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_headers(MAX_HEADERS)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades();
        tokio::pin!(serving);
        tokio::select! {
            // A request that has arrived is read before the connection is taken for idle.
            biased;
            _ = &mut serving => return,
            () = retire => {}
            () = connection.shutdown.lingered() => {}
        }
        serving.as_mut().graceful_shutdown();
        let _ = serving.await;
    }
}

async fn answer(
    connection: Rc<RelayedConnection>,
    request: Request<Incoming>,
) -> Response<OutgoingBody> {
    if connection.shutdown.has_begun() {
        return connection.shutdown.redirect(request).await;
    }
    let response = request::answer(Rc::clone(&connection), request).await;
    // A remote host may have moved, and its client looks the name up again for a new connection.
    let may_have_moved =
        connection.identity.remote.is_some() && response.status() == StatusCode::BAD_GATEWAY;
    if connection.shutdown.has_begun() || may_have_moved {
        shutdown::closing(response)
    } else {
        response
    }
}

const NOT_PASSED_ON: &str = "guard-agent did not pass this on";

/// The relay's own answer, for what it could not carry.
fn cannot_carry(status: StatusCode, why: impl std::fmt::Display) -> Response<OutgoingBody> {
    let words = format!("{NOT_PASSED_ON}: {why}");
    OutgoingBody::error(status, UNINSPECTABLE, &words)
}
