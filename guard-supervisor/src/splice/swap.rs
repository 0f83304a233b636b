//! Hands descriptors to a seized process and moves them over the ones that it has.

use std::{
    io::IoSlice,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd},
};

use guard_host::process;
use nix::sys::signal::{Signal, kill};
use rustix::{
    fs::OFlags,
    net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
    process::{PidfdGetfdFlags, pidfd_getfd},
};

use super::{
    Descriptors, Error, Memory, Result, Seized,
    descriptors::Registration,
    inject::{Call, Injector},
};
use crate::cpu;

const CLOSE_RANGE: Call = ("close_range", libc::SYS_close_range);
const DUP3: Call = ("dup3", libc::SYS_dup3);
const EPOLL_CTL: Call = ("epoll_ctl", libc::SYS_epoll_ctl);
const MMAP: Call = ("mmap", libc::SYS_mmap);
const MUNMAP: Call = ("munmap", libc::SYS_munmap);
const PRLIMIT: Call = ("prlimit", libc::SYS_prlimit64);
const RECVMSG: Call = ("recvmsg", libc::SYS_recvmsg);
const SOCKETPAIR: Call = ("socketpair", libc::SYS_socketpair);

pub(super) const SCRATCH_BYTES: u64 = 4096;
/// A socket pair, and the two descriptors that come through it.
const SPARE_DESCRIPTORS: u64 = 4;

/// Every descriptor of `inode` is to become a copy of `replacement`.
pub struct Swap<'a> {
    pub inode: u64,
    pub replacement: BorrowedFd<'a>,
}

/// Makes all of the swaps or none. A process left with only some is killed.
pub fn swap(
    seized: &mut Seized,
    pidfd: impl AsFd,
    table: &Descriptors,
    swaps: &[Swap<'_>],
) -> Result<()> {
    let (pid, memory) = (seized.pid(), seized.memory());
    let inodes = Vec::from_iter(swaps.iter().map(|swap| swap.inode));
    let registrations = table.registrations(pid, &inodes)?;
    let mut scratch = SwapScratch::enter(Injector::new(seized)?, memory)?;
    scratch.make_room(table)?;
    let replacements: Vec<_> = swaps.iter().map(|swap| swap.replacement).collect();
    let received = scratch.receive(pidfd.as_fd(), &replacements)?;
    scratch.injector.must_finish = true;
    let mut moves = inodes.into_iter().zip(received);
    let moved =
        moves.try_for_each(|(inode, source)| scratch.replace(table, &registrations, inode, source));
    scratch.injector.must_finish = false;
    moved.inspect_err(|_| {
        let _ = kill(pid, Signal::SIGKILL);
    })
}

/// The scratch memory and socket that a swap needs inside the process. Dropping it removes them.
pub(super) struct SwapScratch<'a> {
    pub injector: Injector<'a>,
    pub memory: Memory,
    /// A page of our own, since a goroutine's stack has no room below it.
    pub scratch: u64,
    pub temporary: Vec<u64>,
    limit_to_restore: Option<[u64; 2]>,
}

impl<'a> SwapScratch<'a> {
    pub fn enter(mut injector: Injector<'a>, memory: Memory) -> Result<Self> {
        let access = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        let scratch = injector.call(MMAP, &[0, SCRATCH_BYTES, access, flags, u64::MAX])?;
        Ok(Self {
            injector,
            memory,
            scratch,
            temporary: Vec::new(),
            limit_to_restore: None,
        })
    }

    /// Raises the soft descriptor limit if it is near. From outside, that needs a capability.
    pub fn make_room(&mut self, table: &Descriptors) -> Result<()> {
        let [soft, hard] = process::descriptor_limits(self.memory.0)?;
        let highest = table
            .open
            .last()
            .map_or(0, |descriptor| descriptor.number as u64);
        if highest + SPARE_DESCRIPTORS >= soft && soft < hard {
            self.set_limit([hard, hard])?;
            self.limit_to_restore = Some([soft, hard]);
        }
        Ok(())
    }

    fn set_limit(&mut self, limit: [u64; 2]) -> Result<()> {
        self.memory
            .write(self.scratch, bytemuck::bytes_of(&limit))?;
        self.injector
            .call(PRLIMIT, &[0, libc::RLIMIT_NOFILE.into(), self.scratch])
            .map(drop)
    }

