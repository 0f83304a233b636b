//! One host, in any spelling, and what its text alone says about where it is.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use percent_encoding::percent_decode_str;

use super::address::Zone;

/// The longest name that DNS allows.
pub const MAX_NAME_BYTES: usize = 253;

const METADATA_NAMES: &[&str] = &[
    "api.metadata.cloud.ibm.com",
    "instance-data.ec2.internal",
    "metadata.azure.internal",
    "metadata.goog",
    "metadata.google.internal",
    "metadata.packet.net",
    "metadata.platformequinix.com",
    "metadata.tencentyun.com",
];

/// Every name under these leads to 127.0.0.1.
const LOOPBACK_DOMAINS: &[&str] = &[
    "ip6-localhost",
    "ip6-loopback",
    "localhost",
    "localhost.localdomain",
    "localtest.me",
    "lvh.me",
    "vcap.me",
];

const PRIVATE_DOMAINS: &[&str] = &[
    "home.arpa",
    "internal",
    "lan",
    "local",
    "localdomain",
    "svc",
];

/// These answer with whatever address the name spells.
const ECHO_DOMAINS: &[&str] = &[
    "1u.ms",
    "backname.io",
    "nip.io",
    "rbndr.us",
    "sslip.io",
    "traefik.me",
    "xip.io",
];

/// The host of a URL: an IP address or a DNS name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Address(IpAddr),
    /// In lower-case ASCII, with no dot at its end.
    Name(String),
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(formatter),
            Self::Name(name) => name.fmt(formatter),
        }
    }
}

impl Host {
    /// Reads a host with an optional port, as the most willing client would.
    pub fn parse(text: &str) -> Option<Self> {
        let decoded = || percent_decode_str(text).decode_utf8_lossy();
        if let Some(address) = ipv6(text).or_else(|| ipv6(&decoded())) {
            return Some(Self::Address(address.to_canonical()));
        }
        let text = text.split(':').next()?.trim_end_matches('.');
        match url::Host::parse(text) {
            Ok(url::Host::Ipv4(address)) => Some(Self::Address(address.into())),
            Ok(url::Host::Ipv6(address)) => Some(Self::Address(address.into())),
            Ok(url::Host::Domain(name)) => {
                let name = name.trim_end_matches('.');
                // A template such as `{host}` passes the URL standard, and no resolver.
                let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
                (!name.is_empty() && name.chars().all(is_legal)).then(|| Self::Name(name.into()))
            }
            // Some parsers let a number wrap round, or read `0169` as decimal.
            Err(_) => {
                let wrapped = text.parse::<u64>().ok().map(|n| Ipv4Addr::from(n as u32));
                let address = wrapped.or_else(|| decimal_quad(text.split('.')))?;
                Some(Self::Address(address.into()))
            }
        }
    }

    /// The address of `010.0.0.1` to a client that knows no octal.
    pub(super) fn in_decimal(text: &str) -> Option<Self> {
        let address = decimal_quad(text.split(':').next()?.split('.'))?;
        Some(Self::Address(address.into()))
    }

    /// Where the host is, as far as can be told without a look-up.
    pub fn zone(&self) -> Option<Zone> {
        let name = match self {
            Self::Address(address) => return Zone::of(*address),
            Self::Name(name) => name.as_str(),
        };
        let under = |domains: &[&str]| domains.iter().any(|domain| is_under(name, domain));
        let spelled = spelled_zone(name, under(ECHO_DOMAINS));
        let named = match () {
            () if under(METADATA_NAMES) => Some(Zone::Metadata),
            () if under(LOOPBACK_DOMAINS) => Some(Zone::Loopback),
            () if name.contains('.') && under(PRIVATE_DOMAINS) => Some(Zone::Private),
            () => None,
        };
        named.max(spelled)
    }

    /// Where a name with no dot is, if a URL has it: only the local network can define one.
    pub fn zone_of_single_label(&self) -> Option<Zone> {
        match self {
            Self::Name(name) if name == "metadata" || name == "instance-data" => {
                Some(Zone::Metadata)
            }
            Self::Name(name) if !name.contains('.') => Some(Zone::Private),
            _ => None,
        }
    }
}

fn is_under(name: &str, domain: &str) -> bool {
    (name.strip_suffix(domain)).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// With or without brackets, a zone id and a port.
fn ipv6(text: &str) -> Option<Ipv6Addr> {
    let text = text.strip_prefix('[').unwrap_or(text);
    text.split([']', '%']).next()?.parse().ok()
}

fn decimal_quad<'a>(mut parts: impl Iterator<Item = &'a str>) -> Option<Ipv4Addr> {
    let mut octet = || parts.next()?.parse::<u8>().ok();
    let address = Ipv4Addr::new(octet()?, octet()?, octet()?, octet()?);
    parts.next().is_none().then_some(address)
}

/// The worst address that a name spells. Anyone can run a service like nip.io, but in other
/// domains four numbers are often a version, so there only link-local ones count.
fn spelled_zone(name: &str, is_echoed: bool) -> Option<Zone> {
    if name.len() > MAX_NAME_BYTES || !name.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let parts: Vec<&str> = name.split(['.', '-']).collect();
    let quads = parts.windows(4);
    let quads = quads.filter_map(|quad| decimal_quad(quad.iter().copied()));
    let worst = quads.filter_map(|quad| Zone::of(quad.into())).max();
    if !is_echoed {
        return worst.filter(|&zone| zone >= Zone::LinkLocal);
    }
    let hex = parts.iter().filter(|part| part.len() == 8);
    let hex = hex.filter_map(|part| u32::from_str_radix(part, 16).ok());
    let dashed = name
        .split('.')
        .filter_map(|label| ipv6(&label.replace('-', ":")));
    let others = (hex.map(|number| IpAddr::V4(number.into()))).chain(dashed.map(IpAddr::V6));
    worst.max(others.filter_map(Zone::of).max())
}
