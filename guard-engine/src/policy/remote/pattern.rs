//! `match.url`: which URLs an entry is for.

use serde::{Deserialize, Serialize};
use url::Url;

use super::{RemoteUrl, Scheme};
use crate::http::route;
use crate::policy::error::Fault;
use crate::policy::typed::Spanned;

const MAX_BYTES: usize = 2048;
const EXAMPLE: &str = "such as \"https://mcp.example.com/*\"";

/// A scheme, a host or all its subdomains, a port, and a path in which `*` stands for anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UrlPattern {
    origin: RemoteUrl,
    /// It is for every name below the origin's host, and not for that host.
    is_wildcard: bool,
    /// As [`route`] spells it.
    path: String,
}

impl UrlPattern {
    pub(in crate::policy) fn compile(source: &Spanned<String>) -> Result<Self, Fault> {
        Self::parse(source.value.trim()).map_err(|cause| Fault::at(source, cause))
    }

    /// No error quotes the text, which may hold a token.
    fn parse(text: &str) -> Result<Self, String> {
        let require = |holds: bool, cause: &str| holds.then_some(()).ok_or(cause.to_owned());
        require(text.len() <= MAX_BYTES, "a URL is at most 2048 bytes")?;
        let is_web = |(scheme, _): &(&str, &str)| {
            scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("http")
        };
        let (scheme, rest) = (text.split_once("://").filter(is_web))
            .ok_or_else(|| format!("expected an https or http URL, {EXAMPLE}"))?;
        require(
            !rest.contains(|character: char| character.is_whitespace() || character.is_control()),
            "a URL has no spaces: give each URL an entry of its own",
        )?;
        require(
            !rest.contains(['?', '#']),
            "remove the query or fragment: an entry matches whatever follows the path",
        )?;
        let subdomains = rest.strip_prefix("*.");
        let rest = subdomains.unwrap_or(rest);
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        require(!authority.is_empty(), "the URL has no host")?;
        require(
            !authority.contains('@'),
            "remove the user and password: an entry matches with any",
        )?;
        require(
            !authority.contains('*'),
            "in a host, `*` can only be the first label, as in \"https://*.example.com/*\"; \
             `defaults` applies to every other host",
        )?;
        require(
            !path.contains(['{', '[']),
            "the only wildcard in a URL's path is `*`",
        )?;
        let url = Url::parse(&format!("{scheme}://{rest}"))
            .map_err(|error| format!("not a URL {EXAMPLE}: {error}"))?;
        let origin = RemoteUrl::of(&url).ok_or("the host is not a name or an address")?;
        require(origin.port() != 0, "the port is from 1 to 65535")?;
        require(
            subdomains.is_none() || !origin.is_address(),
            "an address has no subdomains",
        )?;
        let path = route(url.path());
        let is_whole_host = path.bytes().all(|byte| byte == b'*');
        Ok(Self {
            origin: origin.without_path(),
            is_wildcard: subdomains.is_some(),
            path: if is_whole_host { "*".into() } else { path },
        })
    }

    /// For a wildcard, that of the domain whose subdomains match.
    pub fn origin(&self) -> &RemoteUrl {
        &self.origin
    }

    pub fn is_wildcard(&self) -> bool {
        self.is_wildcard
    }

    /// Whether a root can be made for it: one host's name, over TLS.
    pub fn is_inspectable(&self) -> bool {
        self.origin.scheme() == Scheme::Https && !self.is_wildcard && !self.origin.is_address()
    }

    /// A URL with no path matches if any path on its host would.
    pub fn matches(&self, url: &RemoteUrl) -> bool {
        let own = &self.origin;
        let is_same_host = match url.host().strip_suffix(own.host()) {
            Some(labels) if self.is_wildcard => labels.ends_with('.'),
            labels => labels == Some(""),
        };
        is_same_host
            && (own.scheme(), own.port()) == (url.scheme(), url.port())
            && (url.path()).is_none_or(|path| self.matches_path(&route(path)))
    }

    pub fn is_for_whole_host(&self) -> bool {
        self.path == "*"
    }

    /// Of two patterns that match one URL, the narrower has the greater value.
    pub(super) fn narrowness(&self) -> impl Ord + use<> {
        let literal_bytes = self.path.bytes().filter(|byte| *byte != b'*').count();
        (
            self.origin.host().len(),
            !self.path.contains('*'),
            literal_bytes,
        )
    }

    /// `route` has dropped a final slash, so `a/*` has to match `a` too.
    fn matches_path(&self, path: &str) -> bool {
        let folder = self.path.trim_end_matches('*').strip_suffix('/');
        matches_stars(&self.path, path) || folder.is_some_and(|folder| matches_stars(folder, path))
    }
}

fn matches_stars(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = (text.strip_prefix(start)).and_then(|rest| rest.strip_suffix(end));
    let after_pieces = inner.and_then(|inner| {
        (middle.split('*')).try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1))
    });
    after_pieces.is_some()
}
