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
    process::{Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::Context;

use crate::{
    ipc::{self, Message},
    quota::ChildPermit,
};

/// A process of the agent's own. Its own group keeps the terminal's signals from it.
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
        let for_timer = socket.try_clone()?;
        let (done, waiting) = mpsc::channel::<()>();
        let timer = thread::Builder::new().spawn(move || {
            waiting.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout)
                && for_timer.shutdown(Shutdown::Both).is_ok()
        })?;
        let mut child = command
            .stdin(OwnedFd::from(their_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        // It holds a copy of the child's end, which would hide the child's death.
        drop(command);
        let result = exchange(&socket);
        drop(done);
        let _ = child.kill();
        // A child that is stuck in a file system may take any time to die.
        thread::Builder::new().spawn(move || drop((child.wait(), permit)))?;
        match (result, timer.join()) {
            (Err(_), Ok(true)) => Err(anyhow::Error::msg(TimedOut(timeout))),
            (result, _) => result,
        }
    }
}

/// In a helper, the socket to its parent.
pub fn parent() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// The next message, from a helper or from its parent.
pub fn receive<M: Message>(socket: &UnixStream) -> anyhow::Result<(M, Vec<OwnedFd>)> {
    ipc::receive(socket)?.context("the process that dealt with it ended with no answer")
}
