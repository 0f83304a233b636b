//! The listening servers: carries their steered connections, and makes watchers for the tapped.

mod remote;
mod snapshot;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    io,
    net::SocketAddr,
    os::fd::OwnedFd,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use guard_engine::Answer;
use guard_host::{
    identity::Identity,
    messages::{Coverage, Finding, Query, Report},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc::UnboundedSender, oneshot, watch},
    task::{JoinHandle, spawn_local},
    time,
};

use crate::{
    http::{BodyQuota, HttpServerState, Watcher, relay},
    quota::Pool,
    remote::OriginRoots,
    resolver,
    session::{Resolver, SharedState},
};

/// Of one server's new connections. The rest wait in the kernel's backlog.
const MAX_UNIDENTIFIED: usize = 32;
/// After a failed accept, which usually means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const NEWS_TIMEOUT: Duration = Duration::from_millis(250);

type Found = (Finding, Option<OwnedFd>);

#[derive(Default)]
struct Server {
    /// By the reason why their connections are only observed.
    states: HashMap<Option<String>, Rc<HttpServerState>>,
    acceptor: Option<JoinHandle<()>>,
    /// Each of its steered connections subscribes.
    retirement: watch::Sender<()>,
}

/// The listening servers that the supervisor has reported, by its ids for them.
pub struct Servers {
    shared: Rc<SharedState>,
    reports: UnboundedSender<Report>,
    all: RefCell<HashMap<u64, Server>>,
    asked: RefCell<HashMap<u64, oneshot::Sender<Found>>>,
    next_ticket: Cell<u64>,
    shutdown: relay::Shutdown,
    /// The tasks that list remote servers whose traffic is not read.
    missed: RefCell<HashMap<u64, JoinHandle<()>>>,
    origin_roots: Rc<OriginRoots>,
}

impl Server {
    fn retire(&self) {
        self.states
            .values()
            .for_each(|state| state.interrupt_holds());
        self.retirement.send_replace(());
    }

    fn close(&self) {
        self.acceptor.iter().for_each(JoinHandle::abort);
        self.retire();
    }
}

impl Servers {
    pub fn new(shared: Rc<SharedState>, reports: UnboundedSender<Report>) -> Rc<Self> {
        Rc::new(Self {
            shared,
            reports,
            all: RefCell::default(),
            asked: RefCell::default(),
            shutdown: relay::Shutdown::default(),
            missed: RefCell::default(),
            origin_roots: Rc::default(),
            // The answer to a dead worker's query may reach this one.
            next_ticket: Cell::new(u64::from(std::process::id()) << 32),
        })
    }

