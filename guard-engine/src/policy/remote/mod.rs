//! Remote servers: the `remote` key, and the entries that a URL falls under.

mod pattern;
mod url;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::pattern::UrlPattern;
pub use self::url::{RemoteUrl, Scheme};
use super::choice::Entries;
use super::{Launch, ProcessPolicy, ServerPolicy, names};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RemoteSource {
    /// What happens to a connection to a named host that cannot be decrypted, as when the client
    /// does not trust the host's root.
    pub untrusted: Option<Untrusted>,
}

/// What happens to a connection to a named host that cannot be decrypted.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Untrusted {
    /// It goes through unread, and is recorded as a gap.
    #[default]
    Pass,
    /// It is refused.
    Refuse,
}

impl ProcessPolicy {
    /// `remote.untrusted`.
    pub fn untrusted(&self) -> Untrusted {
        self.untrusted
    }

    /// The `match.url` of every entry that has one.
    pub fn url_patterns(&self) -> impl Iterator<Item = &UrlPattern> {
        self.servers().filter_map(ServerPolicy::url)
    }

    /// The names that `trust install` makes roots for. A host whose every path is denied to
    /// everyone is refused unread, so it needs none.
    pub fn hosts_to_inspect(&self) -> BTreeSet<&str> {
        let is_reachable = |origin: &&RemoteUrl| {
            let name = self.name_for_url(origin, "", &[]);
            let mut matching = self.url_patterns().filter(|url| url.matches(origin));
            self.launch_with(&name, |_| false) == Launch::Allow
                || self.may_observe(&name)
                || !matching.any(UrlPattern::is_for_whole_host)
        };
        let inspectable = self.url_patterns().filter(|url| url.is_inspectable());
        let origins = inspectable.map(UrlPattern::origin).filter(is_reachable);
        origins.map(RemoteUrl::host).collect()
    }

    /// Whether some entry matches the URL or, if it has no path, some URL on its host.
    pub fn names_url(&self, url: &RemoteUrl) -> bool {
        self.url_patterns().any(|pattern| pattern.matches(url))
    }

    /// The name of the server at `url` for this user: that of its entries, or else its host.
    ///
    /// Pass it to [`Self::launch`] and [`Self::mode_for`].
    pub fn name_for_url(&self, url: &RemoteUrl, user: &str, groups: &[String]) -> String {
        self.name_for(&url.authority(), &self.entries_for_url(url, user, groups))
    }

    /// Of each layer, the narrowest entry that matches; among equals one that is enforced, then one
    /// that denies the launch, then the first.
    ///
    /// A connection whose path is not known gets an entry that denies only if every entry that its
    /// requests could fall under does.
    pub fn entries_for_url(
        &self,
        url: &RemoteUrl,
        user: &str,
        groups: &[String],
    ) -> Vec<&ServerPolicy> {
        let denies = |server: &ServerPolicy| self.denies(server, user, groups);
        let mut matches: Vec<_> = (self.servers())
            .filter_map(|server| Some((server, server.url().filter(|own| own.matches(url))?)))
            .collect();
        matches.sort_by_cached_key(|(server, pattern)| {
            let mode = self.mode_for(server.name(), user, groups);
            let rank = (pattern.narrowness(), mode, denies(server));
            (server.layer(), Reverse(rank))
        });
        let layers = matches.chunk_by(|(one, _), (other, _)| one.layer() == other.layer());
        let best = layers.filter_map(|layer| {
            let narrowest = layer.first()?;
            if url.path().is_some() {
                return Some(narrowest.0);
            }
            // An entry for the whole host hides every wider one.
            let whole = (layer.iter()).position(|(_, pattern)| pattern.is_for_whole_host());
            let (paths, wider) = layer.split_at(whole.unwrap_or(layer.len()));
            let mut reachable = wider.first().into_iter().chain(paths);
            let allowed = reachable.find(|(server, _)| !denies(server));
            Some(allowed.or(wider.first()).unwrap_or(narrowest).0)
        });
        best.collect()
    }

    /// The name for a server that `wrap` or the gateway calls `declared`, and that stands for `url`.
    ///
    /// In the first layer, an entry called `declared` goes before one for the URL, unless that
    /// denies the launch. Later layers apply both.
    pub fn name_for_declared(
        &self,
        declared: &str,
        url: Option<&RemoteUrl>,
        user: &str,
        groups: &[String],
    ) -> String {
        let entries = url.map_or(Vec::new(), |url| self.entries_for_url(url, user, groups));
        let (first, later): (Vec<_>, Vec<_>) =
            (entries.into_iter()).partition(|server| server.layer() == 0);
        let has_own_entry = self.first_tier.entry(declared).is_some();
        // A denial that is only observed must not take a server from an entry that is enforced.
        let own_mode = self.mode_for(declared, user, groups);
        let outranks = |server: &ServerPolicy| {
            self.denies(server, user, groups)
                && self.mode_for(server.name(), user, groups) >= own_mode
        };
        let leader = (first.first())
            .filter(|server| !has_own_entry || outranks(server))
            .map_or(declared, |server| server.name());
        let is_listed_later = self
            .later_tiers
            .iter()
            .any(|tier| tier.entry(declared).is_some());
        let mut parts = vec![leader];
        let others = later.into_iter().map(ServerPolicy::name);
        for name in others.chain(is_listed_later.then_some(declared)) {
            if !parts.contains(&name) {
                parts.push(name);
            }
        }
        names::joined(&parts)
    }

    fn denies(&self, server: &ServerPolicy, user: &str, groups: &[String]) -> bool {
        self.launch(server.name(), user, groups) == Launch::Deny
    }
}
