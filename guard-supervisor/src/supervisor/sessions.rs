//! The supervisor's record of each session: enough to hand it to a new worker, or to undo it.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::Arc,
};

use guard_common::{Flow, Process, State};
use guard_host::{
    descriptor::reopen,
    identity::Identity,
    messages::{Handover, Order, Presumption, Tapping},
    sync::lock,
};
use nix::unistd::Pid;

use super::{Supervisor, jobs::Owner, kept_sessions::KeptSession, target::Target};

/// One direction of a spliced session.
pub struct Spliced {
    /// The server's own descriptor, kept to be handed back.
    pub original: Arc<OwnedFd>,
    /// The relay's end of what the server has in its place, and the inode of the server's end.
    pub far: Arc<OwnedFd>,
    pub inode: u64,
}

pub enum Means {
    /// A direction that has ended is `None`.
    Relay {
        input: Option<Spliced>,
        output: Option<Spliced>,
        journal: Arc<OwnedFd>,
        handover: Handover,
    },
    Tap(Tapping),
}

pub struct Session {
    /// `None` if the process had exited before it could be examined.
    pub target: Option<Target>,
    pub identity: Identity,
    pub means: Means,
    /// Its traffic has shown it to be MCP.
    pub recognised: bool,
}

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

impl Session {
    fn originals(&self) -> [Option<Arc<OwnedFd>>; 2] {
        let Means::Relay { input, output, .. } = &self.means else {
            return [None, None];
        };
        [input, output].map(|lane| Some(Arc::clone(&lane.as_ref()?.original)))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.identity.pid)
    }

    pub fn is_spliced(&self) -> bool {
        matches!(self.means, Means::Relay { .. })
    }

    pub fn is_tapped(&self) -> bool {
        matches!(self.means, Means::Tap(_))
    }
}

impl Supervisor {
    /// Records a session and gives it to the worker. It replaces any tap on the same process.
    pub(super) fn open_session(&self, id: u64, session: Session) {
        if session.is_tapped() && !self.admits_tap(&session.identity) {
            return self.forget(id);
        }
        self.refresh_user(session.identity.uid);
        match &session.means {
            Means::Relay { .. } => self.confine_egress(&session.identity),
            Means::Tap(tapping) if tapping.presumption == Presumption::Known => {
                self.ward_recognised(&session.identity)
            }
            Means::Tap(_) => {}
        }
        let ends = ClientEnds::open(session.originals());
        let mut sessions = lock(&self.sessions);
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
                self.store.remove::<KeptSession>(id);
            }
        }
    }

    /// Gives a session to a new worker. `sessions` is locked.
    pub(super) fn hand_over_again(self: &Arc<Self>, id: u64, session: &Session, worker: Pid) {
        let (originals, pid) = (session.originals(), session.pid());
        let failed =
            move |error: &_| log::error!("cannot hand over the session of process {pid}: {error}");
        if !originals.iter().flatten().any(|it| is_named_fifo(it)) {
            let ends = ClientEnds::open(originals).inspect_err(failed);
            return ends.iter().for_each(|it| self.hand_over(id, session, it));
        }
        self.job_of(
            Owner::Processes(session.identity.uid),
            None,
            move |supervisor| {
                let ends = ClientEnds::open(originals).inspect_err(failed);
                let sessions = lock(&supervisor.sessions);
                // A later worker has a job of its own.
                let is_current = supervisor
                    .worker
                    .vitals()
                    .is_some_and(|it| it.pid == worker);
                if let (Ok(ends), Some(session), true) = (&ends, sessions.get(&id), is_current) {
                    supervisor.hand_over(id, session, ends);
                }
            },
        );
    }

    fn hand_over(&self, id: u64, session: &Session, ClientEnds(ends): &ClientEnds) {
        let identity = Box::new(session.identity.clone());
        match &session.means {
            Means::Tap(tapping) => {
                let order = Order::Tap {
                    session: id,
                    identity,
                    tapping: tapping.clone(),
                };
                let pidfd = session.target.as_ref().map(|target| target.pidfd.as_fd());
                self.worker.tell(&order, pidfd.as_slice());
            }
            Means::Relay {
                input,
                output,
                journal,
                handover,
            } => {
                let [from_client, to_client] = ends;
                let [to_server, from_server] =
                    [input, output].map(|lane| lane.as_ref().map(|lane| &*lane.far));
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

    /// Starts copying a process's traffic under the id `stream`.
    pub(super) fn start_tap(&self, target: &Target, stream: u64) -> bool {
        self.probes.update(
            target.pid,
            Process {
                state: State::TAPPED,
                stream,
                ..target.watched(true)
            },
        )
    }

    pub(super) fn forget(&self, id: u64) {
        self.store.remove::<KeptSession>(id);
        lock(&self.sessions).remove(&id);
        self.upkeep_bell.ring();
        self.worker.tell(&Order::Forget { session: id }, &[]);
    }

    /// The id and process of each session that `wanted` picks.
    pub(super) fn sessions_where(&self, wanted: impl Fn(&Session) -> bool) -> Vec<(u64, Pid)> {
        let sessions = lock(&self.sessions);
        sessions
            .iter()
            .filter(|(_, session)| wanted(session))
            .map(|(id, session)| (*id, session.pid()))
            .collect()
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
