//! `gateway.limits`: how much a caller may take.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::mcp::MAX_FRAME_BYTES;
use crate::policy::error::Fault;
use crate::policy::typed::Spanned;
use crate::policy::units::{ABOVE_ZERO, size, time};

const MAX_TIME: Duration = Duration::from_secs(60 * 60);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LimitsSource {
    /// The largest request, before and after decompression: `4KiB` up to the default, `64MiB`.
    body_size: Option<Spanned<String>>,
    /// For a TLS handshake, and again for a request's headers. By default `10s`.
    header_time: Option<Spanned<String>>,
    /// For a request's whole body. By default `1min`.
    body_time: Option<Spanned<String>>,
    /// Between requests, and for a caller to take more of a response. By default `2min`.
    idle_time: Option<Spanned<String>>,
    /// Open connections in all. By default 512.
    connections: Option<Spanned<usize>>,
    /// Connections of one address or local user, and open requests of one caller. By default a
    /// quarter of `connections`.
    per_caller: Option<Spanned<usize>>,
}

/// Bounds on the size, time and connections that a caller of the gateway may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GatewayLimits {
    pub body_bytes: usize,
    pub header_time: Duration,
    pub body_time: Duration,
    pub idle_time: Duration,
    pub connections: usize,
    pub per_caller: usize,
}

impl Default for GatewayLimits {
    fn default() -> Self {
        Self {
            body_bytes: MAX_FRAME_BYTES,
            header_time: Duration::from_secs(10),
            body_time: Duration::from_secs(60),
            idle_time: Duration::from_secs(120),
            connections: 512,
            per_caller: 128,
        }
    }
}

impl GatewayLimits {
    pub(super) fn compile(source: &LimitsSource) -> Result<Self, Fault> {
        let usual = Self::default();
        let connections = count_or(&source.connections, usual.connections)?;
        let body_bytes = source.body_size.as_ref().map(|text| {
            let bytes = size(&text.value).filter(|bytes| *bytes <= MAX_FRAME_BYTES as u64);
            bytes.ok_or_else(|| Fault::at(text, "expected a size from `4KiB` to `64MiB`"))
        });
        Ok(Self {
            body_bytes: (body_bytes.transpose()?).map_or(usual.body_bytes, |bytes| bytes as usize),
            header_time: time_or(&source.header_time, usual.header_time)?,
            body_time: time_or(&source.body_time, usual.body_time)?,
            idle_time: time_or(&source.idle_time, usual.idle_time)?,
            connections,
            per_caller: count_or(&source.per_caller, connections.div_ceil(4))?,
        })
    }
}

fn count_or(given: &Option<Spanned<usize>>, usual: usize) -> Result<usize, Fault> {
    match given {
        None => Ok(usual),
        Some(count) if count.value == 0 => Err(Fault::at(count, "expected 1 or more")),
        Some(count) => Ok(count.value),
    }
}

pub(super) fn time_or(given: &Option<Spanned<String>>, usual: Duration) -> Result<Duration, Fault> {
    let Some(text) = given else {
        return Ok(usual);
    };
    let cause = "expected a time of up to an hour, such as `30s`";
    time(&text.value, ABOVE_ZERO..=MAX_TIME).ok_or_else(|| Fault::at(text, cause))
}
