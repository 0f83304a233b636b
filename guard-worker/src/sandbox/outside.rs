//! A thread that stays outside the gateway's sandbox, to start processes and to open files.
//!
//! In a process that has no such thread, the work is done by its caller.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{OnceLock, mpsc},
    thread,
};

type Job = Box<dyn FnOnce() + Send>;

static JOBS: OnceLock<mpsc::Sender<Job>> = OnceLock::new();

pub(super) fn start() -> io::Result<()> {
    let (jobs, inbox) = mpsc::channel::<Job>();
    let thread = thread::Builder::new().name("guard-outside".into());
    thread.spawn(move || inbox.into_iter().for_each(|job| job()))?;
    let _ = JOBS.set(jobs);
    Ok(())
}

/// Waits for `work`, which must be quick and must not call this. The threads and processes that it
/// starts are outside the sandbox too.
pub fn outside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let Some(jobs) = JOBS.get() else {
        return work();
    };
    let (done, outcome) = mpsc::channel();
    let job = move || drop(done.send(catch_unwind(AssertUnwindSafe(work))));
    let _ = jobs.send(Box::new(job));
    let outcome = outcome.recv().unwrap_or_else(|error| Err(Box::new(error)));
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}
