//! A small process that outlives the supervisor. It kills one that hangs, continues what that has
//! left stopped and, unless systemd does, holds the store and starts the successor.
//!
//! The worker cannot: it has no right to signal other users' processes, and must not have.

mod channel;
mod door;
mod process;
mod recipe;
mod silence;
mod watched;

use std::{
    env, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

pub use channel::{Channel, Duty, Notice};
pub use door::{Door, Entry};
use guard_host::{
    messages::{Custody, Order},
    sync::lock,
    sys,
};
use nix::unistd::Pid;
pub use process::{as_init, main};
use recipe::Recipe;
pub use silence::{HEARTBEAT, Silence};

use super::{
    Supervisor,
    target::{Target, first_readable},
};

/// Tell a supervisor that a sentinel started it: the channel's number, and whether that is `init`.
pub const CHANNEL_VARIABLE: &str = "GUARD_AGENT_SENTINEL";
pub const INIT_VARIABLE: &str = "GUARD_AGENT_INIT";
const RESTART_INTERVAL: Duration = Duration::from_millis(200);
/// For a sentinel that is stopped or asleep, and says nothing.
const PATIENCE: Duration = Duration::from_secs(6);

/// The channel to the sentinel that started this process, and whether that one stays.
pub fn parent() -> anyhow::Result<Option<(Channel, bool)>> {
    let Ok(number) = env::var(CHANNEL_VARIABLE) else {
        return Ok(None);
    };
    let channel = Channel::new(sys::inherited(number.parse()?)?)?;
    Ok(Some((channel, env::var_os(INIT_VARIABLE).is_some())))
}

/// One sentinel, as the supervisor holds it.
pub struct Post {
    pub channel: Arc<Channel>,
    pidfd: Arc<OwnedFd>,
    /// `None` for the first process of `--as-init`.
    child: Option<Child>,
}

impl Post {
    pub fn of_init(channel: Channel) -> anyhow::Result<Self> {
        Ok(Self {
            channel: Arc::new(channel),
            pidfd: Target::bare(Pid::parent())?.pidfd,
            child: None,
        })
    }

    /// It keeps the folder and the environment for a successor, and the output if that is ours.
    pub fn start(owns_output: bool) -> anyhow::Result<Self> {
        let (channel, their_end) = Channel::pair()?;
        let output = if owns_output {
            Stdio::inherit()
        } else {
            Stdio::null()
        };
        let mut command = Command::new("/proc/self/exe");
        command.arg0("guard-agent").arg("__sentinel");
        let child = command.stdin(their_end).stdout(output).spawn()?;
        Ok(Self {
            channel: Arc::new(channel),
            pidfd: Target::bare(Pid::from_raw(child.id() as i32))?.pidfd,
            child: Some(child),
        })
    }

    fn end(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

pub struct Sentinel {
    post: Mutex<Option<Post>>,
    duty: Duty,
    owns_output: bool,
}

impl Sentinel {
    pub fn new(post: Post, duty: Duty, owns_output: bool) -> Self {
        Self {
            post: Mutex::new(Some(post)),
            duty,
            owns_output,
        }
    }

    fn channel(&self) -> Option<Arc<Channel>> {
        lock(&self.post).as_ref().map(|it| Arc::clone(&it.channel))
    }

    pub fn tell(&self, notice: &Notice) {
        self.channel().inspect(|it| it.send(notice, &[]));
    }

    pub fn show_life(&self) {
        self.channel().inspect(|it| it.show_life());
    }

    /// `None` for the first process of `--as-init`, which cannot be ended.
    fn child(&self) -> Option<Pid> {
        let id = lock(&self.post).as_ref()?.child.as_ref()?.id();
        Some(Pid::from_raw(id as i32))
    }

    /// It stays until this process has ended, in case the probes stop anything more.
    pub fn stand_down(&self) {
        self.tell(&Notice::Dismissed);
    }

    pub fn dismiss(&self) {
        self.stand_down();
        lock(&self.post).take().iter_mut().for_each(Post::end);
    }
}

impl Supervisor {
    /// Makes the sentinel the one that acts, in place of `last`.
    pub(super) fn arm_sentinel(&self, last: Option<Channel>) -> anyhow::Result<()> {
        (self.sentinel.channel()).map_or(Ok(()), |channel| self.arm(&channel, last))
    }

    fn arm(&self, channel: &Channel, last: Option<Channel>) -> anyhow::Result<()> {
        let own = Target::bare(Pid::this())?.pidfd;
        let (table, recipe) = (self.probes.process_table()?, Recipe::own()?.to_file()?);
        let given = [&*own, &table, &self.seat.outage, &recipe].into_iter();
        let given = Vec::from_iter(given.chain(self.seat.door_listener()).map(AsFd::as_fd));
        let watch = Notice::Watch {
            scope: self.scope.path().into(),
            pid: Pid::this().as_raw(),
            has_command: !self.sentinel.owns_output,
        };
        channel.send(&watch, &given);
        let last = last.as_ref().map(AsFd::as_fd);
        channel.send(&Notice::Arm(self.sentinel.duty), last.as_slice());
        Ok(())
    }

    pub(super) fn tell_custody(&self) {
        // Not locked while the worker is told, since the watchdog needs the lock too.
        let pidfd = (lock(&self.sentinel.post).as_ref()).map(|post| Arc::clone(&post.pidfd));
        match pidfd {
            _ if self.sentinel.duty == Duty::Watch => {
                (self.worker).tell(&Order::Custody(Custody::ServiceManager), &[])
            }
            Some(pidfd) => (self.worker).tell(&Order::Custody(Custody::Sentinel), &[pidfd.as_fd()]),
            None => false,
        };
    }

    /// Replaces each sentinel that dies or hangs.
    pub(super) fn keep_sentinel(self: &Arc<Self>) -> io::Result<()> {
        let supervisor = Arc::clone(self);
        let keep = move || {
            while let Some(channel) = supervisor.sentinel.channel() {
                supervisor.await_failure(&channel);
                if let Err(error) = supervisor.replace_sentinel() {
                    log::error!("cannot start a sentinel: {error:#}");
                }
                thread::sleep(RESTART_INTERVAL);
            }
        };
        thread::Builder::new().spawn(keep).map(drop)
    }

    fn await_failure(&self, channel: &Channel) {
        const INTERVAL: Duration = HEARTBEAT.saturating_mul(2);
        let mut silence = Silence::default();
        while silence.idle < PATIENCE {
            if first_readable([channel.as_fd()], Some(INTERVAL)).is_some() {
                let Ok(Some(_)) = channel.receive() else {
                    return;
                };
                silence = Silence::default();
            } else if let Some(pid) = self.sentinel.child() {
                silence.sample(pid, INTERVAL);
            }
        }
    }

    fn replace_sentinel(&self) -> anyhow::Result<()> {
        if let Some(post) = &mut *lock(&self.sentinel.post) {
            post.end();
            *post = Post::start(self.sentinel.owns_output)?;
            if self.sentinel.duty != Duty::Watch {
                self.store.move_to(post.channel.clone());
            }
            self.arm(&post.channel, None).inspect_err(|_| post.end())?;
            log::warn!("the sentinel had gone; a new sentinel has taken its place");
        }
        if !self.finished.load(std::sync::atomic::Ordering::SeqCst) {
            self.tell_custody();
        }
        Ok(())
    }
}
