//! Remembers when the host's date has jumped, so that a jump does not age the archives.
//!
//! Within one boot the kernel's uptime shows how much time has really passed. Between boots nothing
//! does, so the date is believed only for a tenth of the retention.

use std::{
    fs, io,
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{CURRENT_FILE, archive, keys::replace};
use crate::clock::unix_ms;

const FILE: &str = ".receipts.clock";
const VERSION: u32 = 1;
/// Less is the noise of reading two clocks, or a leap second.
const MIN_JUMP_MS: u64 = 2000;
/// How old the stored reading may get.
const REFRESH_MS: u64 = 3_600_000;

/// The date and the uptime at one moment.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Reading {
    boot: Option<String>,
    date_ms: i64,
    uptime_ms: i64,
}

/// A change of the date that the uptime does not account for.
#[derive(Serialize, Deserialize)]
struct Jump {
    /// The last sequence number of the newest archive at the time.
    after: u64,
    ms: i64,
    /// The host may have been off for so long.
    spans_boots: bool,
}

/// The last reading of the clock, and the jumps that the archives have been through.
#[derive(Default, Serialize, Deserialize)]
pub struct History {
    version: u32,
    last: Reading,
    jumps: Vec<Jump>,
}

impl Reading {
    fn now() -> Self {
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        Self {
            boot: procfs::sys::kernel::random::boot_id().ok(),
            date_ms: unix_ms() as i64,
            uptime_ms: uptime.as_millis() as i64,
        }
    }

    /// All that is known of a directory with no history: when it was last written.
    fn of_last_write(directory: &Path, newest: Option<&Path>) -> Option<Self> {
        Some(Self {
            date_ms: date_of(&directory.join(CURRENT_FILE)).or_else(|| date_of(newest?))?,
            ..Self::default()
        })
    }
}

/// When a file was last written, in Unix time.
pub fn date_of(path: &Path) -> Option<i64> {
    let written = path.metadata().ok()?.modified().ok()?;
    Some(written.duration_since(UNIX_EPOCH).ok()?.as_millis() as i64)
}

impl History {
    /// Reads the clock and notes any jump. The caller holds the directory's lock.
    pub fn update(directory: &Path) -> io::Result<Self> {
        let (now, archives) = (Reading::now(), archive::numbered(directory)?);
        let stored = fs::read(directory.join(FILE)).ok();
        let stored = stored.and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let mut history = stored
            .filter(|it| it.version == VERSION)
            .unwrap_or_else(|| {
                let newest = archives.last().map(|(_, path)| path.as_path());
                Self {
                    version: VERSION,
                    last: Reading::of_last_write(directory, newest).unwrap_or_default(),
                    jumps: Vec::new(),
                }
            });
        let numbers = Vec::from_iter(archives.iter().map(|(number, _)| *number));
        let is_stale = history.last.date_ms.abs_diff(now.date_ms) >= REFRESH_MS;
        if history.advance(now, &numbers) || is_stale {
            // On a full disk the next reading is compared with the older one, which serves as well.
            let _ = replace(directory, FILE, &serde_json::to_string(&history)?, 0o600);
        }
        Ok(history)
    }

    /// Says whether there is more to remember than the time.
    fn advance(&mut self, now: Reading, archives: &[u64]) -> bool {
        let spans_boots = self.last.boot.is_none() || self.last.boot != now.boot;
        let passed = match spans_boots {
            true => now.uptime_ms,
            false => now.uptime_ms.saturating_sub(self.last.uptime_ms),
        };
        let moved = now.date_ms.saturating_sub(self.last.date_ms);
        // A reading of no known boot may be of this one, so the uptime proves no more than the date.
        let ms = match self.last.boot {
            None if moved >= 0 => moved.saturating_sub(passed).max(0),
            _ => moved.saturating_sub(passed),
        };
        let has_jumped = ms.unsigned_abs() >= MIN_JUMP_MS;
        (self.jumps).retain(|it| archives.first().is_some_and(|oldest| *oldest <= it.after));
        if let Some(&after) = archives.last().filter(|_| has_jumped) {
            self.jumps.push(Jump {
                after,
                ms,
                spans_boots,
            });
        }
        self.last = now;
        has_jumped || spans_boots
    }

    /// Whether an archive with this date is past its retention, with every jump since taken out.
    pub fn has_expired(&self, archive: u64, date_ms: i64, retention: Duration) -> bool {
        let believed = retention.as_millis() as i128 / 10;
        let since = self.jumps.iter().filter(|jump| jump.after >= archive);
        let unproven = since.map(|jump| match i128::from(jump.ms) {
            ms if jump.spans_boots && ms > 0 => (ms - believed).max(0),
            ms => ms,
        });
        let age = i128::from(self.last.date_ms) - i128::from(date_ms) - unproven.sum::<i128>();
        age > retention.as_millis() as i128
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;

    /// Whether an archive from day 20,000 has outlived 100 days, after these readings of the boot,
    /// the date and the uptime.
    fn has_expired(readings: &[(&str, i64, i64)]) -> bool {
        let reading = |&(boot, date, uptime): &(&str, i64, i64)| Reading {
            boot: Some(boot.into()),
            date_ms: date * DAY,
            uptime_ms: uptime * DAY,
        };
        let mut history = History {
            last: reading(&("a", 20_000, 1)),
            ..History::default()
        };
        for now in readings {
            history.advance(reading(now), &[7]);
        }
        history.has_expired(7, 20_000 * DAY, Duration::from_millis(100 * DAY as u64))
    }

    #[test]
    fn only_time_that_has_passed_ages_an_archive() {
        for (readings, expected) in [
            (&[("a", 20_101, 102)][..], true),
            (&[("a", 20_099, 100)], false),
            // A jump, and then the rest of the retention.
            (&[("a", 21_000, 2)], false),
            (&[("a", 21_000, 2), ("a", 21_098, 100)], false),
            (&[("a", 21_000, 2), ("a", 21_100, 102)], true),
            // A jump that is put right.
            (&[("a", 21_000, 2), ("a", 20_101, 102)], true),
            // A boot with a wrong date, and a host that was off for some days.
            (&[("b", 21_000, 0)], false),
            (&[("a", 20_092, 93), ("b", 20_101, 0)], true),
            // A host with no battery starts in 1970.
            (&[("b", 0, 0), ("b", 20_002, 1)], false),
            (&[("b", 0, 0), ("b", 20_102, 101)], true),
        ] {
            assert_eq!(has_expired(readings), expected, "{readings:?}");
        }
    }
}
