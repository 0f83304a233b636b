//! The `ssrf` section.

use std::sync::Arc;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Enforcement;
use super::error::Fault;
use super::patterns::{Case, Patterns, is_literal};
use super::typed::Spanned;
use crate::detect::network::{Host, Zone};
use crate::sanitise::printable;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SsrfSource {
    /// For cloud metadata, link-local addresses, dangerous schemes and `block_domains`.
    action: Option<Enforcement>,
    /// For addresses on a private network.
    private: Option<Enforcement>,
    /// For this host's own addresses.
    loopback: Option<Enforcement>,
    /// Whether a name is looked up and judged by its addresses.
    resolve: Option<bool>,
    /// For a name whose look-up fails. It is never less than a `hold` or `block` for private or
    /// loopback addresses, or for a range on `block_domains`.
    unresolved: Option<Enforcement>,
    /// Hosts and ranges that are exempt. It does not restrict.
    pub allow_domains: Option<Vec<Spanned<String>>>,
    /// Hosts, with their subdomains, and ranges that get `action`.
    pub block_domains: Option<Vec<Spanned<String>>>,
    /// Hosts and ranges that an argument may name. Any other is refused, whatever `action` is.
    pub only_domains: Option<Vec<Spanned<String>>>,
}

/// The `ssrf` section, compiled.
#[derive(Clone, Debug)]
pub struct SsrfRules {
    /// For all but private and loopback addresses.
    pub action: Enforcement,
    pub(super) private: Enforcement,
    pub(super) loopback: Enforcement,
    pub(super) resolve: bool,
    pub(super) unresolved: Enforcement,
    /// One for each layer that has one. Only a host that is on all is exempt.
    allowed: Vec<Arc<Hosts>>,
    blocked: Vec<Arc<Hosts>>,
    /// One for each layer that has one. A host must be on all.
    only: Vec<Arc<Hosts>>,
}

impl Default for SsrfRules {
    fn default() -> Self {
        Self {
            action: Enforcement::Block,
            private: Enforcement::Warn,
            loopback: Enforcement::Warn,
            resolve: true,
            unresolved: Enforcement::Warn,
            allowed: vec![Arc::default()],
            blocked: Vec::new(),
            only: Vec::new(),
        }
    }
}

impl SsrfRules {
    pub(super) fn overlay(&mut self, source: &SsrfSource) -> Result<(), Fault> {
        self.action = source.action.unwrap_or(self.action);
        self.private = source.private.unwrap_or(self.private);
        self.loopback = source.loopback.unwrap_or(self.loopback);
        self.resolve = source.resolve.unwrap_or(self.resolve);
        self.unresolved = source.unresolved.unwrap_or(self.unresolved);
        if let Some(allowed) = &source.allow_domains {
            self.allowed = vec![Hosts::compile(allowed, Subdomains::Excluded)?];
        }
        if let Some(only) = &source.only_domains {
            self.only = vec![Hosts::compile(only, Subdomains::Excluded)?];
        }
        if let Some(blocked) = &source.block_domains {
            self.blocked
                .push(Hosts::compile(blocked, Subdomains::Included)?);
        }
        Ok(())
    }

    pub(super) fn loosest() -> Self {
        Self {
            action: Enforcement::Allow,
            private: Enforcement::Allow,
            loopback: Enforcement::Allow,
            resolve: false,
            unresolved: Enforcement::Allow,
            allowed: Vec::new(),
            blocked: Vec::new(),
            only: Vec::new(),
        }
    }

    pub(super) fn tighten_actions(&mut self, later: &Self) {
        self.action = self.action.max(later.action);
        self.private = self.private.max(later.private);
        self.loopback = self.loopback.max(later.loopback);
        self.resolve |= later.resolve;
        self.unresolved = self.unresolved.max(later.unresolved);
    }

    pub(super) fn tighten_lists(&mut self, later: &Self) {
        self.allowed.extend_from_slice(&later.allowed);
        self.blocked.extend_from_slice(&later.blocked);
        self.only.extend_from_slice(&later.only);
    }

