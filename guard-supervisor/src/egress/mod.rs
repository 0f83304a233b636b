//! Tells the kernel where each server may connect. A ward is a server with its descendants.

mod descendants;
mod fetchers;
mod lists;
mod resolvers;
mod stored;

use std::{
    collections::{HashMap, HashSet},
    io,
    net::IpAddr,
    os::fd::AsFd,
    sync::{Arc, Mutex},
};

use bytemuck::Zeroable;
use guard_engine::{Confinement, Decision, Mode, OnFailure, Policy};
use guard_host::{
    identity::{Identity, subordinate},
    lookup::name_servers,
    messages::Order,
    quota::Quota,
    sync::lock,
    wakeup::Wakeup,
};
use nix::unistd::Pid;
pub use resolvers::Resolvers;
use resolvers::View;
use serde::{Deserialize, Serialize};

use crate::{
    jobs::{Jobs, Owner},
    policy::PolicyInForce,
    probes::Probes,
    scope::Scope,
    store::Store,
    target::{Target, is_vacant},
    worker_link::WorkerLink,
};

/// A server that is nested deeper stays in the ward above it.
const MAX_NESTING: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Claim {
    identity: Identity,
    /// False if it may be a filter or a proxy, whose connections are only recorded.
    is_sure: bool,
    /// It has been seen to fetch URLs for its caller.
    #[serde(default)]
    fetches_urls: bool,
}

struct Ward {
    root: Target,
    /// The servers that it descends from, then its own. It is under the rules of them all.
    claims: Vec<Claim>,
    /// Whose share of the kernel's tables it takes.
    payer: u32,
    name_servers: Vec<IpAddr>,
    list: u32,
    seemed_empty: bool,
}

#[derive(Default)]
pub struct Wards {
    /// `None` until the agent has started.
    policy: Option<Arc<Policy>>,
    /// Why the kernel confines nothing.
    obstacle: Option<String>,
    all: HashMap<u32, Ward>,
    last_id: u32,
    lists: lists::Lists,
    /// The users for whom name servers are being read.
    reading: HashSet<u32>,
}

/// Keeps the kernel's egress rules for each server in line with the policy.
pub struct Egress {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub policy: &'static PolicyInForce,
    pub upkeep_bell: &'static Wakeup,
    pub wards: Mutex<Wards>,
    pub resolvers: Resolvers,
}

impl Egress {
    pub fn start_egress(&self) -> anyhow::Result<()> {
        self.restore_wards()?;
        self.reconsider_egress();
        if let Err(error) = self.probes.attach_egress(self.scope.as_fd()) {
            log::error!("no server's connections will be confined: {error:#}");
            lock(&self.wards).obstacle = Some(error.to_string());
        }
        Ok(())
    }

    /// Puts the process `identity.pid` and its descendants under the egress rules of their server.
    pub fn confine_egress(&self, identity: &Identity) {
        self.ward(identity, true);
    }

    /// The same for a process that only its traffic shows to be a server.
    pub fn ward_recognised(&self, identity: &Identity) {
        let policy = lock(&self.wards).policy.clone();
        let is_named = policy.is_some_and(|it| identity.name_under(&it).is_program);
        self.ward(identity, is_named || identity.sounds_like_a_server());
    }

    fn ward(&self, identity: &Identity, is_sure: bool) {
        let root = Target::bare(Pid::from_raw(identity.pid));
        let Some(root) = root.ok().filter(|it| self.scope.contains(it.pid)) else {
            return;
        };
        let identity = identity.clone();
        let claim = Claim {
            identity,
            is_sure,
            fetches_urls: false,
        };
        if let Err(error) = self.enter(root.clone(), claim.clone()) {
            let kill = is_sure && self.is_fatal_to_leave_unconfined(&claim.identity);
            let outcome = if kill { "killing it" } else { "it goes on" };
            let identity = &claim.identity;
            log::error!(
                "cannot confine process {}: {error}; {outcome}",
                identity.pid
            );
            let cause = format!("its connections are not confined: {error}; {outcome}");
            self.worker.tell_unconfined(identity, cause);
            if kill {
                root.signal(rustix::process::Signal::KILL);
            }
        }
    }

    /// Rules that only warn are not worth a server's life.
    fn is_fatal_to_leave_unconfined(&self, identity: &Identity) -> bool {
        let policy = lock(&self.wards).policy.clone();
        policy.is_some_and(|policy| {
            let name = identity.name_under(&policy).name;
            let rules = policy.confinement(&name, &identity.user, &identity.groups);
            let refuses = rules.connect.is_some() || rules.metadata == Decision::Block;
            refuses && policy.mode() == Mode::Enforce && policy.on_failure() == OnFailure::Kill
        })
    }

