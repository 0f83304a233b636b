//! `confine`: what the kernel lets a server's own code open and connect to.

mod egress;

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::egress::EgressAction;
use super::error::Fault;
use super::typed::Spanned;
use crate::model::Decision;
use crate::sanitise::printable;

const MAX_ENTRIES: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ConfineSource {
    /// The files and folders that it may read and run, besides what it needs to start.
    pub read: Option<Spanned<Vec<Spanned<String>>>>,
    /// Those that it may change, and read too.
    pub write: Option<Spanned<Vec<Spanned<String>>>>,
    /// The addresses or CIDRs that it may reach, each with a port or a range if need be.
    connect: Option<Spanned<Vec<Spanned<String>>>>,
    /// For its connections to cloud metadata and link-local addresses. `auto` is `block` for a
    /// server that fetches URLs for its caller, and `warn` for any other.
    metadata: Option<MetadataAction>,
    /// For its signals to other processes and its connections to their abstract Unix sockets. It
    /// applies along with `read` or `write`, from Linux 6.12.
    ipc: Option<IpcAction>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum IpcAction {
    Allow,
    Block,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum MetadataAction {
    Allow,
    Warn,
    Auto,
    Block,
}

/// The paths that one layer lets a server read and write, as typed: absolute, under `~`, or
/// relative to its working folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileGrant {
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Signals and abstract Unix sockets reach only the server and its descendants.
    #[serde(default)]
    pub blocks_ipc: bool,
}

/// A network and a range of ports. An IPv4-mapped address is always in its IPv4 form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub network: IpNet,
    pub ports: RangeInclusive<u16>,
}

/// The files and addresses to which the kernel keeps one server of one user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// One for each layer that has any. A path must be granted by all.
    pub files: Vec<FileGrant>,
    /// What every layer allows. `None` if none has a list.
    pub connect: Option<Vec<Destination>>,
    /// Allow, warn or block.
    pub metadata: Decision,
    /// What takes its place once the server is known to fetch URLs. It is never looser.
    fetcher_metadata: Decision,
    /// Metadata addresses that `connect` names, in every layer that has a rule on metadata.
    exempt: Vec<Destination>,
    /// Copied into each of `files`, since a layer may set it without listing a path.
    #[serde(default)]
    blocks_ipc: bool,
}

impl Default for Confinement {
    fn default() -> Self {
        Self {
            metadata: Decision::Warn,
            fetcher_metadata: Decision::Block,
            blocks_ipc: true,
            ..Self::LOOSEST
        }
    }
}

impl Confinement {
    pub(super) const LOOSEST: Self = Self {
        files: Vec::new(),
        connect: None,
        metadata: Decision::Allow,
        fetcher_metadata: Decision::Allow,
        exempt: Vec::new(),
        blocks_ipc: false,
    };

    pub(super) fn overlay(&mut self, source: &ConfineSource) -> Result<(), Fault> {
        if source.read.is_some() || source.write.is_some() {
            let mut grant = self.files.pop().unwrap_or_default();
            grant.read = entries(source.read.as_ref(), path)?.unwrap_or(grant.read);
            grant.write = entries(source.write.as_ref(), path)?.unwrap_or(grant.write);
            self.files.push(grant);
        }
        self.set_ipc((source.ipc).map_or(self.blocks_ipc, |ipc| ipc == IpcAction::Block));
        self.connect =
            entries(source.connect.as_ref(), Destination::parse)?.or(self.connect.take());
        let listed = self.connect.iter().flatten();
        self.exempt = listed
            .filter(|destination| destination.names_metadata())
            .cloned()
            .collect();
        (self.metadata, self.fetcher_metadata) = match source.metadata {
            None => (self.metadata, self.fetcher_metadata),
            Some(MetadataAction::Allow) => (Decision::Allow, Decision::Allow),
            Some(MetadataAction::Warn) => (Decision::Warn, Decision::Warn),
            Some(MetadataAction::Auto) => (Decision::Warn, Decision::Block),
            Some(MetadataAction::Block) => (Decision::Block, Decision::Block),
        };
        Ok(())
    }

    fn set_ipc(&mut self, blocks_ipc: bool) {
        self.blocks_ipc = blocks_ipc;
        (self.files.iter_mut()).for_each(|grant| grant.blocks_ipc = blocks_ipc);
    }

    /// Whether a server that fetches URLs has other rules than the rest.
    fn singles_out_fetchers(&self) -> bool {
        self.fetcher_metadata != self.metadata
    }

    /// The rules for a server that fetches URLs for its caller.
    pub fn for_fetcher(self) -> Self {
        Self {
            metadata: self.fetcher_metadata,
            ..self
        }
    }

