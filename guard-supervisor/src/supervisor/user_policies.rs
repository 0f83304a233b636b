//! Carries users' own layers to the worker. They are never parsed here.

use std::sync::Arc;

use guard_host::{
    messages::Order,
    policy_file::{Audience, Loaded, UserPolicy},
    sync::lock,
};

use super::Supervisor;

impl Audience for Supervisor {
    fn host_policy(&self) -> Loaded {
        lock(&self.policy).clone()
    }

    fn has_sessions(&self, uid: u32) -> bool {
        !(self.sessions_where(|session| session.identity.uid == uid)).is_empty()
            || lock(&self.servers).users().contains(&uid)
    }

    fn deliver(&self, uid: u32, policy: &UserPolicy) {
        let mut known = lock(&self.user_policies);
        known.insert(uid, policy.clone());
        match policy.layer {
            Some(_) => self.store.put(uid.into(), policy, Default::default()),
            None => self.store.remove::<UserPolicy>(uid.into()),
        }
        self.worker
            .tell(&Order::UserPolicy(uid, policy.clone()), &[]);
    }
}

impl Supervisor {
    pub(super) fn refresh_user(&self, uid: u32) {
        self.user_files.get().inspect(|files| files.refresh(uid));
    }

    /// A file may fit the new policy that did not fit the old. Nobody waits for a slow home.
    pub(super) fn refresh_users(self: &Arc<Self>) {
        let mut users = lock(&self.servers).users();
        users.extend(lock(&self.sessions).values().map(|it| it.identity.uid));
        for uid in users {
            let supervisor = Arc::clone(self);
            let _ = std::thread::Builder::new().spawn(move || supervisor.refresh_user(uid));
        }
    }
}
