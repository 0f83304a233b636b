//! The sessions on standard streams, and how each reaches the worker.

mod admission;
mod modes;
mod session;
mod stored;

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::{Arc, Mutex, MutexGuard},
};

use guard_common::Flow;
use guard_host::{
    descriptor::reopen,
    messages::{Handover, Order, Presumption},
    sync::lock,
    wakeup::Wakeup,
};
use nix::unistd::Pid;
pub use session::{Interception, Session, Spliced};
pub use stored::StoredSession;

use crate::{
    egress::Egress,
    jobs::{Jobs, Owner},
    probes::Probes,
    scope::Scope,
    store::Store,
    user_policies::UserPolicies,
    worker_link::WorkerLink,
};

/// The worker's own openings of a session's original input and output.
///
/// To open a named FIFO asks its file system, which may be a user's and hang. So no lock is held.
struct ClientEnds([Option<OwnedFd>; 2]);

impl ClientEnds {
    fn open([input, output]: [Option<Arc<OwnedFd>>; 2]) -> io::Result<Self> {
        let open =
            |end: Option<Arc<OwnedFd>>, flow| end.map(|it| reopen(it.as_fd(), flow)).transpose();
        Ok(Self([open(input, Flow::READ)?, open(output, Flow::WRITE)?]))
    }
}

/// The links of pipes and sockets are not paths.
fn is_named_fifo(stream: &OwnedFd) -> bool {
    let link = std::fs::read_link(format!("/proc/self/fd/{}", stream.as_raw_fd()));
    link.is_ok_and(|it| it.is_absolute())
}

/// The table of sessions, with their copies in the store and in the worker.
pub struct Sessions {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub upkeep_wakeup: &'static Wakeup,
    pub egress: &'static Egress,
    pub user_policies: &'static UserPolicies,
    /// By stream id.
    pub table: Mutex<HashMap<u64, Session>>,
}

impl Sessions {
    /// Records a session and gives it to the worker. It replaces any tap on the same process.
    pub fn open_session(&self, id: u64, session: Session) {
        if session.is_tapped() && !self.admits_tap(&session.identity) {
            return self.forget(id);
        }
        self.user_policies.refresh_user(session.identity.uid);
        match &session.interception {
            Interception::Relay { .. } => self.egress.confine_egress(&session.identity),
            Interception::Tap(tapping) if tapping.presumption == Presumption::Known => {
                self.egress.confine_recognised(&session.identity)
            }
            Interception::Tap(_) => {}
        }
        let ends = ClientEnds::open(session.originals());
        let mut sessions = self.lock();
        for (stale, _) in
            sessions.extract_if(|_, old| old.is_tapped() && old.pid() == session.pid())
        {
            self.worker.tell(&Order::Forget { session: stale }, &[]);
        }
        match ends {
            Ok(ends) => {
                self.hand_over(id, &session, &ends);
                sessions.insert(id, session);
            }
            Err(error) => {
                log::error!("closing the session of process {}: {error}", session.pid());
                self.store.remove::<StoredSession>(id);
            }
        }
    }

    /// Gives a session to a new worker. `sessions` is locked.
    pub fn hand_over_again(&'static self, id: u64, session: &Session, worker: Pid) {
        let (originals, pid) = (session.originals(), session.pid());
        let failed =
            move |error: &_| log::error!("cannot hand over the session of process {pid}: {error}");
        if !originals.iter().flatten().any(|it| is_named_fifo(it)) {
            let ends = ClientEnds::open(originals).inspect_err(failed);
            return ends.iter().for_each(|it| self.hand_over(id, session, it));
        }
        self.jobs
            .run_as(Owner::Processes(session.identity.uid), None, move || {
                let ends = ClientEnds::open(originals).inspect_err(failed);
                let sessions = self.lock();
                // A later worker has a job of its own.
                let is_current = self.worker.progress().is_some_and(|it| it.pid == worker);
                if let (Ok(ends), Some(session), true) = (&ends, sessions.get(&id), is_current) {
                    self.hand_over(id, session, ends);
                }
            });
    }

    fn hand_over(&self, id: u64, session: &Session, ClientEnds(ends): &ClientEnds) {
        let identity = Box::new(session.identity.clone());
        match &session.interception {
            Interception::Tap(tapping) => {
                let order = Order::Tap {
                    session: id,
                    identity,
                    tapping: tapping.clone(),
                };
                let pidfd = session.target.as_ref().map(|target| target.pidfd.as_fd());
                self.worker.tell(&order, pidfd.as_slice());
            }
            Interception::Relay {
                input,
                output,
                journal,
                handover,
            } => {
                let [from_client, to_client] = ends;
                let [to_server, from_server] = [input, output]
                    .map(|direction| direction.as_ref().map(|direction| &*direction.far));
                let ends = [
                    Some(&**journal),
                    input.as_ref().and(from_client.as_ref()),
                    to_server,
                    from_server,
                    output.as_ref().and(to_client.as_ref()),
                ];
                let handover = Handover {
                    open: [input.is_some(), output.is_some()],
                    ..handover.clone()
                };
                let descriptors: Vec<_> = ends.into_iter().flatten().map(AsFd::as_fd).collect();
                self.worker.tell(
                    &Order::Relay {
                        session: id,
                        identity,
                        handover,
                    },
                    &descriptors,
                );
            }
        }
    }

    pub fn forget(&self, id: u64) {
        self.remove(id);
        self.upkeep_wakeup.wake();
        self.worker.tell(&Order::Forget { session: id }, &[]);
    }

    /// The id and process of each session that `wanted` picks.
    pub fn sessions_where(&self, wanted: impl Fn(&Session) -> bool) -> Vec<(u64, Pid)> {
        let sessions = self.lock();
        sessions
            .iter()
            .filter(|(_, session)| wanted(session))
            .map(|(id, session)| (*id, session.pid()))
            .collect()
    }

    /// Nothing that may wait for a user's process or file system is done while this is held.
    pub fn lock(&self) -> MutexGuard<'_, HashMap<u64, Session>> {
        lock(&self.table)
    }

    /// Closes the copies of a direction that has ended, so that its end of file gets through.
    pub fn close_direction(&self, id: u64, from_client: bool) {
        self.store_closed(id, from_client);
        if let Some(Interception::Relay { input, output, .. }) = self
            .lock()
            .get_mut(&id)
            .map(|session| &mut session.interception)
        {
            *(if from_client { input } else { output }) = None;
        }
    }

    /// For a session that the worker has ended.
    pub fn remove(&self, id: u64) -> Option<Session> {
        self.store.remove::<StoredSession>(id);
        self.lock().remove(&id)
    }
}

/// An id for a session that the probes did not find.
pub fn new_id(pid: Pid) -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    guard_common::stream_id(
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64,
        pid.as_raw() as u32,
    )
}
