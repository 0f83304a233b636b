//! Threads: the single one on which sessions run, and locking for the supervisor's many.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// One thread's panic must not stop the others from releasing the processes that they hold.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    // Large frames are judged on the blocking pool. More threads would only take more memory.
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(threads.clamp(2, 8))
        .enable_all()
        .build()?;
    let output = tokio::task::LocalSet::new().block_on(&runtime, main);
    runtime.shutdown_background();
    Ok(output)
}

pub fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}
