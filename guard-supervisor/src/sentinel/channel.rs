//! The socket between a sentinel and a supervisor: one JSON notice a packet, with its descriptors.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, bail};
use guard_host::ipc;
use rustix::{
    net,
    net::{AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType, sockopt, sockopt::Timeout},
};
use serde::{Deserialize, Serialize};

use crate::store::{FdHolder, Items};

const MAX_BYTES: usize = 16 * 1024;
/// A peer that takes nothing for this long is cut off.
const SEND_DEADLINE: Duration = Duration::from_secs(10);

/// A message between a sentinel and a supervisor. `Claim`, `Refused`, `Put`, `Complete` and
/// `Dismissed` pass between releases, and must not change.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// From a new `run`, which wants the sentinel's items.
    Claim {
        replace: bool,
    },
    Refused(String),
    /// With it comes the descriptor of this name.
    Put(String),
    Remove(String),
    /// Every item has been sent.
    Complete,
    /// With it come the supervisor's pidfd, the probes' process table and their holds at a bind,
    /// the file that takes the time of the supervisor's end, its command line, and the takeover
    /// socket if there is one.
    Watch {
        scope: PathBuf,
        pid: i32,
        has_command: bool,
    },
    /// Each sends it once a second, from the moment that the sentinel is armed.
    Alive,
    /// From now on the sentinel acts if the supervisor ends. With it may come the channel to the
    /// last sentinel, to be dismissed: so at no moment would both act, or neither.
    Arm(SentinelRole),
    /// The probes stay attached, and what they hold is for the successor to deal with.
    HandedOver,
    /// No successor is wanted from this sentinel.
    Dismissed,
    /// The process is stopped, whatever its entry in the probes' table may come to say.
    Holding(i32),
    Released(i32),
}

/// What a sentinel has to do when its supervisor ends.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SentinelRole {
    /// systemd holds the descriptors, and starts the successor.
    Watch,
    /// Somebody waits for the supervisor, so it gives way only to `--replace`.
    Keep,
    KeepReplacement,
}

/// One end of the socket between a sentinel and a supervisor.
pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        sockopt::set_socket_timeout(&socket, Timeout::Send, Some(SEND_DEADLINE))?;
        Ok(Self(socket))
    }

    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, theirs) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self::new(ours)?, theirs))
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(self, Timeout::Recv, timeout)?)
    }

    /// A peer that has missed a notice is of no more use, so a failure ends the channel.
    pub fn send(&self, notice: &Notice, descriptors: &[BorrowedFd<'_>]) {
        let bytes = serde_json::to_vec(notice).map_err(io::Error::from);
        if let Err(error) = bytes.and_then(|it| ipc::send_with(self.as_fd(), &it, descriptors)) {
            log::debug!("a notice was not taken: {error}");
            let _ = net::shutdown(self, Shutdown::Read);
        }
    }

    /// Never waits: a peer that has not read the earlier ones has no use for another.
    pub fn send_heartbeat(&self) {
        if let Ok(bytes) = serde_json::to_vec(&Notice::Alive) {
            let _ = net::send(self, &bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        }
    }

    /// `None` once the peer has gone.
    pub fn receive(&self) -> io::Result<Option<(Notice, Vec<OwnedFd>)>> {
        let mut bytes = [0; MAX_BYTES];
        let (len, descriptors) = match ipc::receive_with(self.as_fd(), &mut bytes) {
            // The peer left notices unread. Those that it sent are still to come.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return self.receive(),
            received => received?,
        };
        let packet = bytes.get(..len).filter(|it| !it.is_empty());
        let notice = packet.map(serde_json::from_slice).transpose()?;
        Ok(notice.map(|notice| (notice, descriptors)))
    }

    pub fn send_items(&self, items: &Items) {
        (items.iter()).for_each(|(name, descriptor)| self.put(name, descriptor.as_fd()));
        self.send(&Notice::Complete, &[]);
    }

    /// `None` if the sentinel went before it had sent them all.
    pub fn receive_items(&self) -> anyhow::Result<Option<Items>> {
        let mut items = Items::new();
        while let Some((notice, mut descriptors)) =
            (self.receive()).context("the running agent does not answer")?
        {
            match notice {
                Notice::Put(name) => {
                    let descriptor = descriptors.pop();
                    items.insert(name, descriptor.context("too many files are open")?);
                }
                Notice::Complete => return Ok(Some(items)),
                Notice::Refused(reason) => bail!("{reason}"),
                _ => {}
            }
        }
        Ok(None)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl FdHolder for Channel {
    fn put(&self, name: &str, descriptor: BorrowedFd<'_>) {
        self.send(&Notice::Put(name.into()), &[descriptor]);
    }

    fn remove(&self, name: &str) {
        self.send(&Notice::Remove(name.into()), &[]);
    }

    fn capacity(&self) -> usize {
        usize::MAX
    }
}
