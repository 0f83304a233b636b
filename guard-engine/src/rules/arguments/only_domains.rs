//! `ssrf.only_domains`: the hosts that an argument may name.
//!
//! A host is judged as it is written. The addresses of a listed name need not be listed.

use super::ArgumentCheck;
use crate::detect::network::{Host, MAX_NAME_BYTES, ONLY_DOMAINS, Scheme, Target};
use crate::normalise::words::is_one_word;
use crate::policy::{Enforcement, EvidenceLevel};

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
        let standard = match target.scheme {
            Scheme::Network => url::Url::parse(text),
            // A browser takes `/\evil.example` to another host.
            Scheme::Missing if text.starts_with(['/', '\\', '.', '#', '?']) => {
                let base = url::Url::parse("http://base.invalid/");
                let joined = base.and_then(|base| base.join(text));
                if joined
                    .as_ref()
                    .is_ok_and(|url| url.host_str() == Some("base.invalid"))
                {
                    return;
                }
                joined
            }
            Scheme::Missing if text != "about:blank" => url::Url::parse(&format!("http://{text}")),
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

    /// For `git@host:path`, which is how git and scp name a remote.
    pub(super) fn only_domains_of_remote(&mut self, text: &str) {
        let host = (text.trim().split_once(':')).and_then(|(login, _)| login.split_once('@'));
        let host = host
            .filter(|(user, host)| is_one_word(text) && !user.contains('/') && host.contains('.'));
        if let Some(host) = host.and_then(|(_, host)| Host::parse(host)) {
            self.require_listed(Some(&host));
        }
    }

    fn require_listed(&mut self, host: Option<&Host>) {
        const MAX_JUDGED: usize = 32;
        let judged = &mut self.report.judged_hosts;
        if self.inspector.evidence != EvidenceLevel::Off && judged.len() < MAX_JUDGED {
            let is_new =
                |host: &&Host| host.to_string().len() <= MAX_NAME_BYTES && !judged.contains(host);
            judged.extend(host.filter(is_new).cloned());
        }
        if !self.inspector.rules.ssrf.admits(host) {
            let added = (self.inspector.added()).filter(|added| !added.rules.ssrf.admits(host));
            self.about(None, host)
                .raise_as(added, ONLY_DOMAINS, Enforcement::Block);
        }
    }
}
