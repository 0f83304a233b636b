//! Counts the supervisor's look-up children, which a user's file system can keep from dying.

use std::{
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use crate::sync::lock;

const CHILDREN_EACH: usize = 64;

/// The user of each child.
static LIVING: Mutex<Vec<u32>> = Mutex::new(Vec::new());
static REAPED: Condvar = Condvar::new();

/// Counts one look-up child against its user, until it is dropped.
pub struct ChildPermit(u32);

impl ChildPermit {
    pub fn wait(uid: u32, timeout: Duration) -> anyhow::Result<Self> {
        let is_full =
            |all: &mut Vec<u32>| all.iter().filter(|it| **it == uid).count() >= CHILDREN_EACH;
        let waited = REAPED.wait_timeout_while(lock(&LIVING), timeout, is_full);
        let (mut living, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        anyhow::ensure!(
            !wait.timed_out(),
            "{CHILDREN_EACH} look-ups of user {uid} are stuck"
        );
        living.push(uid);
        Ok(Self(uid))
    }
}

impl Drop for ChildPermit {
    fn drop(&mut self) {
        let mut living = lock(&LIVING);
        if let Some(index) = living.iter().position(|uid| *uid == self.0) {
            living.swap_remove(index);
        }
        REAPED.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_children_hold_up_only_their_own_user() {
        let place = |uid| ChildPermit::wait(uid, Duration::ZERO).ok();
        let mut stuck: Vec<_> = (0..100).map_while(|_| place(1)).collect();
        assert_eq!(stuck.len(), 64);
        assert!(place(2).is_some());
        stuck.pop();
        assert!(place(1).is_some());
    }
}