    /// The name servers and the payer of the ward that this process is the root of, if any.
    fn settings_of(&self, root: &Target) -> Option<(Vec<IpAddr>, u32)> {
        let id = self.probes.egress.members.get(root.pid.as_raw() as u32)?;
        let wards = lock(&self.wards);
        let ward =
            (wards.all.get(&id)).filter(|it| it.root.pid == root.pid && !it.root.has_exited())?;
        Some((ward.name_servers.clone(), ward.payer))
    }

    fn enter(&self, root: Target, claim: Claim) -> io::Result<()> {
        let (name_servers, payer) = self.settings_of(&root).unwrap_or_else(|| {
            let found = self.resolvers.name_servers(root.pid, self.upkeep_bell);
            let payer = subordinate::payer(claim.identity.uid);
            (found.unwrap_or_else(name_servers::fallback), payer)
        });
        let wards = &mut *lock(&self.wards);
        if let Some(obstacle) = &wards.obstacle {
            return Err(io::Error::other(obstacle.clone()));
        }
        let before = self.probes.egress.members.get(root.pid.as_raw() as u32);
        let outer = before.and_then(|id| wards.all.get(&id));
        let is_root = outer.is_some_and(|it| it.root.pid == root.pid && !it.root.has_exited());
        let mut claims = outer.map(|it| it.claims.clone()).unwrap_or_default();
        // A server must not shed its rules by starting, or becoming, one that has looser rules.
        let is_same = |known: &Claim| {
            let (known, new) = (&known.identity, &claim.identity);
            (known.pid, known.uid, known.instance()) == (new.pid, new.uid, new.instance())
        };
        let known = claims.pop_if(|it| is_same(it));
        let (was_sure, fetches_urls) =
            known.map_or((false, false), |it| (it.is_sure, it.fetches_urls));
        if claims.len() == MAX_NESTING {
            return Ok(());
        }
        let own = wards.all.values().filter(|it| it.payer == payer).count();
        if !is_root && !Quota::WARDS.admits(own + 1, wards.all.len() + 1) {
            return Err(io::Error::other(
                "its user, or the host, has too many servers",
            ));
        }
        let is_sure = was_sure || claim.is_sure;
        claims.push(Claim {
            is_sure,
            fetches_urls,
            ..claim
        });
        let id = before.filter(|_| is_root).unwrap_or_else(|| {
            wards.last_id += 1;
            wards.last_id
        });
        let ward = Ward {
            root: root.clone(),
            claims,
            payer,
            name_servers,
            list: 0,
            seemed_empty: false,
        };
        self.keep_ward(id, &ward);
        self.announce_ward(id, &ward);
        wards.all.insert(id, ward);
        self.install(wards, id)?;
        if is_root {
            return Ok(());
        }
        self.enlist_family(root, before, id)
    }

    /// For a process that has turned out to be no server.
    pub fn lift_egress(&self, pid: Pid) {
        let wards = &mut *lock(&self.wards);
        let Some(id) = self.probes.egress.members.get(pid.as_raw() as u32) else {
            return;
        };
        // A named server keeps its rules whatever it goes on to say.
        let is_mistaken = |it: &mut Claim| {
            let is_named = |policy: &Policy| it.identity.name_under(policy).is_program;
            it.identity.pid == pid.as_raw() && !wards.policy.as_deref().is_some_and(is_named)
        };
        if let Some(ward) = wards.all.get_mut(&id)
            && ward.claims.pop_if(is_mistaken).is_some()
        {
            self.keep_ward(id, ward);
            self.announce_ward(id, ward);
            self.reinstall(wards, id);
        }
    }

    pub fn reconsider_egress(&self) {
        let policy = self.policy.get();
        let wards = &mut *lock(&self.wards);
        wards.policy = Some(policy);
        for id in Vec::from_iter(wards.all.keys().copied()) {
            self.reinstall(wards, id);
        }
    }

    pub fn hand_over_wards(&self) {
        for (id, ward) in &lock(&self.wards).all {
            self.announce_ward(*id, ward);
        }
    }

    fn announce_ward(&self, ward: u32, Ward { claims, .. }: &Ward) {
        let servers = claims.iter().map(|it| it.identity.clone()).collect();
        self.worker.tell(&Order::Ward { ward, servers }, &[]);
    }

    fn reinstall(&self, wards: &mut Wards, id: u32) {
        if let Err(error) = self.install(wards, id) {
            log::error!("a server keeps its old egress rules: {error}");
        }
    }

