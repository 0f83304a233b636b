//! The child that downloads a policy's remote base, with no privileges.

use anyhow::ensure;
use guard_engine::OAuth;
use guard_host::{
    account::drop_privileges,
    child, ipc,
    policy_file::{
        MAX_BUNDLE_BYTES,
        fetch::{DEADLINE, Download, FetchRequest},
    },
};
use guard_worker::runtime;
use reqwest::{Client, ClientBuilder, StatusCode, Url, redirect};

const MAX_REDIRECTS: usize = 5;

pub fn serve() -> anyhow::Result<()> {
    if nix::unistd::geteuid().is_root() {
        drop_privileges(c"guard-fetch")?;
    }
    let socket = child::parent()?;
    let (FetchRequest(url), _) = child::receive(&socket)?;
    let download = runtime::block_on(download(url.parse()?))?;
    let download = Download(download.map_err(|error| format!("{error:#}")));
    Ok(ipc::send(&socket, &download, &[])?)
}

async fn download(url: Url) -> anyhow::Result<Vec<u8>> {
    let origin = url.origin();
    // The server must not be able to send every host of a fleet to an address of its choice.
    let redirects = redirect::Policy::custom(move |next| {
        match next.url().origin() == origin && next.previous().len() <= MAX_REDIRECTS {
            true => next.follow(),
            false => next.stop(),
        }
    });
    // Its parent may be gone by then.
    let client = client_for(&url).redirect(redirects).timeout(2 * DEADLINE);
    let response = client.build()?.get(url).send().await;
    let mut response = response.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    ensure!(status == StatusCode::OK, "the server answers {status}");
    let mut body = Vec::new();
    while let Some(chunk) = (response.chunk().await).map_err(reqwest::Error::without_url)? {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= MAX_BUNDLE_BYTES,
            "it is larger than {} MiB",
            MAX_BUNDLE_BYTES >> 20
        );
    }
    Ok(body)
}

/// Follows the proxy variables, except to this host itself.
pub(super) fn client_for(url: &Url) -> ClientBuilder {
    let mut client =
        Client::builder().user_agent(concat!("guard-agent/", env!("CARGO_PKG_VERSION")));
    if OAuth::is_on_loopback(url) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // The host may have no certificates, and none is needed.
        client = client.tls_certs_only([]);
    }
    client
}
