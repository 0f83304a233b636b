//! Sizes and times, as a policy writes them.

use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use super::error::Fault;
use super::typed::Spanned;

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The start of a range that leaves out only zero.
pub(super) const ABOVE_ZERO: Duration = Duration::from_nanos(1);
/// No key takes less. A file of receipts needs room for its own first and last, and some more.
const MIN_SIZE: u64 = 4 << 10;

/// A time such as `30s`, if it is within the range.
pub(super) fn time(text: &str, range: RangeInclusive<Duration>) -> Option<Duration> {
    let time = humantime::parse_duration(text).ok()?;
    range.contains(&time).then_some(time)
}

/// The Unix time at which something `expires`. A date alone means the end of that day, in UTC.
pub(super) fn expiry_ms(source: &Spanned<String>) -> Result<u64, Fault> {
    let start_of_day = || humantime::parse_rfc3339(&format!("{}T00:00:00Z", source.value));
    let time = humantime::parse_rfc3339_weak(&source.value)
        .or_else(|_| start_of_day().map(|start| start + DAY));
    let since_epoch = time
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let cause = "expected a date such as 2027-01-31, or a time in UTC such as 2027-01-31T18:00:00Z";
    (since_epoch.map(|since| since.as_millis() as u64)).ok_or_else(|| Fault::at(source, cause))
}

/// The bytes in a size such as `64MiB`, if it is not too small.
pub(super) fn size(text: &str) -> Option<u64> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u64 = text.strip_suffix(unit)?.parse().ok()?;
    let unit_bytes = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => return None,
    };
    count
        .checked_mul(unit_bytes)
        .filter(|bytes| *bytes >= MIN_SIZE)
}
