//! The gateway's listener: connections, TLS, limits, and who is calling.

mod connection;
mod credentials;
mod discovery;
mod issuer;
mod origin;
mod pace;
mod peer;
mod permits;
mod refusal;
mod request;
mod socket;
mod tls;
mod token;

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use bytes::Bytes;
use guard_engine::Gateway;
use guard_worker::{http::OutgoingBody, session::SharedState};
use hyper::{Response, http::request::Parts};
use issuer::Issuer;
use permits::{CallerPermits, ConnectionTable};
use refusal::Refusals;
pub use socket::Listener;
use socket::{Reach, Socket};
use tls::Tls;
use tokio::{sync::Semaphore, task::JoinSet, time};

use crate::caller::Caller;

/// How often deadlines, credentials and certificates are looked at.
const TICK: Duration = Duration::from_millis(500);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Answers a request for `/mcp`. Its body is whole and decoded, and its credentials are removed.
pub type Handler =
    Rc<dyn Fn(Caller, Parts, Bytes) -> Pin<Box<dyn Future<Output = Response<OutgoingBody>>>>>;

/// The gateway's bound socket. It authenticates each request and gives it to a [`Handler`].
pub struct Front {
    socket: Socket,
    tls: Option<Tls>,
    is_restricted: bool,
}

/// What all connections share.
struct FrontState {
    shared: Rc<SharedState>,
    handler: Handler,
    reach: Reach,
    tls: Option<Tls>,
    has_stale_tls: Cell<bool>,
    /// Some policy has said who may call, so one that says nothing admits nobody.
    is_restricted: Cell<bool>,
    issuer: RefCell<Option<Rc<Issuer>>>,
    refusals: Refusals,
    connections: ConnectionTable,
    sources: CallerPermits,
    callers: CallerPermits,
    /// One body is inflated at a time, which bounds what small requests can cost.
    inflating: Arc<Semaphore>,
}

/// Writes the last summary of refusals while receipts are still taken.
struct Closing(Rc<FrontState>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.refusals.summarise();
    }
}

impl Front {
    /// Binds `--listen`, and logs `listening on http://ADDR/mcp`.
    pub fn bind(address: &str, shared: &SharedState) -> anyhow::Result<Self> {
        let settings = settings(shared);
        let access = &settings.access;
        let tls = access.tls.as_ref().map(Tls::load).transpose()?;
        let socket = Socket::bind(address, |exposed| {
            ensure!(
                access.takes_bearers(),
                "refusing to listen on {exposed}, beyond loopback, without authentication: set \
                 `gateway.api_keys` or `gateway.oauth`"
            );
            if tls.is_none() {
                log::warn!("without `gateway.tls`, credentials cross the network in clear");
            }
            Ok(())
        })?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        log::info!("listening on {}", socket.url(scheme));
        Ok(Self {
            socket,
            tls,
            is_restricted: is_restricted(&settings),
        })
    }

    /// Serves until it is dropped.
    pub async fn serve(self, shared: Rc<SharedState>, handler: Handler) -> anyhow::Result<()> {
        let listener = self.socket.listener()?;
        let Closing(front) = &Closing(Rc::new(FrontState {
            refusals: Refusals::new(Rc::clone(&shared)),
            shared,
            handler,
            reach: self.socket.reach(),
            tls: self.tls,
            has_stale_tls: Cell::new(false),
            is_restricted: Cell::new(self.is_restricted),
            issuer: RefCell::default(),
            connections: ConnectionTable::default(),
            sources: CallerPermits::default(),
            callers: CallerPermits::default(),
            inflating: Arc::new(Semaphore::new(1)),
        }));
        let mut connections = JoinSet::new();
        let mut ticks = time::interval(TICK);
        let gauge = &front.shared.metrics.gateway_connections;
        loop {
            (gauge.with_label_values::<&str>(&[])).set(connections.len() as i64);
            tokio::select! {
                biased;
                Some(_) = connections.join_next() => {}
                _ = ticks.tick() => front.tick(),
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        if let Some(served) = connection::admit(front, stream, peer) {
                            connections.spawn_local(served);
                        }
                        // A flood of connections must leave those that are open their turn.
                        tokio::task::yield_now().await;
                    }
                    Err(_) => time::sleep(ACCEPT_RETRY).await,
                },
            }
        }
    }
}

impl FrontState {
    fn settings(&self) -> Arc<Gateway> {
        let settings = settings(&self.shared);
        (self.is_restricted).update(|was| was || is_restricted(&settings));
        settings
    }

    fn tick(&self) {
        let access = &self.settings().access;
        if let Some((tls, files)) = self.tls.as_ref().zip(access.tls.as_ref()) {
            tls.renew(files);
        }
        let is_stale = self.tls.is_some() != access.tls.is_some();
        if !self.has_stale_tls.replace(is_stale) && is_stale {
            log::warn!("turning `gateway.tls` on or off takes a restart");
        }
        if let Some(oauth) = &access.oauth {
            self.issuer(oauth).keep_fresh();
        }
        self.refusals.tick();
    }
}

fn settings(shared: &SharedState) -> Arc<Gateway> {
    shared.policy().gateway().cloned().unwrap_or_default()
}

fn is_restricted(settings: &Gateway) -> bool {
    settings.access.takes_bearers() || settings.access.local_callers.is_some()
}
