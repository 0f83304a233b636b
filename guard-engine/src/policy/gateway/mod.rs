//! `gateway`: the servers behind one endpoint, and who may call it.

mod access;
mod limits;
mod oauth;
mod upstreams;

pub use access::*;
pub use limits::*;
pub use oauth::*;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
pub use upstreams::*;

use super::error::Fault;
use super::typed::{Named, Spanned};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GatewaySource {
    /// The servers, by the name that prefixes their tools.
    upstreams: Option<Named<UpstreamSource>>,
    /// Keys that callers send as `Authorization: Bearer`.
    #[serde(default, deserialize_with = "written")]
    api_keys: Option<Vec<ApiKeySource>>,
    /// Accepts the JWTs of one OAuth authorization server.
    #[serde(default, deserialize_with = "written")]
    oauth: Option<OAuthSource>,
    /// The accounts that may call with no key or token, on a Unix socket or a loopback address.
    #[serde(default, deserialize_with = "written")]
    local_callers: Option<LocalCallers>,
    /// Serves HTTPS. The files are read again when they change.
    #[serde(default, deserialize_with = "written")]
    tls: Option<TlsSource>,
    /// The names by which callers may reach the gateway, besides its own.
    allowed_hosts: Option<Vec<Spanned<String>>>,
    /// The web pages that may call it, such as `https://app.example.com`.
    allowed_origins: Option<Vec<Spanned<String>>>,
    /// Bounds on size, time and connections.
    limits: Option<LimitsSource>,
}

/// A key whose entries are all commented out must not read as a gateway with no protection.
fn written<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// The `gateway` section: the servers behind one endpoint, and who may call it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gateway {
    pub upstreams: Vec<Upstream>,
    pub access: GatewayAccess,
}

impl Gateway {
    pub(super) fn compile(source: &GatewaySource) -> Result<Self, Fault> {
        let upstreams = source.upstreams.iter().flat_map(|named| &named.0);
        let mut unprefixed = upstreams
            .clone()
            .filter(|(_, upstream)| !upstream.is_prefixed());
        if let Some((name, _)) = unprefixed.nth(1) {
            return Err(Fault::at(
                name,
                "only one upstream may have `prefix: false`",
            ));
        }
        let upstreams = upstreams.map(|(name, source)| Upstream::compile(name, source));
        Ok(Self {
            access: GatewayAccess::compile(source)?,
            upstreams: upstreams.collect::<Result<_, _>>()?,
        })
    }
}
