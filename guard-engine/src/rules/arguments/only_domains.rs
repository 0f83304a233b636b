//! `ssrf.only_domains`: the hosts that an argument may name.
//!
//! A host is judged as it is written. The addresses of a listed name need not be listed.

use super::ArgumentCheck;
use crate::detect::network::{Host, ONLY_DOMAINS, Scheme, Target};
use crate::policy::Enforcement;

impl ArgumentCheck<'_, '_> {
    /// For a URL that the server might connect to. What may be no host at all is left alone.
    pub(super) fn only_domains_of_possible(&mut self, target: &Target) {
        let is_host = |host: &&Host| match (host, target.scheme) {
            (Host::Address(_), _) => true,
            // `main.rs` is a file as often as a host.
            (_, Scheme::Missing) => false,
            // `memo://notes` and `s3://bucket` name no host.
            (Host::Name(name), Scheme::Other) => name.contains('.'),
            _ => true,
        };
        for host in target.hosts.iter().filter(is_host) {
            self.require_listed(Some(host));
        }
    }

    /// For a value whose purpose is to say where to connect. Every reading of it must be listed.
    pub(super) fn only_domains_of_requested(&mut self, text: &str, target: &Target) {
        if !self.inspector.rules.ssrf.has_only_domains() {
            return;
        }
        let text = text.trim();
        let is_relative = text.starts_with(['/', '.', '#', '?']) && !text.starts_with("//");
        let standard = match target.scheme {
            Scheme::Network => url::Url::parse(text),
            Scheme::Missing if !is_relative && text != "about:blank" => {
                url::Url::parse(&format!("http://{text}"))
            }
            _ => return,
        };
        if target.scheme == Scheme::Network && target.hosts.is_empty() {
            self.require_listed(None);
        }
        for host in &target.hosts {
            self.require_listed(Some(host));
        }
        // A lax client stops at the `;` of `docs.rs;.evil.example`, and a strict one does not.
        if let Some(host) = standard.as_ref().ok().and_then(url::Url::host_str) {
            self.require_listed(Host::parse(host).as_ref());
        }
    }

    fn require_listed(&mut self, host: Option<&Host>) {
        if !self.inspector.rules.ssrf.admits(host) {
            let added = (self.inspector.added()).filter(|added| !added.rules.ssrf.admits(host));
            self.about(None, host)
                .raise_as(added, ONLY_DOMAINS, Enforcement::Block);
        }
    }
}
