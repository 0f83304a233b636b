//! Where an argument or a resource's URI would make the server connect.

use super::injection::is_document;
use super::walk::Argument;
use super::{ArgumentCheck, command};
use crate::cause::Cause;
use crate::detect::network::{
    self, DOMAIN, Host, MAX_NAME_BYTES, SCHEME, Scheme, Target, UNRESOLVED, Zone,
};
use crate::detect::path::decoded;
use crate::detect::purpose::Purpose::{
    self, Code, Command, Name, Operand, Options, Path, Prose, Search, Unknown, Uri, Url,
};
use crate::model::{Answer, Lookup, Question};
use crate::normalise::readings;
use crate::normalise::words::{first_word, is_one_word};
use crate::policy::Enforcement;

/// How likely it is that the server connects to a host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// That is what the value is for. A name is looked up.
    Requested,
    /// It might. Only what the policy blocks is raised, and nothing is looked up.
    Possible,
}

impl ArgumentCheck<'_, '_> {
    pub(super) fn addresses(&mut self, argument: Argument<'_>) {
        let Argument { text, purpose, .. } = argument;
        let is_url = || starts_with_scheme(&decoded(first_word(text).0));
        let is_all_url = || is_one_word(text) && is_url();
        if matches!(purpose, Name | Operand | Path | Unknown) {
            self.only_domains_of_remote(text);
        }
        match purpose {
            // A page that the agent has made. The rules on paths still judge its file.
            Url | Uri if argument.traits.browses && is_own_page(text) => self.own_page(text),
            Url | Uri | Purpose::Host => {
                let scheme = self.url(text, Use::Requested);
                // With an allow list, the policy has said which files are meant to be read.
                let is_vouched = purpose != Url || self.inspector.rules.paths.vouches_for_files;
                if scheme == Scheme::File && !is_vouched {
                    self.raise(SCHEME, self.inspector.rules.ssrf.action);
                }
            }
            Path | Operand | Unknown if is_url() => drop(self.url(text, Use::Requested)),
            Operand | Unknown if is_bare_host(text) => drop(self.url(text, Use::Possible)),
            Unknown if !is_document(text) => self.embedded_urls(text),
            Prose | Search if argument.traits.fetches && !is_document(text) => {
                self.embedded_urls(text)
            }
            Name | Prose | Search if is_all_url() => drop(self.url(text, Use::Possible)),
            Options | Command if is_all_url() => drop(self.url(text, Use::Possible)),
            Command => {
                for word in command::destinations(text) {
                    if is_bare_host(word) {
                        self.url(word, Use::Possible);
                    } else {
                        self.embedded_urls(word);
                    }
                }
            }
            Code => self.embedded_urls(text),
            _ => {}
        }
    }

    /// Most schemes of resources are the server's own, and their "hosts" are plain words.
    pub(super) fn resource_address(&mut self, uri: &str) {
        let start = uri.trim_start().get(..4).unwrap_or_default();
        let is_web = start.eq_ignore_ascii_case("http");
        self.url(
            uri,
            if is_web {
                Use::Requested
            } else {
                Use::Possible
            },
        );
    }

    fn own_page(&mut self, url: &str) {
        self.embedded_urls(url);
        // A page can leave the scheme out of a link.
        readings(url, |reading| {
            for opening in ["=//", "\"//", "'//", "(//"] {
                if reading.text.contains(opening) {
                    for target in network::embedded(&reading.text.replace(opening, " http://")) {
                        self.hosts(&target, Use::Possible);
                    }
                }
            }
        });
        if (decoded(url).to_ascii_lowercase().get(1..)).is_some_and(|rest| rest.contains("file:/"))
        {
            self.raise(SCHEME, self.inspector.rules.ssrf.action);
        }
    }

    fn url(&mut self, text: &str, usage: Use) -> Scheme {
        let target = Target::of(text);
        self.target(&target, usage);
        if usage == Use::Requested {
            self.only_domains_of_requested(text, &target);
        }
        let plain = decoded(text);
        if plain != text {
            self.target(&Target::of(&plain), Use::Possible);
        }
        // A redirector or a proxy fetches the URL in its query.
        let first = text.find("://").map_or(0, |at| at + "://".len());
        self.embedded_urls(text.get(first..).unwrap_or_default());
        target.scheme
    }

    fn embedded_urls(&mut self, text: &str) {
        readings(text, |reading| {
            for target in network::embedded(reading.text) {
                self.hosts(&target, Use::Possible);
            }
        });
    }

