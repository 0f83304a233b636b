//! The `ssrf` section.

use ipnet::IpNet;
use serde::Deserialize;

use super::Enforcement;
use super::error::Fault;
use super::patterns::{Case, Patterns, is_literal};
use super::typed::Spanned;
use crate::detect::network::{Host, Zone};
use crate::printable;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SsrfSource {
    action: Option<Enforcement>,
    private: Option<Enforcement>,
    loopback: Option<Enforcement>,
    resolve: Option<bool>,
    allow_domains: Option<Vec<Spanned<String>>>,
    block_domains: Option<Vec<Spanned<String>>>,
}

#[derive(Clone, Debug)]
pub struct SsrfRules {
    /// For all but private and loopback addresses.
    pub action: Enforcement,
    private: Enforcement,
    loopback: Enforcement,
    resolve: bool,
    allowed: Hosts,
    blocked: Hosts,
}

impl Default for SsrfRules {
    fn default() -> Self {
        Self {
            action: Enforcement::Block,
            private: Enforcement::Warn,
            loopback: Enforcement::Warn,
            resolve: true,
            allowed: Hosts::default(),
            blocked: Hosts::default(),
        }
    }
}

impl SsrfRules {
    pub(super) fn overlay(&mut self, source: &SsrfSource) -> Result<(), Fault> {
        self.action = source.action.unwrap_or(self.action);
        self.private = source.private.unwrap_or(self.private);
        self.loopback = source.loopback.unwrap_or(self.loopback);
        self.resolve = source.resolve.unwrap_or(self.resolve);
        if let Some(allowed) = &source.allow_domains {
            self.allowed = Hosts::default();
            self.allowed.add(allowed, Subdomains::Excluded)?;
        }
        let blocked = source.block_domains.as_deref().unwrap_or_default();
        self.blocked.add(blocked, Subdomains::Included)
    }

    pub fn action_for(&self, zone: Zone) -> Enforcement {
        match zone {
            Zone::Private => self.private,
            Zone::Loopback => self.loopback,
            Zone::LinkLocal | Zone::Metadata => self.action,
        }
    }

    /// The strictest action that a name's addresses could call for: a failed look-up gets it.
    pub fn action_for_unknown(&self) -> Enforcement {
        match self.resolve {
            true => self.action.max(self.private).max(self.loopback),
            false => Enforcement::Allow,
        }
    }

    pub fn exempts(&self, host: &Host) -> bool {
        self.allowed.contains(host)
    }

    pub fn blocks(&self, host: &Host) -> bool {
        self.blocked.contains(host)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subdomains {
    Excluded,
    Included,
}

#[derive(Clone, Debug, Default)]
struct Hosts {
    names: Vec<(String, Subdomains)>,
    patterns: Vec<Patterns>,
    ranges: Vec<IpNet>,
}

impl Hosts {
    fn add(&mut self, entries: &[Spanned<String>], subdomains: Subdomains) -> Result<(), Fault> {
        let mut patterns = Vec::new();
        for entry in entries {
            let text = entry.value.as_str();
            let has_port = text.matches(':').count() == 1;
            // As a glob, `10.0.*` would match `10.0.evil.example`.
            let is_name_like = text == "*" || text.contains(char::is_alphabetic);
            match (text.parse::<IpNet>(), Host::parse(text)) {
                (Ok(range), _) => self.ranges.push(range),
                _ if !is_literal(text) && is_name_like && !text.contains("://") => {
                    patterns.push(entry.clone());
                }
                (_, Some(Host::Address(address))) if !has_port => self.ranges.push(address.into()),
                (_, Some(Host::Name(name))) if !has_port => self.names.push((name, subdomains)),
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
            (self.patterns).push(Patterns::list(&patterns, Case::Ignored, without_root)?);
        }
        Ok(())
    }

    fn contains(&self, host: &Host) -> bool {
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
