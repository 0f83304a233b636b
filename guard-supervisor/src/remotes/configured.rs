//! The hosts that each user's clients are configured with.
//!
//! A configuration may change at any time, and depends on the client's folder. So a connection to an
//! unknown host has that client's configurations listed, as often as the user's allowance lets it.

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use guard_common::Hello;
use guard_engine::{RemoteUrl, Scheme};
use guard_host::{client_configs, sync::lock};
use nix::unistd::Pid;

use super::{pid_of, url_of};
use crate::target::has_no_live_process;

/// After this long a host is looked for again before it counts.
const HOST_LIFETIME: Duration = Duration::from_secs(30);
/// For this long a process's further connections to the same unknown host are not asked about.
const ANSWER_LIFETIME: Duration = Duration::from_secs(300);
/// A user gets this many listings at once, and then one for each interval.
const BURST: u32 = 8;
const INTERVAL: Duration = Duration::from_secs(10);
const URGENT_INTERVAL: Duration = Duration::from_secs(1);
/// Of one user's hosts, of their waiting connections, and of the answers that are kept.
const MAX_ENTRIES: usize = 512;

#[derive(Default)]
struct User {
    /// With the time at which each was last listed.
    hosts: HashMap<RemoteUrl, Instant>,
    waiting: VecDeque<Hello>,
    /// By the process, and the hash and the port of the host.
    asked: HashMap<(u32, u64, u32), Instant>,
    is_listing: bool,
    /// When the allowance is whole again.
    rested: Option<Instant>,
}

/// What is known of each user's client configurations.
#[derive(Default)]
pub struct ConfiguredHosts(Mutex<HashMap<u32, User>>);

impl ConfiguredHosts {
    fn with<T>(&self, uid: u32, work: impl FnOnce(&mut User) -> T) -> T {
        work(lock(&self.0).entry(uid).or_default())
    }

    pub(super) fn all(&self) -> Vec<(u32, RemoteUrl)> {
        let users = lock(&self.0);
        let hosts =
            (users.iter()).flat_map(|(uid, user)| user.hosts.keys().map(|url| (*uid, url.clone())));
        hosts.collect()
    }

    /// Whether some listing has had it, however old.
    pub(super) fn has(&self, uid: u32, url: &RemoteUrl) -> bool {
        (lock(&self.0).get(&uid)).is_some_and(|user| user.hosts.contains_key(url))
    }

    /// Whether it is still configured. If the last listing is old, this makes another.
    pub(super) fn confirm(&self, uid: u32, client: Pid, url: &RemoteUrl) -> bool {
        let is_fresh = || {
            let listed = self.with(uid, |user| user.hosts.get(url).copied());
            listed.map(|listed| listed.elapsed() < HOST_LIFETIME)
        };
        if is_fresh() == Some(false) && self.list(uid, Some(client)) && is_fresh() == Some(false) {
            self.with(uid, |user| user.hosts.remove(url));
        }
        self.has(uid, url)
    }

    /// Adds what a helper child finds, and says whether that is all.
    fn list(&self, uid: u32, client: Option<Pid>) -> bool {
        let found = client_configs::remote_hosts(uid, client);
        if let Some(error) = &found.failure {
            log::debug!("cannot list the remote servers of user {uid}: {error:#}");
        }
        self.with(uid, |user| {
            if user.hosts.len() + found.hosts.len() > MAX_ENTRIES {
                user.hosts.clear();
            }
            let secure = (found.hosts.into_iter()).filter(|url| url.scheme() == Scheme::Https);
            user.hosts.extend(secure.map(|url| (url, Instant::now())));
        });
        found.failure.is_none()
    }

    /// Keeps a connection for the next listing. If true, the caller is to call [`Self::answer_next`]
    /// until that gives `None`.
    pub(super) fn ask_about(&self, hello: Hello) -> bool {
        self.with(hello.caller.uid, |user| {
            let key = (hello.caller.pid, hello.key.hash, hello.key.port);
            if (user.asked.get(&key)).is_some_and(|asked| asked.elapsed() < ANSWER_LIFETIME) {
                return false;
            }
            if user.asked.len() >= MAX_ENTRIES {
                user.asked.clear();
            }
            if user.waiting.len() >= MAX_ENTRIES {
                user.waiting.pop_front();
            }
            user.asked.insert(key, Instant::now());
            user.waiting.push_back(hello);
            !std::mem::replace(&mut user.is_listing, true)
        })
    }

    /// Makes one listing, and returns the waiting connections that lead to a configured host.
    pub(super) fn answer_next(&self, uid: u32, is_urgent: bool) -> Option<Vec<Hello>> {
        let interval = if is_urgent { URGENT_INTERVAL } else { INTERVAL };
        let pause = self.with(uid, |user| {
            user.is_listing = !user.waiting.is_empty();
            user.is_listing.then(|| user.take_turn(interval))
        })?;
        thread::sleep(pause);
        let mut waiting = self.with(uid, |user| std::mem::take(&mut user.waiting));
        let is_live = |pid: &Pid| !has_no_live_process(*pid);
        let client = waiting.iter().map(pid_of).find(is_live);
        self.list(uid, client);
        let mut found = Vec::new();
        waiting.retain(|hello| {
            if url_of(hello).is_some_and(|url| self.has(uid, &url)) {
                found.push(*hello);
                return false;
            }
            // Another client may have other configurations.
            Some(pid_of(hello)) != client && is_live(&pid_of(hello))
        });
        self.with(uid, |user| {
            waiting.append(&mut user.waiting);
            waiting.truncate(MAX_ENTRIES);
            user.waiting = waiting;
        });
        Some(found)
    }
}

impl User {
    /// Spends one listing of the allowance, and says how long to wait for it.
    fn take_turn(&mut self, interval: Duration) -> Duration {
        let now = Instant::now();
        let spent = (self.rested).map_or(Duration::ZERO, |rested| rested.duration_since(now));
        let spent = spent.min(interval * BURST) + interval;
        self.rested = Some(now + spent);
        spent.saturating_sub(interval * BURST)
    }
}
