//! Serves `/metrics`, `/healthz` and `/readyz`, to anyone, on the thread that runs the sessions.

use std::{convert::Infallible, io, net::IpAddr, rc::Rc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Mutex,
    task::{JoinHandle, spawn_local, yield_now},
    time,
    time::Instant,
};

use crate::{metrics::NameOwner, session::SharedState};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const DEADLINE: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// After making a page, the thread is left to the sessions for this many times as long.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_millis(500);
/// Prometheus sends it with every scrape.
const SCRAPER_HEADER: &str = "x-prometheus-scrape-timeout-seconds";

struct Endpoint {
    shared: Rc<SharedState>,
    refresh: Rc<dyn Fn()>,
    next_page: Mutex<Instant>,
}

/// `refresh` runs before each scrape, to bring in what is counted elsewhere.
pub fn serve(
    listener: std::net::TcpListener,
    shared: Rc<SharedState>,
    refresh: Rc<dyn Fn()>,
) -> io::Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let weak = Rc::downgrade(&shared);
    shared.metrics.set_name_owners(move |name| {
        (weak.upgrade()).map_or(NameOwner::Users(Vec::new()), |shared| {
            owner_of(&shared, name)
        })
    });
    let endpoint = Endpoint {
        shared,
        refresh,
        next_page: Mutex::new(Instant::now()),
    };
    Ok(accept(listener, Rc::new(endpoint)))
}

/// Brings in the figures that are read on demand, not counted as they change.
fn update_gauges(shared: &SharedState) {
    let metrics = &shared.metrics;
    if let Some(queue) = &shared.receipts {
        metrics.import_receipts(queue.status());
    }
    if let Some(deliveries) = &*shared.deliveries.borrow() {
        metrics.delivery.import(deliveries.status());
    }
    metrics
        .policy
        .users_failing
        .set(shared.policies.failing_users() as i64);
    metrics.held.set(shared.held_messages.count() as i64);
    metrics.set_sessions(shared.inventory.listed().map(|info| {
        let server = info.naming.borrow().name.clone();
        let transport = info.remote_url().map(|_| info.transport());
        (server, info.coverage().label(), transport)
    }));
}

fn owner_of(shared: &SharedState, name: &str) -> NameOwner {
    if shared
        .policy()
        .servers()
        .any(|server| server.name() == name)
    {
        return NameOwner::Policy;
    }
    let mut users = Vec::new();
    for info in shared.inventory.listed() {
        match &*info.naming.borrow() {
            naming if naming.name != name => {}
            naming if naming.in_policy => return NameOwner::Policy,
            _ => users.push(info.process.uid),
        }
    }
    NameOwner::Users(users)
}

/// Never makes a caller wait for a place: the address with the most connections loses its oldest.
async fn accept(listener: TcpListener, endpoint: Rc<Endpoint>) {
    let mut open: Vec<(IpAddr, JoinHandle<()>)> = Vec::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let held_by = |peer| open.iter().filter(|(other, _)| *other == peer).count();
            let newest_first = open.iter().enumerate().rev();
            if let Some((oldest, _)) = newest_first.max_by_key(|(_, (peer, _))| held_by(*peer)) {
                open.remove(oldest).1.abort();
            }
        }
        let task = spawn_local(Rc::clone(&endpoint).converse(stream, peer.ip()));
        open.push((peer.ip(), task));
        yield_now().await;
    }
}

impl Endpoint {
    async fn converse(self: Rc<Self>, stream: TcpStream, peer: IpAddr) {
        let endpoint = &*self;
        let service = service_fn(|request| async move {
            Ok::<_, Infallible>(endpoint.respond(request, peer).await)
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        // A caller that hangs up, dawdles or talks nonsense is its own concern.
        let _ = time::timeout(DEADLINE, connection).await;
    }

    async fn respond(&self, request: Request<Incoming>, peer: IpAddr) -> Response<Full<Bytes>> {
        let (status, body) = match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => (
                StatusCode::METHOD_NOT_ALLOWED,
                "only GET is served\n".into(),
            ),
            "/healthz" => (StatusCode::OK, "ok\n".into()),
            "/readyz" if self.shared.metrics.ready.get() => (StatusCode::OK, "ready\n".into()),
            "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "not guarding\n".into()),
            "/metrics" => {
                let is_scraper = request.headers().contains_key(SCRAPER_HEADER);
                match self.page(is_scraper.then_some(peer)).await {
                    Ok(text) => (StatusCode::OK, text),
                    Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
                }
            }
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /healthz or /readyz\n".into(),
            ),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(
            CONTENT_TYPE,
            HeaderValue::from_static(prometheus::TEXT_FORMAT),
        );
        response
    }

    async fn page(&self, scraper: Option<IpAddr>) -> prometheus::Result<String> {
        let mut next_page = self.next_page.lock().await;
        time::sleep_until(*next_page).await;
        let shared = &self.shared;
        let start = Instant::now();
        (self.refresh)();
        update_gauges(shared);
        let page = shared.metrics.render(scraper);
        *next_page = Instant::now() + (start.elapsed() * REST_FACTOR).min(MAX_REST);
        page
    }
}
