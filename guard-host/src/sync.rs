//! Locking for processes with many threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One thread's panic must not stop the others from releasing the processes that they hold.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
