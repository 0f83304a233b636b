//! Wards in the store. The last supervisor's hooks enforce them until they are restored.

use std::net::IpAddr;

use guard_host::{identity::subordinate, lookup::name_servers, sync::lock};
use serde::{Deserialize, Serialize};

use super::{Claim, Supervisor, Ward};
use crate::{
    probes::Table,
    supervisor::{
        store::{Contents, Record},
        succession::KeptHooks,
        target::Birth,
    },
};

#[derive(Serialize, Deserialize)]
pub struct KeptWard {
    root: Birth,
    claims: Vec<Claim>,
    #[serde(default)]
    name_servers: Vec<IpAddr>,
}

impl Record for KeptWard {
    const KIND: &str = "ward";
}

impl Supervisor {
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
            let read = || self.resolvers.name_servers(root.pid, &self.upkeep_bell);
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

    /// For a session that was stored just before its supervisor died.
    pub(super) fn ward_the_unwarded(&self) {
        let members = &self.probes.egress.members;
        let unwarded = Vec::from_iter(lock(&self.sessions).values().filter_map(|session| {
            let pid = session.target.as_ref()?.pid.as_raw() as u32;
            members.get(pid).is_none().then(|| session.identity.clone())
        }));
        unwarded.iter().for_each(|it| self.confine_egress(it));
    }
}
