//! Tells the kernel where each server may connect. An egress group is a server with its descendants.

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
use guard_engine::{Confinement, Decision, Mode, OnFailure, ProcessPolicy};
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
    target::{Target, has_no_live_process},
    worker_link::WorkerLink,
};

/// A server that is nested deeper stays in the group above it.
const MAX_NESTING: usize = 8;

/// One server whose egress rules bind a group.
#[derive(Clone, Serialize, Deserialize)]
struct GroupServer {
    identity: Identity,
    /// False if it may be a filter or a proxy, whose connections are only recorded.
    is_sure: bool,
    /// It has been seen to fetch URLs for its caller.
    #[serde(default)]
    fetches_urls: bool,
}

/// A server with its descendants, which all share one list of egress rules.
struct EgressGroup {
    root: Target,
    /// The servers that it descends from, then its own. It is under the rules of them all.
    servers: Vec<GroupServer>,
    /// Whose quota of the kernel's tables it takes.
    quota_uid: u32,
    name_servers: Vec<IpAddr>,
    list: u32,
    seemed_empty: bool,
}

/// Every egress group, by the id that the kernel knows it by.
#[derive(Default)]
pub struct EgressGroups {
    /// `None` until the agent has started.
    policy: Option<Arc<ProcessPolicy>>,
    /// Why the kernel confines nothing.
    obstacle: Option<String>,
    all: HashMap<u32, EgressGroup>,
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
    pub upkeep_wakeup: &'static Wakeup,
    pub groups: Mutex<EgressGroups>,
    pub resolvers: Resolvers,
}

impl Egress {
    pub fn start_egress(&self) -> anyhow::Result<()> {
        self.restore_groups()?;
        self.reconsider_egress();
        if let Err(error) = self.probes.attach_egress(self.scope.as_fd()) {
            log::error!("no server's connections will be confined: {error:#}");
            lock(&self.groups).obstacle = Some(error.to_string());
        }
        Ok(())
    }

    /// Puts the process `identity.pid` and its descendants under the egress rules of their server.
    pub fn confine_egress(&self, identity: &Identity) {
        self.confine_as(identity, true);
    }

    /// The same for a process that only its traffic shows to be a server.
    pub fn confine_recognised(&self, identity: &Identity) {
        let policy = lock(&self.groups).policy.clone();
        let is_named = policy.is_some_and(|it| identity.name_under(&it).is_program);
        self.confine_as(identity, is_named || identity.sounds_like_a_server());
    }

