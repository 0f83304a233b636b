//! A Streamable HTTP upstream. Every header is the policy's or comes from the judged body.

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use guard_engine::{
    Cleared, MAX_FRAME_BYTES, Upstream,
    http::{Event, EventReader, SESSION_ID, decode, frame_of, is_event_stream},
};
use hyper::{
    HeaderMap, Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue},
};
use reqwest::{Client, RequestBuilder, Response};
use tokio::{sync::watch, time::sleep};

use super::{connection::UpstreamConnection, cookies::Cookies, origin, pool::value_of};
use crate::mirror::VERSION_HEADER;

const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);

/// The HTTP client's side of a session with a remote server.
pub struct Remote {
    client: Client,
    url: String,
    headers: RefCell<HeaderMap>,
    cookies: RefCell<Cookies>,
    /// Why the last connection failed. It is not for callers.
    pub last_error: RefCell<Option<String>>,
}

/// Where to take a stream up again, and when.
#[derive(Default)]
struct ResumePoint {
    id: Option<HeaderValue>,
    retry: Option<Duration>,
}

impl ResumePoint {
    fn note(&mut self, event: &Event) {
        if let Some(id) = &event.id {
            self.id = HeaderValue::from_bytes(id.trim_ascii()).ok();
        }
        self.retry = event.retry.or(self.retry);
    }

    async fn pause(&self) {
        sleep(self.retry.unwrap_or(RETRY).clamp(RETRY / 10, MAX_RETRY)).await;
    }
}

