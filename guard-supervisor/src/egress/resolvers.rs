//! Reads each server's `/etc/resolv.conf`, and hears when one changes.

use std::{
    fs,
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use guard_host::{lookup, lookup::name_servers, wakeup::Wakeup};
use nix::unistd::Pid;
use rustix::fs::{inotify, inotify::CreateFlags};

/// A process's mount namespace and root. Processes with the same one see the same file.
#[derive(PartialEq, Eq, Hash)]
pub struct View([PathBuf; 2]);

impl View {
    /// Reading these links asks no file system.
    pub fn of(pid: Pid) -> Option<Self> {
        let link = |name| fs::read_link(format!("/proc/{pid}/{name}")).ok();
        Some(Self([link("ns/mnt")?, link("root")?]))
    }
}

/// Watches the `resolv.conf` of every server with egress rules.
pub struct Resolvers {
    inotify: Option<OwnedFd>,
    /// Some file is not watched, so all are to be read again.
    is_blind: AtomicBool,
}

impl Default for Resolvers {
    fn default() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            is_blind: false.into(),
        }
    }
}

impl Resolvers {
    pub fn waker(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    pub fn is_blind(&self) -> bool {
        self.is_blind.load(Ordering::SeqCst)
    }

    pub fn read_again(&self) {
        self.is_blind.store(true, Ordering::SeqCst);
    }

    /// Whether a file may have changed since the last call.
    pub fn take_changes(&self) -> bool {
        let read = |inotify| rustix::io::read(inotify, &mut [0; 64 * 1024]).is_ok();
        self.waker().is_some_and(read) | self.is_blind.swap(false, Ordering::SeqCst)
    }

    /// Those of the process's own file, if that could be read in time. No lock may be held.
    ///
    /// `upkeep` is woken if the file has to be read again.
    pub fn name_servers(&self, pid: Pid, upkeep: &Wakeup) -> Option<Vec<IpAddr>> {
        let found = match View::of(pid)? {
            view if Some(&view) == View::of(Pid::this()).as_ref() => {
                Ok(name_servers::read(self.waker()))
            }
            // Its user may control the file system.
            _ => lookup::name_servers(pid, self.waker()),
        };
        if !found.as_ref().is_ok_and(|it| it.is_watched) {
            self.read_again();
            upkeep.wake();
        }
        let failed = |error: &_| log::debug!("cannot read process {pid}'s resolv.conf: {error:#}");
        Some(found.inspect_err(failed).ok()?.addresses)
    }
}
