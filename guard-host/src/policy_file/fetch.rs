//! Downloads a base in a child with no privileges. What comes back is only bytes until verified.

use std::{env, ffi::OsString, time::Duration};

use anyhow::anyhow;
use serde::{Deserialize, Serialize};
use url::Url;

use super::bundle::MAX_BUNDLE_BYTES;
use crate::{child, ipc::Message};

pub const DEADLINE: Duration = Duration::from_secs(10);
/// All that the child sees of the environment, in either case.
const VARIABLES: [&str; 6] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// The URL to fetch. It is no argument, since it may hold a token.
#[derive(Serialize, Deserialize)]
pub struct FetchRequest(pub String);

/// The document, or why it could not be had.
#[derive(Serialize, Deserialize)]
pub struct Download(pub Result<Vec<u8>, String>);

impl Message for FetchRequest {
    const MAX_BYTES: usize = 4 * guard_engine::MAX_POLICY_BYTES;
}

impl Message for Download {
    const MAX_BYTES: usize = MAX_BUNDLE_BYTES + 16;
}

/// The environment of a child that makes HTTP requests.
pub(crate) fn network_variables() -> impl Iterator<Item = (OsString, OsString)> {
    let is_passed = |name: &OsString| {
        VARIABLES
            .iter()
            .any(|known| name.eq_ignore_ascii_case(known))
    };
    env::vars_os().filter(move |(name, _)| is_passed(name))
}

pub fn fetch(url: &Url) -> anyhow::Result<Vec<u8>> {
    let mut helper = child::Helper::new("__fetch", DEADLINE);
    helper.command.envs(network_variables());
    let Download(download) = helper.ask(&FetchRequest(url.as_str().into()))?;
    download.map_err(|cause| anyhow!(super::one_line(&cause)))
}
