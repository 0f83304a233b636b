//! Carries users' own layers to the worker. They are never parsed here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock},
};

use guard_host::{
    messages::Order,
    policy_file::{UserFiles, UserPolicy, UserPolicyPath, UserPolicySink},
    sync::lock,
};

use crate::{
    store::{Record, Store},
    worker_link::WorkerLink,
};

/// Its id is the user's.
impl Record for UserPolicy {
    const KIND: &str = "user's policy";
}

/// Each user's last good layer, for the next worker.
#[derive(Default)]
pub struct Layers {
    known: Mutex<HashMap<u32, UserPolicy>>,
    files: OnceLock<Arc<UserFiles>>,
}

/// Has each user's own layer read, and passes it on.
pub struct UserPolicies {
    pub store: &'static Store,
    pub worker: &'static WorkerLink,
    pub layers: Layers,
}

impl UserPolicies {
    /// Goes on with the last supervisor's layers. `sink` passes each change to [`Self::deliver`].
    pub fn start(&self, path: UserPolicyPath, sink: Arc<dyn UserPolicySink>) {
        let files = self.layers.files.get_or_init(|| UserFiles::new(path, sink));
        for stored in self.store.all::<UserPolicy>() {
            let uid = stored.id as u32;
            files.resume(uid, stored.record.clone());
            self.lock().insert(uid, stored.record);
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, HashMap<u32, UserPolicy>> {
        lock(&self.layers.known)
    }

    /// Returns once the worker has the user's layer as it is now.
    pub fn refresh_user(&self, uid: u32) {
        self.layers.files.get().inspect(|files| files.refresh(uid));
    }

    pub fn deliver(&self, uid: u32, policy: &UserPolicy) {
        let mut known = self.lock();
        known.insert(uid, policy.clone());
        match policy.layer {
            Some(_) => self.store.put(uid.into(), policy, Default::default()),
            None => self.store.remove::<UserPolicy>(uid.into()),
        }
        self.worker
            .tell(&Order::UserPolicy(uid, policy.clone()), &[]);
    }
}
