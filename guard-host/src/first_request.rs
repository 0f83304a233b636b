//! The wait for the request that tells a client why its server is not let start.

use std::time::Duration;

/// A client sends its first request at once. This bounds the wait for a parent that is no client.
pub const TIMEOUT: Duration = Duration::from_secs(3);