    fn target(&mut self, target: &Target, usage: Use) {
        self.hosts(target, usage);
        if matches!(target.scheme, Scheme::Script | Scheme::Dangerous) {
            self.raise(SCHEME, self.inspector.rules.ssrf.action);
        }
    }

    fn hosts(&mut self, target: &Target, usage: Use) {
        for host in &target.misreadings {
            self.about(None, Some(host))
                .host(host, target.scheme, Use::Possible);
        }
        for host in &target.hosts {
            self.about(None, Some(host))
                .host(host, target.scheme, usage);
        }
        self.only_domains_of_possible(target);
    }

    fn host(&mut self, host: &Host, scheme: Scheme, usage: Use) {
        let rules = &self.inspector.rules.ssrf;
        if rules.blocks(host) {
            let added = self
                .inspector
                .added()
                .filter(|added| added.rules.ssrf.blocks(host));
            self.raise_as(added, DOMAIN, rules.action);
        }
        if rules.exempts(host) {
            return;
        }
        let local = host.zone_of_single_label();
        let zone = host.zone().or(local.filter(|_| scheme == Scheme::Network));
        if let Some(zone) = zone {
            self.zone(zone, usage);
        }
        // A name that says it is private can still lead somewhere worse.
        if let Host::Name(name) = host
            && usage == Use::Requested
            && zone <= Some(Zone::Private)
            && matches!(scheme, Scheme::Network | Scheme::Missing)
            && rules.looks_up_names()
        {
            // A name with no dot may be an alias, or be known only inside the server's container.
            let failure = local.is_none().then_some(UNRESOLVED);
            self.resolve(name, failure);
        }
    }

    fn zone(&mut self, zone: Zone, usage: Use) {
        let action = self.inspector.rules.ssrf.action_for(zone);
        if usage == Use::Requested || zone >= Zone::LinkLocal || action == Enforcement::Block {
            self.raise(zone.cause(), action);
        }
    }

    fn resolve(&mut self, name: &str, failure: Option<&Cause>) {
        let rules = &self.inspector.rules.ssrf;
        let lookup = if name.len() <= MAX_NAME_BYTES {
            self.ask(Question::Addresses(name.to_owned()))
        } else {
            // Nothing can resolve it, the server included.
            return;
        };
        match lookup {
            Lookup::Answered(Answer::Addresses { host, addresses }) if host == name => {
                for &address in addresses {
                    let host = Host::Address(address.to_canonical());
                    self.host(&host, Scheme::Network, Use::Requested);
                }
            }
            Lookup::Answered(_) => failure
                .into_iter()
                .for_each(|cause| self.raise(cause, rules.action_for_unresolved())),
            Lookup::Unasked | Lookup::Offline => {}
        }
    }
}

/// A page that is written out in its URL, or a local file of a kind that is made to be looked at.
fn is_own_page(url: &str) -> bool {
    let is_viewable = |url: url::Url| {
        let extension = url.path().rsplit_once('.').map(|(_, extension)| extension);
        let kinds = [
            "gif", "htm", "html", "jpeg", "jpg", "pdf", "png", "svg", "webp", "xhtml",
        ];
        url.host().is_none()
            && !decoded(url.path()).contains('\0')
            && extension.is_some_and(|extension| {
                kinds
                    .iter()
                    .any(|kind| extension.eq_ignore_ascii_case(kind))
            })
    };
    url.starts_with("data:text/html")
        || (url.starts_with("file:") && url::Url::parse(url).is_ok_and(is_viewable))
}

/// `https://a`, `http:/a` or git's `ext::a`, but not `C:/a` or the volume `a.d/b:/c`.
pub(super) fn starts_with_scheme(word: &str) -> bool {
    word.split_once(':').is_some_and(|(name, rest)| {
        let is_lenient = ["http", "https"]
            .iter()
            .any(|web| name.eq_ignore_ascii_case(web));
        !name.contains('/') && (rest.contains("//") || is_lenient || word.starts_with("ext::"))
    })
}

/// `169.254.169.254/latest` or `[::1]:80`, but not a number, a version or a word.
fn is_bare_host(text: &str) -> bool {
    let host = text.trim().split('/').next().unwrap_or_default();
    let marks = |mark| host.matches(mark).count();
    let is_dotted = marks('.') >= 3 || (marks('.') > 0 && host.contains(char::is_alphabetic));
    let is_local = host == "localhost" || host.starts_with("localhost:");
    (is_dotted || is_local || host.contains("::")) && !host.contains([' ', '@'])
}
