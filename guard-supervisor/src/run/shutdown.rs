//! The two ways in which a supervisor exits: it hands over to a successor, or it undoes everything.

use std::{thread::JoinHandle, time::Duration};

use guard_common::Process;
use guard_engine::receipt::{Event, Subject};
use guard_host::{
    delivery::Deliveries,
    messages::{FdHolderKind, Order},
    receipts,
    sync::lock,
};
use sd_notify::NotifyState;

use crate::{
    inherited::{Inherited, InheritedRecord},
    intercept::Interceptor,
    jobs::{JOB_TIMEOUT, Jobs},
    listeners::Listeners,
    phase::Phase,
    probe_handover,
    probe_handover::ProbeHandover,
    probes::Probes,
    remotes::Remotes,
    scope::Scope,
    sentinel::Sentinel,
    sessions::{Session, Sessions, StoredSession},
    signals,
    signer::Signer,
    splice,
    splicer::Splicer,
    store::Store,
    systemd,
    unsplice::{AfterUnsplice, Unsplicer},
    waiting::wait_until,
    worker::{SAVE_TIMEOUT, WorkerKeeper},
    worker_link::{WORKER_TIMEOUT, WorkerLink},
};

/// For a worker that stays behind to send the receipts that it holds.
const LAST_RECEIPTS: Duration = Duration::from_millis(200);

/// Ends the supervisor's work.
pub struct Shutdown {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub inherited: &'static Inherited,
    pub sentinel: &'static Sentinel,
    pub signer: &'static Signer,
    pub worker: &'static WorkerLink,
    pub phase: &'static Phase,
    pub sessions: &'static Sessions,
    pub splicer: &'static Splicer,
    pub unsplicer: &'static Unsplicer,
    pub listeners: &'static Listeners,
    pub remotes: &'static Remotes,
    pub probe_handover: &'static ProbeHandover,
    pub interceptor: &'static Interceptor,
    pub worker_keeper: &'static WorkerKeeper,
    pub deliveries: &'static Deliveries,
}

impl Shutdown {
    /// `keeper` is the thread that replaces dead workers.
    pub fn hand_over_unless_stopped(&'static self, keeper: &JoinHandle<()>) -> anyhow::Result<()> {
        self.hand_over_all(keeper);
        if signals::is_stop_pending() {
            // No successor may come now, and only a worker can drain a session.
            self.phase.set_finished(false);
            self.stop(&self.worker_keeper.start_keeper()?);
        } else {
            self.signer.seal(Vec::new());
        }
        Ok(())
    }

    pub fn stop(&'static self, keeper: &JoinHandle<()>) {
        self.leave(keeper);
        self.deliveries.finish();
        self.inherited.remove_sockets();
        self.sentinel.dismiss();
        self.scope.dissolve();
    }

    /// Leaves the splices, the steering and the egress rules in place for a successor.
    fn hand_over_all(&'static self, keeper: &JoinHandle<()>) {
        *lock(&self.phase.leaving) = true;
        systemd::notify(&[NotifyState::Status("handing over")]);
        crate::outage_start::note(&self.inherited.outage);
        self.splicer.retries.close();
        self.probe_handover.hand_over_probes(|| {
            splice::stop_waiting_for_thaws();
            self.remotes.hand_over();
            self.listeners.stop_watching();
            self.interceptor.finish_interceptions();
        });
        for (id, pid) in self.sessions.sessions_where(Session::is_spliced) {
            if !self.store.has::<StoredSession>(id) {
                log::warn!("the session of process {pid} is not in the store, so it is unspliced");
                self.jobs.run(Some(pid), move || {
                    self.unsplicer.release(id, AfterUnsplice::Ignore)
                });
            }
        }
        self.jobs.settle(JOB_TIMEOUT);
        self.end_taps();
        self.worker.sync();
        self.phase.set_finished(true);
        self.worker.disconnect();
        wait_until(SAVE_TIMEOUT, || keeper.is_finished());
        let has_saved = keeper.is_finished();
        self.worker.kill();
        wait_until(SAVE_TIMEOUT, || keeper.is_finished());
        self.store
            .amend::<InheritedRecord>(0, |it| it.record.has_handed_over = has_saved);
        let spliced = self.sessions.sessions_where(Session::is_spliced).len();
        log::info!("handing over; sessions that stay spliced: {spliced}");
    }

    /// Undoes every splice. The worker stays for as long as any that could not be undone.
    fn leave(&'static self, keeper: &JoinHandle<()>) {
        *lock(&self.phase.leaving) = true;
        systemd::notify(&[
            NotifyState::Stopping,
            NotifyState::Status("undoing the splices"),
        ]);
        self.store
            .amend::<InheritedRecord>(0, |it| it.record.is_stopping = true);
        self.splicer.retries.close();
        splice::stop_waiting_for_thaws();
        probe_handover::continue_held(self.store);
        if let Err(error) = self.probes.enforce(None) {
            log::error!("cannot configure the probes: {error}");
        }
        self.remotes.stop();
        self.listeners.reconsider_servers(None);
        self.listeners.stop_watching();
        self.interceptor.finish_interceptions();
        let relayed = || self.sessions.sessions_where(Session::is_spliced).len();
        let is_live = |session: &Session| {
            session
                .target
                .as_ref()
                .is_some_and(|target| !target.has_exited())
        };
        let spliced = self
            .sessions
            .sessions_where(|session| session.is_spliced() && is_live(session))
            .len();
        self.unsplicer.release_all(AfterUnsplice::Ignore);
        self.jobs.settle(JOB_TIMEOUT);
        wait_until(Duration::from_secs(1), || relayed() == 0);
        match relayed() {
            0 if spliced > 0 => log::info!("undid every splice; sessions go on unguarded"),
            0 => {}
            left => {
                log::warn!("the worker stays to carry the sessions that are still spliced: {left}")
            }
        }
        self.end_taps();
        self.phase.set_finished(true);
        self.worker
            .tell(&Order::FdHolder(FdHolderKind::Nobody), &[]);
        self.sentinel.want_no_successor();
        self.store.close();
        self.worker.disconnect();
        let left = relayed();
        let timeout = if left == 0 {
            WORKER_TIMEOUT
        } else {
            LAST_RECEIPTS
        };
        wait_until(timeout, || keeper.is_finished());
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
        let tapped = || self.sessions.sessions_where(Session::is_tapped);
        for (session, pid) in tapped() {
            self.probes.update(pid, Process::watched(0, 0, 0, false));
            self.worker.tell(&Order::Forget { session }, &[]);
        }
        wait_until(WORKER_TIMEOUT, || tapped().is_empty());
    }
}