    fn confine_as(&self, identity: &Identity, is_sure: bool) {
        let root = Target::bare(Pid::from_raw(identity.pid));
        let Some(root) = root.ok().filter(|it| self.scope.contains(it.pid)) else {
            return;
        };
        let identity = identity.clone();
        let server = GroupServer {
            identity,
            is_sure,
            fetches_urls: false,
        };
        if let Err(error) = self.join(root.clone(), server.clone()) {
            let kill = is_sure && self.is_fatal_to_leave_unconfined(&server.identity);
            let outcome = if kill { "killing it" } else { "it goes on" };
            let identity = &server.identity;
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
        let policy = lock(&self.groups).policy.clone();
        policy.is_some_and(|policy| {
            let name = identity.name_under(&policy).name;
            let rules = policy.confinement(&name, &identity.user, &identity.groups);
            let refuses = rules.connect.is_some() || rules.metadata == Decision::Block;
            let is_enforced = identity.mode_as(&policy, &name) == Mode::Enforce;
            refuses && is_enforced && policy.on_failure() == OnFailure::Kill
        })
    }

    /// The name servers and the quota's user of the group that this process is the root of, if any.
    fn settings_of(&self, root: &Target) -> Option<(Vec<IpAddr>, u32)> {
        let id = self.probes.egress.members.get(root.pid.as_raw() as u32)?;
        let groups = lock(&self.groups);
        let group =
            (groups.all.get(&id)).filter(|it| it.root.pid == root.pid && !it.root.has_exited())?;
        Some((group.name_servers.clone(), group.quota_uid))
    }

    fn join(&self, root: Target, server: GroupServer) -> io::Result<()> {
        let (name_servers, quota_uid) = self.settings_of(&root).unwrap_or_else(|| {
            let found = self.resolvers.name_servers(root.pid, self.upkeep_wakeup);
            let quota_uid = subordinate::quota_uid(server.identity.uid);
            (found.unwrap_or_else(name_servers::fallback), quota_uid)
        });
        let groups = &mut *lock(&self.groups);
        if let Some(obstacle) = &groups.obstacle {
            return Err(io::Error::other(obstacle.clone()));
        }
        let before = self.probes.egress.members.get(root.pid.as_raw() as u32);
        let outer = before.and_then(|id| groups.all.get(&id));
        let is_root = outer.is_some_and(|it| it.root.pid == root.pid && !it.root.has_exited());
        let mut servers = outer.map(|it| it.servers.clone()).unwrap_or_default();
        // A server must not shed its rules by starting, or becoming, one that has looser rules.
        let is_same = |known: &GroupServer| {
            let (known, new) = (&known.identity, &server.identity);
            (known.pid, known.uid, known.instance()) == (new.pid, new.uid, new.instance())
        };
        let known = servers.pop_if(|it| is_same(it));
        let (was_sure, fetches_urls) =
            known.map_or((false, false), |it| (it.is_sure, it.fetches_urls));
        if servers.len() == MAX_NESTING {
            return Ok(());
        }
        let own = groups
            .all
            .values()
            .filter(|it| it.quota_uid == quota_uid)
            .count();
        if !is_root && !Quota::EGRESS_GROUPS.admits(own + 1, groups.all.len() + 1) {
            return Err(io::Error::other(
                "its user, or the host, has too many servers",
            ));
        }
        let is_sure = was_sure || server.is_sure;
        servers.push(GroupServer {
            is_sure,
            fetches_urls,
            ..server
        });
        let id = before.filter(|_| is_root).unwrap_or_else(|| {
            groups.last_id += 1;
            groups.last_id
        });
        let group = EgressGroup {
            root: root.clone(),
            servers,
            quota_uid,
            name_servers,
            list: 0,
            seemed_empty: false,
        };
        self.store_group(id, &group);
        self.announce_group(id, &group);
        groups.all.insert(id, group);
        self.install(groups, id)?;
        if is_root {
            return Ok(());
        }
        self.add_with_descendants(root, before, id)
    }

    /// For a process that has turned out to be no server.
    pub fn lift_egress(&self, pid: Pid) {
        let groups = &mut *lock(&self.groups);
        let Some(id) = self.probes.egress.members.get(pid.as_raw() as u32) else {
            return;
        };
        // A named server keeps its rules whatever it goes on to say.
        let is_mistaken = |it: &mut GroupServer| {
            let is_named = |policy: &ProcessPolicy| it.identity.name_under(policy).is_program;
            it.identity.pid == pid.as_raw() && !groups.policy.as_deref().is_some_and(is_named)
        };
        if let Some(group) = groups.all.get_mut(&id)
            && group.servers.pop_if(is_mistaken).is_some()
        {
            self.store_group(id, group);
            self.announce_group(id, group);
            self.reinstall(groups, id);
        }
    }

    pub fn reconsider_egress(&self) {
        let policy = self.policy.get();
        let groups = &mut *lock(&self.groups);
        groups.policy = Some(policy);
        for id in Vec::from_iter(groups.all.keys().copied()) {
            self.reinstall(groups, id);
        }
    }

    pub fn hand_over_groups(&self) {
        for (id, group) in &lock(&self.groups).all {
            self.announce_group(*id, group);
        }
    }

    fn announce_group(&self, group: u32, EgressGroup { servers, .. }: &EgressGroup) {
        let servers = servers.iter().map(|it| it.identity.clone()).collect();
        self.worker
            .tell(&Order::EgressGroup { group, servers }, &[]);
    }

    fn reinstall(&self, groups: &mut EgressGroups, id: u32) {
        if let Err(error) = self.install(groups, id) {
            log::error!("a server keeps its old egress rules: {error}");
        }
    }

    fn install(&self, groups: &mut EgressGroups, id: u32) -> io::Result<()> {
        // Another list, or another group, may be left unused.
        self.upkeep_wakeup.wake();
        let (Some(policy), Some(group)) = (&groups.policy, groups.all.get_mut(&id)) else {
            return Ok(());
        };
        // The kernel has one list for a group, so rules that are enforced displace those that are not.
        let rank =
            |server: &GroupServer| (server.is_sure).then(|| server.identity.mode_under(policy));
        let highest = group.servers.iter().filter_map(rank).max();
        let enforcing = highest == Some(Mode::Enforce);
        let binding = group
            .servers
            .iter()
            .filter(|server| rank(server) == highest);
        let each = binding.map(
            |GroupServer {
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
        let list = confinement.map(|it| groups.lists.id_of(maps, &it, &group.name_servers));
        group.list = list.transpose()?.unwrap_or(0);
        let entry = guard_common::EgressGroup {
            list: group.list,
            enforcing: enforcing.into(),
            confines_files: (group.servers.iter())
                .any(|server| server.identity.files_confined)
                .into(),
            ..Zeroable::zeroed()
        };
        maps.groups.set(id, entry)
    }

    /// Each user's files are read on a thread of theirs, so one that hangs delays nobody else.
    pub fn follow_name_servers(&'static self) {
        let mut groups = lock(&self.groups);
        let quota_uids = HashSet::<u32>::from_iter(groups.all.values().map(|it| it.quota_uid));
        let (idle, busy): (Vec<_>, Vec<_>) = quota_uids
            .into_iter()
            .partition(|it| groups.reading.insert(*it));
        drop(groups);
        if !busy.is_empty() {
            self.resolvers.read_again();
        }
        for quota_uid in idle {
            self.jobs
                .run_as(Owner::Background(quota_uid), None, move || {
                    self.follow_name_servers_of(quota_uid);
                    lock(&self.groups).reading.remove(&quota_uid);
                });
        }
    }

    fn follow_name_servers_of(&self, quota_uid: u32) {
        let own = |(id, it): (&u32, &EgressGroup)| {
            (it.quota_uid == quota_uid).then(|| (*id, it.root.clone()))
        };
        let roots = Vec::from_iter(lock(&self.groups).all.iter().filter_map(own));
        let mut by_view = HashMap::new();
        for (id, root) in roots {
            let Some(view) = View::of(root.pid).filter(|_| !root.has_exited()) else {
                continue;
            };
            let read = || self.resolvers.name_servers(root.pid, self.upkeep_wakeup);
            let Some(current) = by_view.entry(view).or_insert_with(read) else {
                continue;
            };
            let groups = &mut *lock(&self.groups);
            if let Some(group) = groups.all.get_mut(&id)
                && group.name_servers != *current
                && !root.has_exited()
            {
                group.name_servers = current.clone();
                self.store_group(id, group);
                self.reinstall(groups, id);
            }
        }
    }

    /// A scan can miss a process that forks and exits, so it takes two. True if one more is due.
    pub fn forget_empty_groups(&self) -> bool {
        let (maps, groups) = (&self.probes.egress, &mut *lock(&self.groups));
        let ended = (groups.all.values().map(|it| &it.root)).filter(|root| root.has_exited());
        for root in ended.filter(|root| has_no_live_process(root.pid)) {
            maps.members.remove(root.pid.as_raw() as u32);
        }
        let mut occupied = None;
        groups.all.retain(|&id, group| {
            // The probes tell of an exit before its pidfd does.
            let is_empty = maps
                .members
                .get(group.root.pid.as_raw() as u32)
                .is_none_or(|it| it != id && group.root.has_exited())
                && !(occupied.get_or_insert_with(|| maps.members.values())).contains(&id);
            let has_ended = std::mem::replace(&mut group.seemed_empty, is_empty) && is_empty;
            if has_ended {
                maps.groups.remove(id);
                self.store.remove::<stored::StoredGroup>(id.into());
                let (group, servers) = (id, Vec::new());
                self.worker
                    .tell(&Order::EgressGroup { group, servers }, &[]);
            }
            !has_ended
        });
        let in_use = groups.all.values().map(|it| it.list).collect();
        groups.lists.retire_all_but(maps, &in_use) || groups.all.values().any(|it| it.seemed_empty)
    }

    /// Returns once no other thread is using the table.
    pub fn pass_lock(&self) {
        drop(lock(&self.groups));
    }
}
