//! What the main thread does while the scope is guarded: it waits for a reason to leave.

use std::{
    os::fd::AsFd,
    process::{Child, ExitCode},
    time::Duration,
};

use guard_host::{
    descriptor::release_stdio,
    exit_status::{exit_code, failed_start},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use rustix::process::Rlimit;

use super::reload::Reloads;
use crate::{
    Options, command,
    inherited::Inherited,
    scope::Scope,
    signals,
    signals::{Sender, Signals},
    target::Target,
    waiting::{first_readable, wait_until},
};

/// How long the descendants of `-- CMD` stay guarded after it has exited.
const STRAGGLER_TIMEOUT: Duration = Duration::from_secs(3);
const SCOPE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Why the supervisor exits.
pub enum ExitReason {
    Stop(ExitCode),
    HandOver,
}

/// Waits for signals, and for the end of the command or the scope.
pub struct Foreground {
    pub scope: &'static Scope,
    pub inherited: &'static Inherited,
    pub reloads: &'static Reloads,
}

impl Foreground {
    pub fn attend(
        &self,
        options: &Options,
        signals: &Signals,
        open_files: Rlimit,
    ) -> anyhow::Result<ExitReason> {
        let Some(program) = options
            .command
            .first()
            .filter(|_| self.inherited.restarts == 0)
        else {
            return self.attend_scope(signals, !options.command.is_empty());
        };
        let address = self.inherited.metrics.local_addr()?;
        let child =
            match command::prepare(&options.command, self.scope, address, open_files)?.spawn() {
                Ok(child) => child,
                Err(error) => return Ok(ExitReason::Stop(failed_start(program, &error))),
            };
        release_stdio()?;
        self.attend_command(child, signals)
    }

    /// A successor ends with its scope, since it may be that nobody knows of it.
    fn attend_scope(&self, signals: &Signals, ends_when_empty: bool) -> anyhow::Result<ExitReason> {
        log::info!("guarding {}", self.scope.path().display());
        let is_successor = self.inherited.restarts > 0;
        let changes = is_successor.then(|| self.scope.watch().ok()).flatten();
        let mut interval = is_successor.then_some(SCOPE_CHECK_INTERVAL);
        loop {
            let changes = changes.as_ref().map(AsFd::as_fd);
            let sources = [signals.as_fd()].into_iter();
            let heard = first_readable(
                sources.chain(changes.filter(|_| interval.is_none())),
                interval,
            );
            if heard == Some(0) {
                match self.next_signal(signals)? {
                    Some((signals::HAND_OVER, _)) => return Ok(ExitReason::HandOver),
                    Some(_) => break,
                    None => {}
                }
                continue;
            }
            if heard.is_some() {
                interval = Some(SCOPE_CHECK_INTERVAL);
                continue;
            }
            if let Some(changes) = changes {
                let _ = rustix::io::read(changes, &mut [0; 4096]);
                interval = None;
            }
            if self.scope.is_removed() || (ends_when_empty && self.scope.processes().is_empty()) {
                log::info!(
                    "nothing is left to guard in {}",
                    self.scope.path().display()
                );
                break;
            }
        }
        Ok(ExitReason::Stop(ExitCode::SUCCESS))
    }

    fn attend_command(&self, mut child: Child, signals: &Signals) -> anyhow::Result<ExitReason> {
        let pid = Pid::from_raw(child.id() as i32);
        // `wait` would also take the ptrace stops that a splice of this very process is waiting for.
        let target = Target::bare(pid)?;
        while first_readable([target.pidfd.as_fd(), signals.as_fd()], None) != Some(0) {
            match self.next_signal(signals)? {
                Some((signals::HAND_OVER, _)) => return Ok(ExitReason::HandOver),
                Some((signal, Sender::Process)) => kill(pid, signal)?,
                // The terminal sends its signals to the whole group, the command included.
                _ => {}
            }
        }
        let status = exit_code(child.wait()?);
        // A server may still have to read the last request of a client that did not wait for it.
        wait_until(STRAGGLER_TIMEOUT, || self.scope.processes().is_empty());
        Ok(ExitReason::Stop(status))
    }

    /// Waits for a signal, and deals with one that asks for a reload.
    fn next_signal(&self, signals: &Signals) -> anyhow::Result<Option<(Signal, Sender)>> {
        let (signal, sender) = signals.next()?;
        if signal != signals::RELOAD {
            return Ok(Some((signal, sender)));
        }
        self.reloads.request();
        Ok(None)
    }
}
