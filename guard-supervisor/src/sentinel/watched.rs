//! What a sentinel knows of the supervisor that it watches, and does when that hangs or has ended.

use std::{
    collections::HashSet,
    os::fd::OwnedFd,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use guard_host::process;
use nix::{sys::signal::SIGSTOP, unistd::Pid};
use procfs::process::Status;
use rustix::process::Signal;

use super::silence::{HEARTBEAT, Silence};
use crate::{
    probes::HoldMaps,
    scope::{Hierarchy, Scope},
    splice::signal_bit,
    stops,
    stops::RESTART_TIMEOUT,
    suspending_parents,
    target::Target,
    waiting::await_exit,
};

const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// The probes end with the supervisor's files, but one may be running just then.
const DETACH_GRACE: Duration = Duration::from_millis(50);
/// Longer than the supervisor takes to be rid of a hung worker, for which it may be waiting.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// For a supervisor that keeps the CPU busy, while a process waits for it and while none does.
const BUSY_TIMEOUT: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(120)];

/// The supervisor that a sentinel watches.
pub struct WatchedSupervisor {
    supervisor: OwnedFd,
    pid: Pid,
    /// It runs `-- CMD`, so its user's Ctrl-Z is meant for that command.
    has_command: bool,
    /// The processes that it has said it is holding.
    pub held: HashSet<i32>,
    /// Those that somebody else has continued in its silence. Any later stop is theirs too.
    continued: HashSet<i32>,
    silence: Silence,
    is_killed: bool,
    /// When it left its probes, and what they hold, to a successor.
    pub handed_over: Option<Instant>,
    holds: HoldMaps,
    outage: OwnedFd,
    scope: Option<Scope>,
}

impl WatchedSupervisor {
    pub fn new(
        scope: &Path,
        pid: Pid,
        has_command: bool,
        descriptors: &mut impl Iterator<Item = OwnedFd>,
    ) -> anyhow::Result<Self> {
        let mut next = || {
            descriptors
                .next()
                .context("a descriptor did not reach the sentinel")
        };
        Ok(Self {
            supervisor: next()?,
            pid,
            has_command,
            held: HashSet::new(),
            continued: HashSet::new(),
            silence: Silence::default(),
            is_killed: false,
            handed_over: None,
            holds: HoldMaps::open(&next()?, &next()?)?,
            outage: next()?,
            scope: Hierarchy::find().and_then(|it| it.existing(scope).ok()),
        })
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if the process has exited.
        let _ = rustix::process::pidfd_send_signal(&self.supervisor, signal);
    }

    pub fn note_heartbeat(&mut self) {
        self.silence = Silence::default();
        self.continued.clear();
    }

    /// Called for each heartbeat that is missed. A supervisor that hangs is killed, which also
    /// detaches it from whatever it has seized.
    pub fn note_silence(&mut self) {
        if self.is_killed {
            // A thread that is stuck in the kernel keeps it, and so its probes, from ending.
            return self.continue_held();
        }
        self.silence.sample(self.pid, HEARTBEAT);
        let mut held = self.stopped_by_agent();
        let running = Vec::from_iter(held.extract_if(|pid| runs_freely(*pid)));
        self.continued.extend(running);
        if self.has_command && !self.silence.stopped.is_zero() {
            // To kill it would cost the command its place in the terminal, and its exit status.
            self.silence = Silence::default();
            if !held.is_empty() {
                self.signal(Signal::CONT);
            }
            return;
        }
        let [if_awaited, otherwise] = BUSY_TIMEOUT;
        let timeout = if held.is_empty() {
            otherwise
        } else {
            if_awaited
        };
        if self.silence.idle >= IDLE_TIMEOUT || self.silence.total >= timeout {
            self.signal(Signal::KILL);
            self.is_killed = true;
            log::error!("the supervisor does not answer; killing it");
        }
    }

    /// False if the supervisor lives on, and has only given this sentinel up.
    pub fn continue_stopped(&mut self) -> bool {
        if !await_exit(&self.supervisor, EXIT_TIMEOUT) {
            return false;
        }
        crate::outage_start::note(&self.outage);
        if self.handed_over.is_none() {
            thread::sleep(DETACH_GRACE);
            self.continue_held();
        }
        true
    }

    /// Whether its probes have given up waiting for a successor, and so stop nothing more.
    pub fn is_overdue(&self) -> bool {
        self.handed_over
            .is_none_or(|it| it.elapsed() >= RESTART_TIMEOUT + DETACH_GRACE)
    }

    fn stopped_by_agent(&self) -> HashSet<i32> {
        let all = self.holds.pids().map(|pid| pid as i32);
        (all.chain(self.held.iter().copied()))
            .filter(|pid| !self.continued.contains(pid))
            .collect()
    }

    pub fn continue_held(&mut self) {
        let held = self.stopped_by_agent();
        let open = |pid: &i32| Target::bare(Pid::from_raw(*pid)).ok();
        let mut targets = Vec::from_iter(held.iter().filter_map(open));
        targets.retain(|it| !stops::is_suspended(it.pid));
        for target in &targets {
            if let Some(scope) = &self.scope {
                suspending_parents::resume(target, scope, || false);
            }
            // It may not have stopped yet.
            target.signal(Signal::CONT);
        }
        self.continued.extend(held);
        for Target { pid, .. } in targets {
            log::warn!("the supervisor has died; process {pid} goes on unguarded for now");
        }
    }
}

/// Whether no thread of it is stopped, traced or about to stop.
fn runs_freely(pid: i32) -> bool {
    let is_free = |it: Status| {
        !it.state.starts_with('T') && it.tracerpid == 0 && it.sigpnd & signal_bit(SIGSTOP) == 0
    };
    let threads = procfs::process::Process::new(pid).and_then(|it| it.tasks());
    threads
        .is_ok_and(|all| (all.flatten()).all(|it| process::thread_status(&it).is_ok_and(is_free)))
}
