//! The transparent relay: carries one steered TCP connection, and acts on each verdict.

mod events;
mod exchange;
mod passing;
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
pub use shutdown::{Departure, Notice};
use sniffing::Opening;
use tokio::{net::TcpStream, sync::Semaphore};
pub use upstream::Connector;
use upstream::Upstream;

use super::{Allowance, Outflow, Site};

/// For a request's head to arrive, which is also how long a connection may idle.
const HEAD_PATIENCE: Duration = Duration::from_secs(120);
/// Between two pieces of a body that is being inspected.
const BODY_PATIENCE: Duration = Duration::from_secs(120);
const MAX_OWN_POSTS: usize = 32;
const MAX_HEADERS: usize = 256;

/// What the requests of one connection share.
struct Link {
    site: Rc<Site>,
    who: Rc<Identity>,
    allowance: Allowance,
    upstream: Upstream,
    /// For the guard's own posts to the server.
    answers: Arc<Semaphore>,
    notice: Notice,
}

/// Serves a connection until it ends, or until `retire` has fired and its request is answered.
///
/// `who` is the server, with the user and client of the caller. `connect` must not be steered.
pub async fn carry(
    client: TcpStream,
    connect: Connector,
    site: Rc<Site>,
    who: Identity,
    allowance: Allowance,
    notice: Notice,
    retire: impl Future<Output = ()>,
) {
    let Ok(mut server) = connect().await else {
        if notice.is_leaving() {
            return notice.turn_back(client).await;
        }
        // The nearest thing to the refusal that the caller would have met.
        let _ = rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO));
        return;
    };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let mut client = client;
    let opening = tokio::select! {
        biased;
        opening = sniffing::await_first_bytes(&client, &server) => opening,
        () = notice.lingered() => Opening::Silent,
    };
    match opening {
        Opening::Silent => return,
        Opening::Http => {}
        // A port that speaks MCP gets nothing that its server might read as HTTP after all.
        Opening::Other | Opening::Http2 if site.has_served_mcp() => {}
        opening => {
            sniffing::note_unread(&site, &who, opening);
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
    let link = Rc::new(Link {
        site,
        who: Rc::new(who),
        allowance,
        upstream: Upstream::new(connect, server).await,
        answers: Arc::new(Semaphore::new(MAX_OWN_POSTS)),
        notice,
    });
    let service = service_fn(|request| {
        let link = Rc::clone(&link);
        async move { Ok::<_, Infallible>(answer(link, request).await) }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_PATIENCE)
        .max_headers(MAX_HEADERS)
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades();
    tokio::pin!(connection);
    tokio::select! {
        // A request that has arrived is read before the connection is taken for idle.
        biased;
        _ = &mut connection => return,
        () = retire => {}
        () = link.notice.lingered() => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}

async fn answer(link: Rc<Link>, request: Request<Incoming>) -> Response<Outflow> {
    if link.notice.is_leaving() {
        return link.notice.defer(request).await;
    }
    let response = request::answer(Rc::clone(&link), request).await;
    match link.notice.is_leaving() {
        true => shutdown::closing(response),
        false => response,
    }
}

/// The relay's own answer, for what it could not carry.
fn cannot_carry(status: StatusCode, why: impl std::fmt::Display) -> Response<Outflow> {
    let words = format!("guard-agent did not pass this on: {why}");
    Outflow::error(status, UNINSPECTABLE, &words)
}