    pub fn tighten(&mut self, later: &Self) {
        for grant in &later.files {
            let is_same = |own: &FileGrant| own.read == grant.read && own.write == grant.write;
            if !self.files.iter().any(is_same) {
                self.files.push(grant.clone());
            }
        }
        self.set_ipc(self.blocks_ipc || later.blocks_ipc);
        self.exempt = match (self.metadata, later.metadata) {
            (_, Decision::Allow) => std::mem::take(&mut self.exempt),
            (Decision::Allow, _) => later.exempt.clone(),
            _ => shared(&self.exempt, &later.exempt),
        };
        self.metadata = self.metadata.max(later.metadata);
        self.fetcher_metadata = self.fetcher_metadata.max(later.fetcher_metadata);
        self.connect = match (self.connect.take(), &later.connect) {
            (Some(own), Some(later)) => Some(shared(&own, later)),
            (own, later) => own.or_else(|| later.clone()),
        };
    }

    pub(super) fn explain(&self) -> Value {
        let connect = (self.connect.as_ref())
            .map(|list| Vec::from_iter(list.iter().map(ToString::to_string)));
        json!({
            "read": Vec::from_iter(self.files.iter().map(|grant| &grant.read)),
            "write": Vec::from_iter(self.files.iter().map(|grant| &grant.write)),
            "connect": connect,
            "metadata": if self.singles_out_fetchers() { "auto" } else { self.metadata.as_str() },
            "ipc": if self.blocks_ipc { "block" } else { "allow" },
        })
    }
}

fn shared(first: &[Destination], second: &[Destination]) -> Vec<Destination> {
    let both =
        (first.iter()).flat_map(|own| second.iter().filter_map(|other| own.shared_with(other)));
    // Leaving some out only refuses more.
    both.take(4 * MAX_ENTRIES).collect()
}

fn entries<T>(
    list: Option<&Spanned<Vec<Spanned<String>>>>,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<Option<Vec<T>>, Fault> {
    let Some(list) = list else {
        return Ok(None);
    };
    if list.value.len() > MAX_ENTRIES {
        return Err(Fault::at(
            list,
            format!("this list has more than {MAX_ENTRIES} entries"),
        ));
    }
    let entry = |entry: &Spanned<String>| {
        parse(&entry.value)
            .map_err(|why| Fault::at(entry, format!("`{}` {why}", printable(&entry.value))))
    };
    list.value
        .iter()
        .map(entry)
        .collect::<Result<_, _>>()
        .map(Some)
}

fn path(text: &str) -> Result<String, &'static str> {
    let text = text
        .strip_suffix("/**")
        .map_or(text, |folder| if folder.is_empty() { "/" } else { folder });
    match text.as_bytes() {
        [] => Err("is empty: write `.` for the server's working folder"),
        _ if text.contains(['\0', '*']) || text.len() > 4096 => {
            Err("is not a path: name a file or a folder, with no pattern")
        }
        [b'~', second, ..] if *second != b'/' => Err("names another user's home: write it out"),
        _ => Ok(text.into()),
    }
}

impl Destination {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "is not an address: write one such as `10.0.0.0/8`, `127.0.0.1:5432`, \
                            `[::1]:8000-8099` or `0.0.0.0/0:443`. The kernel sees no host names";
        let (address, ports) = match text.strip_prefix('[').map(|rest| rest.split_once(']')) {
            Some(Some((address, ""))) => (address, None),
            Some(Some((address, rest))) => (address, Some(rest.strip_prefix(':').ok_or(FORM)?)),
            Some(None) => return Err(FORM),
            None => match text
                .split_once(':')
                .filter(|(_, ports)| !ports.contains(':'))
            {
                Some((address, ports)) => (address, Some(ports)),
                None => (text, None),
            },
        };
        let network = address
            .parse::<IpNet>()
            .or_else(|_| address.parse::<IpAddr>().map(IpNet::from));
        let network = match network.map_err(|_| FORM)?.trunc() {
            IpNet::V6(mapped) if let Some(plain) = mapped.addr().to_ipv4_mapped() => {
                Ipv4Net::new(plain, mapped.prefix_len().saturating_sub(96))
                    .map_err(|_| FORM)?
                    .into()
            }
            network => network,
        };
        let ports = ports.map_or(Some(0..=u16::MAX), |ports| {
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            Some(first.parse().ok()?..=last.parse().ok()?)
        });
        let ports = ports.filter(|ports| !ports.is_empty());
        Ok(Self {
            network,
            ports: ports.ok_or("has no valid port: write `:443` or `:8000-8099`")?,
        })
    }

    fn shared_with(&self, other: &Self) -> Option<Self> {
        let network = match (self.network, other.network) {
            (wide, narrow) | (narrow, wide) if wide.contains(&narrow) => narrow,
            _ => return None,
        };
        let ports =
            *self.ports.start().max(other.ports.start())..=*self.ports.end().min(other.ports.end());
        (!ports.is_empty()).then_some(Self { network, ports })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = match (*self.ports.start(), *self.ports.end()) {
            (0, u16::MAX) => return self.network.fmt(formatter),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        match self.network {
            IpNet::V4(network) => write!(formatter, "{network}:{ports}"),
            IpNet::V6(network) => write!(formatter, "[{network}]:{ports}"),
        }
    }
}
