//! What compression and the cache have saved.

use guard_engine::Saving;
use prometheus::{CounterVec, IntCounterVec, Opts, Registry};

use super::added;

pub struct Savings {
    hits: IntCounterVec,
    misses: IntCounterVec,
    bytes: IntCounterVec,
    seconds: CounterVec,
    list_bytes: IntCounterVec,
}

impl Savings {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let options = |name: &str, help: &str| Opts::new(format!("mcp_guard_{name}"), help);
        let counters = |name, help, labels: &[&str]| {
            added(registry, IntCounterVec::new(options(name, help), labels))
        };
        let by_tool = &["server", "tool"];
        let seconds = options(
            "cache_saved_seconds_total",
            "What the server had taken over them",
        );
        Ok(Self {
            hits: counters("cache_hits_total", "Calls answered from the cache", by_tool)?,
            misses: counters(
                "cache_misses_total",
                "Calls that could have been, but went to the server",
                by_tool,
            )?,
            bytes: counters(
                "cache_saved_bytes_total",
                "The size of the results that came from the cache",
                by_tool,
            )?,
            seconds: added(registry, CounterVec::new(seconds, by_tool))?,
            list_bytes: counters(
                "compression_saved_bytes_total",
                "Bytes taken out of lists of tools",
                &["server"],
            )?,
        })
    }

    pub fn count(&self, server: &str, tool: &str, saving: Saving) {
        let labels = &[server, tool];
        match saving {
            Saving::CacheHit { bytes, took_ms } => {
                self.hits.with_label_values(labels).inc();
                self.bytes.with_label_values(labels).inc_by(bytes);
                self.seconds
                    .with_label_values(labels)
                    .inc_by(took_ms as f64 / 1000.0);
            }
            Saving::CacheMiss => self.misses.with_label_values(labels).inc(),
            Saving::Compressed { bytes } => {
                self.list_bytes.with_label_values(&[server]).inc_by(bytes)
            }
        }
    }
}
