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
    sync::{
        Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::net::RecvFlags;

use crate::{
    ipc::{self, Message},
    quota::ChildPermit,
    sync::lock,
};

/// Servers start in bursts, and an idle agent is to have no child.
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A splice usually follows an answer, and one child's exit or the next one's start would slow it.
const SPLICE_TIME: Duration = Duration::from_millis(5);

/// Whether this process has started `pid` with [`own_subcommand`].
pub fn is_own(pid: nix::unistd::Pid) -> bool {
    let is_child =
        crate::process::stat(pid).is_ok_and(|stat| stat.ppid as u32 == std::process::id());
    let words = || crate::process::file(pid, "cmdline").unwrap_or_default();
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
    spare: Option<&'static Spare>,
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
            spare: None,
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

    /// Takes the spare's child in place of a new one, and has another started for the next time.
    pub(crate) fn or_spare(self, spare: &'static Spare) -> Self {
        Self {
            spare: Some(spare),
            ..self
        }
    }

    /// Starts the child, and kills it soon after `exchange` has returned.
    pub fn run<T>(
        mut self,
        exchange: impl FnOnce(&UnixStream) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let deadline = Instant::now() + self.timeout;
        let (done, exchanging) = mpsc::channel();
        let work = Work {
            deadline,
            exchanging,
            spare: self.spare,
            _permit: self.permit,
        };
        let waiting = self.spare.and_then(|spare| lock(&spare.waiting).take());
        let assigned = match waiting {
            Some(waiting) => waiting.assign(work),
            None => Err(work),
        };
        let socket = match assigned {
            Ok(socket) => socket,
            Err(work) => (Waiting::start(&mut self.command)?.assign(work).ok())
                .context("the process that was to deal with it has ended")?,
        };
        let result = exchange(&socket);
        drop(done);
        match result {
            Err(_) if Instant::now() >= deadline => Err(anyhow::Error::msg(TimedOut(self.timeout))),
            result => result,
        }
    }
}

/// A child that is started ahead of its question, since its start takes longer than its work.
pub(crate) struct Spare {
    subcommand: &'static str,
    waiting: Mutex<Option<Waiting>>,
}

impl Spare {
    pub(crate) const fn new(subcommand: &'static str) -> Self {
        Self {
            subcommand,
            waiting: Mutex::new(None),
        }
    }

    /// If this fails, the next helper only takes longer.
    fn replenish(&self) {
        let mut waiting = lock(&self.waiting);
        if waiting.is_none() {
            *waiting = Waiting::start(&mut own_subcommand(self.subcommand)).ok();
        }
    }
}

/// A child that has no work yet. It is killed if this is dropped, or after [`MAX_WAIT`].
struct Waiting {
    socket: UnixStream,
    monitor: SyncSender<Work>,
}

/// What a child's monitor has to know of the exchange with it.
struct Work {
    deadline: Instant,
    /// It is closed when the exchange has ended.
    exchanging: Receiver<()>,
    /// The monitor replenishes it, which spares whoever waits for the answer a thread's start.
    spare: Option<&'static Spare>,
    _permit: Option<ChildPermit>,
}

impl Waiting {
    fn start(command: &mut Command) -> anyhow::Result<Self> {
        let (socket, their_end) = UnixStream::pair()?;
        let for_monitor = socket.try_clone()?;
        // With no buffer, work cannot be left for a monitor that has just stopped waiting.
        let (monitor, assigned) = mpsc::sync_channel(0);
        let (started, start) = mpsc::channel();
        // The thread comes first, so that no child is left with nobody to reap it.
        spawn_without_signals(move || {
            if let Ok(child) = start.recv()
                && let Some(spare) = watch(child, for_monitor, assigned)
            {
                spare.replenish();
            }
        })?;
        let child = (command.stdin(OwnedFd::from(their_end)))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        // The command holds a copy of the child's end, which would hide the child's death.
        command.stdin(Stdio::null());
        started.send(child?)?;
        Ok(Self { socket, monitor })
    }

    /// Gives the work back if the child has gone.
    fn assign(self, work: Work) -> Result<UnixStream, Work> {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        if let Ok((0, _)) = rustix::net::recv(&self.socket, &mut [0], flags) {
            return Err(work);
        }
        self.monitor.send(work).map_err(|unsent| unsent.0)?;
        Ok(self.socket)
    }
}

/// Returns its work's spare once the child is reaped. One that is stuck in a file system may take any
/// time to die.
fn watch(mut child: Child, socket: UnixStream, assigned: Receiver<Work>) -> Option<&'static Spare> {
    let work = assigned.recv_timeout(MAX_WAIT);
    drop(assigned);
    if let Ok(work) = &work {
        let left = work.deadline.saturating_duration_since(Instant::now());
        let has_ended = work.exchanging.recv_timeout(left) == Err(RecvTimeoutError::Disconnected);
        if has_ended && work.spare.is_some() {
            thread::sleep(SPLICE_TIME);
        }
    }
    let _ = child.kill();
    let _ = socket.shutdown(Shutdown::Both);
    let _ = child.wait();
    work.ok()?.spare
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
