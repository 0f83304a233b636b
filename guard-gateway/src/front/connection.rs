//! One caller's connection, from its handshake until it ends or is cut.

use std::{
    cell::RefCell,
    convert::Infallible,
    rc::Rc,
    time::{Duration, Instant},
};

use http_body_util::BodyExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io,
    io::{AsyncReadExt, AsyncWriteExt},
    sync::OnceCell,
    time,
};

use super::{
    FrontState, TICK,
    credentials::Grant,
    pace::{Overdue, Pace, Paced, Phase},
    peer::Peer,
    permits::{CallerPermit, TableEntry},
    refusal::Reason,
    request,
    socket::Stream,
};
use crate::caller::Caller;

/// Room for a token that lists many groups.
const MAX_HEAD_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(2);
const LINGER_BYTES: u64 = 2 * guard_engine::MAX_FRAME_BYTES as u64;

/// One caller's TCP or Unix connection, and what is known of whoever is on it.
pub struct Connection {
    pub front: Rc<FrontState>,
    pub peer: Peer,
    /// A local peer's account, looked up once.
    pub account: OnceCell<Caller>,
    entry: TableEntry,
    pace: Rc<Pace>,
    /// The credentials and the permit of the request being answered.
    admitted: RefCell<Option<(Grant, CallerPermit)>>,
}

/// Lasts from a request's head to the end of its response.
struct Answering(Rc<Connection>);

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.pace.phase.set(Phase::Idle(Instant::now()));
        self.0.entry.state.is_served.set(false);
        self.0.admitted.take();
    }
}

/// The work of serving a connection, if there is room for it.
pub fn admit(
    front: &Rc<FrontState>,
    stream: Box<dyn Stream>,
    peer: Peer,
) -> Option<impl Future<Output = ()> + use<>> {
    let limits = front.settings().access.limits;
    let permit = front.sources.take(&peer.source(), limits.per_caller);
    let room =
        permit.and_then(|permit| Some((permit, front.connections.enter(limits.connections)?)));
    let Some((permit, entry)) = room else {
        front.refusals.note(Reason::Connections, peer, None);
        return None;
    };
    let connection = Rc::new(Connection {
        front: Rc::clone(front),
        peer,
        account: OnceCell::new(),
        entry,
        pace: Pace::new(),
        admitted: RefCell::default(),
    });
    Some(async move {
        let cut = tokio::select! {
            biased;
            () = connection.entry.state.evicted.notified() => Some(Reason::Connections),
            result = connection.serve(stream) => result.err(),
            // Noted before the request is dropped, while its user is still known.
            () = async { connection.watch().await.into_iter().for_each(|reason| connection.note(reason)) } => None,
        };
        if let Some(reason) = cut {
            connection.note(reason);
        }
        connection.admitted.take();
        drop(permit);
    })
}

impl Connection {
    pub fn note(&self, reason: Reason) {
        let admitted = self.admitted.borrow();
        let user = admitted.as_ref().map(|(grant, _)| &*grant.caller.user);
        self.front.refusals.note(reason, self.peer, user);
    }

    pub fn note_admitted(&self, grant: Grant, permit: CallerPermit) {
        self.entry.state.is_known.set(true);
        self.entry.state.is_served.set(true);
        self.admitted.replace(Some((grant, permit)));
    }

    async fn serve(self: &Rc<Self>, mut stream: Box<dyn Stream>) -> Result<(), Reason> {
        stream = Box::new(Paced(stream, Rc::clone(&self.pace)));
        if let Some(tls) = &self.front.tls {
            stream = match tls.acceptor().accept(stream).await {
                Ok(stream) => Box::new(stream),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(Reason::Tls);
                }
                // A load balancer's check connects and leaves.
                Err(_) => return Ok(()),
            };
            self.pace.phase.set(Phase::Head(Instant::now()));
        }
        let service = service_fn(|request| {
            self.pace.phase.set(Phase::Request);
            let answering = Answering(Rc::clone(self));
            async move {
                let response = request::answer(&answering.0, request).await;
                Ok::<_, Infallible>(response.map(|body| {
                    body.map_err(move |error| {
                        let _held_by_the_body = &answering;
                        error
                    })
                }))
            }
        });
        let served = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(&mut stream), service)
            .await;
        if served.is_err_and(|error| error.is_parse()) {
            self.note(Reason::Framing);
        }
        // Closing on unread bytes sends a reset, which would take the refusal with it.
        let linger = async {
            stream.shutdown().await?;
            io::copy(&mut stream.take(LINGER_BYTES), &mut io::sink()).await
        };
        let _ = time::timeout(LINGER, linger).await;
        Ok(())
    }

    /// Returns when the connection has to be cut.
    async fn watch(&self) -> Option<Reason> {
        loop {
            time::sleep(TICK).await;
            let settings = self.front.settings();
            match self.pace.overdue(&settings.access.limits) {
                Some(Overdue::Idle) => return None,
                Some(Overdue::Slow) => return Some(Reason::Slow),
                None => {}
            }
            if let Some((grant, _)) = &*self.admitted.borrow()
                && !self.front.is_still_valid(grant, &settings.access)
            {
                return Some(Reason::Lapsed);
            }
        }
    }
}
