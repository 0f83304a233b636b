//! The address of a remote server, in the one spelling that entries are compared with.

use std::fmt;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::detect::network::MAX_NAME_BYTES;

/// How a remote server is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Http => 80,
            Self::Https => 443,
        }
    }
}

/// A server's URL, without credentials, query or fragment. Its path may still hold a token.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RemoteUrl {
    scheme: Scheme,
    host: String,
    port: u16,
    path: Option<String>,
}

impl RemoteUrl {
    /// Reads an http or https URL as clients do.
    pub fn parse(text: &str) -> Option<Self> {
        Self::of(&Url::parse(text).ok()?)
    }

    /// A TLS connection to this name, of which no request has been read.
    pub fn of_connection(host: &str, port: u16) -> Option<Self> {
        Some(Self {
            scheme: Scheme::Https,
            host: canonical_host(&url::Host::parse(host).ok()?.to_string())?,
            port,
            path: None,
        })
    }

    pub(super) fn of(url: &Url) -> Option<Self> {
        let scheme = match url.scheme() {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            _ => return None,
        };
        Some(Self {
            scheme,
            host: canonical_host(url.host_str()?)?,
            port: url.port_or_known_default()?,
            path: Some(url.path().into()),
        })
    }

    /// The same host, with the path of one request.
    pub fn with_path(&self, path: &str) -> Self {
        Self {
            path: path.split(['?', '#']).next().map(Into::into),
            ..self.clone()
        }
    }

    /// The same host, as a connection to it is known.
    pub fn without_path(self) -> Self {
        Self { path: None, ..self }
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// In small ASCII letters, with no final dot. An IPv6 address is in brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `None` if only the connection is known.
    pub fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// The host, with the port unless that is the scheme's own.
    pub fn authority(&self) -> String {
        match self.port == self.scheme.default_port() {
            true => self.host.clone(),
            false => format!("{}:{}", self.host, self.port),
        }
    }

    /// The URL up to its path.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme.as_str(), self.authority())
    }

    /// Whether the host is an IP address, which a TLS client does not send as a name.
    pub fn is_address(&self) -> bool {
        self.host.starts_with('[') || self.host.parse::<std::net::Ipv4Addr>().is_ok()
    }
}

impl fmt::Display for RemoteUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.origin(), self.path().unwrap_or_default())
    }
}

/// The URL standard lets a host have characters, such as `$` and `{`, that no name in DNS has.
fn canonical_host(host: &str) -> Option<String> {
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        (1..=63).contains(&label.len()) && label.bytes().all(is_plain)
    };
    let is_name = host.len() <= MAX_NAME_BYTES && host.split('.').all(is_label);
    (is_name || host.starts_with('[')).then(|| host.into())
}
