//! Helper children: they do what root must not, and may hang or die of it.
//!
//! Each is this program again, with a hidden subcommand and a socket as its standard input.

use std::{
    fmt, io,
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::{
    ipc::{self, Message},
    quota::ChildPermit,
};

/// Whether this process has started `pid` with [`own_subcommand`].
pub fn is_own(pid: nix::unistd::Pid) -> bool {
    let is_child =
        crate::process::stat(pid).is_ok_and(|stat| stat.ppid as u32 == std::process::id());
    let words = || std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    is_child && words().starts_with(b"guard-agent\0__")
}

/// A process of the agent's own. Its own group keeps the terminal's signals from it.
///
/// The probes know it by how its command line starts, and never stop it.
pub fn own_subcommand(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("guard-agent")
        .arg(name)
        .current_dir("/")
        .process_group(0);
    command
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "GUARD_AGENT_LOG"));
    command
}

/// A helper child that has yet to be started.
pub struct Helper {
    pub command: Command,
    /// For the whole exchange, so that a child which trickles its answer cannot stretch it.
    timeout: Duration,
    permit: Option<ChildPermit>,
}

/// The error of a helper that was killed for taking this long.
#[derive(Debug)]
pub struct TimedOut(Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "it took more than {} seconds", self.0.as_secs())
    }
}

impl Helper {
    pub fn new(subcommand: &str, timeout: Duration) -> Self {
        Self {
            command: own_subcommand(subcommand),
            timeout,
            permit: None,
        }
    }

    /// Keeps the permit until the child has been reaped.
    pub fn counted_by(self, permit: ChildPermit) -> Self {
        Self {
            permit: Some(permit),
            ..self
        }
    }

    /// Sends one message, and returns the answer.
    pub fn ask<A: Message>(self, question: &impl Message) -> anyhow::Result<A> {
        self.run(|socket| {
            ipc::send(socket, question, &[])?;
            Ok(receive(socket)?.0)
        })
    }

    /// Starts the child, and kills it once `exchange` has returned.
    pub fn run<T>(
        self,
        exchange: impl FnOnce(&UnixStream) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Self {
            mut command,
            timeout,
            permit,
        } = self;
        let (socket, their_end) = UnixStream::pair()?;
        let for_monitor = socket.try_clone()?;
        let deadline = Instant::now() + timeout;
        let (done, exchanging) = mpsc::channel();
        let (started, start) = mpsc::channel();
        // The thread comes first, so that no child is left with nobody to reap it.
        spawn_without_signals(move || {
            if let Ok(child) = start.recv() {
                monitor(child, &for_monitor, &exchanging, deadline);
            }
            drop(permit);
        })?;
        let child = command
            .stdin(OwnedFd::from(their_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        started.send(child)?;
        // It holds a copy of the child's end, which would hide the child's death.
        drop(command);
        let result = exchange(&socket);
        drop(done);
        match result {
            Err(_) if Instant::now() >= deadline => Err(anyhow::Error::msg(TimedOut(timeout))),
            result => result,
        }
    }
}

/// Returns once the child is reaped. One that is stuck in a file system may take any time to die.
fn monitor(mut child: Child, socket: &UnixStream, exchanging: &Receiver<()>, deadline: Instant) {
    let _ = exchanging.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    let _ = child.kill();
    let _ = socket.shutdown(Shutdown::Both);
    let _ = child.wait();
}

/// The thread may be older than the mask with which its process comes to wait for signals.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = thread::Builder::new().spawn(work);
    mask.thread_set_mask()?;
    spawned.map(drop)
}

/// In a helper, the socket to its parent.
pub fn parent() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// The next message, from a helper or from its parent.
pub fn receive<M: Message>(socket: &UnixStream) -> anyhow::Result<(M, Vec<OwnedFd>)> {
    ipc::receive(socket)?.context("the process that dealt with it ended with no answer")
}
