//! Egress groups in the descriptor store. The last supervisor's hooks enforce them until they are restored.

use std::net::IpAddr;

use guard_host::{
    identity::{Identity, subordinate},
    lookup::name_servers,
    sync::lock,
};
use serde::{Deserialize, Serialize};

use super::{Egress, EgressGroup, GroupServer};
use crate::{
    probes::Table,
    store::{Contents, Record},
    target::ProcessKey,
};

/// An egress group, as the next supervisor gets it.
#[derive(Serialize, Deserialize)]
pub struct StoredGroup {
    root: ProcessKey,
    #[serde(rename = "claims")]
    servers: Vec<GroupServer>,
    #[serde(default)]
    name_servers: Vec<IpAddr>,
}

/// Stored with the links that stay attached between two supervisors, and with their map of each
/// process's group.
#[derive(Serialize, Deserialize)]
struct StoredHooks {}

impl Record for StoredHooks {
    const KIND: &str = "set of hooks";
}

impl Record for StoredGroup {
    const KIND: &str = "ward";
}

impl Egress {
    pub(super) fn store_group(&self, id: u32, group: &EgressGroup) {
        let record = StoredGroup {
            root: group.root.key(),
            servers: group.servers.clone(),
            name_servers: group.name_servers.clone(),
        };
        self.store.put(id.into(), &record, Contents::new());
    }

    pub(super) fn restore_groups(&self) -> anyhow::Result<()> {
        // The files are watched afresh once the agent is up.
        self.resolvers.read_again();
        for stored in self.store.all::<StoredGroup>() {
            let (id, root) = (stored.id as u32, stored.record.root.find_or_gone()?);
            let listed = Some(stored.record.name_servers).filter(|it| !it.is_empty());
            let read = || self.resolvers.name_servers(root.pid, self.upkeep_wakeup);
            let uid = stored.record.servers.last().map_or(0, |it| it.identity.uid);
            let group = EgressGroup {
                name_servers: listed.or_else(read).unwrap_or_else(name_servers::fallback),
                quota_uid: subordinate::quota_uid(uid),
                root,
                servers: stored.record.servers,
                list: 0,
                seemed_empty: false,
            };
            let groups = &mut *lock(&self.groups);
            self.announce_group(id, &group);
            groups.all.insert(id, group);
            groups.last_id = groups.last_id.max(id);
        }
        let groups = &mut *lock(&self.groups);
        let hooks = self.store.get::<StoredHooks>(0);
        let members = &self.probes.egress.members;
        // Only the old map knows an orphan's group. Both maps follow forks and exits meanwhile.
        if let Some(old) = hooks.as_ref().and_then(|it| it.contents.get("members")) {
            let old = Table::<u32, u32>::open(old)?;
            for (pid, id) in (0..2).flat_map(|_| old.entries()) {
                if groups.all.contains_key(&id) {
                    members.set(pid, id)?;
                }
                if old.get(pid).is_none() {
                    members.remove(pid);
                }
            }
        }
        for (id, group) in groups.all.iter().filter(|(_, it)| !it.root.has_exited()) {
            self.add_with_descendants(group.root.clone(), None, *id)?;
        }
        Ok(())
    }

    /// For sessions that were stored just before their supervisor died.
    pub fn confine_missing(&self, servers: &[Identity]) {
        let members = &self.probes.egress.members;
        let is_missing = |server: &&Identity| members.get(server.pid as u32).is_none();
        for server in Vec::from_iter(servers.iter().filter(is_missing)) {
            self.confine_egress(server);
        }
    }

    /// The last supervisor's hooks end here, so this one's must be in place.
    pub fn store_hooks(&self) -> std::io::Result<()> {
        let mut contents = self.probes.lasting_links();
        contents.insert(
            "members".into(),
            self.probes.egress.members.descriptor()?.into(),
        );
        self.store.put(0, &StoredHooks {}, contents);
        Ok(())
    }
}
