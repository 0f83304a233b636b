//! A process that the supervisor is dealing with, and its two streams.

use std::{
    fs, io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use guard_common::{Event, Flow, Process};
use guard_host::process::stat;
use nix::unistd::Pid;
use rustix::{
    event::{EventfdFlags, eventfd},
    fs::OFlags,
    process,
    process::{PidfdFlags, PidfdGetfdFlags, Signal},
};
use serde::{Deserialize, Serialize};

use crate::{
    splice,
    splice::{Descriptors, Error, Result},
    waiting::await_exit,
};

/// A process, held by a pidfd, with the inodes of its standard streams.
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

    pub fn of_event(event: &Event) -> Result<Self> {
        let Process { stdin, stdout, .. } = event.process;
        Self::open(Pid::from_raw(event.pid as i32), stdin, stdout)
    }

    /// For when its streams are not known, or do not matter.
    pub fn bare(pid: Pid) -> Result<Self> {
        Self::open(pid, 0, 0)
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
        let flags = rustix::fs::fcntl_getfl(&copy)?;
        let opposite = if flow == Flow::READ {
            OFlags::WRONLY
        } else {
            OFlags::RDONLY
        };
        let has_access = !flags.contains(OFlags::PATH) && flags & OFlags::RWMODE != opposite;
        (has_access && rustix::fs::fstat(&copy)?.st_ino == inode)
            .then_some(copy)
            .ok_or(Error::Interfered)
    }

    /// The first bytes that it has yet to read.
    pub fn waiting_input(&self, table: &Descriptors) -> Result<Vec<u8>> {
        splice::peek(self.take(table, self.stdin, Flow::READ)?.as_fd())
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if the process has exited.
        let _ = process::pidfd_send_signal(&*self.pidfd, signal);
    }

    pub fn has_exited(&self) -> bool {
        await_exit(&self.pidfd, Duration::ZERO)
    }

    pub fn key(&self) -> ProcessKey {
        let pid = self.pid.as_raw();
        let tick = stat(self.pid)
            .ok()
            .filter(|_| !self.has_exited())
            .map(|it| it.starttime);
        ProcessKey { pid, tick }
    }
}

/// Names a process to the next supervisor. A pid alone may have gone to another by then.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ProcessKey {
    pid: i32,
    /// `None` if it had exited.
    tick: Option<u64>,
}

impl ProcessKey {
    pub fn find(self) -> Option<Target> {
        let target = Target::bare(Pid::from_raw(self.pid)).ok()?;
        (self.tick.is_some() && target.key() == self).then_some(target)
    }

    /// For a process whose descendants may live on. Its stand-in has exited, and takes no signal.
    pub fn find_or_gone(self) -> io::Result<Target> {
        let gone = || {
            Ok(Target {
                pid: Pid::from_raw(self.pid),
                pidfd: eventfd(1, EventfdFlags::CLOEXEC)?.into(),
                stdin: 0,
                stdout: 0,
            })
        };
        self.find().map_or_else(gone, Ok)
    }
}

/// Whether no live process has this pid. A map entry that was added just as its process exited,
/// after the probes had seen that, is found out only so.
pub fn has_no_live_process(pid: Pid) -> bool {
    Target::bare(pid).map_or_else(|error| matches!(error, Error::Gone), |it| it.has_exited())
}

pub fn parent(pid: Pid) -> Result<Pid> {
    Ok(Pid::from_raw(stat(pid)?.ppid))
}

/// The inode of the pipe or socket that a process has under this number.
pub fn stream_at(pid: Pid, number: u8) -> Option<u64> {
    let link = fs::read_link(format!("/proc/{pid}/fd/{number}")).ok()?;
    let (_, inode) = link.to_str()?.strip_suffix(']')?.split_once(":[")?;
    inode.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use rustix::{fs::Mode, pipe::PipeFlags};

    use super::*;

    #[test]
    fn a_descriptor_that_was_swapped_for_one_with_other_access_is_not_taken() {
        let own = Target::bare(Pid::this()).unwrap();
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).unwrap();
        let inode = rustix::fs::fstat(&reader).unwrap().st_ino;
        let name = format!("/proc/self/fd/{}", reader.as_raw_fd());
        let path = rustix::fs::open(name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap();
        let (other, _) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC).unwrap();
        for (flow, found, is_taken) in [
            (Flow::READ, &reader, true),
            (Flow::WRITE, &writer, true),
            (Flow::READ, &writer, false),
            (Flow::WRITE, &reader, false),
            (Flow::READ, &path, false),
            (Flow::READ, &other, false),
        ] {
            // The table still shows the pipe, open both ways, under that number.
            let mut table = Descriptors::of(own.pid).unwrap();
            table.open.retain(|end| end.number == found.as_raw_fd());
            (table.open[0].inode, table.open[0].flags) = (inode, OFlags::RDWR);
            match own.take(&table, inode, flow) {
                Ok(_) => assert!(is_taken, "{flow:?} of {found:?}"),
                Err(error) => assert!(!is_taken && matches!(error, Error::Interfered), "{error}"),
            }
        }
    }

    #[test]
    fn a_stored_pid_is_not_found_once_it_is_another_s() {
        let key = Target::bare(Pid::this()).unwrap().key();
        assert!(key.find().is_some());
        for tick in [None, key.tick.map(|tick| tick - 1)] {
            let earlier = ProcessKey { tick, ..key };
            assert!(earlier.find().is_none());
            assert!(earlier.find_or_gone().unwrap().has_exited());
        }
    }
}
