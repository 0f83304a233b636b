//! Keeps one thread that has run out of work, for the next work that comes.
//!
//! On a busy host a new thread waits milliseconds for its first turn. One that wakes seldom does.

use std::sync::{Mutex, mpsc};

use guard_host::sync::lock;
use nix::sys::prctl;

/// The place of a thread that waits for a `T`.
pub struct SpareThread<T>(Mutex<Option<mpsc::Sender<T>>>);

impl<T> SpareThread<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Makes the calling thread the spare until it is woken. `None` if there is one already.
    pub fn wait(&self) -> Option<T> {
        let (sender, receiver) = mpsc::channel();
        match &mut *lock(&self.0) {
            Some(_) => return None,
            vacant => *vacant = Some(sender),
        }
        let name = prctl::get_name();
        let _ = prctl::set_name(c"guard-spare");
        let work = receiver.recv().ok();
        let _ = name.and_then(|name| prctl::set_name(&name));
        work
    }

    /// False if there is no spare.
    pub fn wake(&self, work: T) -> bool {
        let spare = lock(&self.0).take();
        spare.is_some_and(|it| it.send(work).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn one_thread_waits_and_is_woken_once() {
        let spare = SpareThread::new();
        assert!(!spare.wake(1));
        thread::scope(|scope| {
            let waiter = scope.spawn(|| spare.wait());
            while lock(&spare.0).is_none() {
                thread::yield_now();
            }
            assert_eq!(spare.wait(), None);
            assert!(spare.wake(2) && !spare.wake(3));
            assert_eq!(waiter.join().unwrap(), Some(2));
        });
    }
}
