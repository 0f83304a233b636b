//! `gateway.upstreams`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::error::Fault;
use crate::policy::typed::Spanned;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UpstreamSource {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream {
    pub name: String,
}

impl Upstream {
    pub(super) fn compile(name: &Spanned<String>, _: &UpstreamSource) -> Result<Self, Fault> {
        Ok(Self {
            name: name.value.clone(),
        })
    }
}
