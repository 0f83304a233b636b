//! The socket in the state directory through which a new `run` takes over a scope: the scope's
//! sentinel sends it the descriptor store.

use std::{
    fs,
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use guard_host::{state, state::StateDir};
use rustix::{
    fs::Mode,
    io::Errno,
    net,
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
};

use super::channel::{Channel, Notice};
use crate::store::Items;

/// Longer than a supervisor gets to hand over.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(60);
const CLAIMANT_TIMEOUT: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The path of one scope's takeover socket.
pub struct TakeoverSocket {
    directory: File,
    name: String,
}

/// What a new supervisor has found at the takeover socket.
pub enum Takeover {
    /// No agent was there. This listens at the takeover socket now.
    Vacant(OwnedFd),
    TakenOver(Channel, Items),
}

impl TakeoverSocket {
    pub fn new(state: &StateDir, scope: u64) -> anyhow::Result<Self> {
        state.create()?;
        let failed = || format!("cannot use the state directory {}", state.path().display());
        Ok(Self {
            directory: File::open(state.path()).with_context(failed)?,
            name: format!("takeover-{scope}.sock"),
        })
    }

    /// Goes through a descriptor, since a socket's path may have only 107 bytes.
    fn path(&self) -> String {
        format!("/proc/self/fd/{}/{}", self.directory.as_raw_fd(), self.name)
    }

    pub fn exists(&self) -> bool {
        fs::symlink_metadata(self.path()).is_ok()
    }

    pub fn enter(&self, replace: bool) -> anyhow::Result<Takeover> {
        for _ in 0..ATTEMPTS {
            let socket = packet_socket()?;
            let turn = state::lock(&self.directory)?;
            let is_answered = self.connect_or_listen(&socket);
            drop(turn);
            if !is_answered.with_context(|| format!("cannot use {}", self.name))? {
                return Ok(Takeover::Vacant(socket));
            }
            let channel = with_root(socket, CLAIM_TIMEOUT)?;
            channel.send(&Notice::Claim { replace }, &[]);
            if let Some(items) = channel.receive_items()? {
                return Ok(Takeover::TakenOver(channel, items));
            }
            // That agent was stopping.
            thread::sleep(RETRY_INTERVAL);
        }
        bail!("the running agent does not hand over")
    }

    fn connect_or_listen(&self, socket: &OwnedFd) -> io::Result<bool> {
        let address = SocketAddrUnix::new(self.path())?;
        match net::connect(socket, &address) {
            Ok(()) => return Ok(true),
            Err(Errno::NOENT) => {}
            Err(_) => fs::remove_file(self.path())?,
        }
        let umask = rustix::process::umask(Mode::from_raw_mode(0o177));
        let bound = net::bind(socket, &address);
        rustix::process::umask(umask);
        bound.and_then(|()| net::listen(socket, 16))?;
        rustix::io::ioctl_fionbio(socket, true)?;
        Ok(false)
    }

    pub fn remove(&self) {
        // A socket that is left behind is replaced by the next agent.
        let _ = fs::remove_file(self.path());
    }
}

/// Whoever is waiting at the takeover socket, and whether they have asked to replace any agent.
pub fn answer(listener: &OwnedFd) -> Option<(Channel, bool)> {
    let socket = net::accept_with(listener, SocketFlags::CLOEXEC).ok()?;
    let channel = with_root(socket, CLAIMANT_TIMEOUT).ok()?;
    match channel.receive() {
        Ok(Some((Notice::Claim { replace }, _))) => Some((channel, replace)),
        _ => None,
    }
}

fn packet_socket() -> rustix::io::Result<OwnedFd> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
}

fn with_root(socket: OwnedFd, timeout: Duration) -> anyhow::Result<Channel> {
    use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
    if getsockopt(&socket, PeerCredentials)?.uid() != 0 {
        bail!("the takeover socket in the state directory is not root's");
    }
    let channel = Channel::new(socket)?;
    channel.set_timeout(Some(timeout))?;
    Ok(channel)
}