    pub fn steer(self: &Rc<Self>, id: u64, listener: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&listener, true)?;
        let listener = TcpListener::from_std(listener.into())?;
        let acceptor = spawn_local(Rc::clone(self).accept(id, listener));
        self.all.borrow_mut().entry(id).or_default().acceptor = Some(acceptor);
        Ok(())
    }

    /// Carries on a connection that the server itself had accepted.
    pub fn divert(self: &Rc<Self>, id: u64, connection: OwnedFd) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&connection, true)?;
        let client = TcpStream::from_std(connection.into())?;
        // It has no peer if its caller has left meanwhile.
        if let Ok(from) = client.peer_addr() {
            spawn_local(Rc::clone(self).serve(id, client, from, None, self.shutdown.watch()));
        }
        Ok(())
    }

    /// Refuses what is held, and closes each connection once its request is answered.
    pub fn retire(&self, id: u64) {
        self.all.borrow().get(&id).inspect(|server| server.retire());
    }

    pub fn remove(&self, id: u64) {
        self.all.borrow_mut().remove(&id).inspect(Server::close);
    }

    /// For when the supervisor has gone, and the steering with it.
    pub fn close(&self) {
        self.asked.borrow_mut().clear();
        self.all.borrow().values().for_each(Server::close);
    }

    /// Returns once every steered connection has ended.
    pub async fn drained(&self) {
        for server in self.all.take().into_values() {
            server.retirement.closed().await;
        }
    }

    pub fn watcher(
        self: &Rc<Self>,
        id: u64,
        stream: u64,
        identity: Identity,
        reason: String,
    ) -> Watcher {
        let quota = BodyQuota::of(self.shared.quotas.of(identity.uid));
        let could_be_relayed = reason == Coverage::UNSTEERED;
        let mut watcher = Watcher::new(self.state(id, Coverage::Observed(reason)), identity, quota);
        if could_be_relayed {
            let reports = self.reports.clone();
            watcher.on_boundary(move |offsets| {
                drop(reports.send(Report::Boundary { stream, offsets }))
            });
        }
        watcher
    }

    pub fn deliver(&self, ticket: u64, finding: Finding, socket: Option<OwnedFd>) {
        if let Some(asker) = self.asked.borrow_mut().remove(&ticket) {
            let _ = asker.send((finding, socket));
        }
    }

    async fn ask(&self, server: u64, query: Query) -> Found {
        let ticket = self.next_ticket.replace(self.next_ticket.get() + 1);
        let (asker, found) = oneshot::channel();
        self.asked.borrow_mut().insert(ticket, asker);
        let _ = self.reports.send(Report::Query {
            server,
            ticket,
            query,
        });
        let shutdown = self.shutdown.watch();
        let found = tokio::select! {
            biased;
            found = found => found.ok(),
            () = shutdown.begun() => None,
        };
        found.unwrap_or((Finding::Nothing, None))
    }

    /// A query fails for a supervisor that has gone a moment before the worker learns of that.
    async fn await_news(&self) {
        let _ = time::timeout(NEWS_TIMEOUT, self.shutdown.watch().begun()).await;
    }

    fn state(self: &Rc<Self>, server: u64, coverage: Coverage) -> Rc<HttpServerState> {
        let mut all = self.all.borrow_mut();
        let states = &mut all.entry(server).or_default().states;
        let state = states.entry(coverage.reason().map(Into::into));
        Rc::clone(state.or_insert_with(|| {
            let shared = Rc::clone(&self.shared);
            let reports = self.reports.clone();
            let tell = move || drop(reports.send(Report::ServesMcp { server }));
            HttpServerState::new(shared, coverage, self.resolver(server), tell)
        }))
    }

    fn resolver(self: &Rc<Self>, id: u64) -> Resolver {
        let servers = Rc::clone(self);
        Rc::new(move |question, asker| {
            let servers = Rc::clone(&servers);
            Box::pin(async move {
                if question.resolves_names() {
                    return resolver::answer_here(question, Some(asker)).await;
                }
                let _permit = asker.lookup_permit().await;
                match servers.ask(id, Query::Fact(question)).await {
                    (Finding::Fact(answer), _) => answer,
                    _ => Answer::Failed,
                }
            })
        })
    }

    fn connector(self: &Rc<Self>, id: u64, query: Query) -> relay::Connector {
        let servers = Rc::clone(self);
        Rc::new(move || {
            let (servers, query) = (Rc::clone(&servers), query.clone());
            Box::pin(async move {
                let (_, socket) = servers.ask(id, query).await;
                if socket.is_none() {
                    servers.await_news().await;
                }
                let socket = socket.ok_or(io::ErrorKind::ConnectionRefused)?;
                rustix::io::ioctl_fionbio(&socket, true)?;
                TcpStream::from_std(socket.into())
            })
        })
    }

    async fn accept(self: Rc<Self>, id: u64, listener: TcpListener) {
        let unidentified = Arc::new(Semaphore::new(MAX_UNIDENTIFIED));
        while let Ok(turn) = Arc::clone(&unidentified).acquire_owned().await {
            match listener.accept().await {
                Ok((client, from)) => {
                    let shutdown = self.shutdown.watch();
                    spawn_local(Rc::clone(&self).serve(id, client, from, Some(turn), shutdown));
                }
                Err(_) => time::sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    /// A caller whom the kernel cannot name is turned away, as is one who did not call the server.
    async fn serve(
        self: Rc<Self>,
        id: u64,
        client: TcpStream,
        from: SocketAddr,
        turn: Option<OwnedSemaphorePermit>,
        shutdown: relay::ShutdownWatch,
    ) -> Option<()> {
        let to = client.local_addr().ok()?;
        let found = self.ask(id, Query::Caller { from, to }).await;
        drop(turn);
        let (Finding::Caller(identity), _) = found else {
            self.await_news().await;
            if shutdown.has_begun() {
                shutdown.redirect_connection(client).await;
            }
            return None;
        };
        let user = self.shared.quotas.of(identity.uid);
        let _permit = user.take(Pool::Connections, 1)?;
        let mut retirement = self.all.borrow().get(&id)?.retirement.subscribe();
        let connect = self.connector(id, Query::Connection(to));
        let state = self.state(id, Coverage::Enforced);
        let retire = async { drop(retirement.changed().await) };
        relay::carry(
            client,
            connect,
            state,
            *identity,
            BodyQuota::of(user),
            shutdown,
            retire,
        )
        .await;
        Some(())
    }
}
