//! The handshake with the client, under the certificate that `trust install` has made.

use std::{io, sync::Arc, time::Duration};

use guard_host::{descriptor::is_signalled, trust::HostCertificate};
use rustix::event::PollFlags;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer},
        server::{Accepted, Acceptor, NoServerSessionStorage},
    },
    server::{StartHandshake, TlsStream},
};

/// Fatal alerts, each in a record of its own.
pub const BAD_CERTIFICATE: [u8; 7] = [21, 3, 3, 0, 2, 2, 42];
pub const HANDSHAKE_FAILURE: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];
pub const HTTP_1_1: &[u8] = b"http/1.1";

/// Node checks the certificate only after the handshake, and then closes the connection at once.
const REFUSAL_WITHIN: Duration = Duration::from_secs(1);

/// A ClientHello that the relay can answer.
pub struct ClientHello(Accepted);

impl ClientHello {
    /// The inner error says why the relay cannot answer it. `sent` gets all that has been read.
    pub async fn read(
        client: &mut TcpStream,
        host: &str,
        sent: &mut Vec<u8>,
    ) -> io::Result<Result<Self, &'static str>> {
        const UNREADABLE: &str = "its TLS handshake could not be read";
        let mut acceptor = Acceptor::default();
        let accepted = loop {
            let start = sent.len();
            sent.reserve(4096);
            if client.read_buf(sent).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut new = sent.get(start..).unwrap_or_default();
            while !new.is_empty() {
                // rustls bounds the size of a handshake, and so that of `sent`.
                if !matches!(acceptor.read_tls(&mut new), Ok(1..)) {
                    return Ok(Err(UNREADABLE));
                }
            }
            match acceptor.accept() {
                Ok(Some(accepted)) => break accepted,
                Ok(None) => {}
                Err(_) => return Ok(Err(UNREADABLE)),
            }
        };
        let hello = accepted.client_hello();
        let is_host = |name: &str| name.trim_end_matches('.').eq_ignore_ascii_case(host);
        if !hello.server_name().is_some_and(is_host) {
            return Ok(Err("its TLS handshake names another host"));
        }
        if lacks_http1(&accepted) {
            return Ok(Err("the client does not offer HTTP/1.1"));
        }
        Ok(Ok(Self(accepted)))
    }

    /// Fails if the client refuses the certificate.
    pub async fn accept(
        self,
        client: TcpStream,
        config: Arc<ServerConfig>,
    ) -> io::Result<TlsStream<TcpStream>> {
        let handshake = StartHandshake::from_parts(self.0, client);
        let mut client = handshake.into_stream(config).await?;
        if let Ok(first) = timeout(REFUSAL_WITHIN, client.fill_buf()).await
            && first?.is_empty()
        {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(client)
    }
}

/// False if `sent` is not a whole ClientHello.
pub fn rules_out_http1(mut sent: &[u8]) -> bool {
    let mut acceptor = Acceptor::default();
    while !sent.is_empty() && matches!(acceptor.read_tls(&mut sent), Ok(1..)) {}
    matches!(acceptor.accept(), Ok(Some(accepted)) if lacks_http1(&accepted))
}

fn lacks_http1(accepted: &Accepted) -> bool {
    let hello = accepted.client_hello();
    (hello.alpn()).is_some_and(|mut offered| !offered.any(|name| name == HTTP_1_1))
}

pub fn has_hung_up(client: &TcpStream) -> bool {
    is_signalled(client, PollFlags::RDHUP)
}

pub fn config(certificate: &HostCertificate) -> io::Result<Arc<ServerConfig>> {
    let chain = certificate.chain.iter().cloned().map(CertificateDer::from);
    let key = PrivateKeyDer::try_from(certificate.key.clone()).map_err(io::Error::other)?;
    let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| (builder.with_no_client_auth()).with_single_cert(chain.collect(), key))
        .map_err(io::Error::other)?;
    config.alpn_protocols = vec![HTTP_1_1.into()];
    // It serves one connection, so nothing could be resumed.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config))
}
