//! Shows the sentinel that the supervisor works, and lets go of processes whose jobs have stalled.

use std::thread;

use crate::{
    egress::Egress,
    intercept::Interceptor,
    jobs::Jobs,
    listeners::Listeners,
    phase::Phase,
    policy::PolicyInForce,
    sentinel::{HEARTBEAT, Sentinel},
    sessions::Sessions,
    store::Store,
    tap_ring::TapRing,
    user_policies::UserPolicies,
};

/// Heartbeats in which none of a user's threads has finished anything.
const STALLED_BEATS: u32 = 8;

/// Beats only while every shared lock can be had.
pub struct Heartbeat {
    pub jobs: &'static Jobs,
    pub store: &'static Store,
    pub sentinel: &'static Sentinel,
    pub policy: &'static PolicyInForce,
    pub phase: &'static Phase,
    pub egress: &'static Egress,
    pub user_policies: &'static UserPolicies,
    pub sessions: &'static Sessions,
    pub tap_ring: &'static TapRing,
    pub listeners: &'static Listeners,
    pub interceptor: &'static Interceptor,
}

impl Heartbeat {
    /// Never returns.
    pub fn beat(&'static self) {
        loop {
            self.pass_shared_locks();
            if self.phase.is_ready() {
                self.interceptor.dispatch_events();
                for pid in self.jobs.stalled(STALLED_BEATS) {
                    self.interceptor.let_go_unexamined(pid);
                }
            }
            self.sentinel.send_heartbeat();
            thread::sleep(HEARTBEAT);
        }
    }

    /// A thread that is stuck with one of these would in the end stop all the others.
    fn pass_shared_locks(&self) {
        drop(self.tap_ring.lock());
        drop(self.policy.lock());
        drop(self.sessions.lock());
        drop(self.user_policies.lock());
        drop(self.listeners.lock());
        self.egress.pass_lock();
        self.store.pass_lock();
    }
}
