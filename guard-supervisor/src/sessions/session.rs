//! What the supervisor knows of one session: enough to hand it to a new worker, or to undo it.

use std::{os::fd::OwnedFd, sync::Arc};

use guard_host::{
    identity::Identity,
    messages::{Handover, Tapping},
};
use nix::unistd::Pid;

use crate::target::Target;

/// One direction of a spliced session.
pub struct Spliced {
    /// The server's own descriptor, kept to be handed back.
    pub original: Arc<OwnedFd>,
    /// The relay's end of what the server has in its place, and the inode of the server's end.
    pub far: Arc<OwnedFd>,
    pub inode: u64,
}

/// How the worker gets a session's traffic.
pub enum Interception {
    /// A direction that has ended is `None`.
    Relay {
        input: Option<Spliced>,
        output: Option<Spliced>,
        journal: Arc<OwnedFd>,
        handover: Handover,
    },
    Tap(Tapping),
}

/// One server and its client, on standard input and output.
pub struct Session {
    /// `None` if the process had exited before it could be examined.
    pub target: Option<Target>,
    pub identity: Identity,
    pub interception: Interception,
    /// Its traffic has shown it to be MCP.
    pub recognised: bool,
}

impl Session {
    pub(super) fn originals(&self) -> [Option<Arc<OwnedFd>>; 2] {
        let Interception::Relay { input, output, .. } = &self.interception else {
            return [None, None];
        };
        [input, output].map(|direction| Some(Arc::clone(&direction.as_ref()?.original)))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.identity.pid)
    }

    pub fn is_spliced(&self) -> bool {
        matches!(self.interception, Interception::Relay { .. })
    }

    pub fn is_tapped(&self) -> bool {
        matches!(self.interception, Interception::Tap(_))
    }
}
