//! The relay's own connections to the origin, which it verifies against the system's store.

use std::{
    io,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Mutex,
    task::spawn_blocking,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        self, CertificateError, ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider,
        pki_types::ServerName,
    },
};

use super::{client::HTTP_1_1, in_time, proxy};
use crate::http::relay::{Connector, Transport};

/// After this long the store is read again, so that a change to it takes effect.
const ROOTS_LIFETIME: Duration = Duration::from_secs(300);

/// The roots of the system's store, read when they are first needed.
#[derive(Default)]
pub struct OriginRoots(Mutex<Option<(Instant, Arc<ClientConfig>)>>);

impl OriginRoots {
    async fn config(&self) -> io::Result<Arc<ClientConfig>> {
        let mut known = self.0.lock().await;
        let fresh = known.take_if(|(since, _)| since.elapsed() < ROOTS_LIFETIME);
        let newest = match fresh {
            Some(fresh) => fresh,
            None => (Instant::now(), spawn_blocking(read_store).await??),
        };
        Ok(Arc::clone(&known.insert(newest).1))
    }
}

fn read_store() -> io::Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let mut config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1_1.into()];
    Ok(Arc::new(config))
}

/// Why there is no TLS connection to the origin.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// In words that quote nothing of the certificate.
    #[error("the server's certificate is not valid: {0}")]
    Certificate(&'static str),
    #[error("the TLS handshake with the server failed: {0}")]
    Other(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        use CertificateError::*;
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let Some(rustls::Error::InvalidCertificate(fault)) = cause else {
            return Self::Other(error);
        };
        Self::Certificate(match fault {
            Expired | ExpiredContext { .. } => "it has expired",
            NotValidYet | NotValidYetContext { .. } => "its time has not come",
            NotValidForName | NotValidForNameContext { .. } => "it is for another name",
            UnknownIssuer => "its issuer is not in the system's store",
            _ => "it fails verification",
        })
    }
}

/// The way to the server that one client connection was meant for.
pub struct Origin {
    pub host: String,
    pub connect: Connector,
    /// The client's own `CONNECT`, if the way leads through a proxy.
    pub connect_request: Option<Vec<u8>>,
    pub roots: Rc<OriginRoots>,
}

impl Origin {
    /// A connection on which nothing has yet been said to the origin.
    pub async fn dial(&self) -> io::Result<TcpStream> {
        let mut server = (self.connect)().await?;
        if let Some(request) = &self.connect_request {
            in_time(proxy::open(&mut server, request)).await?;
        }
        Ok(server)
    }

    pub async fn handshake(&self, server: TcpStream) -> Result<Box<dyn Transport>, Failure> {
        Ok(self.secure(server).await?)
    }

    async fn secure(&self, server: TcpStream) -> io::Result<Box<dyn Transport>> {
        server.set_nodelay(true)?;
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        let connector = TlsConnector::from(self.roots.config().await?);
        let stream = in_time(connector.connect(name, server)).await?;
        Ok(Box::new(OriginStream(stream)))
    }

    pub fn connector(self: Rc<Self>) -> Connector<Box<dyn Transport>> {
        Rc::new(move || {
            let origin = Rc::clone(&self);
            Box::pin(async move { origin.secure(origin.dial().await?).await })
        })
    }
}

/// Takes a close without `close_notify` for the end, as the clients do. Many servers send none, and
/// hyper still notices a body that is short of its length or of its last chunk.
struct OriginStream(TlsStream<TcpStream>);

impl AsyncRead for OriginStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            other => other,
        }
    }
}

impl AsyncWrite for OriginStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
