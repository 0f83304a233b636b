//! What has reached the webhooks and the OTLP collectors.

use guard_host::delivery::DeliveryStatus;
use prometheus::{IntCounterVec, IntGaugeVec};

use super::{Registrar, raise};

/// Mirrors the totals that the couriers keep.
pub struct DeliveryMetrics {
    delivered: IntCounterVec,
    failures: IntCounterVec,
    drops: IntCounterVec,
    failing: IntGaugeVec,
}

impl DeliveryMetrics {
    pub fn new(catalogue: &Registrar) -> prometheus::Result<Self> {
        let metrics = Self {
            delivered: catalogue.counters(
                "delivered_total",
                &["sink"],
                "Notices that a `webhook` accepted, and receipts that an `otlp` collector did",
            )?,
            failures: catalogue.counters(
                "delivery_failures_total",
                &["sink"],
                "Attempts at delivery that failed and will be repeated",
            )?,
            drops: catalogue.counters(
                "delivery_drops_total",
                &["sink", "reason"],
                "Notices and receipts that will never be delivered: `overflow`, `rejected` or \
                 `expired`",
            )?,
            failing: catalogue.gauges(
                "delivery_failing",
                &["sink"],
                "Webhooks or collectors for which something waits after a failed attempt",
            )?,
        };
        metrics.import(DeliveryStatus::default());
        Ok(metrics)
    }

    pub fn import(&self, status: DeliveryStatus) {
        for (sink, tally) in [("webhook", status.webhook), ("otlp", status.otlp)] {
            raise(&self.delivered.with_label_values(&[sink]), tally.delivered);
            raise(
                &self.failures.with_label_values(&[sink]),
                tally.failed_attempts,
            );
            (self.failing.with_label_values(&[sink])).set(tally.failing.into());
            for (reason, total) in [
                ("overflow", tally.overflowed),
                ("rejected", tally.rejected),
                ("expired", tally.expired),
            ] {
                raise(&self.drops.with_label_values(&[sink, reason]), total);
            }
        }
    }
}
