//! A small process that outlives the supervisor. It kills one that hangs, continues what that has
//! left stopped and, unless systemd does, holds the store and starts the successor.
//!
//! The worker cannot: it has no right to signal other users' processes, and must not have.

mod channel;
mod keeper;
mod launch_command;
mod process;
mod silence;
mod takeover;
mod watched;

use std::{
    env,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex},
};

pub use channel::{Channel, Notice, SentinelRole};
use guard_host::{
    messages::{FdHolderKind, Order},
    sync::lock,
    sys,
};
pub use keeper::SentinelKeeper;
use nix::unistd::Pid;
pub use process::{as_init, main};
pub use silence::{HEARTBEAT, Silence};
pub use takeover::{Takeover, TakeoverSocket};

use crate::{target::Target, worker_link::WorkerLink};

/// Tell a supervisor that a sentinel started it: the channel's number, and whether that is `init`.
pub const CHANNEL_VARIABLE: &str = "GUARD_AGENT_SENTINEL";
pub const INIT_VARIABLE: &str = "GUARD_AGENT_INIT";

/// The channel to the sentinel that started this process, and whether that one stays.
pub fn parent() -> anyhow::Result<Option<(Channel, bool)>> {
    let Ok(number) = env::var(CHANNEL_VARIABLE) else {
        return Ok(None);
    };
    let channel = Channel::new(sys::inherited(number.parse()?)?)?;
    Ok(Some((channel, env::var_os(INIT_VARIABLE).is_some())))
}

/// One sentinel, as the supervisor holds it.
pub struct SentinelHandle {
    pub channel: Arc<Channel>,
    pidfd: Arc<OwnedFd>,
    /// `None` for the first process of `--as-init`.
    child: Option<Child>,
}

impl SentinelHandle {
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

/// The supervisor's side of whichever sentinel runs at present.
pub struct Sentinel {
    handle: Mutex<Option<SentinelHandle>>,
    role: SentinelRole,
    owns_output: bool,
}

impl Sentinel {
    pub fn new(handle: SentinelHandle, role: SentinelRole, owns_output: bool) -> Self {
        Self {
            handle: Mutex::new(Some(handle)),
            role,
            owns_output,
        }
    }

    fn channel(&self) -> Option<Arc<Channel>> {
        lock(&self.handle)
            .as_ref()
            .map(|it| Arc::clone(&it.channel))
    }

    pub fn tell(&self, notice: &Notice) {
        self.channel().inspect(|it| it.send(notice, &[]));
    }

    pub fn send_heartbeat(&self) {
        self.channel().inspect(|it| it.send_heartbeat());
    }

    /// `None` for the first process of `--as-init`, which cannot be ended.
    fn child(&self) -> Option<Pid> {
        let id = lock(&self.handle).as_ref()?.child.as_ref()?.id();
        Some(Pid::from_raw(id as i32))
    }

    /// It stays until this process has ended, in case the probes stop anything more.
    pub fn want_no_successor(&self) {
        self.tell(&Notice::Dismissed);
    }

    pub fn dismiss(&self) {
        self.want_no_successor();
        lock(&self.handle)
            .take()
            .iter_mut()
            .for_each(SentinelHandle::end);
    }

    /// Tells the worker who else holds its sessions' descriptors.
    pub fn tell_fd_holder(&self, worker: &WorkerLink) {
        // Not locked while the worker is told, since the watchdog needs the lock too.
        let pidfd = (lock(&self.handle).as_ref()).map(|handle| Arc::clone(&handle.pidfd));
        match pidfd {
            _ if self.role == SentinelRole::Watch => {
                worker.tell(&Order::FdHolder(FdHolderKind::ServiceManager), &[])
            }
            Some(pidfd) => worker.tell(&Order::FdHolder(FdHolderKind::Sentinel), &[pidfd.as_fd()]),
            None => false,
        };
    }
}
