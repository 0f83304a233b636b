//! Tells the servers that fetch a URL for their caller from those that only take one.
//!
//! The kernel refuses the former the metadata addresses. The latter may get their cloud
//! credentials there, so a queue's URL or a bookmark must not count.

use super::tool::ToolTraits;
use crate::detect::purpose::Purpose::{self, Unknown, Uri, Url};
use crate::json::Value;
use crate::normalise::words;

/// What a URL can be said to lead to, if it is something to read.
const CONTENT: &[&str] = &[
    "article", "audio", "document", "download", "feed", "file", "image", "img", "input", "media",
    "page", "pdf", "remote", "request", "seed", "site", "sitemap", "source", "start", "target",
    "video", "web", "webpage", "website",
];

impl ToolTraits {
    /// Whether the tool loads what an argument of this name and purpose points at.
    pub(super) fn loads(self, key: &str, purpose: Purpose) -> bool {
        let names_content = || {
            let qualifier = words::backwards(key).nth(1);
            !words::has_any(
                key,
                &["baseurl", "callback", "dsn", "endpoint", "proxy", "webhook"],
            ) && qualifier.is_none_or(|word| CONTENT.contains(&word.as_str()))
        };
        let may_load = self.fetches || !(self.writes || self.refers);
        matches!(purpose, Url | Uri) && may_load && names_content()
    }
}

/// Whether a value that a tool is given in a call is a web address which it loads.
pub fn is_loaded(traits: ToolTraits, key: &str, purpose: Purpose, text: &str) -> bool {
    let is_web = || {
        let scheme = text.trim_start().split_once("://").map(|(name, _)| name);
        let is_http = |name: &str| {
            ["http", "https"]
                .iter()
                .any(|scheme| name.eq_ignore_ascii_case(scheme))
        };
        scheme.map_or(purpose == Url && !text.starts_with('/'), is_http)
    };
    (traits.loads(key, purpose) || (traits.fetches && purpose == Unknown)) && is_web()
}

/// Whether a tool's definition shows that it fetches URLs. A URI may as well be a bucket's.
pub fn defines_fetch(tool: Value<'_>) -> bool {
    let name = tool.hint("name").and_then(Value::as_str);
    let traits = ToolTraits::of(&name.map(|name| name.decode()).unwrap_or_default());
    if !traits.fetches {
        return false;
    }
    let properties = tool
        .hint("inputSchema")
        .and_then(|schema| schema.hint("properties"));
    let mut keys = properties.into_iter().flat_map(Value::members);
    keys.any(|(key, _)| {
        let key = key.decode();
        Purpose::named(&key) == Url && traits.loads(&key, Url)
    })
}