impl Remote {
    pub fn new(client: Client, url: &str, config: &Upstream) -> anyhow::Result<Rc<Self>> {
        let mut headers = HeaderMap::new();
        for setting in &config.settings {
            let value = HeaderValue::try_from(value_of(setting)?);
            let mut value = value.with_context(|| format!("bad value for {}", setting.name))?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(&setting.name)?, value);
        }
        Ok(Rc::new(Self {
            client,
            url: url.into(),
            headers: RefCell::new(headers),
            cookies: RefCell::default(),
            last_error: RefCell::default(),
        }))
    }

    pub fn agree_on(&self, version: &str) {
        let version = HeaderValue::try_from(version);
        (self.headers.borrow_mut()).extend(version.map(|value| (VERSION_HEADER, value)));
    }

    fn request(&self, method: Method) -> RequestBuilder {
        (self.client.request(method, &self.url))
            .headers(self.headers.borrow().clone())
            .header(ACCEPT, "application/json, text/event-stream")
    }

    async fn execute(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        origin::execute(&self.client, &self.cookies, request.build()?).await
    }

    async fn send(
        &self,
        connection: &UpstreamConnection,
        request: RequestBuilder,
    ) -> anyhow::Result<Response> {
        let response = self.execute(request).await.map_err(|error| {
            if error.is_connect() {
                connection.close("it cannot be reached");
            }
            let error = anyhow::Error::from(error.without_url());
            log::warn!("upstream {}: {error:#}", connection.config.name);
            self.last_error
                .replace(Some(error.root_cause().to_string()));
            anyhow::anyhow!("the connection to it failed")
        })?;
        if response.status().is_redirection() {
            let cause = "a redirect is followed only if it is a 307 or 308 within the same origin";
            log::warn!("upstream {}: {cause}", connection.config.name);
            self.last_error.replace(Some(cause.into()));
        }
        Ok(response)
    }

    /// Sends a message and takes in all that comes back. `request` is its id, if it has one.
    pub async fn post(
        &self,
        connection: &Rc<UpstreamConnection>,
        line: Cleared,
        mirrored: HeaderMap,
        request: Option<u64>,
    ) -> anyhow::Result<()> {
        let post = self.request(Method::POST).headers(mirrored);
        let post = post
            .header(CONTENT_TYPE, "application/json")
            .body(line.into_bytes());
        let has_session = self.has_session();
        let mut response = self.send(connection, post).await?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND && has_session {
            connection.expire(request);
            return Ok(());
        }
        if let Some(id) = response
            .headers()
            .get(SESSION_ID)
            .filter(|_| !has_session && status.is_success())
        {
            self.headers.borrow_mut().insert(SESSION_ID, id.clone());
        }
        let Some(request) = request else {
            return Ok(());
        };
        let mut resume_point = ResumePoint::default();
        if !is_event_stream(response.headers()) {
            let body = read_body(response).await?;
            if status.is_success() || guard_engine::is_reply(&body) {
                connection.receive(frame_of(&body), Some(request)).await;
            }
            // The reference server says this, and not 404, of a session that it has lost. After any
            // other 400 the request may have run.
            let is_lost = || {
                let words = String::from_utf8_lossy(&body).to_lowercase();
                words.contains("session") || words.contains("not initialized")
            };
            if status == StatusCode::BAD_REQUEST
                && has_session
                && connection.awaits(request)
                && is_lost()
            {
                connection.expire(Some(request));
                return Ok(());
            }
            bail!("it answered {status} with no reply");
        }
        loop {
            read_events(connection, response, Some(request), &mut resume_point).await?;
            let can_resume = connection.awaits(request) && resume_point.id.is_some();
            ensure!(can_resume, "its stream ended with no reply");
            connection.pause(request);
            resume_point.pause().await;
            response = self.open_stream(connection, &resume_point).await?;
            ensure!(is_stream(&response), "its stream cannot be resumed");
        }
    }

    fn has_session(&self) -> bool {
        self.headers.borrow().contains_key(SESSION_ID)
    }

    async fn open_stream(
        &self,
        connection: &UpstreamConnection,
        resume_point: &ResumePoint,
    ) -> anyhow::Result<Response> {
        let last =
            (resume_point.id.clone()).map(|id| (HeaderName::from_static("last-event-id"), id));
        let get = self
            .request(Method::GET)
            .headers(last.into_iter().collect());
        self.send(connection, get).await
    }

    /// Reads the stream for messages that belong to no request, if the server has one.
    pub async fn listen(&self, connection: &Rc<UpstreamConnection>) {
        let mut resume_point = ResumePoint::default();
        let mut has_worked = false;
        loop {
            match self.open_stream(connection, &resume_point).await {
                Ok(response) if is_stream(&response) => {
                    has_worked = true;
                    let _ = read_events(connection, response, None, &mut resume_point).await;
                }
                Ok(response) if has_worked && matches!(response.status().as_u16(), 400 | 404) => {
                    return connection.expire(None);
                }
                Ok(_) if !has_worked => return,
                _ => {}
            }
            resume_point.pause().await;
        }
    }

    /// Ends the remote session once the connection is closed.
    pub async fn supervise(
        self: Rc<Self>,
        connection: Rc<UpstreamConnection>,
        _running: watch::Receiver<()>,
    ) {
        connection.closed().await;
        if self.has_session() {
            let delete = self.request(Method::DELETE).timeout(DELETE_TIMEOUT);
            let _ = self.execute(delete).await;
        }
    }
}

fn is_stream(response: &Response) -> bool {
    response.status().is_success() && is_event_stream(response.headers())
}

async fn read_body(mut response: Response) -> anyhow::Result<Bytes> {
    let mut body = Vec::new();
    while let Some(chunk) = (response.chunk().await.ok()).context("its reply was cut short")? {
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_FRAME_BYTES, "its reply is over 64 MiB");
    }
    decode(response.headers(), &body.into()).context("its reply cannot be inspected")
}

async fn read_events(
    connection: &Rc<UpstreamConnection>,
    mut response: Response,
    request: Option<u64>,
    resume_point: &mut ResumePoint,
) -> anyhow::Result<()> {
    let mut events = EventReader::default();
    while let Ok(Some(chunk)) = response.chunk().await {
        events.push(&chunk);
        while let Some(event) = events.next_event() {
            let event = event.context("its reply cannot be inspected")?;
            resume_point.note(&event);
            if event.is_message() {
                connection.receive(frame_of(&event.data), request).await;
            }
        }
    }
    Ok(())
}
