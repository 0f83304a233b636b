//! A point in time that means the same to the next worker.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Nanoseconds on the host's monotonic clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moment(u64);

impl Moment {
    pub fn now() -> Self {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        Self(now.as_nanos() as u64)
    }

    /// For an instant that has passed.
    pub fn of(instant: Instant) -> Self {
        let age = instant.elapsed().as_nanos() as u64;
        Self(Self::now().0.saturating_sub(age))
    }

    pub fn nanoseconds(self) -> u64 {
        self.0
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(Self::now().0.saturating_sub(self.0))
    }

    pub fn instant(self) -> Instant {
        let now = Instant::now();
        now.checked_sub(self.elapsed()).unwrap_or(now)
    }
}

impl Default for Moment {
    fn default() -> Self {
        Self::now()
    }
}
