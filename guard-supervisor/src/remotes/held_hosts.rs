//! Tells the probes which hosts' connections must wait: only those that may be refused or inspected.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use guard_common::HostKey;
use guard_engine::{ProcessPolicy, RemoteUrl, Scheme, Untrusted};
use guard_host::{sync::lock, trust::Trust};

use crate::probes::Probes;

/// The policy, the hosts with a root, and the hosts in each user's configurations.
type Sources = (Arc<ProcessPolicy>, Arc<Trust>, Vec<(u32, RemoteUrl)>);

/// The kernel's table of held hosts.
pub struct HeldHosts {
    pub probes: &'static Probes,
    pub installed: Mutex<HashSet<HostKey>>,
}

impl HeldHosts {
    /// `sources` is called under the lock, so that the last update has the newest of each.
    pub(super) fn update(&self, sources: impl FnOnce() -> Sources) {
        let mut installed = lock(&self.installed);
        let (policy, trust, configured) = sources();
        let mut wanted = Vec::from_iter(named_hosts(&policy, &trust));
        let refuses_unnamed = may_refuse_unnamed(&policy) && !self.probes.is_named_only;
        if refuses_unnamed {
            let key = |(uid, url): &(u32, RemoteUrl)| HostKey::new(url.host(), url.port(), *uid);
            wanted.extend(configured.iter().map(key));
        }
        let maps = &self.probes.hellos;
        let kept = HashSet::<_>::from_iter(&wanted);
        for stale in installed.extract_if(|key| !kept.contains(key)) {
            maps.held_hosts.remove(stale);
        }
        wanted.retain(|key| !installed.contains(key));
        let added = wanted.into_iter().try_for_each(|key| {
            maps.held_hosts.set(key, 1)?;
            installed.insert(key);
            anyhow::Ok(())
        });
        let by_prefix = maps.hold_by_prefix(refuses_unnamed);
        if let Err(error) = added.and(by_prefix.map_err(Into::into)) {
            log::error!("some remote hosts can be refused only after they have connected: {error}");
        }
    }
}

fn named_hosts<'a>(
    policy: &'a ProcessPolicy,
    trust: &'a Trust,
) -> impl Iterator<Item = HostKey> + 'a {
    policy.servers().filter_map(|server| {
        let (pattern, name) = (server.url()?, server.name());
        let origin = pattern.origin();
        let may_refuse = policy.may_enforce(name)
            && (policy.may_deny_launch(name) || policy.untrusted() == Untrusted::Refuse);
        let may_inspect = pattern.is_inspectable() && trust.get(origin.host()).is_some();
        let dot = if pattern.is_wildcard() { "." } else { "" };
        let host = format!("{dot}{}", origin.host());
        (origin.scheme() == Scheme::Https && (may_refuse || may_inspect))
            .then(|| HostKey::new(&host, origin.port(), HostKey::ANY_USER))
    })
}

/// Whether `defaults` denies some user the servers that no entry names.
pub fn may_refuse_unnamed(policy: &ProcessPolicy) -> bool {
    let name = policy.name_for("unnamed.invalid", &[]);
    policy.may_enforce(&name) && policy.may_deny_launch(&name)
}
