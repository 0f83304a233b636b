//! Every `unsafe` block of the agent, behind safe functions.

#![expect(
    unsafe_code,
    reason = "this is the one module that may talk to the kernel directly"
)]

pub mod bpf;
pub mod cgroup;
mod inherited;
pub mod landlock;
pub mod namespace;
pub mod ptrace;
pub mod recorded_send;
pub(crate) mod scheduling;
mod shared_memory;
pub mod socket_filter;
pub mod tcp;
mod ticker;

use std::{
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

pub use inherited::inherited;
use nix::{
    sys::{
        signal::SigSet,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::{self, Gid, Uid},
};
use rustix::process::{Resource, Rlimit};
pub use shared_memory::{PAGE_BYTES, SharedMemory};

/// Lets a plain-data type be the key or value of a BPF map.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises no padding and that any bytes are valid, as aya requires.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The process that made a Unix socket's peer, or 0 if it is in another pid namespace.
///
/// rustix has this call too, but its pid type cannot be 0.
pub fn peer_pid(socket: &OwnedFd) -> Option<i32> {
    getsockopt(socket, PeerCredentials)
        .ok()
        .map(|peer| peer.pid())
}

/// The network namespace that a socket belongs to.
pub fn network_of(socket: &OwnedFd) -> io::Result<OwnedFd> {
    const SIOCGSKNS: libc::Ioctl = 0x894C;
    // SAFETY: this request takes no argument.
    let namespace = nix::Error::result(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSKNS) })?;
    // SAFETY: it returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(namespace) })
}

/// Gives the heap's free pages back to the kernel. glibc does so unasked only at the heap's end.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no precondition, and takes the allocator's locks itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The ids that a process runs with.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

impl Credentials {
    /// Gives up every other id for good.
    pub fn assume(&self) -> nix::Result<()> {
        unistd::setgroups(&self.groups)?;
        unistd::setresgid(self.gid, self.gid, self.gid)?;
        unistd::setresuid(self.uid, self.uid, self.uid)
    }
}

/// What a guarded command needs between fork and exec.
pub struct Placement {
    /// The `cgroup.procs` file of its cgroup, open for writing.
    pub cgroup: OwnedFd,
    pub credentials: Option<Credentials>,
    /// The caller's limit, which the agent has raised for itself.
    pub open_files: Rlimit,
}

/// Makes `command` join a cgroup before its first instruction.
pub fn place_before_exec(command: &mut Command, placement: Placement) {
    let place = move || -> io::Result<()> {
        rustix::io::write(&placement.cgroup, b"0")?;
        rustix::process::setrlimit(Resource::Nofile, placement.open_files)?;
        if let Some(credentials) = &placement.credentials {
            credentials.assume()?;
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure makes only syscalls, on values made before the fork: it takes no lock
    // and allocates nothing.
    unsafe { command.pre_exec(place) };
}
