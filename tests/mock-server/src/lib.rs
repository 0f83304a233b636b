//! How the tests steer the mock server.
//!
//! The server runs as `mock-server FOLDER [OPTIONS_AS_JSON]` and keeps its records in `FOLDER`.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The record of every byte that the server read.
pub const RECEIVED: &str = "received";
/// The record of the tools that the server ran, one name a line.
pub const ACTED: &str = "acted";
/// Where the server listens, as one line, once it does.
pub const ADDRESS: &str = "address";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub read_style: ReadStyle,
    pub write_style: WriteStyle,
    /// Serve HTTP on this address, or on a Unix socket at this path, in place of stdio.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<String>,
    /// Read the input through a copy with this number, right after reading a file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_descriptor: Option<i32>,
    pub quirks: Vec<Quirk>,
    /// Performed before the first read.
    pub on_start: Vec<Step>,
    /// Performed after the end of the input.
    pub on_eof: Vec<Step>,
}

/// The ways in which real runtimes read their input.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub enum ReadStyle {
    #[default]
    Read,
    /// Into two buffers, the first of them shorter than any message.
    Readv,
    Preadv2,
    /// Needs a socket.
    Recv,
    /// Needs a socket.
    Recvmsg,
    /// Needs a socket. Takes two messages a call.
    Recvmmsg,
    /// Like a shell's `read`.
    ByteAtATime,
    /// From a non-blocking copy of the descriptor, on a second thread that waits in epoll.
    EpollThread,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub enum WriteStyle {
    #[default]
    Write,
    Writev,
    Pwritev2,
    /// These three need a socket.
    Send,
    Sendmsg,
    Sendmmsg,
    /// In as many short writes as it takes.
    NonBlocking,
    /// From another pipe, so the bytes pass no buffer of the server's. At most 64 KiB.
    Splice,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Quirk {
    /// A filter kills it for the syscalls that a splice makes.
    Seccomp,
    /// It has no free descriptor, unless its soft limit is raised.
    AtSoftLimit,
    /// It has no free descriptor at all.
    AtHardLimit,
    /// It has once had more descriptors than a new table has room for.
    GrownTable,
    /// Every second one of its lowest free descriptors is taken.
    GappedTable,
    /// Threads sit in `epoll_wait` and in a `recv` with a timeout, which a stop breaks off.
    WaitingThreads,
    HandlesSigusr1,
    /// With status 143. A container's first process ignores a signal that it does not handle.
    ExitsOnSigterm,
    /// With status 146. It stands for a container runtime, which passes the signal on.
    ExitsOnSigcont,
}

/// One thing to do. A request with `steps` in its parameters, or in the arguments of the `perform`
/// tool, gets them done in place of a reply.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Step {
    /// Copy this file to standard output.
    Emit(PathBuf),
    /// The same, while the server goes on reading.
    EmitInBackground(PathBuf),
    /// Do nothing, not even read, until this file exists.
    WaitFor(PathBuf),
    Exit(i32),
    /// Close what [`Quirk::AtHardLimit`] has opened.
    FreeDescriptors,
    /// Get a URL of the form `http://HOST:PORT/`.
    Fetch(String),
    Send(SocketAddr),
    ConnectAndSend(SocketAddr),
    /// Have a child take these steps, and fail if it does.
    InChild(Vec<Step>),
    /// The same, without waiting for it.
    Detach(Vec<Step>),
    /// Take these steps, and write `done` or the error to this file.
    Report(Vec<Step>, PathBuf),
    /// Take the steps in this JSON file, which no rule on arguments sees.
    Include(PathBuf),
}
