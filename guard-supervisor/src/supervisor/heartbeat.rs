//! Shows the sentinel and systemd that the supervisor works, and replaces a worker that hangs.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
    thread,
    time::Duration,
};

use guard_common::{Event, Moment, Process, Restraint, State};
use guard_host::{identity::Identity, messages::Order, process, sync::lock};
use nix::unistd::Pid;
use rustix::process::Signal;
use sd_notify::NotifyState;

use super::{
    Supervisor,
    failure::Proof,
    followers, hold,
    sentinel::{HEARTBEAT, Silence},
    systemd,
    target::Target,
};
use crate::splice::Error;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const WORKER_IDLE_PATIENCE: Duration = Duration::from_secs(3);
/// For a worker that keeps the CPU busy, or that is still starting.
const WORKER_BUSY_PATIENCE: Duration = Duration::from_secs(30);
/// Heartbeats in which none of a user's threads has finished anything.
const STALLED_BEATS: u32 = 8;

impl Supervisor {
    pub(super) fn start_heartbeat(self: &Arc<Self>) -> io::Result<()> {
        let [first, second] = [Arc::clone(self), Arc::clone(self)];
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("guard-heartbeat").spawn(move || first.beat())?;
        (named("guard-watchdog").spawn(move || second.watch_worker())).map(drop)
    }

    fn beat(self: &Arc<Self>) {
        loop {
            self.pass_shared_locks();
            if self.ready.load(Ordering::SeqCst) {
                self.dispatch_events();
                for pid in self.jobs.stalled(STALLED_BEATS) {
                    self.let_go_unexamined(pid);
                }
            }
            self.sentinel.show_life();
            thread::sleep(HEARTBEAT);
        }
    }

    /// A thread that is stuck with one of these would in the end stop all the others.
    fn pass_shared_locks(&self) {
        drop(lock(&self.tap_ring));
        drop(lock(&self.policy));
        drop(lock(&self.sessions));
        drop(lock(&self.user_policies));
        drop(lock(&self.servers));
        drop(lock(&self.wards));
        self.store.pass_lock();
    }

    /// It takes no lock that a thread could hold while it waits for the worker.
    fn watch_worker(&self) {
        let feeds_systemd = sd_notify::watchdog_enabled().is_some();
        let (mut silence, mut last) = (Silence::default(), None);
        loop {
            let is_kept = !self.finished.load(Ordering::SeqCst);
            let Some(before) = self.worker.vitals().filter(|_| is_kept) else {
                thread::sleep(SAMPLE_INTERVAL);
                continue;
            };
            if last.replace(before) != Some(before) {
                silence = Silence::default();
            }
            let is_asked = self.worker.ping();
            if !is_asked && self.worker.is_backed_up() {
                // The heartbeat may be behind a thread that waits for the worker, which is watched here.
                self.sentinel.show_life();
            }
            let interval = match silence.total.is_zero() {
                true => HEARTBEAT,
                false => SAMPLE_INTERVAL,
            };
            thread::sleep(interval);
            if self.worker.vitals() != Some(before) {
                if feeds_systemd {
                    systemd::notify(&[NotifyState::Watchdog]);
                }
            } else if !is_asked || !self.worker.has_unread_reports() {
                // A report that lay unread would be this process's fault.
                silence.sample(before.pid, interval);
            }
            let hangs = match before.reports {
                0 => silence.stopped >= WORKER_IDLE_PATIENCE,
                _ => silence.idle >= WORKER_IDLE_PATIENCE,
            };
            if hangs || silence.total >= WORKER_BUSY_PATIENCE {
                self.worker.kill_hung(before.pid);
                silence = Silence::default();
            }
        }
    }

    /// For an event of a user who has too many jobs waiting.
    pub(super) fn shed(&self, event: &Event) {
        let (pid, session) = (Pid::from_raw(event.pid as i32), event.process.stream);
        if event.restraint == Restraint::STOPPED {
            return self.let_go_unexamined(pid);
        }
        let is_new_tap = |it: &Process| it.state == State::TAPPED && it.stream == session;
        if event.moment == Moment::FIRST_FRAME {
            if let Some(entry) = self.probes.process(pid).filter(is_new_tap) {
                let watched = Process::watched(event.pid, entry.stdin, entry.stdout, true);
                self.probes.update(pid, watched);
            }
            self.worker.tell(&Order::Forget { session }, &[]);
        }
    }

    /// Applies `on_failure` to a stopped process for which no thread is free. If it goes on, its
    /// next request is caught anew.
    fn let_go_unexamined(&self, pid: Pid) {
        let (Ok(target), Ok(status)) = (Target::bare(pid), process::status(pid)) else {
            return;
        };
        let Some(mut entry) = self.probes.process(pid).filter(hold::is_held) else {
            return;
        };
        let identity = Identity::unexamined(pid, status.ruid, &status.name);
        if self.record_failure(&identity, &Error::NoThread, Proof::by_probes(&entry)) {
            return target.signal(Signal::KILL);
        }
        if entry.state == State::HELD {
            entry = Process::watched(pid.as_raw() as u32, entry.stdin, entry.stdout, true);
        }
        entry.held_at_bind = 0;
        self.probes.update(pid, entry);
        let is_held_again = || self.probes.process(pid).as_ref().is_some_and(hold::is_held);
        if !hold::is_suspended(pid) {
            followers::resume(&target, &self.scope, is_held_again);
        }
    }
}
