//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::{convert::Infallible, io, net::SocketAddr, rc::Rc};

use anyhow::Context;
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
use tokio::net::TcpListener;

use crate::session::Shared;

pub fn bind(address: SocketAddr) -> anyhow::Result<std::net::TcpListener> {
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    log::info!("metrics on http://{}/metrics", listener.local_addr()?);
    Ok(listener)
}

/// `refresh` runs before each scrape, to bring in what is counted elsewhere.
pub fn serve(
    listener: std::net::TcpListener,
    shared: Rc<Shared>,
    refresh: Rc<dyn Fn()>,
) -> io::Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let answer = move |stream| {
        let (shared, refresh) = (Rc::clone(&shared), Rc::clone(&refresh));
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&request, &shared, &*refresh)))
        });
        http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .serve_connection(TokioIo::new(stream), service)
    };
    Ok(crate::listener::serve(
        async move || listener.accept().await,
        answer,
    ))
}

fn respond(
    request: &Request<Incoming>,
    shared: &Shared,
    refresh: &dyn Fn(),
) -> Response<Full<Bytes>> {
    let (status, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => (
            StatusCode::METHOD_NOT_ALLOWED,
            "only GET is served\n".into(),
        ),
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/readyz" if shared.metrics.ready.get() => (StatusCode::OK, "ready\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "not guarding\n".into()),
        "/metrics" => {
            refresh();
            shared
                .receipts
                .iter()
                .for_each(|queue| shared.metrics.import_receipts(queue.standing()));
            match shared.render_metrics() {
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
