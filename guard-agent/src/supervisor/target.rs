//! A process that the supervisor is dealing with, and its two streams.

use std::{os::fd::OwnedFd, sync::Arc};

use guard_common::{Flow, Process};
use nix::unistd::Pid;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, PidfdFlags, PidfdGetfdFlags, Signal},
};

use crate::splice::{Descriptors, Error, Result};

#[derive(Clone)]
pub struct Target {
    pub pid: Pid,
    /// Signals go through it, so that they cannot reach a later owner of the pid.
    pub pidfd: Arc<OwnedFd>,
    /// The inodes of the streams that lead to the client.
    pub stdin: u64,
    pub stdout: u64,
}

impl Target {
    pub fn open(pid: Pid, stdin: u64, stdout: u64) -> Result<Self> {
        let id = process::Pid::from_raw(pid.as_raw()).ok_or(Error::Gone)?;
        let pidfd = Arc::new(process::pidfd_open(id, PidfdFlags::empty())?);
        Ok(Self {
            pid,
            pidfd,
            stdin,
            stdout,
        })
    }

    pub fn inode(&self, flow: Flow) -> u64 {
        if flow == Flow::READ {
            self.stdin
        } else {
            self.stdout
        }
    }

    /// The probes' entry for a process that is to be searched for its next request.
    pub fn watched(&self, joined_late: bool) -> Process {
        Process::watched(
            self.pid.as_raw() as u32,
            self.stdin,
            self.stdout,
            joined_late,
        )
    }

    /// A copy of the process's own descriptor for a stream.
    pub fn take(&self, table: &Descriptors, inode: u64, flow: Flow) -> Result<OwnedFd> {
        let mut ends = table.with_inode(inode);
        let end = ends.find(|end| {
            if flow == Flow::READ {
                end.reads()
            } else {
                end.writes()
            }
        });
        let number = end.ok_or(Error::UnsupportedStream)?.number;
        let copy = process::pidfd_getfd(&*self.pidfd, number, PidfdGetfdFlags::empty())?;
        // It may have put something else under that number since the table was read.
        (rustix::fs::fstat(&copy)?.st_ino == inode)
            .then_some(copy)
            .ok_or(Error::Interfered)
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if the process has exited.
        let _ = process::pidfd_send_signal(&*self.pidfd, signal);
    }

    pub fn has_exited(&self) -> bool {
        is_signalled(&self.pidfd, PollFlags::IN)
    }
}

/// Whether `poll` reports `event` on the descriptor right now.
pub fn is_signalled(descriptor: &OwnedFd, event: PollFlags) -> bool {
    let mut watched = [PollFd::new(descriptor, event)];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    watched
        .iter()
        .any(|watched| watched.revents().intersects(event))
}
