//! Arms the sentinel, and replaces it when it dies or hangs.

use std::{
    os::fd::{AsFd, OwnedFd},
    thread,
    time::Duration,
};

use guard_host::sync::lock;
use nix::unistd::Pid;

use super::{
    Channel, HEARTBEAT, Notice, Sentinel, SentinelHandle, SentinelRole, Silence,
    launch_command::LaunchCommand,
};
use crate::{
    phase::Phase, probes::Probes, scope::Scope, store::Store, target::Target,
    waiting::first_readable, worker_link::WorkerLink,
};

const RESTART_INTERVAL: Duration = Duration::from_millis(200);
/// For a sentinel that is stopped or asleep, and says nothing.
const TIMEOUT: Duration = Duration::from_secs(6);

/// Keeps one sentinel running and armed.
pub struct SentinelKeeper {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub store: &'static Store,
    pub sentinel: &'static Sentinel,
    pub worker: &'static WorkerLink,
    pub phase: &'static Phase,
    /// Where the sentinel notes when this supervisor ended.
    pub outage_file: &'static OwnedFd,
    pub takeover_listener: Option<&'static OwnedFd>,
}

impl SentinelKeeper {
    /// Makes the sentinel the one that acts, in place of `last`.
    pub fn arm_sentinel(&self, last: Option<Channel>) -> anyhow::Result<()> {
        (self.sentinel.channel()).map_or(Ok(()), |channel| self.arm(&channel, last))
    }

    fn arm(&self, channel: &Channel, last: Option<Channel>) -> anyhow::Result<()> {
        let own = Target::bare(Pid::this())?.pidfd;
        let (table, bind_holds, launch_command) = (
            self.probes.process_table()?,
            self.probes.bind_holds.descriptor()?,
            LaunchCommand::own()?.to_file()?,
        );
        let given = [
            &*own,
            &table,
            &bind_holds,
            self.outage_file,
            &launch_command,
        ];
        let given = Vec::from_iter(
            given
                .into_iter()
                .chain(self.takeover_listener)
                .map(AsFd::as_fd),
        );
        let watch = Notice::Watch {
            scope: self.scope.path().into(),
            pid: Pid::this().as_raw(),
            has_command: !self.sentinel.owns_output,
        };
        channel.send(&watch, &given);
        let last = last.as_ref().map(AsFd::as_fd);
        channel.send(&Notice::Arm(self.sentinel.role), last.as_slice());
        Ok(())
    }

    /// Replaces each sentinel that dies or hangs. Returns once the sentinel is dismissed.
    pub fn keep_sentinel(&self) {
        while let Some(channel) = self.sentinel.channel() {
            self.await_failure(&channel);
            if let Err(error) = self.replace_sentinel() {
                log::error!("cannot start a sentinel: {error:#}");
            }
            thread::sleep(RESTART_INTERVAL);
        }
    }

    fn await_failure(&self, channel: &Channel) {
        const INTERVAL: Duration = HEARTBEAT.saturating_mul(2);
        let mut silence = Silence::default();
        while silence.idle < TIMEOUT {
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
        if let Some(handle) = &mut *lock(&self.sentinel.handle) {
            handle.end();
            *handle = SentinelHandle::start(self.sentinel.owns_output)?;
            if self.sentinel.role != SentinelRole::Watch {
                self.store.move_to(handle.channel.clone());
            }
            self.arm(&handle.channel, None)
                .inspect_err(|_| handle.end())?;
            log::warn!("the sentinel had gone; a new sentinel has taken its place");
        }
        if !self.phase.is_finished() {
            self.sentinel.tell_fd_holder(self.worker);
        }
        Ok(())
    }
}
