//! Keeps the last good layer of each user, and follows their files while they have sessions.

use std::{
    collections::HashMap,
    os::fd::AsFd,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use guard_engine::Layer;
use serde::{Deserialize, Serialize};

use super::{
    PolicySource,
    freshness::{FreshnessCheck, PathContext},
    user_child,
    user_child::UserPolicyPath,
    watch::Watch,
};
use crate::{sync::lock, wakeup::Wakeup};

/// A session is announced here before it is listed anywhere.
const ARRIVAL: Duration = Duration::from_secs(10);
/// Bounds what a user costs who keeps changing their file.
const REST: Duration = Duration::from_millis(250);
/// Up to this many are followed even with no session, which spares their next one the read.
const RESTING_USERS: usize = 32;

/// One user's own layer of the policy.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UserPolicy {
    /// The last good one.
    pub layer: Option<Layer>,
    /// Why the file as it is now is not in force. Safe to print.
    pub error: Option<String>,
}

/// The process for whose sessions users' layers are read.
pub trait UserPolicySink: Send + Sync {
    fn host_source(&self) -> Arc<PolicySource>;
    /// Whether the host's policy has users' files ignored.
    fn is_locked(&self) -> bool;
    fn has_sessions(&self, uid: u32) -> bool;
    fn deliver(&self, uid: u32, policy: &UserPolicy);
}

/// Reads and watches the policy file of each user who has a session.
pub struct UserFiles {
    location: UserPolicyPath,
    sink: Arc<dyn UserPolicySink>,
    /// Each has a lock of its own, so that a home that hangs holds up its owner alone.
    users: Mutex<HashMap<u32, Arc<Mutex<UserFile>>>>,
    /// One for each watcher thread.
    wakeups: Mutex<HashMap<u32, Arc<Wakeup>>>,
}

#[derive(Default)]
struct UserFile {
    policy: UserPolicy,
    /// The host's policy over which the layer has compiled.
    proven_over: Option<Arc<PolicySource>>,
    last_read: Option<Instant>,
    last_asked: Option<Instant>,
    /// The host's policy at the last read, and the promise that no file has changed since.
    freshness: Option<(Arc<PolicySource>, FreshnessCheck)>,
    /// For the watcher thread, in place of the one that it has.
    next_watch: Option<Watch>,
}

impl UserFiles {
    pub fn new(location: UserPolicyPath, sink: Arc<dyn UserPolicySink>) -> Arc<Self> {
        Arc::new(Self {
            location,
            sink,
            users: Mutex::default(),
            wakeups: Mutex::default(),
        })
    }

    /// Takes a layer that the sink has from an earlier process as the last good one.
    pub fn resume(&self, uid: u32, policy: UserPolicy) {
        lock(lock(&self.users).entry(uid).or_default()).policy = policy;
    }

    /// Returns once the sink has the user's layer as it is now. It is read again unless the
    /// watch shows it unchanged, which on a network file system it cannot.
    pub fn refresh(self: &Arc<Self>, uid: u32) {
        let (asked, host) = (Some(Instant::now()), self.sink.host_source());
        if self.sink.is_locked() {
            return;
        }
        let shared = Arc::clone(lock(&self.users).entry(uid).or_default());
        let mut file = lock(&shared);
        file.last_asked = asked;
        let wakeup = lock(&self.wakeups).get(&uid).cloned();
        let Some(wakeup) = wakeup else {
            let mut watch = Watch::blind();
            self.read(uid, &mut file, Some(&mut watch));
            if let Err(error) = self.start_following(uid, Arc::clone(&shared), watch) {
                log::warn!("cannot follow the policy of user {uid}: {error}");
            }
            return;
        };
        match &file.freshness {
            // Sessions that start together share one read.
            _ if file.last_read >= asked => {}
            Some((over, freshness)) if Arc::ptr_eq(over, &host) && freshness.holds() => {}
            Some(_) => {
                let mut watch = Watch::blind();
                self.read(uid, &mut file, Some(&mut watch));
                file.next_watch = Some(watch);
                wakeup.wake();
            }
            None => self.read(uid, &mut file, None),
        }
    }

    fn start_following(
        self: &Arc<Self>,
        uid: u32,
        file: Arc<Mutex<UserFile>>,
        watch: Watch,
    ) -> std::io::Result<()> {
        let (this, wakeup) = (Arc::clone(self), Arc::new(Wakeup::new()?));
        let (mut wakeups, heard) = (lock(&self.wakeups), Arc::clone(&wakeup));
        if wakeups.len() >= RESTING_USERS {
            wakeups.values().for_each(|wakeup| wakeup.wake());
        }
        let watcher = thread::Builder::new().name("guard-user".into());
        watcher.spawn(move || this.follow(uid, &file, watch, &heard))?;
        wakeups.insert(uid, wakeup);
        Ok(())
    }

    /// Ends when it is woken and finds that the user has left.
    fn follow(&self, uid: u32, file: &Mutex<UserFile>, mut watch: Watch, wakeup: &Wakeup) {
        loop {
            let has_changed = watch.wait(wakeup.as_fd());
            wakeup.reset();
            let mut file = lock(file);
            let is_arriving = file.last_asked.is_some_and(|at| at.elapsed() < ARRIVAL);
            if !is_arriving && !self.sink.has_sessions(uid) {
                (file.freshness, file.next_watch) = (None, None);
                lock(&self.wakeups).remove(&uid);
                return;
            }
            if let Some(next) = file.next_watch.take() {
                // To close a watch takes milliseconds, for which no session should wait.
                drop(file);
                watch = next;
            } else if has_changed {
                (watch, file.freshness) = (Watch::blind(), None);
                self.read(uid, &mut file, Some(&mut watch));
                drop(file);
                thread::sleep(REST);
            }
        }
    }

    fn read(&self, uid: u32, file: &mut UserFile, mut watch: Option<&mut Watch>) {
        file.last_read = Some(Instant::now());
        let (host, path_context) = (self.sink.host_source(), PathContext::of(uid));
        let is_same_host = (file.proven_over.as_ref()).is_some_and(|it| Arc::ptr_eq(it, &host));
        let proven = file.policy.layer.as_ref().filter(|_| is_same_host);
        let found = user_child::read(uid, &self.location, &host, proven, watch.as_deref_mut());
        let freshness =
            (watch.filter(|_| found.is_ok())).and_then(|it| it.freshness(path_context?));
        file.freshness = freshness.map(|it| (Arc::clone(&host), it));
        let policy = match found {
            Ok(layer) => {
                file.proven_over = layer.as_ref().map(|_| host);
                UserPolicy { layer, error: None }
            }
            Err(error) => UserPolicy {
                layer: file.policy.layer.clone(),
                error: Some(format!("{error:#}")),
            },
        };
        if policy != file.policy {
            self.sink.deliver(uid, &policy);
            file.policy = policy;
        }
    }
}
