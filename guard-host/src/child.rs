//! A short talk with a child that does what root must not, and that may hang or die of it.

use std::{
    io,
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

use anyhow::{Context, anyhow};

use crate::{ipc, ipc::Message};

pub fn talk<T>(
    mut command: Command,
    deadline: Duration,
    talk: impl FnOnce(&UnixStream) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (socket, their_end) = UnixStream::pair()?;
    let cutter = socket.try_clone()?;
    let (done, waiting) = mpsc::channel::<()>();
    // One deadline for the whole talk, which a child that trickles its answer cannot stretch.
    let timer = thread::Builder::new().spawn(move || {
        waiting.recv_timeout(deadline) == Err(RecvTimeoutError::Timeout)
            && cutter.shutdown(Shutdown::Both).is_ok()
    })?;
    let mut child = command
        .stdin(OwnedFd::from(their_end))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    // It holds a copy of the child's end, which would hide the child's death.
    drop(command);
    let result = talk(&socket);
    drop(done);
    let _ = child.kill();
    // A child that is stuck in a file system may take any time to die.
    thread::Builder::new().spawn(move || child.wait())?;
    match (result, timer.join()) {
        (Err(_), Ok(true)) => Err(anyhow!("it took more than {} seconds", deadline.as_secs())),
        (result, _) => result,
    }
}

/// The child's end.
pub fn parent() -> io::Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

pub fn hear<M: Message>(socket: &UnixStream) -> anyhow::Result<(M, Vec<OwnedFd>)> {
    ipc::receive(socket)?.context("the process that dealt with it ended with no answer")
}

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
