//! The TLS relay for remote servers: one handshake with the client and one with the origin, and
//! between them the same HTTP relay as for a local server.

mod client;
mod origin;
mod proxy;

use std::{io, rc::Rc, time::Duration};

use client::ClientHello;
pub use client::rules_out_http1;
use guard_host::{identity::Identity, messages::Inspection};
pub use origin::OriginRoots;
use origin::{Failure, Origin};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
    time::timeout,
};

use crate::{
    http::{
        BodyQuota, HttpServerState,
        relay::{Connector, RelayedConnection, ShutdownWatch, Upstream},
    },
    session::{UNTRUSTED_RULE, record_remote_refusal},
};

/// For each handshake, and for a proxy's answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Under the five seconds for which Node and Apache keep an idle connection.
const REUSE_WITHIN: Duration = Duration::from_secs(4);

/// One connection that the supervisor has taken from its origin.
pub struct RemoteConnection {
    pub inspection: Inspection,
    /// Opens a TCP connection to the address that the client had connected to.
    pub connect: Connector,
    pub roots: Rc<OriginRoots>,
    pub state: Rc<HttpServerState>,
    pub quota: BodyQuota,
    pub shutdown: ShutdownWatch,
}

impl RemoteConnection {
    /// `on_handshake` is told whether the client has accepted the certificate.
    pub async fn carry(
        self,
        mut client: TcpStream,
        on_handshake: impl FnOnce(bool),
        retire: impl Future<Output = ()>,
    ) -> io::Result<()> {
        client.set_nodelay(true)?;
        let mut server = (self.connect)().await?;
        let connect_request = match self.inspection.is_proxied {
            true => Some(in_time(proxy::open_for_client(&mut client, &mut server)).await?),
            false => None,
        };
        let origin = Rc::new(Origin {
            host: self.inspection.host.clone(),
            connect: Rc::clone(&self.connect),
            connect_request,
            roots: Rc::clone(&self.roots),
        });
        let mut sent = Vec::new();
        let hello = match in_time(ClientHello::read(&mut client, &origin.host, &mut sent)).await? {
            Ok(hello) => hello,
            Err(why) => return self.pass_unread(client, server, &sent, why).await,
        };
        // First, so that a client sends no request that could not be delivered.
        let server = match origin.handshake(server).await {
            Ok(server) => server,
            // Otherwise an origin could escape the rules by failing the relay's handshake alone.
            Err(failure) if self.inspection.is_enforced => {
                let (rule, alert) = match failure {
                    Failure::Certificate(_) => ("remote.certificate", client::BAD_CERTIFICATE),
                    Failure::Other(_) => ("remote.handshake", client::HANDSHAKE_FAILURE),
                };
                self.record_refusal(rule, &failure.to_string());
                return client.write_all(&alert).await;
            }
            Err(failure) => {
                let (server, why) = (origin.dial().await?, failure.to_string());
                return self.pass_unread(client, server, &sent, &why).await;
            }
        };
        // One that has tired of a slow origin has not refused the certificate.
        if client::has_hung_up(&client) {
            return Ok(());
        }
        let config = client::config(&self.inspection.certificate)?;
        let accepted = in_time(hello.accept(client, config)).await;
        on_handshake(accepted.is_ok());
        let client = accepted?;
        let upstream = Upstream::new(origin.connector(), server, REUSE_WITHIN).await;
        let identity = *self.inspection.identity;
        RelayedConnection::new(self.state, identity, self.quota, upstream, self.shutdown)
            .serve(client, retire)
            .await;
        Ok(())
    }

    /// Leaves the handshake to the two ends, unless the policy lets nothing pass undecrypted.
    async fn pass_unread(
        self,
        mut client: TcpStream,
        mut server: TcpStream,
        sent: &[u8],
        why: &str,
    ) -> io::Result<()> {
        if !self.inspection.may_pass_unread {
            self.record_refusal(UNTRUSTED_RULE, why);
            return Ok(());
        }
        let words = format!("a connection passed undecrypted, since {why}");
        self.state.note_gap(self.identity(), &words);
        // A restart need not wait for it.
        drop(self);
        server.set_nodelay(true)?;
        server.write_all(sent).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    fn identity(&self) -> &Identity {
        &self.inspection.identity
    }

    fn record_refusal(&self, rule: &'static str, why: &str) {
        record_remote_refusal(&self.state.shared, self.identity(), rule, why);
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(HANDSHAKE_TIMEOUT, work).await?
}
