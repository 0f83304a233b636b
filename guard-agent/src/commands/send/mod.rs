//! The child that posts to one webhook or OTLP collector, with no privileges.

mod otlp;
mod protobuf;

use std::{
    fs::File,
    os::unix::net::UnixStream,
    thread,
    time::{Duration, SystemTime},
};

use guard_engine::{printable, scrub};
use guard_host::{
    account::drop_privileges,
    child,
    delivery::sender::{Body, DEADLINE, Post, Response, SendResult, note_progress},
    ipc,
};
use guard_worker::runtime;
use reqwest::{
    Client, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
    redirect,
};
use tokio::sync::mpsc::{self, UnboundedSender};

use super::fetch::client_for;

/// How long a request may go on once the parent has gone.
const ORPHAN_GRACE: Duration = Duration::from_secs(1);
const MAX_RESPONSE_BYTES: usize = 64 << 10;
const MAX_CAUSE_CHARS: usize = 300;

pub fn serve() -> anyhow::Result<()> {
    if nix::unistd::geteuid().is_root() {
        drop_privileges(c"guard-send")?;
    }
    // Its memory holds the sink's secrets, and servers may run as the same user.
    nix::sys::prctl::set_dumpable(false)?;
    let socket = child::parent()?;
    let (sender, mut posts) = mpsc::unbounded_channel();
    let for_reader = socket.try_clone()?;
    thread::Builder::new().spawn(move || read_posts(&for_reader, sender))?;
    runtime::block_on(async {
        let mut connection = None;
        while let Some((post, progress)) = posts.recv().await {
            let outcome = deliver(&mut connection, &post, progress).await;
            let outcome = outcome.map_err(|error| describe(&error, &post.url));
            ipc::send(&socket, &SendResult(outcome), &[])?;
        }
        Ok(())
    })?
}

fn read_posts(socket: &UnixStream, posts: UnboundedSender<(Post, File)>) {
    while let Ok((post, mut descriptors)) = child::receive(socket)
        && let Some(progress) = descriptors.pop()
        && posts.send((post, progress.into())).is_ok()
    {}
    drop(posts);
    thread::sleep(ORPHAN_GRACE);
    std::process::exit(0);
}

async fn deliver(
    connection: &mut Option<(Url, Client)>,
    post: &Post,
    progress: File,
) -> anyhow::Result<Response> {
    let url: Url = post.url.parse()?;
    let client = match connection.take() {
        Some((last, client)) if last == url => client,
        // A redirect would take the receipts and the headers to a host that nobody chose.
        _ => (client_for(&url).redirect(redirect::Policy::none()))
            .timeout(DEADLINE)
            .build()?,
    };
    let (content_type, body) = match &post.body {
        Body::Text(text) => {
            let message = serde_json::json!({"text": text});
            ("application/json", message.to_string().into_bytes())
        }
        Body::Receipts(lines) => ("application/x-protobuf", otlp::request(lines)?),
    };
    let mut headers = HeaderMap::new();
    for (name, value) in &post.headers {
        headers.append(name.parse::<reqwest::header::HeaderName>()?, value.parse()?);
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    let request = client.post(url.clone()).headers(headers).body(body);
    *connection = Some((url, client));
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    if status.is_success() {
        // The parent writes the same, and reports a failure.
        let _ = note_progress(&progress, &post.progress);
    }
    let retry_after = response.headers().get(RETRY_AFTER).and_then(retry_after);
    let mut body = Vec::new();
    while body.len() < MAX_RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let (rejected, warning) = match post.body {
        Body::Receipts(_) if status.is_success() => otlp::partial_success(&body),
        Body::Receipts(_) => (0, otlp::error_message(&body)),
        Body::Text(_) => Default::default(),
    };
    Ok(Response {
        status: status.as_u16(),
        retry_after,
        rejected,
        warning: printable(&scrub(&without_headers(warning, &post.headers))),
    })
}

/// Either seconds or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let from_date = || {
        let date = httpdate::parse_http_date(text).ok()?;
        date.duration_since(SystemTime::now()).ok()
    };
    text.parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(from_date)
}

/// A collector may quote the token that it did not like.
fn without_headers(text: String, headers: &[(String, String)]) -> String {
    let secrets = (headers.iter()).filter_map(|(_, value)| value.split_whitespace().next_back());
    secrets.fold(text, |text, secret| text.replace(secret, "…"))
}

/// An error about a certificate names the host, which for some webhooks is the secret.
fn describe(error: &anyhow::Error, url: &str) -> String {
    let cause = format!("{error:#}");
    let url = Url::parse(url).ok();
    let cause = match url.as_ref().and_then(Url::host_str) {
        Some(host) => cause.replace(host, "…"),
        None => cause,
    };
    cause.chars().take(MAX_CAUSE_CHARS).collect()
}
