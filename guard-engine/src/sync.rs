//! Locks for the state that sessions share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, so that one session's panic does not end the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
