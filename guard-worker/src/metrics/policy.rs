//! Which policy is in force, and what has gone wrong in getting a newer one.

use guard_host::{clock::unix_ms, policy_file::FetchFailure};
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::Registrar;

/// The digest of the policy in force, and the failures to load or fetch another.
pub struct PolicyMetrics {
    info: IntGaugeVec,
    rejections: IntCounter,
    pub load_failed: IntGauge,
    pub user_rejections: IntCounter,
    pub users_failing: IntGauge,
    fetch_failures: IntCounterVec,
    fetch_failed: IntGauge,
    fetched_at: IntGauge,
}

impl PolicyMetrics {
    pub fn new(catalogue: &Registrar) -> prometheus::Result<Self> {
        let fetch_failures = catalogue.counters(
            "policy_fetch_failures_total",
            &["reason"],
            "Failed polls of the base: `unavailable`, `unverified` or `rollback`",
        )?;
        for reason in FetchFailure::LABELS {
            fetch_failures.with_label_values(&[reason]);
        }
        let counter = |name, help| catalogue.counter(name, help);
        let gauge = |name, help| catalogue.gauge(name, help);
        Ok(Self {
            info: catalogue.gauges(
                "policy_info",
                &["digest"],
                "1 for the digest of the host's policy",
            )?,
            rejections: counter("policy_rejections_total", "Reloads of a bad policy")?,
            load_failed: gauge(
                "policy_load_failed",
                "1 while an old policy is in force because the last load failed",
            )?,
            user_rejections: counter(
                "user_policy_rejections_total",
                "Users' own files that were not loaded",
            )?,
            users_failing: gauge(
                "user_policies_failing",
                "Users whose file was bad when it was last read",
            )?,
            fetch_failures,
            fetch_failed: gauge(
                "policy_fetch_failed",
                "1 if the last poll of the base failed",
            )?,
            fetched_at: gauge(
                "policy_fetch_timestamp_seconds",
                "When a poll of the base last succeeded, or 0",
            )?,
        })
    }

    pub fn set_loaded(&self, digest: &str) {
        self.info.reset();
        self.info.with_label_values(&[digest]).set(1);
        self.load_failed.set(0);
    }

    pub fn count_rejection(&self) {
        self.rejections.inc();
        self.load_failed.set(1);
    }

    pub fn count_poll(&self, outcome: Result<(), FetchFailure>) {
        self.fetch_failed.set(outcome.is_err().into());
        match outcome {
            Ok(()) => self.fetched_at.set((unix_ms() / 1000) as i64),
            Err(failure) => (self.fetch_failures.with_label_values(&[failure.label()])).inc(),
        }
    }
}
