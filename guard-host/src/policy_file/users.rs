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
    Loaded, PolicySource, user_child,
    user_child::Whereabouts,
    voucher::{Surroundings, Voucher},
    watch::Watch,
};
use crate::{sync::lock, wakeup::Wakeup};

/// A session is announced here before it is listed anywhere.
const ARRIVAL: Duration = Duration::from_secs(10);
/// Bounds what a user costs who keeps changing their file.
const REST: Duration = Duration::from_millis(250);
/// Up to this many are followed even with no session, which spares their next one the read.
const RESTING_USERS: usize = 32;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UserPolicy {
    /// The last good one.
    pub layer: Option<Layer>,
    /// Why the file as it is now is not in force. Safe to print.
    pub error: Option<String>,
}

/// The driver that users' layers are read for.
pub trait Audience: Send + Sync {
    fn host_policy(&self) -> Loaded;
    fn has_sessions(&self, uid: u32) -> bool;
    fn deliver(&self, uid: u32, policy: &UserPolicy);
}

pub struct UserFiles {
    whereabouts: Whereabouts,
    audience: Arc<dyn Audience>,
    /// Each has a lock of its own, so that a home that hangs holds up its owner alone.
    users: Mutex<HashMap<u32, Arc<Mutex<UserFile>>>>,
    /// One for each follower.
    bells: Mutex<HashMap<u32, Arc<Wakeup>>>,
}

#[derive(Default)]
struct UserFile {
    policy: UserPolicy,
    /// The host's policy over which the layer has compiled.
    proven_over: Option<Arc<PolicySource>>,
    last_read: Option<Instant>,
    last_asked: Option<Instant>,
    /// The host's policy at the last read, and the promise that no file has changed since.
    voucher: Option<(Arc<PolicySource>, Voucher)>,
    /// For the follower, in place of the one that it has.
    next_watch: Option<Watch>,
}

impl UserFiles {
    pub fn new(whereabouts: Whereabouts, audience: Arc<dyn Audience>) -> Arc<Self> {
        Arc::new(Self {
            whereabouts,
            audience,
            users: Mutex::default(),
            bells: Mutex::default(),
        })
    }

    /// Takes a layer that the audience has from an earlier process as the last good one.
    pub fn resume(&self, uid: u32, policy: UserPolicy) {
        lock(lock(&self.users).entry(uid).or_default()).policy = policy;
    }

    /// Returns once the audience has the user's layer as it is now. It is read again unless the
    /// watch vouches for it, which on a network file system it cannot.
    pub fn refresh(self: &Arc<Self>, uid: u32) {
        let (asked, host) = (Some(Instant::now()), self.audience.host_policy());
        if host.policy.is_locked() {
            return;
        }
        let shared = Arc::clone(lock(&self.users).entry(uid).or_default());
        let mut file = lock(&shared);
        file.last_asked = asked;
        let bell = lock(&self.bells).get(&uid).cloned();
        let Some(bell) = bell else {
            let mut watch = Watch::blind();
            self.read(uid, &mut file, Some(&mut watch));
            if let Err(error) = self.start_following(uid, Arc::clone(&shared), watch) {
                log::warn!("cannot follow the policy of user {uid}: {error}");
            }
            return;
        };
        match &file.voucher {
            // Sessions that start together share one read.
            _ if file.last_read >= asked => {}
            Some((over, voucher)) if Arc::ptr_eq(over, &host.source) && voucher.holds() => {}
            Some(_) => {
                let mut watch = Watch::blind();
                self.read(uid, &mut file, Some(&mut watch));
                file.next_watch = Some(watch);
                bell.ring();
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
        let (this, bell) = (Arc::clone(self), Arc::new(Wakeup::new()?));
        let (mut bells, heard) = (lock(&self.bells), Arc::clone(&bell));
        if bells.len() >= RESTING_USERS {
            bells.values().for_each(|bell| bell.ring());
        }
        let follower = thread::Builder::new().name("guard-user".into());
        follower.spawn(move || this.follow(uid, &file, watch, &heard))?;
        bells.insert(uid, bell);
        Ok(())
    }

    /// Ends when it is woken and finds that the user has left.
    fn follow(&self, uid: u32, file: &Mutex<UserFile>, mut watch: Watch, bell: &Wakeup) {
        loop {
            let has_changed = watch.wait(bell.as_fd());
            bell.silence();
            let mut file = lock(file);
            let is_arriving = file.last_asked.is_some_and(|at| at.elapsed() < ARRIVAL);
            if !is_arriving && !self.audience.has_sessions(uid) {
                (file.voucher, file.next_watch) = (None, None);
                lock(&self.bells).remove(&uid);
                return;
            }
            if let Some(next) = file.next_watch.take() {
                // To close a watch takes milliseconds, for which no session should wait.
                drop(file);
                watch = next;
            } else if has_changed {
                (watch, file.voucher) = (Watch::blind(), None);
                self.read(uid, &mut file, Some(&mut watch));
                drop(file);
                thread::sleep(REST);
            }
        }
    }

    fn read(&self, uid: u32, file: &mut UserFile, mut watch: Option<&mut Watch>) {
        file.last_read = Some(Instant::now());
        let (host, surroundings) = (self.audience.host_policy().source, Surroundings::of(uid));
        let is_same_host = (file.proven_over.as_ref()).is_some_and(|it| Arc::ptr_eq(it, &host));
        let proven = file.policy.layer.as_ref().filter(|_| is_same_host);
        let found = user_child::read(uid, &self.whereabouts, &host, proven, watch.as_deref_mut());
        let voucher = (watch.filter(|_| found.is_ok())).and_then(|it| it.voucher(surroundings?));
        file.voucher = voucher.map(|it| (Arc::clone(&host), it));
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
            self.audience.deliver(uid, &policy);
            file.policy = policy;
        }
    }
}
