//! Small operations on file descriptors.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use guard_common::Flow;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{self, FileType, Mode, OFlags},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

/// A descriptor for the same pipe or socket that can be used without blocking.
///
/// A socket takes a flag with each call. A pipe does not, so it is opened afresh.
pub fn reopen(shared: BorrowedFd<'_>, flow: Flow) -> io::Result<OwnedFd> {
    match FileType::from_raw_mode(fs::fstat(shared)?.st_mode) {
        FileType::Socket => shared.try_clone_to_owned(),
        FileType::Fifo => {
            let access = if flow == Flow::READ {
                OFlags::RDONLY
            } else {
                OFlags::WRONLY
            };
            let flags = access | OFlags::NONBLOCK | OFlags::CLOEXEC;
            Ok(fs::open(
                format!("/proc/self/fd/{}", shared.as_raw_fd()),
                flags,
                Mode::empty(),
            )?)
        }
        _ => Err(io::Error::other("not a pipe or socket")),
    }
}

/// Whether `poll` reports `event` on the descriptor right now.
pub fn is_signalled(descriptor: &impl AsFd, event: PollFlags) -> bool {
    let mut watched = [PollFd::new(descriptor, event)];
    let _ = poll(&mut watched, Some(&Timespec::default()));
    watched
        .iter()
        .any(|watched| watched.revents().intersects(event))
}

/// Lets go of standard input and output, so that their ends are those of the guarded program.
pub fn release_stdio() -> io::Result<()> {
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    Ok(rustix::stdio::dup2_stdout(&null)?)
}

/// Raises the soft limit on open files to the hard one, and returns the limit as it was.
pub fn raise_file_limit() -> rustix::io::Result<Rlimit> {
    let before = getrlimit(Resource::Nofile);
    let current = before.maximum;
    setrlimit(Resource::Nofile, Rlimit { current, ..before }).map(|()| before)
}
