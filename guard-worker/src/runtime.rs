//! The single thread on which sessions run.

use std::{cell::Cell, io, sync::LazyLock};

use bytes::Bytes;

/// How many threads judge medium frames. As many again judge large ones.
pub(crate) static JUDGING_THREADS: LazyLock<usize> = LazyLock::new(|| {
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    cpus.clamp(2, 4)
});

thread_local! {
    static IDLE_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// How often this thread has run out of work. Whoever was ready before the last time has run.
pub(crate) fn idle_count() -> u64 {
    IDLE_COUNT.get()
}

pub fn block_on<T>(main: impl Future<Output = T>) -> io::Result<T> {
    // Beyond those that judge large frames: for compressed bodies, accounts and paths.
    const SPARE_THREADS: usize = 8;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(2 * *JUDGING_THREADS + SPARE_THREADS)
        .on_thread_park(|| IDLE_COUNT.set(IDLE_COUNT.get() + 1))
        .enable_all()
        .build_local(Default::default())?;
    let output = runtime.block_on(main);
    runtime.shutdown_background();
    Ok(output)
}

/// Frees a buffer. Unmapping a large one takes milliseconds, so another thread does that.
pub(crate) fn free(buffer: Bytes, len: usize) {
    const QUICK_BYTES: usize = 4 << 20;
    if len > QUICK_BYTES {
        tokio::task::spawn_blocking(move || drop(buffer));
    }
}
