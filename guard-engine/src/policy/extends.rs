//! `extends`: the base that a policy tightens.

use std::time::Duration;

use ed25519_dalek::VerifyingKey;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::error::Fault;
use super::form::ShortOrLong;
use super::typed::Spanned;
use super::units::{DAY, time};
use super::web_url::web_url;
use crate::model::Digest;

const DEFAULT_POLL: Duration = Duration::from_secs(60);
const SHORTEST_POLL: Duration = Duration::from_secs(1);
const LONGEST_POLL: Duration = DAY;

/// The base that this file tightens.
#[derive(JsonSchema)]
#[serde(untagged)]
pub(super) enum ExtendsSource {
    /// A path, relative to this file.
    Path(String),
    Remote(Box<RemoteSource>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RemoteSource {
    /// An http or https URL.
    url: Spanned<String>,
    /// The SHA-256 of what the URL serves, in hex.
    sha256: Option<Spanned<String>>,
    /// The Ed25519 public key that signs it, in hex.
    key: Option<Spanned<String>>,
    /// Several keys, of which any may sign it.
    keys: Option<Vec<Spanned<String>>>,
    /// How often a signed base is fetched, from 1s to 24h. The default is 60s.
    poll: Option<Spanned<String>>,
}

/// Where the base policy is that a file tightens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extends {
    Path(String),
    Remote(RemoteBase),
}

/// A base policy that is fetched over HTTP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteBase {
    pub url: Url,
    pub pin: BasePin,
    pub poll: Duration,
}

/// How a fetched base is authenticated: by its digest, or by a signature from one of some keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BasePin {
    Sha256(Digest),
    Keys(Vec<VerifyingKey>),
}

impl Extends {
    pub(super) fn compile(source: &Spanned<ExtendsSource>) -> Result<Self, Fault> {
        match &source.value {
            ExtendsSource::Remote(remote) => remote.compile().map(Self::Remote),
            ExtendsSource::Path(path) if path.contains("://") => Err(Fault::at(
                source,
                "a URL must be pinned: write `{url: ..., sha256: ...}` or `{url: ..., key: ...}`",
            )),
            ExtendsSource::Path(path) if path.trim().is_empty() => {
                Err(Fault::at(source, "`extends` needs a path"))
            }
            ExtendsSource::Path(path) => Ok(Self::Path(path.clone())),
        }
    }
}

impl RemoteSource {
    fn compile(&self) -> Result<RemoteBase, Fault> {
        let url = web_url(&self.url)?;
        let keys = self.key.iter().chain(self.keys.iter().flatten());
        let keys: Vec<_> = keys.map(public_key).collect::<Result<_, _>>()?;
        let pin = match (&self.sha256, keys.is_empty()) {
            (Some(digest), true) => BasePin::Sha256(sha256(digest)?),
            (None, false) => BasePin::Keys(keys),
            _ => {
                let cause = "a URL needs one pin: either `sha256` or `key`";
                return Err(Fault::at(&self.url, cause));
            }
        };
        let poll = self.poll.as_ref().map_or(Ok(DEFAULT_POLL), interval)?;
        Ok(RemoteBase { url, pin, poll })
    }
}

fn sha256(text: &Spanned<String>) -> Result<Digest, Fault> {
    Digest::from_hex(text.value.strip_prefix("sha256:").unwrap_or(&text.value))
        .ok_or_else(|| Fault::at(text, "expected a SHA-256 as 64 hex digits"))
}

fn public_key(text: &Spanned<String>) -> Result<VerifyingKey, Fault> {
    let bytes: Option<[u8; 32]> = hex::FromHex::from_hex(&text.value).ok();
    let key = bytes.and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok());
    key.filter(|key| !key.is_weak())
        .ok_or_else(|| Fault::at(text, "expected an Ed25519 public key as 64 hex digits"))
}

fn interval(text: &Spanned<String>) -> Result<Duration, Fault> {
    time(&text.value, SHORTEST_POLL..=LONGEST_POLL)
        .ok_or_else(|| Fault::at(text, "expected a time from `1s` to `24h`, such as `5m`"))
}

impl<'de> Deserialize<'de> for ExtendsSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "a path, or `url` with `sha256` or `key`";
        Ok(match ShortOrLong::read(deserializer, expected)? {
            ShortOrLong::Short(path) => Self::Path(path),
            ShortOrLong::Long(remote) => Self::Remote(remote),
        })
    }
}
