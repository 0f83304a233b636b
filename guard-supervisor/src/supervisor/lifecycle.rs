//! Changes that touch every session: readiness, a new policy, handing over and leaving.

use std::{
    os::fd::AsFd,
    sync::{Arc, atomic::Ordering},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::Context;
use guard_common::Process;
use guard_engine::{
    Mode,
    receipt::{Event, Subject},
};
use guard_host::{
    messages::{Custody, Order, Reply},
    policy_file::{Loaded, PolicySource, Update},
    receipts,
    sync::lock,
};
use sd_notify::NotifyState;

use super::{
    Supervisor, kept_sessions::KeptSession, release, release::Afterwards, restart_holds,
    seat::Tenure, sessions::Session, succession, succession::SAVE_PATIENCE, systemd,
};
use crate::{probes::Probes, splice};

/// The ring while nothing is observed: room for a session's start, until the full one is in place.
const IDLE_TAP_BYTES: u32 = 1 << 20;
const WORKER_PATIENCE: Duration = Duration::from_secs(10);
/// For a worker that stays behind to send the receipts that it holds.
const LAST_RECEIPTS: Duration = Duration::from_millis(200);
const JOB_PATIENCE: Duration = Duration::from_secs(3 * release::DEADLINE.as_secs());
/// Far longer than a probe takes from reading the settings to reporting a stop.
pub const PROBE_GRACE: Duration = Duration::from_millis(20);

impl Supervisor {
    pub(super) fn sync_with_worker(&self) -> Option<Reply> {
        self.worker.sync(WORKER_PATIENCE)
    }

    pub(super) fn declare_ready(&self) {
        self.ready.store(true, Ordering::SeqCst);
        self.worker.tell(&Order::Ready, &[]);
        self.sync_with_worker();
    }

    pub(super) fn configure_probes(&self) -> anyhow::Result<()> {
        let policy = self.current_policy();
        let enforced = (policy.mode() == Mode::Enforce).then_some(&*policy);
        self.upkeep_bell.ring();
        self.probes.follow_syscalls(true)?;
        self.probes
            .enforce(enforced)
            .context("cannot configure the probes")
    }

    pub(super) fn fit_tap_ring(&self) {
        if let Err(error) = self.resize_tap_ring() {
            log::error!("{error:#}");
        }
    }

    /// The full ring takes much memory, so it exists only while something is observed.
    pub(super) fn resize_tap_ring(&self) -> anyhow::Result<()> {
        let mut current = lock(&self.tap_ring);
        let watches_sockets = lock(&self.servers).needs_full_ring();
        let in_use = self.current_policy().mode() == Mode::Observe
            || watches_sockets
            || !self
                .sessions_where(|session| session.is_tapped() && session.recognised)
                .is_empty();
        let bytes = if in_use {
            self.full_tap_bytes
        } else {
            IDLE_TAP_BYTES
        };
        if current.as_ref().is_some_and(|(_, size)| *size == bytes) {
            return Ok(());
        }
        let failed = || format!("cannot make a tap buffer of {} MiB", bytes >> 20);
        let ring = Probes::create_tap_ring(bytes).with_context(failed)?;
        self.worker.tell(&Order::TapRing, &[ring.fd().as_fd()]);
        self.probes.install_tap_ring(&ring).with_context(failed)?;
        self.worker.tell(&Order::RetireTapRing, &[]);
        *current = Some((ring, bytes));
        Ok(())
    }

    pub(super) fn apply(self: &Arc<Self>, update: Update) {
        let leaving = lock(&self.leaving);
        let ends_reload = !*leaving && !matches!(update, Update::Polled(_));
        match update {
            _ if *leaving => {}
            Update::Loaded(new) => self.put_in_force(new),
            Update::Rejected => {
                self.last_load_failed.store(true, Ordering::SeqCst);
                self.worker.tell(&Order::PolicyRejected, &[]);
            }
            Update::Polled(outcome) => {
                self.worker.tell(&Order::BasePolled(outcome), &[]);
            }
        }
        if ends_reload && self.is_reloading.swap(false, Ordering::SeqCst) {
            systemd::notify(&[NotifyState::Ready]);
        }
    }

    fn put_in_force(self: &Arc<Self>, new: Loaded) {
        self.last_load_failed.store(false, Ordering::SeqCst);
        let name = new.source.name.clone();
        self.store.put(0, &*new.source, Default::default());
        {
            let mut policy = lock(&self.policy);
            self.worker
                .tell(&Order::Policy(PolicySource::clone(&new.source)), &[]);
            self.signer.configure(new.policy.audit());
            *policy = new;
        }
        self.refresh_users();
        self.reconsider_egress();
        self.fit_tap_ring();
        if let Err(error) = self.configure_probes() {
            log::error!("{error:#}");
        }
        self.reconsider_servers(Some(self.current_policy()));
        self.finish_interceptions();
        if self.current_policy().mode() == Mode::Enforce {
            self.enforce_on_tapped();
            self.adopt_running();
        } else if self.probes.is_named_only {
            // They may have begun to listen while the probe was detached.
            self.find_leads();
        }
        self.release_if_observing();
        self.jobs.settle(JOB_PATIENCE);
        self.fit_tap_ring();
        self.sync_with_worker();
        log::info!("reloaded {name}");
    }

    pub(super) fn release_if_observing(self: &Arc<Self>) {
        if self.current_policy().mode() == Mode::Observe {
            self.release_all(Afterwards::Tap);
        }
    }

    /// Leaves the splices, the steering and the egress rules in place for a successor.
    pub(super) fn hand_over_all(self: &Arc<Self>, keeper: &JoinHandle<()>) {
        *lock(&self.leaving) = true;
        systemd::notify(&[NotifyState::Status("handing over")]);
        succession::begin_outage(&self.seat.outage);
        self.retries.close();
        self.hand_over_probes(|| {
            splice::stop_waiting_for_thaws();
            self.stop_watching();
            self.finish_interceptions();
        });
        for (id, pid) in self.sessions_where(Session::is_spliced) {
            if !self.store.has::<KeptSession>(id) {
                log::warn!("the session of process {pid} is not in the store, so it is unspliced");
                self.job(Some(pid), move |it| it.release(id, Afterwards::Ignore));
            }
        }
        self.jobs.settle(JOB_PATIENCE);
        self.end_taps();
        self.sync_with_worker();
        self.finished.store(true, Ordering::SeqCst);
        self.worker.disconnect();
        wait_until(SAVE_PATIENCE, || keeper.is_finished());
        let has_saved = keeper.is_finished();
        self.worker.kill();
        wait_until(SAVE_PATIENCE, || keeper.is_finished());
        self.store
            .amend::<Tenure>(0, |it| it.record.has_handed_over = has_saved);
        let spliced = self.sessions_where(Session::is_spliced).len();
        log::info!("handing over; sessions that stay spliced: {spliced}");
    }

    /// Undoes every splice. The worker stays for as long as any that could not be undone.
    pub(super) fn leave(self: &Arc<Self>, keeper: &JoinHandle<()>) {
        *lock(&self.leaving) = true;
        systemd::notify(&[
            NotifyState::Stopping,
            NotifyState::Status("undoing the splices"),
        ]);
        self.store
            .amend::<Tenure>(0, |it| it.record.is_stopping = true);
        self.retries.close();
        splice::stop_waiting_for_thaws();
        restart_holds::continue_held(&self.store);
        if let Err(error) = self.probes.enforce(None) {
            log::error!("cannot configure the probes: {error}");
        }
        self.reconsider_servers(None);
        self.stop_watching();
        self.finish_interceptions();
        let relayed = || self.sessions_where(Session::is_spliced).len();
        let is_live = |session: &Session| {
            session
                .target
                .as_ref()
                .is_some_and(|target| !target.has_exited())
        };
        let spliced = self
            .sessions_where(|session| session.is_spliced() && is_live(session))
            .len();
        self.release_all(Afterwards::Ignore);
        self.jobs.settle(JOB_PATIENCE);
        wait_until(Duration::from_secs(1), || relayed() == 0);
        match relayed() {
            0 if spliced > 0 => log::info!("undid every splice; sessions go on unguarded"),
            0 => {}
            left => {
                log::warn!("the worker stays to carry the sessions that are still spliced: {left}")
            }
        }
        self.end_taps();
        self.finished.store(true, Ordering::SeqCst);
        self.worker.tell(&Order::Custody(Custody::Nobody), &[]);
        self.sentinel.stand_down();
        self.store.close();
        self.worker.disconnect();
        let left = relayed();
        let patience = if left == 0 {
            WORKER_PATIENCE
        } else {
            LAST_RECEIPTS
        };
        wait_until(patience, || keeper.is_finished());
        let undone = spliced.saturating_sub(left);
        let words = [
            (undone, "splices undone, whose sessions go on unguarded"),
            (left, "sessions that stay spliced, with no receipts"),
        ];
        let gaps = words
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| {
                let gap = receipts::note(Event::Gap, Subject::default());
                gap.saying(&format!("the agent has stopped; {what}: {count}"))
            });
        self.signer.seal(gaps.collect());
    }

    /// Has the worker judge what the ring still holds.
    fn end_taps(&self) {
        let tapped = || self.sessions_where(Session::is_tapped);
        for (session, pid) in tapped() {
            self.probes.update(pid, Process::watched(0, 0, 0, false));
            self.worker.tell(&Order::Forget { session }, &[]);
        }
        wait_until(WORKER_PATIENCE, || tapped().is_empty());
    }

    /// Deals with every process that the probes reported under their previous settings.
    fn finish_interceptions(self: &Arc<Self>) {
        if !self.scope.processes().is_empty() {
            thread::sleep(PROBE_GRACE);
        }
        self.dispatch_events();
        self.jobs.settle(JOB_PATIENCE);
    }

    fn release_all(self: &Arc<Self>, afterwards: Afterwards) {
        for (id, pid) in self.sessions_where(Session::is_spliced) {
            self.job(Some(pid), move |supervisor| {
                supervisor.release(id, afterwards)
            });
        }
    }
}

pub fn wait_until(patience: Duration, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < patience {
        thread::sleep(Duration::from_millis(2));
    }
}