    fn install(&self, wards: &mut Wards, id: u32) -> io::Result<()> {
        // Another list, or another ward, may be left unused.
        self.upkeep_bell.ring();
        let (Some(policy), Some(ward)) = (&wards.policy, wards.all.get_mut(&id)) else {
            return Ok(());
        };
        let enforcing = ward.claims.iter().any(|it| it.is_sure);
        let binding = ward.claims.iter().filter(|it| it.is_sure == enforcing);
        let each = binding.map(
            |Claim {
                 identity,
                 fetches_urls,
                 ..
             }| {
                let name = identity.name_under(policy).name;
                let rules = policy.confinement(&name, &identity.user, &identity.groups);
                if *fetches_urls {
                    rules.for_fetcher()
                } else {
                    rules
                }
            },
        );
        let confinement = each.reduce(|mut outer: Confinement, inner| {
            if outer != inner {
                outer.tighten(&inner);
            }
            outer
        });
        let maps = &self.probes.egress;
        let list = confinement.map(|it| wards.lists.id_of(maps, &it, &ward.name_servers));
        ward.list = list.transpose()?.unwrap_or(0);
        let entry = guard_common::Ward {
            list: ward.list,
            enforcing: enforcing.into(),
            ..Zeroable::zeroed()
        };
        maps.wards.set(id, entry)
    }

    /// Each user's files are read on a thread of theirs, so one that hangs delays nobody else.
    pub fn follow_name_servers(&'static self) {
        let mut wards = lock(&self.wards);
        let payers = HashSet::<u32>::from_iter(wards.all.values().map(|it| it.payer));
        let (idle, busy): (Vec<_>, Vec<_>) =
            payers.into_iter().partition(|it| wards.reading.insert(*it));
        drop(wards);
        if !busy.is_empty() {
            self.resolvers.read_again();
        }
        for payer in idle {
            self.jobs.run_as(Owner::Background(payer), None, move || {
                self.follow_name_servers_of(payer);
                lock(&self.wards).reading.remove(&payer);
            });
        }
    }

    fn follow_name_servers_of(&self, payer: u32) {
        let own = |(id, it): (&u32, &Ward)| (it.payer == payer).then(|| (*id, it.root.clone()));
        let roots = Vec::from_iter(lock(&self.wards).all.iter().filter_map(own));
        let mut by_view = HashMap::new();
        for (id, root) in roots {
            let Some(view) = View::of(root.pid).filter(|_| !root.has_exited()) else {
                continue;
            };
            let read = || self.resolvers.name_servers(root.pid, self.upkeep_bell);
            let Some(current) = by_view.entry(view).or_insert_with(read) else {
                continue;
            };
            let wards = &mut *lock(&self.wards);
            if let Some(ward) = wards.all.get_mut(&id)
                && ward.name_servers != *current
                && !root.has_exited()
            {
                ward.name_servers = current.clone();
                self.keep_ward(id, ward);
                self.reinstall(wards, id);
            }
        }
    }

    /// A scan can miss a process that forks and exits, so it takes two. True if one more is due.
    pub fn forget_empty_wards(&self) -> bool {
        let (maps, wards) = (&self.probes.egress, &mut *lock(&self.wards));
        let ended = (wards.all.values().map(|it| &it.root)).filter(|root| root.has_exited());
        for root in ended.filter(|root| is_vacant(root.pid)) {
            maps.members.remove(root.pid.as_raw() as u32);
        }
        let mut occupied = None;
        wards.all.retain(|&id, ward| {
            // The probes tell of an exit before its pidfd does.
            let is_empty = maps
                .members
                .get(ward.root.pid.as_raw() as u32)
                .is_none_or(|it| it != id && ward.root.has_exited())
                && !(occupied.get_or_insert_with(|| maps.members.values())).contains(&id);
            let has_ended = std::mem::replace(&mut ward.seemed_empty, is_empty) && is_empty;
            if has_ended {
                maps.wards.remove(id);
                self.store.remove::<stored::KeptWard>(id.into());
                let (ward, servers) = (id, Vec::new());
                self.worker.tell(&Order::Ward { ward, servers }, &[]);
            }
            !has_ended
        });
        let in_use = wards.all.values().map(|it| it.list).collect();
        wards.lists.retire_all_but(maps, &in_use) || wards.all.values().any(|it| it.seemed_empty)
    }

    /// Returns once no other thread is using the table.
    pub fn pass_lock(&self) {
        drop(lock(&self.wards));
    }
}
