//! Wards in the store. The last supervisor's hooks enforce them until they are restored.

use std::net::IpAddr;

use guard_host::{
    identity::{Identity, subordinate},
    lookup::name_servers,
    sync::lock,
};
use serde::{Deserialize, Serialize};

use super::{Claim, Egress, Ward};
use crate::{
    probes::Table,
    store::{Contents, Record},
    target::Birth,
};

#[derive(Serialize, Deserialize)]
pub struct KeptWard {
    root: Birth,
    claims: Vec<Claim>,
    #[serde(default)]
    name_servers: Vec<IpAddr>,
}

/// With it go the links that hold in an outage, and their map of which process is in which ward.
#[derive(Serialize, Deserialize)]
struct KeptHooks {}

impl Record for KeptHooks {
    const KIND: &str = "set of hooks";
}

impl Record for KeptWard {
    const KIND: &str = "ward";
}

impl Egress {
    pub(super) fn keep_ward(&self, id: u32, ward: &Ward) {
        let record = KeptWard {
            root: ward.root.birth(),
            claims: ward.claims.clone(),
            name_servers: ward.name_servers.clone(),
        };
        self.store.put(id.into(), &record, Contents::new());
    }

    pub(super) fn restore_wards(&self) -> anyhow::Result<()> {
        // The files are watched afresh once the agent is up.
        self.resolvers.read_again();
        for kept in self.store.all::<KeptWard>() {
            let (id, root) = (kept.id as u32, kept.record.root.find_or_gone()?);
            let listed = Some(kept.record.name_servers).filter(|it| !it.is_empty());
            let read = || self.resolvers.name_servers(root.pid, self.upkeep_bell);
            let uid = kept.record.claims.last().map_or(0, |it| it.identity.uid);
            let ward = Ward {
                name_servers: listed.or_else(read).unwrap_or_else(name_servers::fallback),
                payer: subordinate::payer(uid),
                root,
                claims: kept.record.claims,
                list: 0,
                seemed_empty: false,
            };
            let wards = &mut *lock(&self.wards);
            self.announce_ward(id, &ward);
            wards.all.insert(id, ward);
            wards.last_id = wards.last_id.max(id);
        }
        let wards = &mut *lock(&self.wards);
        let hooks = self.store.get::<KeptHooks>(0);
        let members = &self.probes.egress.members;
        // Only the old map knows an orphan's ward. Both maps follow forks and exits meanwhile.
        if let Some(old) = hooks.as_ref().and_then(|it| it.contents.get("members")) {
            let old = Table::<u32, u32>::open(old)?;
            for (pid, id) in (0..2).flat_map(|_| old.entries()) {
                if wards.all.contains_key(&id) {
                    members.set(pid, id)?;
                }
                if old.get(pid).is_none() {
                    members.remove(pid);
                }
            }
        }
        for (id, ward) in wards.all.iter().filter(|(_, it)| !it.root.has_exited()) {
            self.enlist_family(ward.root.clone(), None, *id)?;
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
    pub fn keep_hooks(&self) -> std::io::Result<()> {
        let mut contents = self.probes.lasting_links();
        contents.insert(
            "members".into(),
            self.probes.egress.members.descriptor()?.into(),
        );
        self.store.put(0, &KeptHooks {}, contents);
        Ok(())
    }
}
