//! `notify` and `audit.otlp`: the webhooks and collectors that hear of receipts.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Layer;
use super::error::Fault;
use super::source::LayerSource;
use super::typed::Spanned;
use super::web_url::web_url;

/// Each takes a thread in every process that keeps receipts.
const MAX_SINKS: usize = 16;
const LOGS_PATH: &str = "/v1/logs";
/// Root reads the file and sends what it holds, so a policy must not be able to name just any.
const HEADERS_SUFFIX: &str = ".headers";

/// What a webhook can be told of.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(description = "")]
pub enum NotifyEvent {
    Hold,
    Block,
    Gap,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WebhookSource {
    /// An http or https URL that takes Slack's form of message.
    url: Option<Spanned<String>>,
    /// In place of `url`, the absolute path of a file that holds it.
    url_file: Option<Spanned<String>>,
    /// What to post. The default is all.
    events: Option<Spanned<Vec<NotifyEvent>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OtlpSource {
    /// The collector's http or https URL, with or without `/v1/logs`.
    endpoint: Spanned<String>,
    /// The absolute path of a file of `Name: value` lines. Its name must end in `.headers`.
    headers_file: Option<Spanned<String>>,
}

/// A webhook or a collector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sink {
    /// The policy's `FILE:LINE`, which stands for the sink wherever it is shown.
    pub set_by: String,
    pub address: SinkAddress,
    pub kind: SinkKind,
}

/// What a sink is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SinkKind {
    Webhook { events: BTreeSet<NotifyEvent> },
    Otlp { headers_file: Option<String> },
}

/// Where a sink is. Any part of a URL may be a secret, so this type cannot be printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum SinkAddress {
    Url(String),
    /// The path of a file that holds the URL.
    File(String),
}

impl fmt::Debug for SinkAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SinkAddress")
    }
}

impl SinkKind {
    /// For logs, labels and the names of files.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Webhook { .. } => "webhook",
            Self::Otlp { .. } => "otlp",
        }
    }
}

impl Sink {
    /// Whether the two differ at most in their settings.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.address == other.address && self.kind.name() == other.kind.name()
    }
}

/// Adds a layer's sinks to those of the earlier ones. One that is named twice gets nothing twice.
pub(super) fn add(sinks: &mut Vec<Sink>, layer: &Layer, source: &LayerSource) -> Result<(), Fault> {
    for webhook in source.notify.iter().flatten() {
        insert(sinks, layer, webhook, compile_webhook(webhook)?)?;
    }
    if let Some(otlp) = (source.audit.as_ref()).and_then(|audit| audit.value.otlp.as_ref()) {
        insert(sinks, layer, otlp, compile_otlp(&otlp.value)?)?;
    }
    Ok(())
}

fn insert<T>(
    sinks: &mut Vec<Sink>,
    layer: &Layer,
    at: &Spanned<T>,
    (address, kind): (SinkAddress, SinkKind),
) -> Result<(), Fault> {
    let new = Sink {
        set_by: format!("{}:{}", layer.name, at.defined.line()),
        address,
        kind,
    };
    let is_full = sinks.len() >= MAX_SINKS;
    let known = sinks.iter_mut().find(|known| known.is_same_as(&new));
    match (known.map(|known| &mut known.kind), &new.kind) {
        (Some(SinkKind::Webhook { events }), SinkKind::Webhook { events: more }) => {
            events.extend(more);
        }
        (Some(SinkKind::Otlp { headers_file }), SinkKind::Otlp { headers_file: own }) => {
            *headers_file = headers_file.take().or_else(|| own.clone());
        }
        _ if is_full => {
            let cause = format!("a policy has at most {MAX_SINKS} webhooks and collectors");
            return Err(Fault::at(at, cause));
        }
        _ => sinks.push(new),
    }
    Ok(())
}

fn compile_webhook(source: &Spanned<WebhookSource>) -> Result<(SinkAddress, SinkKind), Fault> {
    let address = match (&source.value.url, &source.value.url_file) {
        (Some(url), None) => SinkAddress::Url(web_url(url)?.into()),
        (None, Some(path)) => SinkAddress::File(absolute(path)?),
        _ => {
            let cause = "a webhook needs either `url` or `url_file`";
            return Err(Fault::at(source, cause));
        }
    };
    let events = match &source.value.events {
        None => [NotifyEvent::Hold, NotifyEvent::Block, NotifyEvent::Gap].into(),
        Some(events) if events.value.is_empty() => {
            let cause = "name at least one of `hold`, `block` and `gap`, or remove `events`";
            return Err(Fault::at(events, cause));
        }
        Some(events) => events.value.iter().copied().collect(),
    };
    Ok((address, SinkKind::Webhook { events }))
}

fn compile_otlp(source: &OtlpSource) -> Result<(SinkAddress, SinkKind), Fault> {
    let mut url = web_url(&source.endpoint)?;
    let path = url.path().trim_end_matches('/');
    let path = format!(
        "{}{LOGS_PATH}",
        path.strip_suffix(LOGS_PATH).unwrap_or(path)
    );
    url.set_path(&path);
    let headers_file = source.headers_file.as_ref();
    if let Some(path) = headers_file.filter(|path| !path.value.ends_with(HEADERS_SUFFIX)) {
        let cause = format!("the name of this file must end in `{HEADERS_SUFFIX}`");
        return Err(Fault::at(path, cause));
    }
    let headers_file = headers_file.map(absolute).transpose()?;
    Ok((
        SinkAddress::Url(url.into()),
        SinkKind::Otlp { headers_file },
    ))
}

fn absolute(path: &Spanned<String>) -> Result<String, Fault> {
    match path.value.starts_with('/') {
        true => Ok(path.value.clone()),
        false => Err(Fault::at(path, "expected an absolute path")),
    }
}

/// Puts the sinks among the explained settings, without their URLs.
pub(super) fn explain(sinks: &[Sink], settings: &mut Value) {
    let (mut webhooks, mut collectors) = (Vec::new(), Vec::new());
    for Sink { set_by, kind, .. } in sinks {
        match kind {
            SinkKind::Webhook { events } => {
                webhooks.push(json!({"set_by": set_by, "events": events}));
            }
            SinkKind::Otlp { headers_file } => {
                collectors.push(json!({"set_by": set_by, "headers_file": headers_file}));
            }
        }
    }
    for (parent, key, found) in [("", "notify", webhooks), ("/audit", "otlp", collectors)] {
        if let Some(Value::Object(parent)) = settings.pointer_mut(parent)
            && !found.is_empty()
        {
            parent.insert(key.into(), found.into());
        }
    }
}
