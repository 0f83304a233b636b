//! The wall clock.

/// Milliseconds since 1970.
pub fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64
}
