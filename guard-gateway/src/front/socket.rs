//! The socket that `--listen` names.

use std::{
    fs, io, net,
    net::{SocketAddr, ToSocketAddrs},
    os::unix::{fs::FileTypeExt, net as unix},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use guard_worker::sandbox::outside;
use rustix::{fs::Mode, process::umask};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, UnixListener},
};

use super::peer::{OwnerLookup, Peer};

const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// A caller's byte stream, over TCP, TLS or a Unix socket.
pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// From where the socket can be reached.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Unix,
    Loopback,
    Network,
}

/// The bound socket. A Unix one removes its file when it is dropped.
pub enum Socket {
    Tcp(net::TcpListener, SocketAddr),
    Unix(unix::UnixListener, PathBuf),
}

/// The same socket, registered with the runtime.
pub enum Listener {
    Tcp(TcpListener, OwnerLookup),
    Unix(UnixListener),
}

impl Socket {
    /// `may_expose` is asked before an address beyond loopback is bound.
    pub fn bind(
        text: &str,
        may_expose: impl FnOnce(SocketAddr) -> anyhow::Result<()>,
    ) -> anyhow::Result<Self> {
        let failed = || format!("cannot listen on {}", guard_engine::printable(text));
        if let Some(path) = text.strip_prefix("unix:") {
            let listener = bind_path(Path::new(path)).with_context(failed)?;
            return Ok(Self::Unix(listener, path.into()));
        }
        let addresses = text.to_socket_addrs();
        let addresses = addresses.context("expected HOST:PORT or unix:PATH");
        let mut addresses = Vec::from_iter(addresses.with_context(failed)?);
        // Every client that is given `localhost` tries 127.0.0.1.
        addresses.sort_by_key(SocketAddr::is_ipv6);
        let address = *addresses.first().with_context(failed)?;
        if !is_loopback(address) {
            may_expose(address)?;
        }
        let listener = net::TcpListener::bind(address).with_context(failed)?;
        let address = listener.local_addr()?;
        Ok(Self::Tcp(listener, address))
    }

    pub fn reach(&self) -> Reach {
        match self {
            Self::Unix(..) => Reach::Unix,
            Self::Tcp(_, address) if is_loopback(*address) => Reach::Loopback,
            Self::Tcp(..) => Reach::Network,
        }
    }

    pub fn url(&self, scheme: &str) -> String {
        match self {
            Self::Tcp(_, address) => format!("{scheme}://{address}/mcp"),
            Self::Unix(_, path) => format!("unix:{} as {scheme}://localhost/mcp", path.display()),
        }
    }

    pub fn listener(&self) -> io::Result<Listener> {
        Ok(match self {
            Self::Tcp(listener, address) => {
                listener.set_nonblocking(true)?;
                let listener = TcpListener::from_std(listener.try_clone()?)?;
                Listener::Tcp(listener, OwnerLookup::probe(*address))
            }
            Self::Unix(listener, _) => {
                listener.set_nonblocking(true)?;
                Listener::Unix(UnixListener::from_std(listener.try_clone()?)?)
            }
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            let path = path.clone();
            let _ = outside(|| fs::remove_file(path));
        }
    }
}

impl Listener {
    pub async fn accept(&self) -> io::Result<(Box<dyn Stream>, Peer)> {
        Ok(match self {
            Self::Tcp(listener, owners) => {
                let (stream, address) = listener.accept().await?;
                let _ = stream.set_nodelay(true);
                // A caller that vanishes from a quiet stream would keep its permit for ever.
                let _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
                let _ = rustix::net::sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE);
                let peer = owners.peer(address, stream.local_addr()?);
                (Box::new(stream), peer)
            }
            Self::Unix(listener) => {
                let (stream, _) = listener.accept().await?;
                let peer = stream.peer_cred()?;
                let uid = peer.uid();
                let pid = peer.pid().filter(|pid| *pid > 0);
                (Box::new(stream), Peer::Local { uid, pid })
            }
        })
    }
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn bind_path(path: &Path) -> anyhow::Result<unix::UnixListener> {
    ensure!(!path.as_os_str().is_empty(), "the path is empty");
    if let Ok(found) = fs::symlink_metadata(path) {
        ensure!(found.file_type().is_socket(), "it exists, and is no socket");
        let refusal = unix::UnixStream::connect(path)
            .err()
            .map(|error| error.kind());
        ensure!(
            refusal == Some(io::ErrorKind::ConnectionRefused),
            "it is in use"
        );
        fs::remove_file(path)?;
    }
    // Anyone may connect, as on loopback: the policy and the directory's mode say who gets in.
    let usual = umask(Mode::from_raw_mode(0o111));
    let listener = unix::UnixListener::bind(path);
    umask(usual);
    Ok(listener?)
}
