//! The relay's connections to the server, on behalf of one of the caller's.

use std::{cell::Cell, io, pin::Pin, rc::Rc, time::Duration};

use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::http1::{Builder, SendRequest},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::Instant,
};

use super::{MAX_HEADERS, RelayedConnection};
use crate::http::OutgoingBody;

/// A TCP connection, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

/// Opens a connection to the address that the caller asked for.
pub type Connector<T = TcpStream> = Rc<dyn Fn() -> Pin<Box<dyn Future<Output = io::Result<T>>>>>;

/// Sends requests to the server, over the last connection if that is still fresh.
pub struct Upstream {
    connect: Connector<Box<dyn Transport>>,
    /// Under the server's keep-alive, so that no request crosses the server's close on the wire.
    reuse_within: Duration,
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
    pub(super) async fn send(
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
    /// For a server on this host, to which a new connection costs little.
    pub(super) async fn local(connect: Connector, first: TcpStream) -> Self {
        let connect: Connector<Box<dyn Transport>> = Rc::new(move || {
            let connecting = connect();
            Box::pin(async {
                let stream = connecting.await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream) as _)
            })
        });
        Self::new(connect, Box::new(first), Duration::from_secs(1)).await
    }

    pub async fn new(
        connect: Connector<Box<dyn Transport>>,
        first: Box<dyn Transport>,
        reuse_within: Duration,
    ) -> Self {
        let last = Cell::new(start(first).await.ok().zip(Some(Instant::now())));
        Self {
            connect,
            reuse_within,
            last,
        }
    }

    /// The last connection is used again if it is idle and fresh. Only a failure to connect is
    /// `ConnectionRefused`.
    async fn send(&self, mut request: Request<OutgoingBody>) -> io::Result<Response<Incoming>> {
        // Lets the connection notice that its last response has been read to the end.
        tokio::task::yield_now().await;
        if let Some((mut sender, last_used)) = self.last.take()
            && sender.is_ready()
            && last_used.elapsed() < self.reuse_within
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

async fn start(stream: Box<dyn Transport>) -> io::Result<SendRequest<OutgoingBody>> {
    let mut builder = Builder::new();
    builder.preserve_header_case(true).max_headers(MAX_HEADERS);
    let (sender, connection) = builder
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    tokio::task::spawn_local(connection.with_upgrades());
    Ok(sender)
}