    pub fn action_for(&self, zone: Zone) -> Enforcement {
        match zone {
            Zone::Private => self.private,
            Zone::Loopback => self.loopback,
            Zone::LinkLocal | Zone::Metadata => self.action,
        }
    }

    fn actions(&self) -> [Enforcement; 3] {
        [self.action, self.private, self.loopback]
    }

    pub fn looks_up_names(&self) -> bool {
        self.resolve && self.actions() != [Enforcement::Allow; 3]
    }

    /// Whether the answer to a look-up could call for an approver.
    pub fn may_hold(&self) -> bool {
        self.unresolved == Enforcement::Hold || self.actions().contains(&Enforcement::Hold)
    }

    /// The kernel backs the rule on metadata addresses. Nothing backs those on other addresses, so
    /// where they stop a call, a name that cannot be checked is stopped too.
    pub fn action_for_unresolved(&self) -> Enforcement {
        let blocks_ranges = self.blocked.iter().any(|list| !list.ranges.is_empty());
        let unbacked = [self.private, self.loopback].into_iter();
        (unbacked.chain(blocks_ranges.then_some(self.action)))
            .filter(|action| *action > Enforcement::Warn)
            .fold(self.unresolved, Enforcement::max)
    }

    pub fn exempts(&self, host: &Host) -> bool {
        self.allowed.iter().all(|list| list.contains(host))
    }

    pub fn has_only_domains(&self) -> bool {
        !self.only.is_empty()
    }

    /// Whether `only_domains` lets a host through. `None` is one that cannot be read, and so is on
    /// no list.
    pub fn admits(&self, host: Option<&Host>) -> bool {
        (self.only.iter()).all(|list| host.is_some_and(|host| list.contains(host)))
    }

    pub fn blocks(&self, host: &Host) -> bool {
        self.blocked.iter().any(|list| list.contains(host))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subdomains {
    Excluded,
    Included,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Hosts {
    names: Vec<(String, Subdomains)>,
    patterns: Vec<Patterns>,
    ranges: Vec<IpNet>,
}

impl Hosts {
    pub fn compile(
        entries: &[Spanned<String>],
        subdomains: Subdomains,
    ) -> Result<Arc<Self>, Fault> {
        let mut hosts = Self::default();
        let mut patterns = Vec::new();
        for entry in entries {
            let text = entry.value.as_str();
            let has_port = text.matches(':').count() == 1;
            // As a glob, `10.0.*` would match `10.0.evil.example`.
            let is_name_like = text == "*" || text.contains(char::is_alphabetic);
            match (text.parse::<IpNet>(), Host::parse(text)) {
                (Ok(range), _) => hosts.ranges.push(range),
                _ if !is_literal(text) && is_name_like && !text.contains("://") => {
                    patterns.push(entry.clone());
                }
                (_, Some(Host::Address(address))) if !has_port => hosts.ranges.push(address.into()),
                (_, Some(Host::Name(name))) if !has_port => hosts.names.push((name, subdomains)),
                _ => {
                    let cause = format!(
                        "`{}` is not a host: give a name, a pattern such as `*.example.com`, an \
                         address or a range such as `10.0.0.0/8`, with no scheme or port",
                        printable(text)
                    );
                    return Err(Fault::at(entry, cause));
                }
            }
        }
        if !patterns.is_empty() {
            let without_root = |glob: &str| glob.trim_end_matches('.').to_owned();
            (hosts.patterns).push(Patterns::list(&patterns, Case::Ignored, without_root)?);
        }
        Ok(Arc::new(hosts))
    }

    pub fn contains(&self, host: &Host) -> bool {
        let name = match host {
            Host::Address(address) => return self.ranges.iter().any(|net| net.contains(address)),
            Host::Name(name) => name,
        };
        let is_listed = |(listed, subdomains): &(String, Subdomains)| {
            name.strip_suffix(listed.as_str()).is_some_and(|rest| {
                rest.is_empty() || (*subdomains == Subdomains::Included && rest.ends_with('.'))
            })
        };
        self.names.iter().any(is_listed) || self.patterns.iter().any(|list| list.matches(name))
    }
}
