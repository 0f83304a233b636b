//! Kills a worker that hangs, and feeds systemd's watchdog while it does not.

use std::{thread, time::Duration};

use sd_notify::NotifyState;

use crate::{
    phase::Phase,
    sentinel::{HEARTBEAT, Sentinel, Silence},
    systemd,
    worker_link::WorkerLink,
};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const WORKER_IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// For a worker that keeps the CPU busy, or that is still starting.
const WORKER_BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Tells a worker that hangs from one that is busy.
pub struct Watchdog {
    pub sentinel: &'static Sentinel,
    pub worker: &'static WorkerLink,
    pub phase: &'static Phase,
}

impl Watchdog {
    /// It takes no lock that a thread could hold while it waits for the worker.
    pub fn watch_worker(&self) {
        let feeds_systemd = sd_notify::watchdog_enabled().is_some();
        let (mut silence, mut last) = (Silence::default(), None);
        loop {
            let is_stored = !self.phase.is_finished();
            let Some(before) = self.worker.progress().filter(|_| is_stored) else {
                thread::sleep(SAMPLE_INTERVAL);
                continue;
            };
            if last.replace(before) != Some(before) {
                silence = Silence::default();
            }
            let is_asked = self.worker.ping();
            if !is_asked && self.worker.is_backed_up() {
                // The heartbeat may be behind a thread that waits for the worker, which is watched here.
                self.sentinel.send_heartbeat();
            }
            let interval = match silence.total.is_zero() {
                true => HEARTBEAT,
                false => SAMPLE_INTERVAL,
            };
            thread::sleep(interval);
            if self.worker.progress() != Some(before) {
                if feeds_systemd {
                    systemd::notify(&[NotifyState::Watchdog]);
                }
            } else if !is_asked || !self.worker.has_unread_reports() {
                // A report that lay unread would be this process's fault.
                silence.sample(before.pid, interval);
            }
            let hangs = match before.reports {
                0 => silence.stopped >= WORKER_IDLE_TIMEOUT,
                _ => silence.idle >= WORKER_IDLE_TIMEOUT,
            };
            if hangs || silence.total >= WORKER_BUSY_TIMEOUT {
                self.worker.kill_hung(before.pid);
                silence = Silence::default();
            }
        }
    }
}