    /// Sends descriptors in, and returns the numbers that they got.
    pub fn receive(&mut self, pidfd: BorrowedFd<'_>, sent: &[BorrowedFd<'_>]) -> Result<Vec<u64>> {
        let kind = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC) as u64;
        self.injector
            .call(SOCKETPAIR, &[libc::AF_UNIX as u64, kind, 0, self.scratch])?;
        let [inner, outer]: [u32; 2] = self.memory.read(self.scratch)?;
        self.temporary.extend([u64::from(inner), u64::from(outer)]);
        let socket = pidfd_getfd(pidfd, outer as i32, PidfdGetfdFlags::empty())?;
        // A process that shares the table could have put any socket there for root to write to.
        if net::getpeername(&socket)?.is_some_and(|peer| peer.addr_len() > 2) {
            return Err(Error::Interfered);
        }
        send(socket.as_fd(), sent)?;

        // A `msghdr` with no data buffer, and after it the room for one control message.
        const HEADER_BYTES: u64 = 56;
        const CONTROL_HEADER_BYTES: u64 = 16;
        let control = self.scratch + HEADER_BYTES;
        let control_len = CONTROL_HEADER_BYTES + 4 * sent.len() as u64;
        self.memory.write(
            self.scratch,
            bytemuck::bytes_of(&[0, 0, 0, 0, control, control_len, 0]),
        )?;
        let flags = (libc::MSG_CMSG_CLOEXEC | libc::MSG_DONTWAIT) as u64;
        self.injector
            .call(RECVMSG, &[inner.into(), self.scratch, flags])?;
        let filled: u64 = self.memory.read(control)?;
        let received = (control + CONTROL_HEADER_BYTES..control + filled.min(control_len))
            .step_by(4)
            .map(|address| self.memory.read::<u32>(address).map(u64::from))
            .collect::<Result<Vec<_>>>()?;
        self.temporary.extend(&received);
        if received.len() != sent.len() {
            return Err(Error::Injected {
                call: RECVMSG.0,
                errno: nix::errno::Errno::EMFILE,
            });
        }
        Ok(received)
    }

    fn replace(
        &mut self,
        table: &Descriptors,
        registrations: &[Registration],
        inode: u64,
        source: u64,
    ) -> Result<()> {
        // epoll watches the open file, so a registration would stay with the old one.
        let mut removed = Vec::new();
        for entry in registrations.iter().filter(|entry| entry.inode == inode) {
            let args = [
                entry.epoll as u64,
                libc::EPOLL_CTL_DEL as u64,
                entry.descriptor as u64,
            ];
            match self.injector.call(EPOLL_CTL, &args) {
                Ok(_) => removed.push(entry),
                // The same instance under a second number, or an entry for a closed descriptor.
                Err(Error::Injected { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        for old in table.with_inode(inode) {
            let flags = u64::from((old.flags & OFlags::CLOEXEC).bits());
            self.injector
                .call(DUP3, &[source, old.number as u64, flags])?;
        }
        for entry in removed {
            self.memory
                .write(self.scratch, &cpu::epoll_event(entry.events, entry.data))?;
            let add = libc::EPOLL_CTL_ADD as u64;
            let args = [
                entry.epoll as u64,
                add,
                entry.descriptor as u64,
                self.scratch,
            ];
            self.injector.call(EPOLL_CTL, &args)?;
        }
        Ok(())
    }

    fn leave(&mut self) -> Result<()> {
        self.temporary.sort_unstable();
        for run in self.temporary.chunk_by(|one, next| one + 1 == *next) {
            if let (Some(&first), Some(&last)) = (run.first(), run.last()) {
                self.injector.call(CLOSE_RANGE, &[first, last])?;
            }
        }
        if let Some(limit) = self.limit_to_restore {
            self.set_limit(limit)?;
        }
        self.injector
            .call(MUNMAP, &[self.scratch, SCRATCH_BYTES])
            .map(drop)
    }
}

impl Drop for SwapScratch<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            log::debug!("could not clean up after a splice: {error}");
        }
    }
}

fn send(socket: BorrowedFd<'_>, sent: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(sent)) {
        return Err(Error::UnsupportedStream);
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, flags)?;
    Ok(())
}
