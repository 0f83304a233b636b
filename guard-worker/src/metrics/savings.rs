//! What compression and the cache have saved.

use guard_engine::Optimisation;

use super::{Family, Registrar, Series};

/// Counts the bytes and the time that compression and the cache have saved.
pub struct Savings {
    hits: Family,
    misses: Family,
    bytes: Family,
    seconds: Family,
    list_bytes: Family,
}

impl Savings {
    pub fn new(catalogue: &Registrar) -> prometheus::Result<Self> {
        let by_tool = |name, help| catalogue.family(name, &["server", "tool"], help);
        Ok(Self {
            hits: by_tool("cache_hits_total", "Calls answered from the cache")?,
            misses: by_tool(
                "cache_misses_total",
                "Calls that the cache is for, but that went to the server",
            )?,
            bytes: by_tool(
                "cache_saved_bytes_total",
                "The size of the results that came from the cache",
            )?,
            seconds: by_tool(
                "cache_saved_seconds_total",
                "The time that the server had taken over the results that came from the cache",
            )?,
            list_bytes: catalogue.family(
                "compression_saved_bytes_total",
                &["server"],
                "Bytes taken out of lists of tools",
            )?,
        })
    }

    pub fn count(&self, series: &mut Series, server: &str, tool: &str, saving: Optimisation) {
        let labels = &[server, tool];
        match saving {
            Optimisation::CacheHit { bytes, took_ms } => {
                series.add(&self.hits, labels, 1.0);
                series.add(&self.bytes, labels, bytes as f64);
                series.add(&self.seconds, labels, took_ms as f64 / 1000.0);
            }
            Optimisation::CacheMiss => series.add(&self.misses, labels, 1.0),
            Optimisation::Compressed { bytes } => {
                series.add(&self.list_bytes, &[server], bytes as f64)
            }
        }
    }
}
