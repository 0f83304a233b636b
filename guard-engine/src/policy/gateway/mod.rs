//! `gateway`: the servers behind one endpoint, and who may call it.

mod upstreams;

use schemars::JsonSchema;
use serde::Deserialize;
pub use upstreams::*;

use super::error::Fault;
use super::typed::Named;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GatewaySource {
    /// The servers, by the name that prefixes their tools.
    upstreams: Option<Named<UpstreamSource>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gateway {
    pub upstreams: Vec<Upstream>,
}

impl Gateway {
    pub(super) fn compile(source: &GatewaySource) -> Result<Self, Fault> {
        let upstreams = source.upstreams.iter().flat_map(|it| &it.0);
        let upstreams = upstreams.map(|(name, source)| Upstream::compile(name, source));
        Ok(Self {
            upstreams: upstreams.collect::<Result<_, _>>()?,
        })
    }
}
