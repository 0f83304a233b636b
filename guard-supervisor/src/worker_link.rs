//! The supervisor's end of the link: orders out, and replies matched to those who wait for them.

use std::{
    collections::HashMap,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
        mpsc,
    },
    time::Duration,
};

use guard_host::{
    descriptor::is_signalled,
    identity::Identity,
    ipc,
    messages::{Order, Reply, Request},
    quota::Limit,
    sync::lock,
};
use nix::unistd::Pid;
use rustix::{event::PollFlags, process::Signal};

use crate::target::Target;

/// A worker that takes no order for this long is cut off, and so replaced.
const SEND_DEADLINE: Duration = Duration::from_secs(30);

/// For a worker to obey all that it has been told.
pub const WORKER_TIMEOUT: Duration = Duration::from_secs(10);

/// Changes for as long as a worker makes progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct WorkerProgress {
    pub pid: Pid,
    /// How many this worker has sent.
    pub reports: u64,
}

/// The socket to whichever worker runs at present.
#[derive(Default)]
pub struct WorkerLink {
    socket: Mutex<Option<UnixStream>>,
    waiting: Mutex<HashMap<u64, mpsc::Sender<Reply>>>,
    process: Mutex<Option<Target>>,
    /// A copy of the socket, for those who must not wait while an order is sent.
    unlocked: Mutex<Option<OwnedFd>>,
    reports: AtomicU64,
    has_hung: AtomicBool,
    syncs: AtomicU64,
}

/// A request whose reply has yet to be taken.
pub struct Asked<'a> {
    link: &'a WorkerLink,
    session: u64,
    /// `None` if no worker took the request.
    reply: Option<mpsc::Receiver<Reply>>,
}

impl Asked<'_> {
    pub fn reply(self, timeout: Duration) -> Option<Reply> {
        self.reply.as_ref()?.recv_timeout(timeout).ok()
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        lock(&self.link.waiting).remove(&self.session);
    }
}

impl WorkerLink {
    /// No other thread's order can overtake the `first`.
    pub fn connect(
        &self,
        socket: UnixStream,
        process: Target,
        first: &Order,
        descriptors: &[BorrowedFd<'_>],
    ) -> std::io::Result<()> {
        self.reports.store(0, Ordering::SeqCst);
        *lock(&self.process) = Some(process);
        *lock(&self.unlocked) = Some(socket.try_clone()?.into());
        socket.set_write_timeout(Some(SEND_DEADLINE))?;
        // A worker that has died already is noticed by the end of its reports.
        let _ = ipc::send(&socket, first, descriptors);
        *lock(&self.socket) = Some(socket);
        Ok(())
    }

    /// Tells the worker that the supervisor is done with it, and fails every wait for a reply.
    pub fn disconnect(&self) {
        lock(&self.unlocked).take();
        if let Some(socket) = lock(&self.socket).take() {
            let _ = socket.shutdown(std::net::Shutdown::Write);
        }
        lock(&self.waiting).clear();
    }

    /// An order that a dying worker misses is made up for when the next one is briefed.
    pub fn tell(&self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> bool {
        let socket = lock(&self.socket);
        let Some(socket) = &*socket else { return false };
        let sent = ipc::send(socket, order, descriptors);
        sent.inspect_err(|error| {
            log::debug!("the worker did not take an order: {error}");
            let _ = socket.shutdown(std::net::Shutdown::Both);
        })
        .is_ok()
    }

    pub fn ask(&self, session: u64, request: Request, timeout: Duration) -> Option<Reply> {
        self.start_asking(session, request).reply(timeout)
    }

    pub fn start_asking(&self, session: u64, request: Request) -> Asked<'_> {
        let (sender, reply) = mpsc::channel();
        lock(&self.waiting).insert(session, sender);
        let is_sent = self.tell(&Order::Request { session, request }, &[]);
        Asked {
            link: self,
            session,
            reply: is_sent.then_some(reply),
        }
    }

    /// For a request that is about no session.
    pub fn ask_once(&self, request: Request, timeout: Duration) -> Option<Reply> {
        self.ask(self.unused_id(), request, timeout)
    }

    /// Returns once the worker has obeyed every order so far.
    pub fn sync(&self) -> Option<Reply> {
        self.ask_once(Request::Drain, WORKER_TIMEOUT)
    }

    /// No session is that of process 0.
    fn unused_id(&self) -> u64 {
        guard_common::stream_id(self.syncs.fetch_add(1, Ordering::Relaxed), 0)
    }

    /// Asks for a report, unless that would mean waiting to send.
    pub fn ping(&self) -> bool {
        let (session, request) = (self.unused_id(), Request::Drain);
        let Ok(socket) = self.socket.try_lock() else {
            return false;
        };
        let socket = socket
            .as_ref()
            .filter(|_| self.is_ready_for(PollFlags::OUT));
        socket.is_some_and(|it| ipc::send(it, &Order::Request { session, request }, &[]).is_ok())
    }

    /// Whether it has left so many orders unread that the next would have to wait.
    pub fn is_backed_up(&self) -> bool {
        (lock(&self.unlocked).as_ref()).is_some_and(|it| !is_signalled(it, PollFlags::OUT))
    }

    pub fn has_unread_reports(&self) -> bool {
        self.is_ready_for(PollFlags::IN)
    }

    fn is_ready_for(&self, event: PollFlags) -> bool {
        (lock(&self.unlocked).as_ref()).is_some_and(|socket| is_signalled(socket, event))
    }

    pub fn count_report(&self) {
        self.reports.fetch_add(1, Ordering::SeqCst);
    }

    /// `None` between two workers.
    pub fn progress(&self) -> Option<WorkerProgress> {
        lock(&self.unlocked).as_ref()?;
        Some(WorkerProgress {
            pid: lock(&self.process).as_ref()?.pid,
            reports: self.reports.load(Ordering::SeqCst),
        })
    }

    pub fn kill_hung(&self, pid: Pid) {
        if let Some(process) = lock(&self.process).as_ref().filter(|it| it.pid == pid) {
            self.has_hung.store(true, Ordering::SeqCst);
            process.signal(Signal::KILL);
        }
    }

    /// Whether the worker that has just died was killed for hanging.
    pub fn take_has_hung(&self) -> bool {
        self.has_hung.swap(false, Ordering::SeqCst)
    }

    pub fn kill(&self) {
        (lock(&self.process).iter()).for_each(|it| it.signal(Signal::KILL));
    }

    pub fn deliver(&self, session: u64, reply: Reply) {
        if let Some(waiter) = lock(&self.waiting).remove(&session) {
            let _ = waiter.send(reply);
        }
    }

    /// Has the worker put on record that a process is not guarded in full.
    pub fn tell_unconfined(&self, identity: &Identity, cause: String) {
        let identity = Box::new(identity.clone());
        self.tell(&Order::Unconfined { identity, cause }, &[]);
    }

    pub fn note_limit(&self, uid: u32, limit: Limit) {
        self.tell(&Order::Limited { uid, limit }, &[]);
    }
}
