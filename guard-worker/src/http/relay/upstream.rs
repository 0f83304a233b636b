//! The relay's connections to the server, on behalf of one of the caller's.

use std::{cell::Cell, io, pin::Pin, rc::Rc, time::Duration};

use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::http1::{Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::Instant};

use super::{MAX_HEADERS, RelayedConnection};
use crate::http::OutgoingBody;

/// Under any server's keep-alive, so that no request crosses the server's close on the wire.
const REUSE_WITHIN: Duration = Duration::from_secs(1);

/// Opens a connection to the address that the caller asked for.
pub type Connector = Rc<dyn Fn() -> Pin<Box<dyn Future<Output = io::Result<TcpStream>>>>>;

/// Sends requests to the server, over the last connection if that is still fresh.
pub struct Upstream {
    connect: Connector,
    last: Cell<Option<(SendRequest<OutgoingBody>, Instant)>>,
}

/// Why the server gave no response.
pub enum Unanswered {
    /// The worker is leaving, and could not connect.
    Unsent,
    /// The worker is leaving, and can wait no longer.
    CutShort,
    Failed,
}

impl RelayedConnection {
    pub async fn send(
        &self,
        request: Request<OutgoingBody>,
    ) -> Result<Response<Incoming>, Unanswered> {
        match self.shutdown.in_time(self.upstream.send(request)).await {
            Some(Ok(response)) => Ok(response),
            Some(Err(error))
                if error.kind() == io::ErrorKind::ConnectionRefused
                    && self.shutdown.has_begun() =>
            {
                Err(Unanswered::Unsent)
            }
            Some(Err(_)) => Err(Unanswered::Failed),
            None => Err(Unanswered::CutShort),
        }
    }
}

impl Upstream {
    pub async fn new(connect: Connector, first: TcpStream) -> Self {
        let last = Cell::new(start(first).await.ok().zip(Some(Instant::now())));
        Self { connect, last }
    }

    /// The last connection is used again if it is idle and fresh. Only a failure to connect is
    /// `ConnectionRefused`.
    async fn send(&self, mut request: Request<OutgoingBody>) -> io::Result<Response<Incoming>> {
        // Lets the connection notice that its last response has been read to the end.
        tokio::task::yield_now().await;
        if let Some((mut sender, last_used)) = self.last.take()
            && sender.is_ready()
            && last_used.elapsed() < REUSE_WITHIN
        {
            match sender.try_send_request(request).await {
                Ok(response) => {
                    self.last.set(Some((sender, Instant::now())));
                    return Ok(response);
                }
                // Only a request of which nothing was written is tried again.
                Err(mut error) => match error.take_message() {
                    Some(unsent) => request = unsent,
                    None => return Err(io::Error::other(error.into_error())),
                },
            }
        }
        let mut sender = start((self.connect)().await?).await?;
        let response = sender.send_request(request).await;
        self.last.set(Some((sender, Instant::now())));
        response.map_err(io::Error::other)
    }
}

async fn start(stream: TcpStream) -> io::Result<SendRequest<OutgoingBody>> {
    stream.set_nodelay(true)?;
    let mut builder = Builder::new();
    builder.preserve_header_case(true).max_headers(MAX_HEADERS);
    let (sender, connection) = builder
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::task::spawn_local(connection.with_upgrades());
    Ok(sender)
}
