//! Each client process's use of each remote host. A session over HTTP spans many connections, so one
//! that is not inspected is listed until its client exits.

use std::{
    collections::{HashMap, VecDeque},
    os::fd::AsFd,
    sync::Mutex,
    time::{Duration, Instant},
};

use guard_common::{Hello, Passage};
use guard_host::{
    identity::Identity,
    messages::{MissedRemote, Order},
    quota::{Limit, Quota},
    sync::lock,
};
use serde::{Deserialize, Serialize};

use crate::{
    sessions,
    store::{Contents, Record, Store},
    target::{ProcessKey, Target},
    worker_link::WorkerLink,
};

/// Of one usage's connections that passed unread, the newest are kept for a reload to reset.
const MAX_PASSED: usize = 8;

/// A usage that is listed as `missed`, as the next supervisor gets it.
#[derive(Serialize, Deserialize)]
struct StoredUsage {
    client: ProcessKey,
    identity: Identity,
    reason: String,
}

impl Record for StoredUsage {
    const KIND: &str = "use of a remote server";
}

/// One process's use of one host.
pub struct Usage {
    client: Target,
    identity: Identity,
    /// Why some of its connections are not read.
    missed: Option<String>,
    /// What it has made of the relay's certificate.
    handshakes: Handshakes,
    passed: VecDeque<Hello>,
}

/// A cancelled request looks like a refusal of the certificate, so one failure proves nothing.
#[derive(Clone, Copy)]
enum Handshakes {
    None,
    Accepted,
    FailedOnce(Instant),
    FailedAgain,
}

/// For this long after a first failure, a client's connections pass unread.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The usages of the live clients.
pub struct Usages {
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub all: Mutex<HashMap<u64, Usage>>,
}

impl Usages {
    /// The id of a live client's usage. `None` if there is no room for another.
    pub(super) fn enter(&self, client: &Target, identity: &Identity) -> Option<u64> {
        let mut all = lock(&self.all);
        let is_same = |usage: &Usage| {
            usage.client.pid == client.pid
                && usage.identity.remote == identity.remote
                && !usage.client.has_exited()
        };
        if let Some((id, _)) = all.iter().find(|(_, usage)| is_same(usage)) {
            return Some(*id);
        }
        // The worker tells of the exit only of those that it lists.
        all.retain(|_, usage| usage.missed.is_some() || !usage.client.has_exited());
        let is_own = |usage: &&Usage| usage.identity.uid == identity.uid;
        if !Quota::REMOTE_USAGES.admits(all.values().filter(is_own).count() + 1, all.len() + 1) {
            self.worker.note_limit(identity.uid, Limit::Sessions);
            return None;
        }
        let id = sessions::new_id(client.pid);
        all.insert(id, Usage::new(client.clone(), identity.clone(), None));
        Some(id)
    }

    /// Has a connection that passes unread listed. With no usage, it only gets its receipts.
    pub(super) fn note_missed(&self, id: Option<u64>, hello: &Hello, missed: MissedRemote) {
        let mut all = lock(&self.all);
        let Some((id, usage)) = id.and_then(|id| Some((id, all.get_mut(&id)?))) else {
            let usage = sessions::new_id(super::pid_of(hello));
            self.worker
                .tell(&Order::MissedRemote { usage, missed }, &[]);
            return;
        };
        usage.passed.retain(|other| other.cookie != hello.cookie);
        usage.passed.truncate(MAX_PASSED - 1);
        let passage = Passage::OPEN;
        usage.passed.push_front(Hello { passage, ..*hello });
        if usage.missed.as_ref() == Some(&missed.reason) {
            return;
        }
        usage.missed = Some(missed.reason.clone());
        let record = StoredUsage {
            client: usage.client.key(),
            identity: usage.identity.clone(),
            reason: missed.reason.clone(),
        };
        if self.store.has_room_for(&Contents::new()) {
            self.store.put(id, &record, Contents::new());
        }
        let order = Order::MissedRemote { usage: id, missed };
        self.worker.tell(&order, &[usage.client.pidfd.as_fd()]);
    }

    /// A client that has once accepted the certificate has some other reason to hang up.
    pub fn note_handshake(&self, id: u64, is_accepted: bool) {
        if let Some(usage) = lock(&self.all).get_mut(&id) {
            usage.handshakes = match (is_accepted, usage.handshakes) {
                (true, _) | (_, Handshakes::Accepted) => Handshakes::Accepted,
                (_, Handshakes::None) => Handshakes::FailedOnce(Instant::now()),
                // Several connections may fail together, for one cause.
                (_, once @ Handshakes::FailedOnce(at)) if at.elapsed() < RETRY_AFTER => once,
                _ => Handshakes::FailedAgain,
            };
        }
    }

    pub(super) fn is_listed(&self, id: u64) -> bool {
        (lock(&self.all).get(&id)).is_some_and(|usage| usage.missed.is_some())
    }

    pub(super) fn has_refused_certificate(&self, id: u64) -> bool {
        (lock(&self.all).get(&id)).is_some_and(|usage| match usage.handshakes {
            Handshakes::FailedOnce(at) => at.elapsed() < RETRY_AFTER,
            Handshakes::FailedAgain => true,
            Handshakes::None | Handshakes::Accepted => false,
        })
    }

    pub(super) fn passed_connections(&self) -> Vec<Hello> {
        let all = lock(&self.all);
        (all.values().flat_map(|usage| &usage.passed).copied()).collect()
    }

    pub fn users(&self) -> Vec<u32> {
        let all = lock(&self.all);
        let live = all.values().filter(|usage| !usage.client.has_exited());
        live.map(|usage| usage.identity.uid).collect()
    }

    pub fn on_client_exit(&self, id: u64) {
        lock(&self.all).remove(&id);
        self.store.remove::<StoredUsage>(id);
    }

    pub(super) fn restore(&self) {
        for stored in self.store.all::<StoredUsage>() {
            let (id, record) = (stored.id, stored.record);
            let Some(client) = record.client.find() else {
                self.store.remove::<StoredUsage>(id);
                continue;
            };
            let usage = Usage::new(client, record.identity, Some(record.reason));
            usage.hand_over(id, self.worker);
            lock(&self.all).insert(id, usage);
        }
    }

    /// For a new worker.
    pub fn hand_over(&self) {
        (lock(&self.all).iter()).for_each(|(id, usage)| usage.hand_over(*id, self.worker));
    }
}

impl Usage {
    fn new(client: Target, identity: Identity, missed: Option<String>) -> Self {
        Self {
            client,
            identity,
            missed,
            handshakes: Handshakes::None,
            passed: VecDeque::new(),
        }
    }

    fn hand_over(&self, usage: u64, worker: &WorkerLink) {
        if let Some(reason) = self.missed.clone() {
            let missed = MissedRemote {
                identity: Box::new(self.identity.clone()),
                reason,
                is_gap: false,
            };
            let order = Order::MissedRemote { usage, missed };
            worker.tell(&order, &[self.client.pidfd.as_fd()]);
        }
    }
}
