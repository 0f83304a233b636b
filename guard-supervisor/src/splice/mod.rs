//! Puts new descriptors in place of a live process's pipes and sockets.
//!
//! The same swap splices the relay in and takes it out again. ptrace ties a process to the thread
//! that seized it, so each splice stays on one thread, whose end lets go of whatever is left.

mod descriptors;
mod environment;
mod freezer;
mod inject;
mod memory;
mod restrict;
mod rewind;
mod search;
mod seize;
mod sigcont;
mod stream;
mod swap;
mod tell;

use std::io;

pub use descriptors::{Descriptor, Descriptors, Kind, is_shortage};
pub use environment::set_variables;
pub use freezer::{is_frozen, stop_waiting_for_thaws};
pub use memory::Memory;
use nix::errno::Errno;
pub use restrict::restrict;
pub use rewind::UnseenRead;
pub use search::Within;
pub use seize::{Seized, bit as signal_bit};
pub use sigcont::continue_unnoticed;
pub use stream::{Pair, lookalike, peek};
pub use swap::{Swap, swap};
pub use tell::tell;

/// Why a process could not be examined or spliced.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the process has exited")]
    Gone,
    #[error("another tracer holds the process")]
    Traced,
    #[error("the process did not stop in time")]
    Deadline,
    #[error("all of its user's threads in the agent are stuck")]
    NoThread,
    #[error("its cgroup is frozen")]
    Frozen,
    #[error("it is a setuid program")]
    Setuid,
    #[error("its package could not be looked up: {0}")]
    Unidentified(String),
    #[error("the process is not a 64-bit program")]
    ForeignCode,
    #[error("its standard streams are not pipes or Unix stream sockets")]
    UnsupportedStream,
    #[error("the client or the server is not reading")]
    Busy,
    #[error("its user, or the host, has too many sessions")]
    Crowded,
    #[error("the process ran on before it could be seized")]
    RanOn,
    #[error("the process interfered with the splice")]
    Interfered,
    #[error("{call} failed in the process: {errno}")]
    Injected { call: &'static str, errno: Errno },
    #[error(transparent)]
    System(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ESRCH | libc::ECHILD | libc::ENOENT) => Self::Gone,
            Some(libc::ENOEXEC) => Self::ForeignCode,
            _ => Self::System(error),
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<procfs::ProcError> for Error {
    fn from(error: procfs::ProcError) -> Self {
        match error {
            procfs::ProcError::NotFound(_) => Self::Gone,
            procfs::ProcError::Io(error, _) => error.into(),
            other => Self::System(io::Error::other(other)),
        }
    }
}

/// The outcome of work on another process.
pub type Result<T> = std::result::Result<T, Error>;
