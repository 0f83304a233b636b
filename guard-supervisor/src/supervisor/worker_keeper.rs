//! Starts the worker, acts on its reports, and replaces it when it dies.

use std::{
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Stdio},
    sync::{Arc, atomic::Ordering},
    thread,
    time::{Duration, Instant},
};

use guard_engine::{Answer, Question};
use guard_host::{
    ipc,
    messages::{Finding, Order, Presumption, Reply, Report},
    sync::lock,
};

use super::{
    Supervisor, jobs::Owner, kept_sessions::KeptSession, release::Afterwards, sessions::Means,
    target::Target,
};

/// A worker that keeps dying is started no more often than this.
pub const RESTART_INTERVAL: Duration = Duration::from_millis(200);

pub struct Worker {
    process: Child,
    reports: UnixStream,
    started: Instant,
}

impl Supervisor {
    /// Starts a worker and tells it all that the last one knew.
    pub(super) fn start_worker(self: &Arc<Self>, restarts: u64) -> anyhow::Result<Worker> {
        let (socket, their_end) = UnixStream::pair()?;
        let (reports, signer) = (socket.try_clone()?, self.signer.connect()?);
        let process = guard_host::child::own_subcommand("__worker")
            .stdin(OwnedFd::from(their_end))
            .stdout(Stdio::null())
            .spawn()?;
        let pid = nix::unistd::Pid::from_raw(process.id() as i32);
        let target = Target::bare(pid)?;
        self.keep_worker_process(&target.pidfd);

        // Held throughout, so that no session, ring or policy is sent twice or out of turn.
        let (ring, policy, sessions, user_policies, mut servers) = (
            lock(&self.tap_ring),
            lock(&self.policy),
            lock(&self.sessions),
            lock(&self.user_policies),
            lock(&self.servers),
        );
        let shared = [
            self.seat.metrics.as_fd(),
            self.seat.control.socket.as_fd(),
            self.probes.counters.as_fd(),
            self.probes.counted.as_fd(),
            self.probes.syscall_probe.as_fd(),
            self.pins.as_fd(),
            signer.as_fd(),
            self.probes.egress.deeds.as_fd(),
            self.seat.estate.as_fd(),
        ];
        self.worker.connect(
            socket,
            target,
            &Order::Start {
                policy: (*policy.source).clone(),
                last_load_failed: self.last_load_failed.load(Ordering::SeqCst),
                restarts,
                supervisor_restarts: self.seat.restarts,
                digest_key: self.signer.digest_key(),
                tag_key: self.tag_key.0,
            },
            &shared,
        )?;
        self.tell_custody();
        self.give_stage(process.id())?;
        if let Some((ring, _)) = &*ring {
            self.worker.tell(&Order::TapRing, &[ring.fd().as_fd()]);
        }
        for (uid, policy) in user_policies.iter() {
            self.worker
                .tell(&Order::UserPolicy(*uid, policy.clone()), &[]);
        }
        for (id, session) in sessions.iter() {
            self.hand_over_again(*id, session, pid);
        }
        self.hand_over_servers(&mut servers);
        self.hand_over_wards();
        if self.ready.load(Ordering::SeqCst) {
            self.worker.tell(&Order::Ready, &[]);
        }
        Ok(Worker {
            process,
            reports,
            started: Instant::now(),
        })
    }

    /// Returns once the agent is leaving and the worker has gone.
    pub(super) fn keep_worker(self: &Arc<Self>, mut worker: Worker) {
        for restarts in 1.. {
            while let Ok(Some((report, _))) = ipc::receive(&worker.reports) {
                self.worker.count_report();
                self.on_report(report);
            }
            self.worker.disconnect();
            // It must be dead before another one is given its sessions.
            let status = worker.process.kill().and_then(|()| worker.process.wait());
            if self.finished.load(Ordering::SeqCst) {
                return;
            }
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            match self.worker.take_has_hung() {
                true => log::error!("the worker does not answer; starting another"),
                false => log::error!("the worker has died ({status}); starting another"),
            }
            thread::sleep(RESTART_INTERVAL.saturating_sub(worker.started.elapsed()));
            worker = loop {
                match self.start_worker(restarts) {
                    Ok(worker) => break worker,
                    Err(error) => log::error!("cannot start a worker: {error:#}"),
                }
                thread::sleep(RESTART_INTERVAL);
            };
        }
    }

    fn on_report(self: &Arc<Self>, report: Report) {
        if matches!(report, Report::Recognised { .. } | Report::Ended { .. }) {
            self.upkeep_bell.ring();
        }
        match report {
            Report::Reply { session, reply } => self.worker.deliver(session, reply),
            Report::Recognised { session } => self.on_recognised(session),
            Report::Answered { session } => self.note_answered(session),
            Report::NotMcp { session } => self.on_not_mcp(session),
            Report::Closed {
                session,
                from_client,
            } => {
                self.keep_closed(session, from_client);
                let mut sessions = lock(&self.sessions);
                if let Some(Means::Relay { input, output, .. }) =
                    sessions.get_mut(&session).map(|session| &mut session.means)
                {
                    *(if from_client { input } else { output }) = None;
                }
            }
            Report::Ended { session } => {
                self.store.remove::<KeptSession>(session);
                let ended = lock(&self.sessions).remove(&session);
                self.worker.deliver(session, Reply::NoSuchSession);
                if ended.is_some_and(|session| session.is_tapped() && session.recognised) {
                    self.job(None, |supervisor| supervisor.fit_tap_ring());
                }
            }
            Report::ServesMcp { server } => {
                let (owner, supervisor) = (self.owner_of_server(server), Arc::clone(self));
                self.job_of(owner, None, move |_| supervisor.on_serves_mcp(server))
            }
            Report::Boundary { stream, offsets } => self.on_boundary(stream, offsets),
            Report::Query {
                server,
                ticket,
                query,
            } => {
                // Not a job, since a reload waits until none runs, and callers need never stop coming.
                let supervisor = Arc::clone(self);
                let answer = move || supervisor.answer_query(server, ticket, query);
                if thread::Builder::new().spawn(answer).is_err() {
                    let finding = Finding::Nothing;
                    self.worker.tell(&Order::Finding { ticket, finding }, &[]);
                }
            }
            Report::Ask {
                session,
                uid,
                question,
            } => {
                let owner = Owner::Questions(uid);
                self.job_of(owner, None, move |it| it.answer(session, question))
            }
        }
    }

    fn on_recognised(self: &Arc<Self>, id: u64) {
        let mut sessions = lock(&self.sessions);
        let Some(session) = sessions.get_mut(&id) else {
            return;
        };
        if !std::mem::replace(&mut session.recognised, true) && self.last_outage.get().is_some() {
            let identity = session.identity.clone();
            self.job(None, move |it| it.note_if_missed_in_outage(id, &identity));
        }
        // The worker has dealt with the first bytes, and root has no reason to keep them.
        match &mut session.means {
            Means::Relay { handover, .. } => {
                (handover.from_client, handover.from_server) = Default::default();
                self.keep_recognised(id);
            }
            Means::Tap(tapping) => {
                (tapping.from_client, tapping.needs_reply) = (Vec::new(), false);
                tapping.presumption = Presumption::Known;
                let identity = session.identity.clone();
                // Not looked up through its pid, which would wait for procfs with the sessions locked.
                let (owner, pid) = (Owner::Processes(identity.uid), session.pid());
                self.job_of(owner, Some(pid), move |it| it.retry_splice(id, None));
                self.job(None, move |supervisor| {
                    supervisor.ward_recognised(&identity);
                    supervisor.fit_tap_ring();
                });
            }
        }
    }

    fn on_not_mcp(self: &Arc<Self>, id: u64) {
        let Some((pid, tapped)) = lock(&self.sessions)
            .get(&id)
            .map(|session| (session.pid(), session.is_tapped()))
        else {
            return;
        };
        self.job(Some(pid), move |supervisor| {
            supervisor.lift_egress(pid);
            if !tapped {
                return supervisor.release(id, Afterwards::Ignore);
            }
            if let Some(entry) = supervisor
                .probes
                .process(pid)
                .filter(|entry| entry.stream == id)
            {
                supervisor.ignore(pid, entry);
            }
            supervisor.forget(id);
        });
    }

    fn answer(&self, session: u64, question: Question) {
        let target = lock(&self.sessions)
            .get(&session)
            .and_then(|session| session.target.clone());
        let answer = match target.filter(|target| !target.has_exited()) {
            Some(target) => self.answer_about(target.pid, question),
            None => Answer::Failed,
        };
        self.worker.tell(&Order::Answer { session, answer }, &[]);
    }
}
